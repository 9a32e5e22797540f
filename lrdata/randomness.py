"""Random numbers that are a pure function of what they are for, so that no order of work can change them."""

from typing import Any

import numpy as np
import xxhash
from numpy.typing import NDArray

Integers = NDArray[np.int64]
WORD = (1 << 64) - 1


def random_bits(positions: Integers, *purpose: int | str) -> NDArray[np.uint64]:
    """64 bits for each position: that element of the SplitMix64 stream which `purpose` names."""
    return np.array(_bits(positions, purpose), np.uint64, ndmin=1)


def random_fractions(positions: Integers, *purpose: int | str) -> NDArray[np.float64]:
    """A number uniform in [0, 1) for each position."""
    return np.array((_bits(positions, purpose) >> 11) * 2.0**-53, ndmin=1)


def _bits(positions: Integers, purpose: tuple[int | str, ...]) -> Any:
    stream = xxhash.xxh3_64_intdigest("/".join(map(str, purpose)).encode())
    # For a lone position, as in a transform, Python's own integers are faster than NumPy.
    bits: Any = positions.item() if positions.shape == (1,) else positions.astype(np.uint64)
    bits = bits * 0x9E3779B97F4A7C15 + stream & WORD
    bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9 & WORD
    bits = (bits ^ bits >> 27) * 0x94D049BB133111EB & WORD
    return bits ^ bits >> 31


def shuffled(positions: Integers, *purpose: int | str) -> Integers:
    """Distinct `positions` in a uniformly random order."""
    return positions[np.argsort(random_bits(positions, *purpose))]
