"""Gaussian noise as a pure function of a seed and a position, so any executor can make the same field.

The seed gives a random key to each column, and to each row of each channel. A pixel's value comes from its two keys.
That is tabulation hashing: any three values are independent, so the noise is white.
"""

import numpy as np
from numpy import float32, int32, uint32, uint64

from lrdata.degrade.banded import PLANE, SIDE, Floats
from lrdata.jit import kernel


@kernel
def _key(seed: int, number: int) -> uint32:
    """The high half of an element of the seed's SplitMix64 stream."""
    bits = uint64(seed) + uint64(number) * uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> uint64(30))) * uint64(0xBF58476D1CE4E5B9)
    return uint32((bits ^ (bits >> uint64(27))) * uint64(0x94D049BB133111EB) >> uint64(32))


@kernel
def _normal(keys: uint32) -> float32:
    """A standard normal value, with no logarithm or table, which would cost as much as the blur.

    The sum of four random bytes is nearly normal. The polynomial gives it the normal's first seven moments; its
    distribution function is then within 0.003 of the normal's, and it reaches 4.5.
    """
    bits = uint32(keys * uint32(0x7FEB352D))
    bits = uint32(bits ^ (bits >> uint32(15)))
    pairs = uint32((bits & uint32(0x00FF00FF)) + ((bits >> uint32(8)) & uint32(0x00FF00FF)))
    total = int32((pairs & uint32(0xFFFF)) + (pairs >> uint32(16)))
    u = float32(total) * float32(1 / 510) - float32(1)
    return u * (float32(3.35228366) + u * u * (float32(0.03618562) + u * u * float32(1.14062232)))


@kernel
def add_noise(planes: Floats, size: int, sigma: float, seed: int) -> None:
    """Add the field of `seed`, scaled by `sigma`, to the top-left `size` pixels square, and clip to 0-255."""
    keys = np.empty(4 * SIDE, uint32)
    for number in range(len(keys)):
        keys[number] = _key(seed, number)
    values, spread = planes.ravel(), float32(sigma)
    width = (size + 7) // 8 * 8  # Whole vectors; the columns past `size` are never read.
    for y in range(size):
        row_keys = keys[SIDE + y], keys[2 * SIDE + y], keys[3 * SIDE + y]
        for x in range(width):
            column_key = keys[x]
            for channel in range(3):
                at = uint64(channel * PLANE + y * SIDE + x)
                noisy = values[at] + spread * _normal(uint32(row_keys[channel] ^ column_key))
                values[at] = min(max(noisy, float32(0)), float32(255))
