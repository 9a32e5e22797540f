"""Drawing plans: the only place where a view's randomness is decided."""

from itertools import compress

import numpy as np
from numpy.typing import ArrayLike

from lrdata.degrade.distributions import Draws
from lrdata.degrade.recipe import Recipe
from lrdata.degrade.stages import Step
from lrdata.images import HIGH_QUALITY

#: Everything that is done to make one view, in order.
Plan = list[Step]


def draw_plans(recipe: Recipe, seed: int, samples: ArrayLike, view: int = 0) -> list[Plan]:
    """The plan of one view of each sample. It depends on (recipe, seed, sample, view) alone, not on the batch."""
    positions = np.asarray(samples, np.int64)
    plans: list[Plan] = [[] for _ in positions]
    for number, stage in enumerate(recipe.stages):
        purpose = ("plan", seed, view, number)
        applies = Draws(positions, purpose).fractions("probability") < stage.probability
        steps = stage.draw(Draws(positions[applies], purpose))
        for plan, step in zip(compress(plans, applies.tolist()), steps, strict=True):
            plan.append(step)
    for plan in plans:
        # Views are stored as JPEG, and the record should say so.
        if not plan or plan[-1]["stage"] != "jpeg":
            plan.append({"stage": "jpeg", "quality": HIGH_QUALITY})
    return plans
