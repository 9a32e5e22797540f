"""A recipe as a transform, for a trainer of one's own."""

import os
import random
import threading
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from lrdata.align.template import CROP_SIZE
from lrdata.degrade.executor import Executor
from lrdata.degrade.host import REGISTERED, StageFunction, register_stage
from lrdata.degrade.plan import Plans, draw_plans
from lrdata.degrade.recipe import Recipe, load_recipe
from lrdata.errors import InputError
from lrdata.images import decode, from_rgb, to_rgb

Picture = TypeVar("Picture", Image.Image, NDArray[np.uint8])

#: Drawing one plan costs as much as drawing hundreds.
PLANS_AHEAD = 256


class Degrade:
    """Degrades an aligned 112x112 PIL image or RGB uint8 array, and gives the same kind back. It is picklable."""

    def __init__(self, recipe: str | Path | Recipe = "agd", seed: int = 0) -> None:
        self.recipe, self.seed, self._local = load_recipe(recipe), seed, threading.local()
        if self.recipe.needs_detector:
            raise InputError("shrink_then_align needs the raw photo and a detector, so it only makes shards")

    def __reduce__(self) -> tuple[Any, ...]:
        stages = {name: REGISTERED[name] for name in self.recipe.stage_names & REGISTERED.keys()}
        return _restore, (self.recipe.resolved(), self.seed, stages)

    def __call__(self, image: Picture, sample: int | None = None, view: int = 0) -> Picture:
        """With `sample`, the very view that a shard stores under that key.

        Without, a fresh one, by way of Python's `random`, which a DataLoader seeds for each worker and epoch.
        """
        rgb = np.asarray(image.convert("RGB") if isinstance(image, Image.Image) else image)
        if rgb.shape != (CROP_SIZE, CROP_SIZE, 3) or rgb.dtype != np.uint8:
            raise InputError(f"expected an aligned crop as uint8 of shape (112, 112, 3), not {rgb.dtype} {rgb.shape}")
        if not self.recipe.stages:
            return image
        local = self._local
        if getattr(local, "process", None) != os.getpid():  # A forked worker must not repeat its parent's plans.
            local.process, local.executor, local.used = os.getpid(), Executor(), PLANS_AHEAD
        plan = self._fresh_plan() if sample is None else draw_plans(self.recipe, self.seed, [sample], view)
        result = to_rgb(decode(local.executor.make_views(from_rgb(rgb)[None], plan)[0]))
        return Image.fromarray(result) if isinstance(image, Image.Image) else result

    def _fresh_plan(self) -> Plans:
        local = self._local
        if local.used == PLANS_AHEAD:
            samples = random.getrandbits(62) + np.arange(PLANS_AHEAD)
            local.plans, local.used = draw_plans(self.recipe, self.seed, samples), 0
        local.used += 1
        return local.plans[local.used - 1 : local.used]


def _restore(recipe: dict[str, Any], seed: int, stages: dict[str, StageFunction]) -> Degrade:
    for name, function in stages.items():
        register_stage(name, function)
    return Degrade(Recipe.model_validate(recipe), seed)
