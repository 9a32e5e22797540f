"""Drawing plans: the only place where a view's randomness is decided."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import orjson
from numpy.typing import ArrayLike, NDArray

from lrdata.align.template import CROP_SIZE, size_at
from lrdata.degrade.distributions import Draws
from lrdata.degrade.recipe import OneOf, Recipe
from lrdata.degrade.stages import Stage, Values
from lrdata.images import HIGH_QUALITY
from lrdata.randomness import Integers


class Step(NamedTuple):
    """One stage, for a batch."""

    stage: str
    #: Whether it is done to each sample. The values of the others mean nothing.
    applies: NDArray[np.bool_]
    values: Values


@dataclass(frozen=True)
class Plans:
    """Everything that is done to a batch of samples, as plain numbers."""

    steps: list[Step]
    #: The quality of the JPEG that each view is stored as, after its steps.
    quality: Integers

    def __len__(self) -> int:
        return len(self.quality)

    def __getitem__(self, rows: slice | Integers) -> "Plans":
        steps = [
            Step(stage, applies[rows], {name: column[rows] for name, column in values.items()})
            for stage, applies, values in self.steps
        ]
        return Plans(steps, self.quality[rows])

    def as_json(self) -> list[bytes]:
        """Each sample's plan, as its shard records it: `[{"stage": "resize", "size": 80}, ...]`."""
        columns = []
        for stage, applies, values in self.steps:
            template = b'{"stage":"%b"%b},' % (stage.encode(), b"".join(b',"%b":%%b' % key.encode() for key in values))
            rows = zip(applies.tolist(), *map(_json_rows, values.values()), strict=True)
            columns.append([template % row[1:] if row[0] else b"" for row in rows])
        template = b'[%b{"stage":"jpeg","quality":%%d}]' % (b"%b" * len(columns))
        return [template % row for row in zip(*columns, self.quality.tolist(), strict=True)]


def _json_rows(column: NDArray[Any]) -> list[bytes]:
    """One call for the whole column is many times faster than one for each row."""
    text = orjson.dumps(np.ascontiguousarray(column), option=orjson.OPT_SERIALIZE_NUMPY)[1:-1]
    return text.split(b",") if column.ndim == 1 else text.replace(b"],[", b"] [").split()


def draw_plans(recipe: Recipe, seed: int, samples: ArrayLike, view: int = 0) -> Plans:
    """The plan of one view of each sample. It depends on (recipe, seed, sample, view) alone, not on the batch."""
    positions = np.asarray(samples, np.int64)
    everyone = np.ones(len(positions), bool)
    draws = Draws(positions, ("plan", seed, view), np.full(len(positions), CROP_SIZE))
    if recipe.ipd:
        draws = replace(draws, sensor_sizes=size_at(recipe.ipd.draw(draws, "ipd")))
    steps = [
        step for number, stage in enumerate(recipe.stages) for step in _draw(stage, draws.of_part(number), everyone)
    ]
    # A JPEG that nothing follows is the stored one, so that no view is encoded a second time.
    quality, followed = np.full(len(positions), HIGH_QUALITY), ~everyone
    for stage, applies, values in reversed(steps):
        last = applies & ~followed
        followed |= applies
        if stage == "jpeg":
            quality[last] = values["quality"][last]
            applies[last] = False
    while steps and not steps[-1].applies.any():
        steps.pop()
    return Plans(steps, quality)


def _draw(stage: Stage, draws: Draws, eligible: NDArray[np.bool_]) -> Iterator[Step]:
    applies = eligible & (stage.probability == 1 or draws.fractions("probability") < stage.probability)
    values = stage.draw(draws)
    if isinstance(stage, OneOf):
        for number, option in enumerate(stage.one_of):
            chosen = applies & (values["option"] == number)
            yield from _draw(option, draws.of_part(number), chosen)
    else:
        yield Step(stage.recorded_as or stage.stage, applies, values)
