"""The stages of a recipe: what each may be given, and how it draws its plain numbers."""

from typing import Annotated, Any, ClassVar, Literal, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, field_validator, model_validator

from lrdata.align.template import CROP_SIZE, TEMPLATE, fit_similarity, similarity
from lrdata.degrade.distributions import DECIMALS, Distribution, Draws, within
from lrdata.settings import Settings

#: The largest sigma whose noise fits the executor's 16 bits.
MAX_NOISE = 100
#: Past this, five moved landmarks need not form a face.
MAX_SHIFT = 12

#: What a stage drew, under the names of its record. Each array has a row for each sample.
Values = dict[str, NDArray[Any]]
Size = Annotated[Distribution, within(2, CROP_SIZE, whole=True)]


class Stage(Settings):
    """Something that may be done to an image."""

    stage: str
    probability: float = Field(1.0, ge=0, le=1)
    #: Its share of a `one_of`.
    weight: float = Field(1.0, gt=0, le=1e9)

    #: The name of its steps, where that is not its own.
    recorded_as: ClassVar[str | None] = None
    #: Whether its steps need a seed, for randomness that is too much to record.
    seeded: ClassVar[bool] = False

    @property
    def needs_ipd(self) -> bool:
        return False

    def draw(self, draws: Draws) -> Values:
        """The numbers for each sample: by default one from each distribution, in the order of the fields."""
        values = {name: value.draw(draws, name) for name, value in self if isinstance(value, Distribution)}
        return {**values, "seed": draws.seeds("seed")} if self.seeded else values

    def sizes_after(self, sizes: set[int], sensor_sizes: set[int]) -> set[int]:
        """The sizes that an image may leave with, given those it may arrive with."""
        return sizes


class InPixels(Stage):
    """A stage whose lengths are in pixels of the image, or of the sensor, so that they grow as a face shrinks."""

    unit: Literal["image", "sensor"] = "image"

    @property
    def needs_ipd(self) -> bool:
        return self.unit == "sensor"

    def in_pixels(self, lengths: NDArray[Any], draws: Draws) -> NDArray[Any]:
        return (lengths * CROP_SIZE / draws.sensor_sizes).round(DECIMALS) if self.needs_ipd else lengths

    def sizes_after(self, sizes: set[int], sensor_sizes: set[int]) -> set[int]:
        return _whole_crops(self, sizes) if self.needs_ipd or isinstance(self, Misalign) else sizes


def _whole_crops(stage: Stage, sizes: set[int]) -> set[int]:
    if sizes != {CROP_SIZE}:
        raise ValueError(f"{stage.stage} needs the image at size {CROP_SIZE} here; resize it back first")
    return sizes


class Misalign(InPixels):
    """Move each coordinate of the five landmarks by `shift` pixels, then align."""

    shift: Annotated[Distribution, within(-MAX_SHIFT, MAX_SHIFT)]

    def draw(self, draws: Draws) -> Values:
        shifts = [self.in_pixels(self.shift.draw(draws, f"shift{i}"), draws) for i in range(TEMPLATE.size)]
        return {"matrix": _misalignments(shifts)}


def _misalignments(shifts: list[NDArray[Any]]) -> NDArray[np.float64]:
    moved = TEMPLATE + np.stack(shifts, axis=1).clip(-MAX_SHIFT, MAX_SHIFT).reshape(-1, 5, 2)
    return fit_similarity(moved).reshape(-1, 6).round(DECIMALS)


class LandmarkError(Stage):
    """Misalign as a detector does. The defaults are YuNet's, as `lrdata landmark-error` fitted them on LFW photos.

    The landmarks' root-mean-square displacement has two parts, which add in quadrature.
    """

    recorded_as = "misalign"
    #: In pixels of the crop, at any resolution.
    floor: float = Field(2.36, ge=0, le=MAX_SHIFT)
    #: In pixels of the sensor.
    sensor: float = Field(0.48, ge=0, le=MAX_SHIFT)
    #: The share of its square that is a shift. The rest is rotation and scale.
    shift_share: float = Field(0.69, ge=0, le=1)

    @property
    def needs_ipd(self) -> bool:
        return True

    def displacement(self, sensor_sizes: NDArray[Any]) -> NDArray[np.float64]:
        return np.hypot(self.floor, self.sensor * CROP_SIZE / sensor_sizes).clip(max=MAX_SHIFT * 2 / 3)

    def draw(self, draws: Draws) -> Values:
        points, size = TEMPLATE @ [1, 1j], self.displacement(draws.sensor_sizes)
        shift = draws.normal_pairs("shift") * size * self.shift_share**0.5
        turn = draws.normal_pairs("turn") * size * (1 - self.shift_share) ** 0.5 / points.std()
        return {"matrix": similarity(1 + turn, shift - turn * points.mean()).reshape(-1, 6).round(DECIMALS)}

    def sizes_after(self, sizes: set[int], sensor_sizes: set[int]) -> set[int]:
        return _whole_crops(self, sizes)


