"""Gaussian noise as a pure function of a seed and a position, so any executor can make the same field.

The value at (channel, y, x) comes from a hash of the seed and `(channel * 112 + y) * 112 + x`.
"""

from numpy import float32, int32, uint32

from lrdata.degrade.banded import PLANE, SIDE, Floats
from lrdata.jit import kernel


@kernel
def _hash(position: uint32, low: uint32, high: uint32) -> uint32:
    # Wellons's lowbias32. Half the seed enters midway, so that no field is a shifted copy of another.
    bits = uint32(position + low)
    bits = uint32(uint32(bits ^ (bits >> uint32(16))) * uint32(0x7FEB352D))
    bits = uint32(bits + high)
    bits = uint32(uint32(bits ^ (bits >> uint32(15))) * uint32(0x846CA68B))
    return uint32(bits ^ (bits >> uint32(16)))


@kernel
def _normal(bits: uint32) -> float32:
    """A standard normal value, with no logarithm or table, which would cost more than the blur.

    The sum of four random bytes is nearly normal. The polynomial gives it the normal's first seven moments; its
    distribution function is then within 0.003 of the normal's, and it reaches 4.5.
    """
    pairs = uint32((bits & uint32(0x00FF00FF)) + ((bits >> uint32(8)) & uint32(0x00FF00FF)))
    total = int32((pairs & uint32(0xFFFF)) + (pairs >> uint32(16)))
    u = float32(total) * float32(1 / 510) - float32(1)
    return u * (float32(3.35228366) + u * u * (float32(0.03618562) + u * u * float32(1.14062232)))


@kernel
def add_noise(planes: Floats, size: int, sigma: float, seed: int) -> None:
    """Add the field of `seed`, scaled by `sigma`, to the top-left `size` pixels square, and clip to 0-255."""
    low, high, spread = uint32(seed), uint32(seed >> 32), float32(sigma)
    values = planes.ravel()
    width = (size + 7) // 8 * 8  # Whole vectors; the columns past `size` are never read.
    for channel in range(len(planes)):
        for y in range(size):
            start = channel * PLANE + y * SIDE
            row = values[start : start + width]
            for x in range(width):
                noisy = row[x] + spread * _normal(_hash(uint32(start + x), low, high))
                row[x] = min(max(noisy, float32(0)), float32(255))
