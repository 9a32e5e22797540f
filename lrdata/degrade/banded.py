"""A separable blur and the resize after it, folded into one banded matrix for each axis.

Every plane is 112x112 float32, whatever part of it is in use: a constant stride makes fast loops.
"""

import math
from typing import Final

import numpy as np
from numpy.typing import NDArray

from lrdata.align.template import CROP_SIZE
from lrdata.degrade.simd import LANES, add_scaled, load, store, zeros
from lrdata.jit import kernel

Floats = NDArray[np.float32]
#: Weights and spans. Output j is the sum of `input[k] * weights[j // 8, k, j % 8]` for k in `range(*spans[j // 4])`.
Band = tuple[Floats, NDArray[np.int64]]

SIDE: Final = CROP_SIZE
PLANE: Final = SIDE * SIDE


def new_planes(count: int) -> Floats:
    """Zeroed planes that start on a cache line."""
    memory = np.zeros(count * PLANE + 16, np.float32)
    start = -memory.ctypes.data % 64 // memory.itemsize
    return memory[start : start + count * PLANE].reshape(count, SIDE, SIDE)


@kernel
def reflect(position: int, size: int) -> int:
    """Where OpenCV's reflect-101 border takes `position` from."""
    while position < 0 or position >= size:
        position = -position if position < 0 else 2 * size - 2 - position
    return position


@kernel
def _cubic(x: float, a: float) -> float:
    x = min(abs(x), 2.0)
    return ((a + 2) * x - (a + 3)) * x * x + 1 if x < 1 else (((x - 5) * x + 8) * x - 4) * a


@kernel
def resize_band(size: int, new_size: int, antialias: bool) -> Band:
    """Bicubic resampling: OpenCV's, which replicates the border, or Pillow's, which drops what falls outside."""
    scale = size / new_size
    stretch, a = (max(scale, 1.0), -0.5) if antialias else (1.0, -0.75)
    tiles = (new_size + LANES - 1) // LANES
    weights, spans = np.zeros((tiles, SIDE, LANES), np.float32), np.empty((2 * tiles, 2), np.int64)
    for j in range(tiles * LANES):
        centre = (min(j, new_size - 1) + 0.5) * scale - 0.5
        first, stop = math.floor(centre - 2 * stretch) + 1, math.ceil(centre + 2 * stretch)
        total = 1.0
        if antialias:
            first, stop, total = max(first, 0), min(stop, size), 0.0
            for k in range(first, stop):
                total += _cubic((k - centre) / stretch, a)
        for k in range(first, stop):
            weights[j // LANES, min(max(k, 0), size - 1), j % LANES] += _cubic((k - centre) / stretch, a) / total
        if j % 4 == 0:
            spans[j // 4, 0] = max(first, 0)
        spans[j // 4, 1] = min(stop, size)
    return weights, spans


@kernel
def fold(taps: Floats, size: int, band: Band) -> Band:
    """The band that convolves `size` pixels with an odd number of centred `taps`, and then applies `band`."""
    weights, spans = band
    radius = len(taps) // 2
    folded, folded_spans = np.empty_like(weights), np.empty_like(spans)
    for i in range(len(spans)):
        folded_spans[i, 0], folded_spans[i, 1] = max(spans[i, 0] - radius, 0), min(spans[i, 1] + radius, size)
    for tile in range(len(weights)):
        first, stop, start = spans[2 * tile, 0], spans[2 * tile + 1, 1], tile * SIDE * LANES
        for k in range(folded_spans[2 * tile, 0], folded_spans[2 * tile + 1, 1]):
            store(folded, start + k * LANES, zeros())
        for blurred in range(first, stop):
            weight = load(weights, start + blurred * LANES)
            low, high = max(radius - blurred, 0), min(radius - blurred + size, len(taps))
            for tap in range(low, high):
                at = start + (blurred - radius + tap) * LANES
                store(folded, at, add_scaled(load(folded, at), weight, taps, tap))
            for outside in (range(low), range(high, len(taps))):
                for tap in outside:
                    at = start + reflect(blurred - radius + tap, size) * LANES
                    store(folded, at, add_scaled(load(folded, at), weight, taps, tap))
    return folded, folded_spans


@kernel
def apply_bands(planes: Floats, size: int, new_size: int, x: Band, y: Band, scratch: Floats) -> None:
    """Turn the top-left `size` pixels square of each plane into `new_size` pixels square, in place."""
    for channel in range(len(planes)):
        plane = planes[channel]
        # The pass along x wastes more on zeros, so it gets the fewer rows.
        if new_size < size:
            _down(plane, size, y, new_size, scratch)
            _across(scratch, new_size, x, plane)
        else:
            _across(plane, size, x, scratch)
            _down(scratch, new_size, y, new_size, plane)


@kernel
def _across(plane: Floats, rows: int, band: Band, out: Floats) -> None:
    """Apply a band along x, eight rows by eight columns at a time."""
    weights, spans = band
    for row in range(0, rows * SIDE, 8 * SIDE):
        for tile in range(len(weights)):
            s0 = s1 = s2 = s3 = s4 = s5 = s6 = s7 = zeros()
            for k in range(spans[2 * tile, 0], spans[2 * tile + 1, 1]):
                weight = load(weights, (tile * SIDE + k) * LANES)
                s0 = add_scaled(s0, weight, plane, row + k)
                s1 = add_scaled(s1, weight, plane, row + k + SIDE)
                s2 = add_scaled(s2, weight, plane, row + k + 2 * SIDE)
                s3 = add_scaled(s3, weight, plane, row + k + 3 * SIDE)
                s4 = add_scaled(s4, weight, plane, row + k + 4 * SIDE)
                s5 = add_scaled(s5, weight, plane, row + k + 5 * SIDE)
                s6 = add_scaled(s6, weight, plane, row + k + 6 * SIDE)
                s7 = add_scaled(s7, weight, plane, row + k + 7 * SIDE)
            sums = s0, s1, s2, s3, s4, s5, s6, s7
            for i in range(8):
                store(out, row + i * SIDE + tile * LANES, sums[i])


@kernel
def _down(plane: Floats, columns: int, band: Band, rows: int, out: Floats) -> None:
    """Apply a band along y, four rows by sixteen columns at a time."""
    weights, spans = band
    for group in range((rows + 3) // 4):
        first, stop, start = spans[group, 0], spans[group, 1], group // 2 * SIDE * LANES + group % 2 * 4
        for pair in range((columns + 15) // 16):
            s0 = s1 = s2 = s3 = s4 = s5 = s6 = s7 = zeros()
            for k in range(first, stop):
                left, right = load(plane, k * SIDE + 16 * pair), load(plane, k * SIDE + 16 * pair + LANES)
                at = start + k * LANES
                s0, s1 = add_scaled(s0, left, weights, at), add_scaled(s1, right, weights, at)
                s2, s3 = add_scaled(s2, left, weights, at + 1), add_scaled(s3, right, weights, at + 1)
                s4, s5 = add_scaled(s4, left, weights, at + 2), add_scaled(s5, right, weights, at + 2)
                s6, s7 = add_scaled(s6, left, weights, at + 3), add_scaled(s7, right, weights, at + 3)
            sums = s0, s1, s2, s3, s4, s5, s6, s7
            for i in range(8):
                store(out, (4 * group + i // 2) * SIDE + 16 * pair + i % 2 * LANES, sums[i])
