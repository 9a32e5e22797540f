"""Separable filters as banded matrices, one per axis, so that a blur and a resize fold into a single pass.

Every plane and matrix here is 112x112 float32, whatever part of it is in use: a constant stride makes fast loops.
"""

from functools import lru_cache
from typing import Final, NamedTuple

import numpy as np
from numpy.typing import NDArray

from lrdata.align.template import CROP_SIZE
from lrdata.degrade.simd import LANES, add_scaled, load, store, zeros
from lrdata.jit import kernel

Floats = NDArray[np.float32]
Spans = NDArray[np.int64]

SIDE: Final = CROP_SIZE
PLANE: Final = SIDE * SIDE


class Band(NamedTuple):
    """A linear map along one axis: `output[j] = sum(input[k] * weights[k, j] for k in range(*spans[j]))`."""

    weights: Floats
    #: One row per output. Both ends never decrease, and the weights outside a span are zero.
    spans: Spans


def fold(first: Band | None, second: Band) -> Band:
    """The one band that does `first` and then `second`."""
    return second if first is None else Band(*_fold(*first, *second))


def convolution_band(taps: Floats, size: int) -> Band:
    """An odd number of centred `taps` over `size` pixels, with a reflect-101 border."""
    return Band(*_convolution(taps, size))


@lru_cache(maxsize=512)
def resize_band(size: int, new_size: int, antialias: bool) -> Band:
    """Bicubic resampling: OpenCV's, or with `antialias` Pillow's."""
    scale = size / new_size
    stretch, a = (max(scale, 1.0), -0.5) if antialias else (1.0, -0.75)
    inputs = np.arange(-2, size + 2)
    centres = (np.arange(new_size) + 0.5) * scale - 0.5
    x = np.abs(inputs[:, None] - centres) / stretch
    cubic = np.where(x < 1, ((a + 2) * x - (a + 3)) * x * x + 1, np.where(x < 2, (((x - 5) * x + 8) * x - 4) * a, 0))
    inside = cubic[2:-2]
    if not antialias:  # OpenCV replicates the border; Pillow drops what falls outside.
        inside[0] += cubic[:2].sum(axis=0)
        inside[-1] += cubic[-2:].sum(axis=0)
    weights = new_planes(1)[0]
    weights[:size, :new_size] = inside / inside.sum(axis=0)
    spans = np.stack([np.floor(centres - 2 * stretch) + 1, np.ceil(centres + 2 * stretch)], axis=1)
    return Band(weights, spans.clip(0, size).astype(np.int64))


def new_planes(count: int) -> Floats:
    """Zeroed planes that start on a cache line."""
    memory = np.zeros(count * PLANE + 16, np.float32)
    start = -memory.ctypes.data % 64 // memory.itemsize
    return memory[start : start + count * PLANE].reshape(count, SIDE, SIDE)


@kernel
def reflect(position: int, size: int) -> int:
    """Where OpenCV's reflect-101 border takes `position` from."""
    while not 0 <= position < size:
        position = -position if position < 0 else max(2 * size - 2 - position, 1 - size)
    return position


@kernel
def _convolution(taps: Floats, size: int) -> tuple[Floats, Spans]:
    radius = len(taps) // 2
    weights = np.zeros((SIDE, SIDE), np.float32)
    spans = np.empty((size, 2), np.int64)
    for j in range(size):
        spans[j, 0], spans[j, 1] = max(j - radius, 0), min(j + radius + 1, size)
    for k in range(-radius, size + radius):
        first, stop = max(k - radius, 0), min(k + radius + 1, size)
        row, share = weights[reflect(k, size), first:stop], taps[first - k + radius :]
        for j in range(stop - first):
            row[j] += share[j]
    return weights, spans


@kernel
def _fold(first: Floats, first_spans: Spans, second: Floats, second_spans: Spans) -> tuple[Floats, Spans]:
    weights = np.empty((SIDE, SIDE), np.float32)
    spans = np.empty_like(second_spans)
    for j in range(len(spans)):
        spans[j, 0], spans[j, 1] = first_spans[second_spans[j, 0], 0], first_spans[second_spans[j, 1] - 1, 1]
    _across(first, SIDE, second, second_spans, weights)
    return weights, spans


@kernel
def filter_planes(
    planes: Floats, size: int, x: Floats, x_spans: Spans, y: Floats, y_spans: Spans, scratch: Floats
) -> None:
    """Apply one band along x and one along y to the top-left `size` pixels square of each plane, in place."""
    new_size = len(x_spans)
    for channel in range(len(planes)):
        plane = planes[channel]
        # The pass along x wastes more on zeros, so it gets the fewer rows.
        if new_size < size:
            _down(plane, size, y, y_spans, scratch)
            _across(scratch, new_size, x, x_spans, plane)
        else:
            _across(plane, size, x, x_spans, scratch)
            _down(scratch, new_size, y, y_spans, plane)


@kernel
def _across(plane: Floats, rows: int, weights: Floats, spans: Spans, out: Floats) -> None:
    """`out = plane @ weights`, in tiles of eight rows by eight columns."""
    for row in range(0, rows * SIDE, 8 * SIDE):
        for column in range(0, len(spans), LANES):
            s0 = s1 = s2 = s3 = s4 = s5 = s6 = s7 = zeros()
            for k in range(spans[column, 0], spans[min(column + LANES, len(spans)) - 1, 1]):
                weight = load(weights, k * SIDE + column)
                s0 = add_scaled(s0, weight, plane, row + k)
                s1 = add_scaled(s1, weight, plane, row + k + SIDE)
                s2 = add_scaled(s2, weight, plane, row + k + 2 * SIDE)
                s3 = add_scaled(s3, weight, plane, row + k + 3 * SIDE)
                s4 = add_scaled(s4, weight, plane, row + k + 4 * SIDE)
                s5 = add_scaled(s5, weight, plane, row + k + 5 * SIDE)
                s6 = add_scaled(s6, weight, plane, row + k + 6 * SIDE)
                s7 = add_scaled(s7, weight, plane, row + k + 7 * SIDE)
            for i, total in enumerate((s0, s1, s2, s3, s4, s5, s6, s7)):
                store(out, row + i * SIDE + column, total)


@kernel
def _down(plane: Floats, columns: int, weights: Floats, spans: Spans, out: Floats) -> None:
    """`out = weights.T @ plane`, in tiles of four rows by sixteen columns."""
    for row in range(0, len(spans), 4):
        first, stop = spans[row, 0], spans[min(row + 4, len(spans)) - 1, 1]
        for column in range(0, columns, 2 * LANES):
            s0 = s1 = s2 = s3 = s4 = s5 = s6 = s7 = zeros()
            for k in range(first * SIDE, stop * SIDE, SIDE):
                left, right = load(plane, k + column), load(plane, k + column + LANES)
                s0, s1 = add_scaled(s0, left, weights, k + row), add_scaled(s1, right, weights, k + row)
                s2, s3 = add_scaled(s2, left, weights, k + row + 1), add_scaled(s3, right, weights, k + row + 1)
                s4, s5 = add_scaled(s4, left, weights, k + row + 2), add_scaled(s5, right, weights, k + row + 2)
                s6, s7 = add_scaled(s6, left, weights, k + row + 3), add_scaled(s7, right, weights, k + row + 3)
            for i, total in enumerate((s0, s1, s2, s3, s4, s5, s6, s7)):
                store(out, (row + i // 2) * SIDE + column + i % 2 * LANES, total)
