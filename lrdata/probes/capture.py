"""A face as a distant camera would have seen it, with enough around it for a detector."""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from lrdata.align.detectors import Detector
from lrdata.align.photo import Photo, compose, inverse, scaling
from lrdata.align.template import CROP_SIZE, Points, size_at, transform
from lrdata.degrade.distributions import Distribution
from lrdata.degrade.plan import Plans, draw_plans
from lrdata.degrade.recipe import OneOf, Recipe
from lrdata.degrade.stages import Sensor, Stage

if TYPE_CHECKING:
    from lrdata.degrade.executor import Executor

#: A scene is this many crops wide, with the face in the middle one.
TILES = 3
#: A larger face is shrunk to this first, to bound the memory.
LARGEST_CROP = 4 * CROP_SIZE
#: Where the face lies is the test's own business.
MOVING_STAGES = {"misalign", "landmark_error", "shrink_then_align", "crop", "rotate"}


def near_the_face(photo: Photo) -> Photo:
    """As much of it as any scene shows, however the face is turned."""
    photo = photo.at_most(LARGEST_CROP)
    side = math.ceil(TILES * photo.crop_side * math.sqrt(2)) + 2
    return photo.around(side) if photo.pixels[..., 0].size > side * side else photo


class Camera:
    """Shrinks faces to one IPD, through a recipe if there is one."""

    def __init__(self, ipd: float, align_first: bool = False, recipe: Recipe | None = None, seed: int = 0) -> None:
        self._side, self._align_first, self._seed = int(size_at(ipd)), align_first, seed
        self._recipe = _ending_on_the_sensor(recipe, ipd) if recipe else None

    def capture(self, photos: Sequence[Photo], keys: Sequence[int]) -> list[Photo]:
        """Small images about twice as wide as the crop. Their alignment is still the true one."""
        scenes = [self._scene(photo, CROP_SIZE if self._recipe else self._side) for photo in photos]
        if self._recipe and scenes:
            scenes = self._degraded(scenes, keys, self._recipe)
        cut = self._side // 2
        return [scene.warped(np.c_[np.eye(2), [-cut, -cut]], *[TILES * self._side - 2 * cut] * 2) for scene in scenes]

    def _scene(self, photo: Photo, side: int) -> Photo:
        own = max(round(photo.crop_side), 1)
        if not self._align_first:
            return photo.around(TILES * own).scaled(side / own)
        own = max(own, side)
        upright = compose(photo.alignment, scaling(own / CROP_SIZE, own / CROP_SIZE)) + [0, 0, own]  # noqa: RUF005
        return photo.warped(upright, TILES * own, TILES * own).scaled(side / own)

    def _degraded(self, scenes: list[Photo], keys: Sequence[int], recipe: Recipe) -> list[Photo]:
        """A recipe's lengths are those of a crop, so each tile goes through as one, by the same plan."""
        tiled = np.stack([scene.pixels for scene in scenes]).reshape(-1, TILES, CROP_SIZE, TILES, CROP_SIZE, 4)
        crops = tiled.swapaxes(2, 3).reshape(-1, CROP_SIZE, CROP_SIZE, 4)
        plans = draw_plans(recipe, self._seed, np.repeat(keys, TILES**2))
        plans = Plans([step for step in plans.steps if step.applies.any()], plans.quality)
        small = self._executor.apply(crops, plans)[:, : self._side, : self._side]
        joined = small.reshape(-1, TILES, TILES, *small.shape[1:]).swapaxes(2, 3)
        side = TILES * self._side
        return [scene.redrawn(pixels.reshape(side, side, 4)) for scene, pixels in zip(scenes, joined, strict=True)]

    @cached_property
    def _executor(self) -> "Executor":
        from lrdata.degrade.executor import Executor  # It imports Numba.

        return Executor()


def detect_small(small: Photo, detector: Detector) -> Points | None:
    """The landmarks in a small image's pixels. The detector sees it enlarged, which helps it to find the face."""
    large = small.scaled(CROP_SIZE / small.crop_side)
    found = detector.again(large)
    return None if found is None else transform(found, compose(large.alignment, inverse(small.alignment)))


def _ending_on_the_sensor(recipe: Recipe, ipd: float) -> Recipe:
    stages, skipped = [], set(MOVING_STAGES)
    for stage in recipe.stages:
        stages.append(_without(stage, skipped))
        skipped |= {"resize"} if isinstance(stage, Sensor) else set()
    fixed = Distribution("choice", (ipd,))
    return Recipe.model_construct(ipd=fixed, stages=[*stages, Sensor(stage="sensor")])


def _without(stage: Stage, names: set[str]) -> Stage:
    """Skipped stages keep their places, so the others keep their odds."""
    if isinstance(stage, OneOf):
        return stage.model_copy(update={"one_of": [_without(option, names) for option in stage.one_of]})
    return stage.model_copy(update={"probability": 0}) if stage.stage in names else stage
