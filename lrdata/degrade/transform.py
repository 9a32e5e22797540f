"""A recipe as a transform, for a trainer of one's own."""

import operator
import random
import sys
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike
from pydantic import Field

from lrdata.align.fitting import fitted, unfitted
from lrdata.align.template import CROP_SIZE
from lrdata.degrade.executor import Executor
from lrdata.degrade.host import REGISTERED, StageFunction, register_stage
from lrdata.degrade.plan import Plans, draw_plans
from lrdata.degrade.recipe import Recipe, load_recipe
from lrdata.errors import InputError
from lrdata.images import Pixels, decode
from lrdata.in_memory import as_pixels, like
from lrdata.randomness import Integers, random_fractions
from lrdata.settings import Settings, check

if TYPE_CHECKING:
    from torch import Tensor

Images = TypeVar("Images")
PLANS_AHEAD = 256


class DegradeOptions(Settings):
    seed: int
    #: The share of the images that are left as they are.
    hr_share: float = Field(ge=0, le=1)


class Degrade:
    """Degrades aligned crops, and gives the same kind back. It is picklable.

    It takes a PIL image, an RGB uint8 array, or a list or a batch of those; or a tensor of one image or of a batch.
    """

    def __init__(
        self, recipe: str | Path | Recipe | dict[str, Any] = "agd", seed: int = 0, hr_share: float = 0
    ) -> None:
        chosen = check(DegradeOptions, {"seed": seed, "hr_share": hr_share}, "Degrade")
        self.recipe, self.seed, self.hr_share = load_recipe(recipe), chosen.seed, chosen.hr_share
        self._local = threading.local()
        if self.recipe.needs_detector:
            raise InputError("shrink_then_align needs the raw photo and a detector, so it only makes shards")

    def __reduce__(self) -> tuple[Any, ...]:
        stages = {name: REGISTERED[name] for name in self.recipe.stage_names & REGISTERED.keys()}
        return _restore, (self.recipe.resolved(), self.seed, stages, self.hr_share)

    def __call__(self, image: Images, sample: ArrayLike | None = None, view: int = 0) -> Images:
        """With `sample`, a number for each image, the very view that a shard stores under that key.

        Without, a fresh one, by way of Python's `random`, which a DataLoader seeds for each worker and epoch.
        """
        try:
            view = operator.index(view)
        except TypeError:
            raise InputError(f"view must be one whole number, not {view!r:.60}") from None
        if sample is None and view:
            raise InputError("view counts a sample's views, so give sample too")
        views: Any
        if (torch := sys.modules.get("torch")) and isinstance(image, torch.Tensor):
            views = self._of_tensor(image, sample, view)
        elif isinstance(image, np.ndarray) and image.ndim == 4:
            views = np.array(self._of_pictures(list(image), sample, view), np.uint8).reshape(image.shape)
        elif isinstance(image, list | tuple):
            views = self._of_pictures(image, sample, view)
        else:
            (views,) = self._of_pictures([image], sample, view)
        return views

    def _of_pictures(self, images: Sequence[Any], sample: ArrayLike | None, view: int) -> list[Any]:
        # Turning one upright would put it out of step with the user's other transforms.
        pixels = [as_pixels(image, upright=False) for image in images]
        rows, plans = self._draw(len(images), sample, view)
        for row, made in zip(rows, self._made([pixels[row] for row in rows], plans), strict=True):
            pixels[row] = made
        return list(map(like, images, pixels))

    def _of_tensor(self, images: "Tensor", sample: ArrayLike | None, view: int) -> "Tensor":
        from lrdata.device import executor, tensors  # They import torch.

        pixels = tensors.to_pixels(images)
        rows, plans = self._draw(len(pixels), sample, view)
        if not len(rows):
            return images
        if pixels.is_cuda and pixels.shape[1:3] == (CROP_SIZE, CROP_SIZE):
            return tensors.with_rows(images, rows, executor.apply_plans(pixels[rows], plans, compressed=True))
        return tensors.with_rows(images, rows, np.stack(self._made(list(pixels[rows].cpu().numpy()), plans)))

    def _draw(self, count: int, sample: ArrayLike | None, view: int) -> tuple[Integers, Plans]:
        """The rows that are to be degraded, and their plans."""
        samples = np.array([random.getrandbits(32) for _ in range(count)]) if sample is None else np.ravel(sample)
        if len(samples) != count or (count and samples.dtype.kind not in "iu"):
            raise InputError(f"sample must be a whole number for each of the {count} images, not {sample!r:.60}")
        rows = np.arange(count if self.recipe.stages else 0)
        if self.hr_share:
            rows = rows[random_fractions(samples[rows], "hr", self.seed, view) >= self.hr_share]
        if sample is None and len(rows) == count == 1:
            return rows, self._foreseen(samples.item())
        return rows, draw_plans(self.recipe, self.seed, samples[rows], view)

    def _foreseen(self, sample: int) -> Plans:
        """One plan costs as much as hundreds, so those of the numbers that `random` will give next are drawn too."""
        local = vars(self._local)
        if sample not in local.get("rows", ()):
            (future := random.Random()).setstate(random.getstate())
            samples = [sample, *(future.getrandbits(32) for _ in range(PLANS_AHEAD))]
            local["rows"] = {each: slice(row, row + 1) for row, each in enumerate(samples)}
            local["plans"] = draw_plans(self.recipe, self.seed, samples)
        return local["plans"][local["rows"][sample]]

    def _made(self, crops: list[Pixels], plans: Plans) -> list[Pixels]:
        if not crops:
            return []
        if not hasattr(self._local, "executor"):
            self._local.executor = Executor()
        jpegs = self._local.executor.make_views(np.array(list(map(fitted, crops))), plans)
        return [unfitted(decode(jpeg), *crop.shape[:2]) for jpeg, crop in zip(jpegs, crops, strict=True)]


def _restore(recipe: dict[str, Any], seed: int, stages: dict[str, StageFunction], hr_share: float) -> Degrade:
    for name, function in stages.items():
        register_stage(name, function)
    return Degrade(recipe, seed, hr_share)
