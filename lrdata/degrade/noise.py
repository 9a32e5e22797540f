"""Gaussian noise as a pure function of a seed and a position, so any executor can make the same field.

The seed gives a random key to each column, and to each row of each channel. A pixel's value comes from its two keys.
That is tabulation hashing: any three values are independent, so the noise is white.
"""

from typing import Final

import numpy as np
from numpy import uint64

from lrdata.degrade.banded import LEVEL, PLANE, SIDE, Planes
from lrdata.degrade.simd import WORDS, Words, add_saturated, load, maximum, minimum, scale, shift_down, store
from lrdata.jit import inlined, kernel

#: The sum of four random bytes is nearly normal. With u its distance from 510, over 512, the odd polynomial in u with
#: these coefficients has the normal's first seven moments. Its distribution is within 0.003 of it, and reaches 4.5.
SHAPE: Final = 3.36543, 0.036613, 1.163164


@kernel
def _key(seed: int, number: int) -> int:
    """The high half of an element of the seed's SplitMix64 stream."""
    bits = uint64(seed) + uint64(number) * uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> uint64(30))) * uint64(0xBF58476D1CE4E5B9)
    return np.int64((bits ^ (bits >> uint64(27))) * uint64(0x94D049BB133111EB) >> uint64(32))  # type: ignore[return-value]


@inlined
def _byte_sum(first: Words, second: Words) -> Words:
    """Mix two keys' halves, and give the sum of their four bytes, less its mean."""
    first = first * 0x88B5 + shift_down(second, 7)
    second = second * 0xDB2D + shift_down(first, 7)
    return (first & 255) + shift_down(first, 8) + (second & 255) + shift_down(second, 8) - 510


@inlined
def _shape(total: Words, linear: int, cubic: int, quintic: int) -> Words:
    sign = total >> 15
    distance = (total ^ sign) - sign
    square = shift_down(distance, 1) * shift_down(distance + 1, 1)
    size = scale(scale(scale(square, quintic) + cubic, square) + linear, distance << 7)
    return (size ^ sign) - sign


@kernel
def add_noise(planes: Planes, size: int, sigma: float, seed: int, scratch: Planes) -> None:
    """Add the field of `seed`, scaled by `sigma`, to the top-left `size` pixels square, and clip to 0-255."""
    high, low = np.empty(SIDE, np.uint16), np.empty(SIDE, np.uint16)
    for x in range(SIDE):
        high[x], low[x] = _key(seed, x) >> 16, _key(seed, x)
    spread = sigma * LEVEL
    # The products round down, which costs about one unit.
    linear, cubic, quintic = round(SHAPE[0] * spread + 1), round(SHAPE[1] * spread), round(SHAPE[2] * spread)
    for channel in range(3):
        # Two short loops, which a processor overlaps better than one long one.
        for y in range(size):
            key = _key(seed, (channel + 1) * SIDE + y)
            for x in range(0, size, WORDS):
                store(scratch, y * SIDE + x, _byte_sum(load(high, x) ^ (key >> 16), load(low, x) ^ key))
        for y in range(size):
            for at in range(y * SIDE, y * SIDE + size, WORDS):
                noise = _shape(load(scratch, at), linear, cubic, quintic)
                noisy = add_saturated(load(planes, channel * PLANE + at), noise)
                store(planes, channel * PLANE + at, minimum(maximum(noisy, 0), 255 * LEVEL))
