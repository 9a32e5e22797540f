"""The weights of the blurs, and the convolution for the one that does not separate."""

import math

import numpy as np

from lrdata.degrade.banded import Floats, Planes, reflect
from lrdata.jit import kernel


@kernel
def gaussian_taps(size: int, sigma: float) -> Floats:
    """OpenCV's Gaussian, less the taps past four sigmas, which hold about 0.01% of the weight."""
    radius = min(size // 2, int(4 * sigma + 0.5))
    taps, total = np.empty(2 * radius + 1, np.float32), 0.0
    for i in range(radius + 1):
        weight = math.exp(-0.5 * (i / sigma) ** 2)
        taps[radius - i] = taps[radius + i] = weight
        total += 2 * weight if i else weight
    for i in range(len(taps)):
        taps[i] /= total
    return taps


@kernel
def motion_taps(length: int, angle: float) -> Floats:
    """A square in which `length` points, a pixel apart on a line through the centre, are each spread bilinearly."""
    radius = length // 2
    taps = np.zeros((2 * radius + 1, 2 * radius + 1), np.float32)
    for point in range(length):
        along = point - (length - 1) / 2
        x, y = radius + along * math.cos(math.radians(angle)), radius - along * math.sin(math.radians(angle))
        for row in range(int(y), min(int(y) + 2, len(taps))):
            for column in range(int(x), min(int(x) + 2, len(taps))):
                taps[row, column] += (1 - abs(row - y)) * (1 - abs(column - x)) / length
    return taps


@kernel
def chain(first: Floats, second: Floats) -> Floats:
    """The taps of one blur after another. Symmetric taps keep a reflected border reflected, so this is exact."""
    taps = np.zeros(len(first) + len(second) - 1, np.float32)
    for i in range(len(first)):
        for j in range(len(second)):
            taps[i + j] += first[i] * second[j]
    return taps


@kernel
def convolve(planes: Planes, size: int, taps: Floats) -> None:
    """Filter each plane in place with a square of mostly zero `taps`, with a reflect-101 border."""
    radius = len(taps) // 2
    width = size + 2 * radius
    # Flat, so that each tap is one long loop. The sums between the rows' ends are thrown away.
    padded, total = np.zeros(width * (width + 1), np.float32), np.empty(size * width, np.float32)
    sources = np.array([reflect(i - radius, size) for i in range(width)], np.uint64)
    for channel in range(len(planes)):
        for y in range(width):
            row, source = padded[y * width :], planes[channel, sources[y]]
            for x in range(width):
                row[x] = source[sources[x]]
        total[:] = 0.5
        for dy, dx in np.argwhere(taps):
            weight, shifted = taps[dy, dx], padded[dy * width + dx :]
            for i in range(len(total)):
                total[i] += weight * shifted[i]
        for y in range(size):
            sums, target = total[y * width :], planes[channel, y]
            for x in range(size):
                target[x] = np.int32(np.floor(sums[x]))
