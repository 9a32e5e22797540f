"""Kernels between packed pixels (RGBX, one uint32 each) and planes, and the filter that does not separate.

The loops are shaped for LLVM's vectoriser: flat, branch-free, and with every value kept at 32 bits.
"""

import numpy as np
from numpy import float32, int32, uint32
from numpy.typing import NDArray

from lrdata.degrade.banded import LEVEL, PLANE, SIDE, Floats, Planes, reflect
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


@kernel
def convolve(planes: Planes, size: int, taps: Floats) -> None:
    """Filter each plane in place with a square of mostly zero `taps`, with a reflect-101 border."""
    radius = len(taps) // 2
    sources = np.array([reflect(i - radius, size) for i in range(size + 2 * radius)])
    padded = np.empty((len(sources), len(sources)), float32)
    for channel in range(len(planes)):
        for y in range(len(sources)):
            for x in range(len(sources)):
                padded[y, x] = planes[channel, sources[y], sources[x]]
        total = np.zeros((size, size), float32)
        for dy, dx in np.argwhere(taps):
            weight = taps[dy, dx]
            for y in range(size):
                row, shifted = total[y], padded[y + dy, dx:]
                for x in range(size):
                    row[x] += weight * shifted[x]
        for y in range(size):
            for x in range(size):
                planes[channel, y, x] = np.rint(total[y, x])
