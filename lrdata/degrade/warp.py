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
LAST: Final = (SIDE - 1) * PIXEL


@kernel
def _steps_within(room_below: int, room_above: int, slope: int) -> int:
    """How many places, this one included, a position that moves by `slope` takes before it runs out of room."""
    room = room_above if slope >= 0 else room_below
    return int(np.uint32(min(room, WORDS * PIXEL)) // np.uint32(max(abs(slope), 1))) + 1


@inlined
def _mix(first: Words, second: Words, share: Words) -> Words:
    # Only unsigned words can be scaled, so lift the difference by half their range, and take that off again.
    return first + scale((second - first) ^ 0x8000, share) - shift_down(share, 1)


@kernel
def warp(source: Planes, matrix: NDArray[np.float64], out: Planes) -> None:
    """Sample `source` under the 2x3 matrix that carries it to `out`, replicating its border."""
    a, b, tx, c, d, ty = matrix[0], matrix[1], matrix[2], matrix[3], matrix[4], matrix[5]
    gain = PIXEL / (a * d - b * c)
    a, b, c, d = d * gain, -b * gain, -c * gain, a * gain
    tx, ty = -a * tx - b * ty, -c * tx - d * ty
    dx, dy = round(a), round(c)
    for row in range(SIDE):
        # The slopes are rounded, so anchor the row at its middle.
        x = round(b * row + tx + (a - dx) * SIDE / 2)
        y = round(d * row + ty + (c - dy) * SIDE / 2)
        column = 0
        while column < SIDE:
            inner_x, inner_y = min(max(x, 0), LAST), min(max(y, 0), LAST)
            left, x_part, top, y_part = inner_x // PIXEL, inner_x % PIXEL, inner_y // PIXEL, inner_y % PIXEL
            y_slope, below, above = dy, y_part, PIXEL - 1 - y_part
            if y < 0:
                y_slope, below, above = 0, WORDS * PIXEL, -y
            elif y >= LAST:
                y_slope, below, above = 0, y - LAST, WORDS * PIXEL
            run = min(_steps_within(x_part, PIXEL - 1 - x_part, dx - PIXEL), _steps_within(below, above, dy))
            run = min(run, WORDS, 1 if x < 0 else max(SIDE - 1 - left, 1))
            # Each store is a whole vector. What overshoots the run is overwritten, or falls between the planes.
            across, down = ramp() * dx + x_part, ramp() * y_slope + y_part
            half = shift_down(across, 4) & 1  # On average, what the mixes lose by rounding down.
            for start in range(0, 3 * PLANE, PLANE):
                at = start + top * SIDE + left
                upper = _mix(load(source, at), load(source, at + 1), across)
                lower = _mix(load(source, at + SIDE), load(source, at + SIDE + 1), across)
                store(out, start + row * SIDE + column, _mix(upper, lower, down) + half)
            column, x, y = column + run, x + run * dx, y + run * dy
