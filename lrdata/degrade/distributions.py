"""The values that a recipe gives a stage: a number, `{ uniform = [low, high] }` or `{ choice = [...] }`."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import GetPydanticSchema
from pydantic_core import core_schema

from lrdata.randomness import Integers, random_bits, random_fractions

#: Drawn numbers are rounded before they are used, so a view's record is short and still exact.
DECIMALS = 6


@dataclass(frozen=True)
class Draws:
    """The random numbers of one stage, for a batch of samples."""

    samples: Integers
    purpose: tuple[int | str, ...]
    #: The side of each face's crop on the sensor, from the recipe's `ipd`. Every stage shares it.
    sensor_sizes: Integers

    def of_part(self, part: int) -> "Draws":
        return Draws(self.samples, (*self.purpose, part), self.sensor_sizes)

    def fractions(self, name: str) -> NDArray[np.float64]:
        """One number in [0, 1) for each sample. Different names are independent."""
        return random_fractions(self.samples, *self.purpose, name)

    def normal_pairs(self, name: str) -> NDArray[np.complex128]:
        """A complex Gaussian for each sample, with a mean square of 1, cut off at 3."""
        radius = np.sqrt(-np.log1p(-self.fractions(f"{name} radius"))).clip(max=3)
        return radius * np.exp(2j * np.pi * self.fractions(f"{name} angle"))

    def seeds(self, name: str) -> Integers:
        """One seed for each sample, of 53 bits so that any JSON reader keeps it whole."""
        return (random_bits(self.samples, *self.purpose, name) >> 11).astype(np.int64)


@dataclass(frozen=True)
class Distribution:
    """Uniform between two values, or an even choice among some. A fixed value is a choice of one."""

    kind: Literal["uniform", "choice"]
    values: tuple[float, ...]
    whole: bool = False

    def draw(self, draws: Draws, name: str) -> NDArray[Any]:
        """One value for each sample."""
        if len(self.values) == 1:
            return np.full(len(draws.samples), self.values[0])
        fractions = draws.fractions(name)
        if self.kind == "choice":
            return np.array(self.values)[(fractions * len(self.values)).astype(np.int64)]
        low, high = self.values
        if self.whole:
            return low + (fractions * (high - low + 1)).astype(np.int64)
        return (low + fractions * (high - low)).round(DECIMALS)

    def as_written(self) -> Any:
        """The form that a recipe file gives it."""
        return self.values[0] if len(self.values) == 1 else {self.kind: list(self.values)}


def within(lowest: float, highest: float, *, whole: bool = False) -> GetPydanticSchema:
    """Annotates a stage's `Distribution` field with the range that its values must keep to."""

    def number(value: Any) -> float:
        if isinstance(value, bool) or not isinstance(value, int | float):
            raise ValueError(f"{value!r:.40} is not a number")
        if not lowest <= value <= highest or (whole and value != int(value)):
            raise ValueError(f"{value} is not a {'whole ' * whole}number from {lowest} to {highest}")
        return int(value) if whole else value

    def parse(written: Any) -> Distribution:
        match written:
            case Distribution():
                return parse(written.as_written())
            case {"uniform": [low, high], **rest} if not rest:
                if number(low) > number(high):
                    raise ValueError(f"uniform = [{low}, {high}] must have its low end first")
                return Distribution("uniform", (number(low), number(high)), whole)
            case {"choice": [*values], **rest} if values and not rest:
                return Distribution("choice", tuple(map(number, values)), whole)
            case dict() | list():
                raise ValueError("write a number, { uniform = [low, high] } or { choice = [a, b, ...] }")
        return Distribution("choice", (number(written),), whole)

    dump = core_schema.plain_serializer_function_ser_schema(lambda value: parse(value).as_written())
    return GetPydanticSchema(lambda *_: core_schema.no_info_plain_validator_function(parse, serialization=dump))
