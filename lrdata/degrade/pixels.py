"""Between planes and packed 8-bit pixels: BGRX, one uint32 each."""

import numpy as np
from numpy import int32, uint32
from numpy.typing import NDArray

from lrdata.degrade.banded import LEVEL, PLANE, SIDE, Planes
from lrdata.jit import kernel

Packed = NDArray[np.uint32]


@kernel
def _channel(pixel: uint32, shift: int) -> int32:
    return int32((uint32(pixel) >> uint32(shift)) & uint32(255))


@kernel
def _level(value: np.int16) -> int32:
    return int32(min(max(value, np.int16(0)), np.int16(255 * LEVEL)) + LEVEL // 2) // LEVEL


@kernel
def unpack(image: Packed, planes: Planes) -> None:
    """Spread a 112x112 image into three planes."""
    pixels, values = image.ravel(), planes.ravel()
    for i in range(SIDE * SIDE):
        for channel in range(3):
            values[channel * PLANE + i] = _channel(pixels[i], 8 * channel) * LEVEL


@kernel
def pack(planes: Planes, image: Packed) -> None:
    """Round and clip three planes into a 112x112 image."""
    pixels, values = image.ravel(), planes.ravel()
    for i in range(SIDE * SIDE):
        pixels[i] = _level(values[i]) | _level(values[PLANE + i]) << 8 | _level(values[2 * PLANE + i]) << 16