class ShrinkThenAlign(Stage):
    """Shrink the photo, enlarge it, and only then find the landmarks and align.

    Where the detector loses the face, the known landmarks stand in, each moved by up to half a small pixel.
    """

    size: Size
    #: Whether `size` is that of the face's crop, or of the whole photo's longer side.
    of: Literal["face", "photo"] = "face"

    def draw(self, draws: Draws) -> Values:
        size = self.size.draw(draws, "size")
        shifts = [(draws.fractions(f"shift{i}") - 0.5) * CROP_SIZE / size for i in range(TEMPLATE.size)]
        # The detector's findings replace the last two.
        whole_photo, detected = np.full(len(size), self.of == "photo"), np.zeros(len(size), bool)
        return {"size": size, "whole_photo": whole_photo, "detected": detected, "matrix": _misalignments(shifts)}


class GaussianBlur(InPixels):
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
        x = self.in_pixels(self.sigma.draw(draws, "sigma"), draws)
        y = self.in_pixels(self.sigma_y.draw(draws, "sigma_y"), draws) if self.sigma_y else x
        return {"size": np.full(len(x), self.size), "sigma": np.stack([x, y], axis=1)}


class MotionBlur(InPixels):
    """A line of `length` pixels, rounded, at `angle` degrees, anticlockwise from the horizontal."""

    length: Annotated[Distribution, within(0, CROP_SIZE)]
    angle: Annotated[Distribution, within(-360, 360)]

    def draw(self, draws: Draws) -> Values:
        length = np.rint(self.in_pixels(self.length.draw(draws, "length"), draws)).clip(1, CROP_SIZE)
        return {"length": length.astype(np.int64), "angle": self.angle.draw(draws, "angle")}


class Resize(Stage):
    """Bicubic resampling to `size` x `size`: OpenCV's, or with `antialias` Pillow's. Or OpenCV's `bilinear`."""

    size: Size
    antialias: bool = False
    bilinear: bool | None = None

    @model_validator(mode="after")
    def _one_filter(self) -> Self:
        if self.antialias and self.bilinear:
            raise ValueError("choose antialias or bilinear, not both")
        return self

    def draw(self, draws: Draws) -> Values:
        size = self.size.draw(draws, "size")
        yes = np.ones(len(size), bool)
        if self.bilinear:
            return {"size": size, "antialias": ~yes, "bilinear": yes}
        return {"size": size, "antialias": yes} if self.antialias else {"size": size}

    def sizes_after(self, sizes: set[int], sensor_sizes: set[int]) -> set[int]:
        return {int(size) for size in self.size.values}


class Sensor(Stage):
    """Sample the image at the size that the recipe's `ipd` gives it, antialiased."""

    recorded_as = "resize"

    @property
    def needs_ipd(self) -> bool:
        return True

    def draw(self, draws: Draws) -> Values:
        return {"size": draws.sensor_sizes, "antialias": np.ones(len(draws.samples), bool)}

    def sizes_after(self, sizes: set[int], sensor_sizes: set[int]) -> set[int]:
        return sensor_sizes


class Crop(Stage):
    """Keep the middle `size` x `size` pixels."""

    size: Size

    def sizes_after(self, sizes: set[int], sensor_sizes: set[int]) -> set[int]:
        if max(self.size.values) > min(sizes):
            raise ValueError(f"a crop of {max(self.size.values)} does not fit an image of size {min(sizes)}")
        return {int(size) for size in self.size.values}


class Rotate(Stage):
    """Turn about the centre by `angle` degrees, anticlockwise, replicating the border."""

    angle: Annotated[Distribution, within(-180, 180)]


class Noise(Stage):
    """White Gaussian noise on the 0-255 scale, independent for each pixel and channel, then clipping."""

    seeded = True
    sigma: Annotated[Distribution, within(0, MAX_NOISE)]


class SensorNoise(Stage):
    """Shot and read noise in linear light. White collects `electrons`; `read` is a standard deviation in electrons."""

    seeded = True
    electrons: Annotated[Distribution, within(1, 1e9)]
    read: Annotated[Distribution, within(0, 1e3)]


class Exposure(Stage):
    """Multiply the light by two to the power of `stops`, then clip."""

    stops: Annotated[Distribution, within(-10, 10)]


class ColourShift(Stage):
    """Multiply the values of the red and blue channels, then clip."""

    red: Annotated[Distribution, within(0, 4)]
    blue: Annotated[Distribution, within(0, 4)]


class Greyscale(Stage):
    """Put the BT.601 luma in all three channels."""


class Jpeg(Stage):
    """Real 4:2:0 JPEG. As the last stage, its bytes are the stored view."""

    quality: Annotated[Distribution, within(1, 100, whole=True)]


class VideoCodec(Stage):
    """A real 4:2:0 key frame at the quantiser `qp`; higher is worse."""

    qp: Annotated[Distribution, within(1, 51, whole=True)]


STAGES: dict[str, type[Stage]] = {
    "misalign": Misalign,
    "landmark_error": LandmarkError,
    "shrink_then_align": ShrinkThenAlign,
    "gaussian_blur": GaussianBlur,
    "motion_blur": MotionBlur,
    "resize": Resize,
    "sensor": Sensor,
    "crop": Crop,
    "rotate": Rotate,
    "noise": Noise,
    "sensor_noise": SensorNoise,
    "exposure": Exposure,
    "colour_shift": ColourShift,
    "greyscale": Greyscale,
    "jpeg": Jpeg,
    "h264": VideoCodec,
    "h265": VideoCodec,
}
