"""Random numbers that are a pure function of what they are for, so that no order of work can change them."""

import numpy as np
import xxhash
from numpy.typing import NDArray

Integers = NDArray[np.int64]


def random_bits(positions: Integers, *purpose: int | str) -> NDArray[np.uint64]:
    """64 bits for each position: that element of the SplitMix64 stream which `purpose` names."""
    stream = xxhash.xxh3_64_intdigest("/".join(map(str, purpose)).encode())
    bits = positions.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15) + np.uint64(stream)
    bits = (bits ^ (bits >> 30)) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> 27)) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> 31)


def random_fractions(positions: Integers, *purpose: int | str) -> NDArray[np.float64]:
    """A number uniform in [0, 1) for each position."""
    return (random_bits(positions, *purpose) >> 11) * 2.0**-53


def shuffled(positions: Integers, *purpose: int | str) -> Integers:
    """Distinct `positions` in a uniformly random order."""
    return positions[np.argsort(random_bits(positions, *purpose))]
