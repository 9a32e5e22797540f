"""The bilinear warp of a crop, for transforms near the identity.

Along a row of such a warp, neighbouring outputs read neighbouring inputs, for runs of some twenty pixels. So each run
is plain vector loads, where a general warp must fetch every pixel alone.
"""

from typing import Final

import numpy as np
from numpy import float32, int32, uint32, uint64
from numpy.typing import NDArray

from lrdata.degrade.banded import PLANE, SIDE, Planes
from lrdata.degrade.simd import WORDS, Words, load, ramp, scale, shift_down, store
from lrdata.jit import inlined, kernel

#: Positions are fixed point.
PIXEL: Final = 1 << 16
#: Where each of a run's numbers starts in a round, which holds one run of each row.
COLUMN, CORNER, X_PART, Y_PART, Y_SLOPE, ROUND = range(0, 6 * SIDE, SIDE)


@inlined
def _mix(first: Words, second: Words, share: Words) -> Words:
    # Only unsigned words can be scaled, so lift the difference by half their range, and take that off again.
    return first + scale((second - first) ^ 0x8000, share) - shift_down(share, 1)


@kernel
def warp(source: Planes, size: int, matrix: NDArray[np.float64], out: Planes) -> None:
    """Sample `size` pixels square of `source` under the 2x3 matrix that carries it to `out`, replicating its border."""
    a, b, tx, c, d, ty = matrix[0], matrix[1], matrix[2], matrix[3], matrix[4], matrix[5]
    gain = PIXEL / (a * d - b * c)
    a, b, c, d = d * gain, -b * gain, -c * gain, a * gain
    tx, ty = -a * tx - b * ty, -c * tx - d * ty
    dx, dy, xs, ys = _rounded(a, 22), _rounded(c, 22), np.empty(SIDE, int32), np.empty(SIDE, int32)
    for row in range(SIDE):
        # The slopes are rounded, so anchor the row at its middle.
        xs[row] = _rounded(b * row + tx + (a - dx) * size / 2, 30)
        ys[row] = _rounded(d * row + ty + (c - dy) * size / 2, 30)
    runs = _runs(xs, ys, dx, dy, size)
    for row in range(size):
        for at in range(row, len(runs), ROUND):
            column = runs[uint64(at + COLUMN)]
            if column == size:
                break
            # Each store is a whole vector. What overshoots the run is overwritten, or falls between the planes.
            across = ramp() * dx + runs[uint64(at + X_PART)]
            down = ramp() * runs[uint64(at + Y_SLOPE)] + runs[uint64(at + Y_PART)]
            half = shift_down(across, 4) & 1  # On average, what the mixes lose by rounding down.
            corner = runs[uint64(at + CORNER)]
            for start in range(0, 3 * PLANE, PLANE):
                upper = _mix(load(source, start + corner), load(source, start + corner + 1), across)
                lower = _mix(load(source, start + corner + SIDE), load(source, start + corner + SIDE + 1), across)
                store(out, start + row * SIDE + column, _mix(upper, lower, down) + half)


@inlined
def _rounded(value: float, bits: int) -> int32:
    """The limit keeps positions within 32 bits. Only a warp that shrinks the face to a dot reaches it."""
    return int32(np.rint(min(max(value, -float(1 << bits)), float(1 << bits))))


@kernel
def _runs(xs: NDArray[int32], ys: NDArray[int32], dx: int32, dy: int32, size: int) -> NDArray[np.uint16]:
    """Cut the rows that start at `xs` and `ys` into runs. A round finds every row's next, in one vector loop."""
    runs, columns = np.empty((size + 1) * ROUND, np.uint16), np.zeros(SIDE, int32)
    # A little short, so that float32's rounding never takes a run too far.
    per_x, per_y = float32(0.9999 / max(abs(float(dx - PIXEL)), 0.01)), float32(0.9999 / max(abs(float(dy)), 0.01))
    # Flipping a fraction's bits turns the room behind it into the room ahead.
    x_flip, y_flip, edge = (PIXEL - 1) * (dx >= PIXEL), (PIXEL - 1) * (dy >= 0), int32(size - 1)
    for first in range(0, len(runs), ROUND):
        found, least = runs[first:], int32(size)
        for row in range(SIDE):
            x, y, column = xs[row], ys[row], columns[row]
            left, x_part, top, y_part = int32(x >> 16), x & (PIXEL - 1), int32(y >> 16), y & (PIXEL - 1)
            room = min(float32(int32(x_part ^ x_flip)) * per_x, float32(int32(y_part ^ y_flip)) * per_y)
            further = min(int32(min(room, float32(WORDS - 1))), int32(edge - 1 - left))
            x_inside, y_inside = uint32(left) < uint32(edge), uint32(top) < uint32(edge)
            found[COLUMN + row] = min(column, int32(size))
            found[CORNER + row] = min(max(top, int32(0)), edge) * SIDE + min(max(left, int32(0)), edge)
            found[X_PART + row], found[Y_PART + row] = x_part if x_inside else 0, y_part if y_inside else 0
            found[Y_SLOPE + row] = dy if y_inside else 0
            run = further + 1 if x_inside else 1
            xs[row], ys[row], columns[row], least = x + run * dx, y + run * dy, column + run, min(least, column)
        if least == size:
            break
    return runs


@kernel
def rotation(size: int, angle: float) -> NDArray[np.float64]:
    """The matrix that turns an image anticlockwise about its centre."""
    cos, sin, centre = np.cos(np.radians(angle)), np.sin(np.radians(angle)), (size - 1) / 2
    return np.array([cos, sin, (1 - cos - sin) * centre, -sin, cos, (1 - cos + sin) * centre])


@kernel
def crop(source: Planes, size: int, new_size: int, out: Planes) -> None:
    """Copy the middle of `source` to the top-left of `out`."""
    corner = (size - new_size) // 2 * (SIDE + 1)
    for start in range(0, 3 * PLANE, PLANE):
        for at in range(start, start + new_size * SIDE, WORDS):
            store(out, at, load(source, at + corner))
