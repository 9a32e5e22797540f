"""A separable blur and the resize after it, folded into one banded matrix for each axis.

Planes are 16-bit fixed point, which halves the cost of a product, to 1/64 of a grey level. Every plane is 112x112,
whatever part of it is in use: a constant stride makes fast loops.
"""

import math
from typing import Final

import numpy as np
from numpy.typing import NDArray

from lrdata.align.template import CROP_SIZE
from lrdata.degrade.simd import (
    SUMS,
    WEIGHT_BITS,
    WORDS,
    add_pairs,
    as_pairs,
    in_line,
    load,
    load_pairs,
    store,
    sums_from,
)
from lrdata.jit import kernel
from lrdata.randomness import Integers

Floats = NDArray[np.float32]
Planes = NDArray[np.int16]
#: A linear map along one axis. The first array is a plane with each two rows interleaved: input k's weight in output j
#: is at `(k // 2 * 112 + j) * 2 + k % 2`. Row `j // 4` of the second is the range of such pairs that holds any weight.
Band = tuple[Planes, Integers]
#: The bands of recent resizes: a key, weights and spans for each slot.
Resizes = tuple[Integers, Planes, Integers]

SIDE: Final = CROP_SIZE
#: Two spare rows take the vector loads and stores that overshoot.
PLANE: Final = (SIDE + 2) * SIDE
#: One grey level in a plane.
LEVEL: Final = 64
ONE: Final = 1 << WEIGHT_BITS
#: The ways to resize. The first two are OpenCV's and Pillow's bicubic.
OPENCV, PILLOW, BILINEAR = range(3)


def new_planes(count: int) -> Planes:
    """Zeroed planes that start on a cache line."""
    memory = np.zeros(count * PLANE + 32, np.int16)
    start = -memory.ctypes.data % 64 // memory.itemsize
    return memory[start : start + count * PLANE].reshape(count, -1, SIDE)


