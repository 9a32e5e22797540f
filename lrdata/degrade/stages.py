"""The stages of a recipe: what each may be given, and how it draws its plain numbers."""

from abc import abstractmethod
from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, field_validator

from lrdata.align.template import CROP_SIZE, TEMPLATE, fit_similarity
from lrdata.degrade.distributions import DECIMALS, Distribution, Draws, within
from lrdata.settings import Settings

#: The largest sigma whose noise fits the executor's 16 bits.
MAX_NOISE = 100

#: What a stage drew, under the names of its record. Each array has a row for each sample.
Values = dict[str, NDArray[Any]]


class Stage(Settings):
    """Something that may be done to an image."""

    stage: str
    probability: float = Field(1.0, ge=0, le=1)
    #: Its share of a `one_of`.
    weight: float = Field(1.0, gt=0, le=1e9)

    @abstractmethod
    def draw(self, draws: Draws) -> Values:
        """The numbers for each sample."""

    def sizes_after(self, sizes: set[int]) -> set[int]:
        """The sizes that an image may leave with, given those it may arrive with."""
        return sizes


class Misalign(Stage):
    """Move each coordinate of the five landmarks by `shift` pixels, then align."""

    shift: Annotated[Distribution, within(-12, 12)]

    def draw(self, draws: Draws) -> Values:
        shifts = np.stack([self.shift.draw(draws, f"shift{i}") for i in range(TEMPLATE.size)], axis=1)
        return {"matrix": fit_similarity(TEMPLATE + shifts.reshape(-1, 5, 2)).reshape(-1, 6).round(DECIMALS)}

    def sizes_after(self, sizes: set[int]) -> set[int]:
        if sizes != {CROP_SIZE}:
            raise ValueError(f"{self.stage} needs the image at size {CROP_SIZE}; resize it back first")
        return sizes


class GaussianBlur(Stage):
    """A `size` x `size` Gaussian. `sigma` serves both axes unless `sigma_y` is given."""

    sigma: Annotated[Distribution, within(0.01, 100)]
    sigma_y: Annotated[Distribution, within(0.01, 100)] | None = None
    size: int = Field(41, ge=1, le=CROP_SIZE, strict=True)

    @field_validator("size")
    @classmethod
    def _odd(cls, size: int) -> int:
        if size % 2 == 0:
            raise ValueError(f"{size} is even, so the kernel would have no centre")
        return size

    def draw(self, draws: Draws) -> Values:
        x = self.sigma.draw(draws, "sigma")
        y = self.sigma_y.draw(draws, "sigma_y") if self.sigma_y else x
        return {"size": np.full(len(x), self.size), "sigma": np.stack([x, y], axis=1)}


class MotionBlur(Stage):
    """A line of `length` pixels at `angle` degrees, anticlockwise from the horizontal."""

    length: Annotated[Distribution, within(1, CROP_SIZE, whole=True)]
    angle: Annotated[Distribution, within(-360, 360)]

    def draw(self, draws: Draws) -> Values:
        return {"length": self.length.draw(draws, "length"), "angle": self.angle.draw(draws, "angle")}


class Resize(Stage):
    """Bicubic resampling to `size` x `size`: OpenCV's, or with `antialias` Pillow's."""

    size: Annotated[Distribution, within(2, CROP_SIZE, whole=True)]
    antialias: bool = False

    def draw(self, draws: Draws) -> Values:
        size = self.size.draw(draws, "size")
        return {"size": size, "antialias": np.ones(len(size), bool)} if self.antialias else {"size": size}

    def sizes_after(self, sizes: set[int]) -> set[int]:
        return {int(size) for size in self.size.values}


class Noise(Stage):
    """White Gaussian noise on the 0-255 scale, independent for each pixel and channel, then clipping."""

    sigma: Annotated[Distribution, within(0, MAX_NOISE)]

    def draw(self, draws: Draws) -> Values:
        return {"sigma": self.sigma.draw(draws, "sigma"), "seed": draws.seeds("seed")}


class Jpeg(Stage):
    """Real 4:2:0 JPEG. As the last stage, its bytes are the stored view."""

    quality: Annotated[Distribution, within(1, 100, whole=True)]

    def draw(self, draws: Draws) -> Values:
        return {"quality": self.quality.draw(draws, "quality")}


STAGES: dict[str, type[Stage]] = {
    "misalign": Misalign,
    "gaussian_blur": GaussianBlur,
    "motion_blur": MotionBlur,
    "resize": Resize,
    "noise": Noise,
    "jpeg": Jpeg,
}
