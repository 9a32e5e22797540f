"""The stages of a recipe: what each may be given, and how it draws its plain numbers."""

from abc import abstractmethod
from typing import Annotated, Any

import numpy as np
from pydantic import Field, field_validator

from lrdata.align.template import CROP_SIZE, TEMPLATE, fit_similarity
from lrdata.degrade.distributions import DECIMALS, Distribution, Draws, within
from lrdata.settings import Settings

#: One thing done to one image, as it is recorded: `{"stage": "resize", "size": 80}`.
Step = dict[str, Any]


class Stage(Settings):
    """Something that may be done to an image."""

    stage: str
    probability: float = Field(1.0, ge=0, le=1)
    #: Its share of a `one_of`.
    weight: float = Field(1.0, gt=0, le=1e9)

    @abstractmethod
    def draw(self, draws: Draws) -> list[Step]:
        """One step for each sample."""

    def sizes_after(self, sizes: set[int]) -> set[int]:
        """The sizes that an image may leave with, given those it may arrive with."""
        return sizes


class Misalign(Stage):
    """Move each coordinate of the five landmarks by `shift` pixels, then align."""

    shift: Annotated[Distribution, within(-12, 12)]

    def draw(self, draws: Draws) -> list[Step]:
        shifts = np.stack([self.shift.draw(draws, f"shift{i}") for i in range(TEMPLATE.size)], axis=1)
        matrices = fit_similarity(TEMPLATE + shifts.reshape(-1, 5, 2)).reshape(-1, 6).round(DECIMALS)
        return [{"stage": self.stage, "matrix": matrix} for matrix in matrices.tolist()]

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

    def draw(self, draws: Draws) -> list[Step]:
        xs = self.sigma.draw(draws, "sigma").tolist()
        ys = self.sigma_y.draw(draws, "sigma_y").tolist() if self.sigma_y else xs
        return [{"stage": self.stage, "size": self.size, "sigma": [x, y]} for x, y in zip(xs, ys, strict=True)]


class MotionBlur(Stage):
    """A line of `length` pixels at `angle` degrees, anticlockwise from the horizontal."""

    length: Annotated[Distribution, within(1, CROP_SIZE, whole=True)]
    angle: Annotated[Distribution, within(-360, 360)]

    def draw(self, draws: Draws) -> list[Step]:
        pairs = zip(self.length.draw(draws, "length").tolist(), self.angle.draw(draws, "angle").tolist(), strict=True)
        return [{"stage": self.stage, "length": length, "angle": angle} for length, angle in pairs]


class Resize(Stage):
    """Bicubic resampling to `size` x `size`: OpenCV's, or with `antialias` Pillow's."""

    size: Annotated[Distribution, within(2, CROP_SIZE, whole=True)]
    antialias: bool = False

    def draw(self, draws: Draws) -> list[Step]:
        mode = {"antialias": True} if self.antialias else {}
        return [{"stage": self.stage, "size": size, **mode} for size in self.size.draw(draws, "size").tolist()]

    def sizes_after(self, sizes: set[int]) -> set[int]:
        return {int(size) for size in self.size.values}


class Noise(Stage):
    """White Gaussian noise on the 0-255 scale, independent for each pixel and channel, then clipping."""

    sigma: Annotated[Distribution, within(0, 255)]

    def draw(self, draws: Draws) -> list[Step]:
        pairs = zip(self.sigma.draw(draws, "sigma").tolist(), draws.seeds("seed"), strict=True)
        return [{"stage": self.stage, "sigma": sigma, "seed": seed} for sigma, seed in pairs]


class Jpeg(Stage):
    """Real 4:2:0 JPEG. As the last stage, its bytes are the stored view."""

    quality: Annotated[Distribution, within(1, 100, whole=True)]

    def draw(self, draws: Draws) -> list[Step]:
        return [{"stage": self.stage, "quality": quality} for quality in self.quality.draw(draws, "quality").tolist()]


STAGES: dict[str, type[Stage]] = {
    "misalign": Misalign,
    "gaussian_blur": GaussianBlur,
    "motion_blur": MotionBlur,
    "resize": Resize,
    "noise": Noise,
    "jpeg": Jpeg,
}
