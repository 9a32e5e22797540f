"""The weights of the blurs."""

import math
from functools import lru_cache

import numpy as np

from lrdata.degrade.banded import Floats
from lrdata.jit import kernel


@kernel
def gaussian_taps(size: int, sigma: float) -> Floats:
    """OpenCV's Gaussian, less the taps past four sigmas, which hold under 0.01% of the weight."""
    radius = min(size // 2, int(4 * sigma + 0.5))
    taps = np.exp(-0.5 * (np.arange(-radius, radius + 1) / sigma) ** 2)
    return np.divide(taps, taps.sum()).astype(np.float32)


@lru_cache(maxsize=64)
def motion_taps(length: int, angle: float) -> Floats:
    """A square in which `length` points, a pixel apart on a line through the centre, are each spread bilinearly."""
    along = np.arange(length) - (length - 1) / 2
    grid = np.arange(-(length // 2), length // 2 + 1)
    direction = np.round([math.cos(math.radians(angle)), -math.sin(math.radians(angle))], 12)
    x, y = (np.maximum(0, 1 - np.abs(grid - along[:, None] * step)) for step in direction)
    taps: Floats = np.einsum("py,px->yx", y, x / length).astype(np.float32)
    return taps
