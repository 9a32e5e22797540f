"""The CPU executor: applies plans, and decides nothing."""

from itertools import groupby

import numpy as np

from lrdata.align.template import CROP_SIZE
from lrdata.degrade.banded import new_planes, new_resizes
from lrdata.degrade.host import HOST_STAGES
from lrdata.degrade.interpreter import OPERATIONS, WORK_PLANES, interpret, tabulate
from lrdata.degrade.pixels import Packed
from lrdata.degrade.plan import Plans
from lrdata.images import Pixels, encode_jpeg, new_crops


class Executor:
    """Applies plans to batches of aligned crops. It reuses its buffers, so each thread needs its own."""

    def __init__(self) -> None:
        self._work, self._resizes, self._out = new_planes(WORK_PLANES), new_resizes(), new_crops(0)

    def apply(self, crops: Pixels, plans: Plans) -> Pixels:
        """The views just before their stored JPEG, valid until the next call. `crops` is left unchanged."""
        if crops.shape != (len(plans), CROP_SIZE, CROP_SIZE, 4) or crops.dtype != np.uint8:
            raise ValueError(f"expected {len(plans)} BGRX crops as uint8, not {crops.dtype} of shape {crops.shape}")
        # A smaller image lies in the top-left corner of its slot.
        images, sizes = np.ascontiguousarray(crops), np.full(len(crops), CROP_SIZE)
        if len(self._out) < len(crops):
            self._out = new_crops(len(crops))
        out = self._out[: len(crops)]
        for compiled, steps in groupby(plans.steps, lambda step: step.stage in OPERATIONS):
            if compiled:
                interpret(_packed(images), sizes, tabulate(list(steps)), self._work, self._resizes, _packed(out))
            else:
                out[:] = images
                for step in steps:
                    rows = np.flatnonzero(step.applies)
                    pictures = [out[row, : sizes[row], : sizes[row]] for row in rows]
                    HOST_STAGES[step.stage](pictures, {name: column[rows] for name, column in step.values.items()})
            images = out
        return images

    def make_views(self, crops: Pixels, plans: Plans) -> list[bytes]:
        """The views as they are stored."""
        return list(map(encode_jpeg, self.apply(crops, plans), plans.quality.tolist()))


def _packed(pixels: Pixels) -> Packed:
    return pixels.view(np.uint32).reshape(pixels.shape[:-1])