def new_resizes(slots: int = 61) -> Resizes:
    """An empty cache for `resize_band`."""
    return np.zeros(slots, np.int64), new_planes(slots), np.zeros((slots, SIDE // 4, 2), np.int64)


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
def resize_band(size: int, new_size: int, method: int, cache: Resizes) -> Band:
    """OpenCV's resampling replicates the border, and Pillow's drops what falls outside."""
    key, antialias = (size * 128 + new_size) * 4 + method, method == PILLOW
    slot = key % len(cache[0])
    weights, spans = cache[1][slot], cache[2][slot]
    if cache[0][slot] == key:
        return weights, spans
    cache[0][slot], pairs = key, weights.ravel()
    pairs[:] = 0
    scale = size / new_size
    stretch, a = (max(scale, 1.0), -0.5) if antialias else (1.0, -0.75)
    for j in range(SIDE):
        centre = (min(j, new_size - 1) + 0.5) * scale - 0.5
        first, stop = math.floor(centre - 2 * stretch) + 1, math.ceil(centre + 2 * stretch)
        if antialias:
            first, stop = max(first, 0), min(stop, size)
        taps = np.empty(stop - first, np.float32)
        for k in range(first, stop):
            taps[k - first] = max(1 - abs(k - centre), 0) if method == BILINEAR else _cubic((k - centre) / stretch, a)
        for offset, weight in enumerate(_fixed(taps)):
            k = min(max(first + offset, 0), size - 1)
            pairs[(k // 2 * SIDE + j) * 2 + k % 2] += weight
        if j % 4 == 0:
            spans[j // 4, 0] = max(first, 0) // 2
        spans[j // 4, 1] = (min(stop, size) + 1) // 2
    return weights, spans


@kernel
def _fixed(taps: Floats) -> Planes:
    """Weights that add up to exactly one, from rounding the running sum."""
    total = 0.0
    for tap in taps:
        total += tap
    weights, running, given = np.empty(len(taps), np.int16), 0.0, 0
    for i in range(len(taps)):
        running += taps[i] * (ONE / total)
        weights[i] = math.floor(running + 0.5) - given
        given += weights[i]
    return weights


@kernel
def fold(taps: Floats, size: int, new_size: int, resize: Band, out: Planes, scratch: Planes) -> Band:
    """The band that convolves with an odd number of centred `taps`, and then resizes. It may be kept in `out`."""
    radius = len(taps) // 2
    if radius == 0:
        return resize
    # The blur's own matrix, written as a plane, only has to be resized like any other.
    padded = np.zeros(len(taps) + 2 * SIDE, np.int16)
    for i, weight in enumerate(_fixed(taps)):
        padded[SIDE + i] = weight
    for at in range(0, SIDE * SIDE, WORDS):
        store(scratch, at, load(padded, 0))
    for k in range(-radius, size + radius):
        row, shift = reflect(k, size) * SIDE, SIDE + radius - k
        for j in range(0, SIDE, WORDS):
            store(scratch, row + j, load(scratch, row + j) + load(padded, shift + j))
    spans, reach = np.empty_like(resize[1]), (radius + 1) // 2
    _across(scratch, size, new_size, resize, reach, out)
    for i in range(len(spans)):
        spans[i, 0], spans[i, 1] = max(resize[1][i, 0] - reach, 0), min(resize[1][i, 1] + reach, (size + 1) // 2)
    # Rounded weights no longer add up to one, which would brighten or darken whole rows. The middle one makes it up.
    totals, pairs = np.empty(WORDS, np.int16), out.ravel()
    for tile in range((new_size + 7) // 8):
        total = load(padded, 0)
        for pair in range(spans[2 * tile, 0], spans[2 * tile + 1, 1]):
            total = total + load(out, 2 * pair * SIDE + tile * WORDS)
        store(totals, 0, total)
        for j in range(tile * 8, (tile + 1) * 8):
            middle = min((2 * j + 1) * size // (2 * new_size), size - 1)
            pairs[(middle // 2 * SIDE + j) * 2 + middle % 2] += ONE - totals[j % 8 * 2] - totals[j % 8 * 2 + 1]
    return out, spans


@kernel
def apply_bands(planes: Planes, size: int, new_size: int, x: Band, y: Band, last: bool, scratch: Planes) -> None:
    """Turn the top-left `size` pixels square of each plane into `new_size` pixels square, in place.

    The `last` result rounds down, since rounding it here and again to 8 bits would move one pixel in 128.
    """
    for channel in range(len(planes)):
        _across(planes[channel], size, new_size, x, SIDE, scratch)
        _down(scratch, new_size, y, 0 if last else ONE // 2, planes[channel])


@kernel
def _across(plane: Planes, rows: int, columns: int, band: Band, reach: int, out: Planes) -> None:
    """Apply a band along x, eight rows by `SUMS` columns at a time. In `out`, each two rows are interleaved.

    Rows are left out that lie more than `reach` pairs from the inputs, where a banded plane is zero.
    """
    weights, spans = band
    for tile in range((columns + SUMS - 1) // SUMS):
        first, stop = spans[tile * SUMS // 4, 0], spans[(tile + 1) * SUMS // 4 - 1, 1]
        for row in range(max(first - reach, 0) // 4 * 8 * SIDE, min(2 * (stop + reach), rows) * SIDE, 8 * SIDE):
            s0 = s1 = s2 = s3 = s4 = s5 = s6 = s7 = sums_from(ONE // 2)
            for pair in range(first, stop):
                weight, pixel = load_pairs(weights, 2 * (pair * SIDE + tile * SUMS)), row + 2 * pair
                s0 = add_pairs(s0, weight, plane, pixel)
                s1 = add_pairs(s1, weight, plane, pixel + SIDE)
                s2 = add_pairs(s2, weight, plane, pixel + 2 * SIDE)
                s3 = add_pairs(s3, weight, plane, pixel + 3 * SIDE)
                s4 = add_pairs(s4, weight, plane, pixel + 4 * SIDE)
                s5 = add_pairs(s5, weight, plane, pixel + 5 * SIDE)
                s6 = add_pairs(s6, weight, plane, pixel + 6 * SIDE)
                s7 = add_pairs(s7, weight, plane, pixel + 7 * SIDE)
            at = row + 2 * tile * SUMS
            store(out, at, as_pairs(s0, s1))
            store(out, at + 2 * SIDE, as_pairs(s2, s3))
            store(out, at + 4 * SIDE, as_pairs(s4, s5))
            store(out, at + 6 * SIDE, as_pairs(s6, s7))


@kernel
def _down(pairs: Planes, size: int, band: Band, rounding: int, out: Planes) -> None:
    """Apply a band along y to interleaved rows, four rows by twice `SUMS` columns at a time."""
    weights, spans = band
    for group in range((size + 3) // 4):
        first, stop = spans[group, 0], spans[group, 1]
        for block in range((size + 2 * SUMS - 1) // (2 * SUMS)):
            column = min(2 * SUMS * block, SIDE - 2 * SUMS)
            s0 = s1 = s2 = s3 = s4 = s5 = s6 = s7 = sums_from(rounding)
            for pair in range(first, stop):
                at, w = 2 * (pair * SIDE + column), 2 * (pair * SIDE + 4 * group)
                left, right = load_pairs(pairs, at), load_pairs(pairs, at + 2 * SUMS)
                s0, s1 = add_pairs(s0, left, weights, w), add_pairs(s1, right, weights, w)
                s2, s3 = add_pairs(s2, left, weights, w + 2), add_pairs(s3, right, weights, w + 2)
                s4, s5 = add_pairs(s4, left, weights, w + 4), add_pairs(s5, right, weights, w + 4)
                s6, s7 = add_pairs(s6, left, weights, w + 6), add_pairs(s7, right, weights, w + 6)
            at = 4 * group * SIDE + column
            store(out, at, in_line(s0, s1))
            store(out, at + SIDE, in_line(s2, s3))
            store(out, at + 2 * SIDE, in_line(s4, s5))
            store(out, at + 3 * SIDE, in_line(s6, s7))
