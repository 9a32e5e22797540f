"""Stages that treat each pixel alone. Values are taken to be the square root of the light, which is close to sRGB."""

from typing import Final

import numpy as np
from numpy import float32

from lrdata.degrade.banded import LEVEL, PLANE, SIDE, Planes
from lrdata.degrade.noise import add_noise
from lrdata.jit import inlined, kernel

WHITE: Final = 255 * LEVEL
#: The sigma at which a noise field is made: as large as fits around mid-grey without clipping.
FIELD_SIGMA: Final = 25


@inlined
def _clipped(value: float32) -> np.int32:
    return np.int32(min(max(value, float32(0)), float32(WHITE)) + float32(0.5))


@kernel
def scale_channels(planes: Planes, size: int, blue: float, green: float, red: float) -> None:
    values = planes.ravel()
    for channel, gain in enumerate((float32(blue), float32(green), float32(red))):
        plane = values[channel * PLANE :]
        for i in range(size * SIDE):
            plane[i] = _clipped(float32(plane[i]) * gain)


@kernel
def make_grey(planes: Planes, size: int) -> None:
    values = planes.ravel()
    for i in range(size * SIDE):
        blue, green, red = float32(values[i]), float32(values[PLANE + i]), float32(values[2 * PLANE + i])
        luma = _clipped(float32(0.114) * blue + float32(0.587) * green + float32(0.299) * red)
        values[i] = values[PLANE + i] = values[2 * PLANE + i] = luma


@kernel
def add_sensor_noise(planes: Planes, size: int, electrons: float, read: float, seed: int, spare: Planes) -> None:
    """Shot noise is taken as Gaussian, with a variance equal to the electrons collected."""
    field = np.full(planes.shape, 128 * LEVEL, np.int16)
    add_noise(field, size, float(FIELD_SIGMA), seed, spare[0])
    shot, floor = float32(1 / electrons), float32((read / electrons) ** 2)
    for channel in range(3):
        plane, normals = planes[channel].ravel(), field[channel].ravel()
        for i in range(size * SIDE):
            value = min(max(float32(plane[i]) * float32(1 / WHITE), float32(0)), float32(1))
            normal = (float32(normals[i]) - float32(128 * LEVEL)) * float32(1 / (FIELD_SIGMA * LEVEL))
            light = value * value + normal * np.sqrt(value * value * shot + floor)
            plane[i] = _clipped(np.sqrt(max(light, float32(0))) * float32(WHITE))
