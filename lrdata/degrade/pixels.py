"""Kernels between packed pixels (RGBX, one uint32 each) and float planes, and the filter that does not separate.

The loops are shaped for LLVM's vectoriser: flat, branch-free, and with every value kept at 32 bits.
"""

import numpy as np
from numpy import float32, int32, uint32
from numpy.typing import NDArray

from lrdata.degrade.banded import PLANE, SIDE, Floats, reflect
from lrdata.jit import kernel

Packed = NDArray[np.uint32]


@kernel
def _channel(pixel: uint32, shift: int) -> float32:
    return float32(int32((uint32(pixel) >> uint32(shift)) & uint32(255)))


@kernel
def _level(value: float32) -> int32:
    return int32(min(max(value + float32(0.5), float32(0)), float32(255)))


@kernel
def unpack(image: Packed, planes: Floats) -> None:
    """Spread a 112x112 image into three planes."""
    pixels, values = image.ravel(), planes.ravel()
    for i in range(PLANE):
        for channel in range(3):
            values[channel * PLANE + i] = _channel(pixels[i], 8 * channel)


@kernel
def pack(planes: Floats, image: Packed) -> None:
    """Round and clip three planes into a 112x112 image."""
    pixels, values = image.ravel(), planes.ravel()
    for i in range(PLANE):
        pixels[i] = _level(values[i]) | _level(values[PLANE + i]) << 8 | _level(values[2 * PLANE + i]) << 16


@kernel
def warp(image: Packed, matrix: NDArray[np.float64], planes: Floats) -> None:
    """Sample `image` bilinearly under the 2x3 matrix that carries it to the planes, replicating its border."""
    height, width = image.shape
    pixels, out = image.ravel(), planes.ravel()
    a, b, tx, c, d, ty = matrix[0], matrix[1], matrix[2], matrix[3], matrix[4], matrix[5]
    determinant = a * d - b * c
    a, b, c, d = d / determinant, -b / determinant, -c / determinant, a / determinant
    tx, ty = -a * tx - b * ty, -c * tx - d * ty
    offsets, fractions = np.empty(SIDE, uint32), np.empty(2 * SIDE, float32)
    upper, lower = np.empty(2 * SIDE, uint32), np.empty(2 * SIDE, uint32)
    # Three loops a row, because only the middle one has to go pixel by pixel.
    for row in range(SIDE):
        x0, y0 = float32(b * row + tx), float32(d * row + ty)
        for i in range(SIDE):
            x = min(max(float32(a) * float32(int32(i)) + x0, float32(0)), float32(width - 1))
            y = min(max(float32(c) * float32(int32(i)) + y0, float32(0)), float32(height - 1))
            left, top = min(int32(x), int32(width - 2)), min(int32(y), int32(height - 2))
            offsets[i] = top * int32(width) + left
            fractions[i], fractions[SIDE + i] = x - float32(left), y - float32(top)
        for i in range(SIDE):
            above = np.uint64(offsets[i])
            below = above + np.uint64(width)
            upper[2 * i], upper[2 * i + 1] = pixels[above], pixels[above + np.uint64(1)]
            lower[2 * i], lower[2 * i + 1] = pixels[below], pixels[below + np.uint64(1)]
        for i in range(SIDE):
            x, y = fractions[i], fractions[SIDE + i]
            p, q, r, s = upper[2 * i], upper[2 * i + 1], lower[2 * i], lower[2 * i + 1]
            for channel in range(3):
                shift = 8 * channel
                high = _channel(p, shift) + x * (_channel(q, shift) - _channel(p, shift))
                low = _channel(r, shift) + x * (_channel(s, shift) - _channel(r, shift))
                out[channel * PLANE + row * SIDE + i] = high + y * (low - high)


@kernel
def convolve(planes: Floats, size: int, taps: Floats) -> None:
    """Filter each plane in place with a square of mostly zero `taps`, with a reflect-101 border."""
    radius = len(taps) // 2
    sources = np.array([reflect(i - radius, size) for i in range(size + 2 * radius)])
    padded = np.empty((len(sources), len(sources)), float32)
    for channel in range(len(planes)):
        for y in range(len(sources)):
            for x in range(len(sources)):
                padded[y, x] = planes[channel, sources[y], sources[x]]
        planes[channel] = 0
        for dy, dx in np.argwhere(taps):
            weight = taps[dy, dx]
            for y in range(size):
                row, shifted = planes[channel, y], padded[y + dy, dx:]
                for x in range(size):
                    row[x] += weight * shifted[x]
