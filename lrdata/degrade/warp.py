"""The bilinear warp of a crop, for transforms near the identity.

Along a row of such a warp, neighbouring outputs read neighbouring inputs, for runs of some twenty pixels. So each run
is plain vector loads, where a general warp must fetch every pixel alone.
"""

from typing import Final

import numpy as np
from numpy.typing import NDArray

from lrdata.degrade.banded import PLANE, SIDE, Planes
from lrdata.degrade.simd import WORDS, Words, load, ramp, scale, shift_down, store
from lrdata.jit import inlined, kernel

#: Positions are fixed point.
PIXEL: Final = 1 << 16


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
    dx, dy, last = round(a), round(c), (size - 1) * PIXEL
    # Run lengths are worked out in floats, whose minimum needs no branch: these would all be mispredicted.
    per_x, per_y = 1 / max(abs(dx - PIXEL), 0.01), 1 / max(abs(dy), 0.01)
    # Flipping a fraction's bits turns the room behind it into the room ahead.
    x_flip, y_flip = (PIXEL - 1) * (dx >= PIXEL), (PIXEL - 1) * (dy >= 0)
    for row in range(size):
        # The slopes are rounded, so anchor the row at its middle.
        x = round(b * row + tx + (a - dx) * size / 2)
        y = round(d * row + ty + (c - dy) * size / 2)
        column = 0
        while column < size:
            left, x_part, top, y_part, y_slope = x // PIXEL, x % PIXEL, y // PIXEL, y % PIXEL, dy
            further = min((x_part ^ x_flip) * per_x, (y_part ^ y_flip) * per_y, WORDS - 1.0, size - 2.0 - left)
            if not 0 <= y < last:
                top, y_part, y_slope = min(max(top, 0), size - 1), 0, 0
            if not 0 <= x < last:
                left, x_part, further = min(max(left, 0), size - 1), 0, 0.0
            run = int(further) + 1
            # Each store is a whole vector. What overshoots the run is overwritten, or falls between the planes.
            across, down = ramp() * dx + x_part, ramp() * y_slope + y_part
            half = shift_down(across, 4) & 1  # On average, what the mixes lose by rounding down.
            for start in range(0, 3 * PLANE, PLANE):
                at = start + top * SIDE + left
                upper = _mix(load(source, at), load(source, at + 1), across)
                lower = _mix(load(source, at + SIDE), load(source, at + SIDE + 1), across)
                store(out, start + row * SIDE + column, _mix(upper, lower, down) + half)
            column, x, y = column + run, x + run * dx, y + run * dy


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
