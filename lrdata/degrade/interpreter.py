"""Runs a table of steps over a batch in one compiled call, since Python between the kernels would cost as much."""

from typing import Final

import numpy as np
from numpy.typing import NDArray

from lrdata.degrade.banded import Floats, apply_bands, fold, resize_band
from lrdata.degrade.noise import add_noise
from lrdata.degrade.pixels import Packed, convolve, pack, unpack, warp
from lrdata.degrade.plan import Step
from lrdata.degrade.taps import chain, gaussian_taps, motion_taps
from lrdata.jit import kernel
from lrdata.randomness import Integers

SKIP, MISALIGN, GAUSSIAN_BLUR, MOTION_BLUR, RESIZE, NOISE = range(6)
OPERATIONS: Final = {
    "misalign": MISALIGN,
    "gaussian_blur": GAUSSIAN_BLUR,
    "motion_blur": MOTION_BLUR,
    "resize": RESIZE,
    "noise": NOISE,
}


def tabulate(steps: list[Step]) -> NDArray[np.float64]:
    """For each sample and step: the operation, then its values in the order of its record."""
    table = np.zeros((len(steps[0].applies), len(steps), 7))
    for number, (stage, applies, values) in enumerate(steps):
        row = np.column_stack([applies * OPERATIONS[stage], *values.values()])
        table[:, number, : row.shape[1]] = row
    return table


@kernel
def interpret(images: Packed, sizes: Integers, table: NDArray[np.float64], work: Floats, out: Packed) -> None:
    """Take each image through its steps into `out`, which may be `images`, and update `sizes`."""
    planes, scratch, no_blur = work[:3], work[3], np.ones(1, np.float32)
    for i in range(len(images)):
        size, is_packed = sizes[i], True
        # Separable blurs wait here, to be folded into the next resize.
        x_taps = y_taps = no_blur
        for step in table[i]:
            operation = int(step[0])
            if operation == SKIP or (operation == RESIZE and step[1] == size):
                continue
            if is_packed and operation != MISALIGN:
                unpack(images[i], planes)
                is_packed = False
            if operation == GAUSSIAN_BLUR:
                x_taps = chain(x_taps, gaussian_taps(int(step[1]), step[2]))
                y_taps = chain(y_taps, gaussian_taps(int(step[1]), step[3]))
            elif operation == MOTION_BLUR and step[2] % 90 == 0:
                taps = motion_taps(int(step[1]), 0.0)[int(step[1]) // 2]
                x_taps, y_taps = (x_taps, chain(y_taps, taps)) if step[2] % 180 else (chain(x_taps, taps), y_taps)
            else:
                new_size = int(step[1]) if operation == RESIZE else size
                _resample(planes, size, new_size, operation == RESIZE and step[2] != 0, x_taps, y_taps, scratch)
                size, x_taps, y_taps = new_size, no_blur, no_blur
                if operation == MISALIGN:
                    if not is_packed:
                        pack(planes, out[i])
                    warp(images[i] if is_packed else out[i], step[1:], planes)
                    is_packed = False
                elif operation == MOTION_BLUR:
                    convolve(planes, size, motion_taps(int(step[1]), step[2]))
                elif operation == NOISE:
                    add_noise(planes, size, step[1], int(step[2]))
        if is_packed:
            unpack(images[i], planes)
        _resample(planes, size, size, False, x_taps, y_taps, scratch)
        pack(planes, out[i])
        sizes[i] = size


@kernel
def _resample(
    planes: Floats, size: int, new_size: int, antialias: bool, x_taps: Floats, y_taps: Floats, scratch: Floats
) -> None:
    if new_size == size and len(x_taps) == len(y_taps) == 1:
        return
    resize = resize_band(size, new_size, antialias)
    x = fold(x_taps, size, resize) if len(x_taps) > 1 else resize
    y = x if np.array_equal(x_taps, y_taps) else fold(y_taps, size, resize) if len(y_taps) > 1 else resize
    apply_bands(planes, size, new_size, x, y, scratch)
