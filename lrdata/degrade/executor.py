"""The CPU executor: applies plans, and decides nothing."""

from itertools import groupby

import numpy as np
from numpy.typing import NDArray

from lrdata.align.template import CROP_SIZE
from lrdata.degrade.banded import new_planes, new_resizes
from lrdata.degrade.host import HOST_STAGES
from lrdata.degrade.interpreter import OPERATIONS, WORK_PLANES, interpret, tabulate
from lrdata.degrade.plan import Plans, Step
from lrdata.images import Pixels, encode_crops, new_crops


class Program:
    """Plans laid out for the executor once, so that it can take them a few at a time."""

    def __init__(self, plans: Plans) -> None:
        #: Each is a table for the interpreter, or a step for Python.
        self.parts: list[NDArray[np.float64] | Step] = []
        for compiled, group in groupby(plans.steps, lambda step: step.stage in OPERATIONS):
            steps = list(group)
            self.parts += [tabulate(steps)] if compiled else steps
        self.quality: list[int] = plans.quality.tolist()


class Executor:
    """Applies plans to batches of aligned crops. It reuses its buffers, so each thread needs its own."""

    def __init__(self) -> None:
        self._work, self._resizes, self._copies = new_planes(WORK_PLANES), new_resizes(), new_crops(0)

    def apply(self, crops: Pixels, plans: Plans) -> Pixels:
        """The views just before their stored JPEG."""
        if crops.shape != (len(plans), CROP_SIZE, CROP_SIZE, 4) or crops.dtype != np.uint8:
            raise ValueError(f"expected {len(plans)} BGRX crops as uint8, not {crops.dtype} of shape {crops.shape}")
        images = crops.copy()
        self._change(images, Program(plans), 0)
        return images

    def make_views(self, crops: Pixels, plans: Plans) -> list[bytes]:
        """The views as they are stored."""
        return encode_crops(self.apply(crops, plans), plans.quality.tolist())

    def run(self, crops: Pixels, program: Program, first: int, keep: bool) -> list[bytes]:
        """`make_views`, for the program's rows from `first` on. The crops are lost unless `keep` is set."""
        if keep:
            if len(self._copies) < len(crops):
                self._copies = new_crops(len(crops))
            self._copies[: len(crops)] = crops
            crops = self._copies[: len(crops)]
        self._change(crops, program, first)
        return encode_crops(crops, program.quality[first : first + len(crops)])

    def _change(self, images: Pixels, program: Program, first: int) -> None:
        # A smaller image lies in the top-left corner of its slot.
        sizes, rows = np.array([CROP_SIZE] * len(images)), slice(first, first + len(images))
        for part in program.parts:
            if isinstance(part, Step):
                chosen = np.flatnonzero(part.applies[rows])
                pictures = [images[row, : sizes[row], : sizes[row]] for row in chosen]
                HOST_STAGES[part.stage](pictures, {name: column[rows][chosen] for name, column in part.values.items()})
            else:
                interpret(images.view(np.uint32), sizes, part[rows], self._work, self._resizes)
