"""Verification pairs of drawn people whom `--src toy` never shows."""

import numpy as np

from lrdata.degrade.executor import Executor
from lrdata.degrade.plan import draw_plans
from lrdata.degrade.recipe import Recipe
from lrdata.images import decode
from lrdata.sources.toy import TRAINING_PEOPLE, ToyFaces
from lrtrain.evaluate.bin_files import Pairs

PEOPLE, PROBES_EACH = 200, 3
#: Not the training recipe: far fewer pixels, with the noise added at that size.
CAMERA = [
    {"stage": "resize", "size": 16, "antialias": True},
    {"stage": "noise", "sigma": 4},
    {"stage": "resize", "size": 112},
]


def toy_pairs(low_resolution: bool) -> Pairs:
    """Each probe against its own person's HR picture and another's. With `low_resolution`, probes are 16 pixels."""
    faces = ToyFaces(range(TRAINING_PEOPLE.stop, TRAINING_PEOPLE.stop + PEOPLE), 1 + PROBES_EACH)
    pictures = [faces.read(position) for position in range(len(faces))]
    gallery = pictures[:: 1 + PROBES_EACH]
    del pictures[:: 1 + PROBES_EACH]
    if low_resolution:
        plans = draw_plans(Recipe.model_validate({"stages": CAMERA}), 0, range(len(pictures)))
        pictures = Executor().make_views(np.stack([decode(picture) for picture in pictures]), plans)
    images: list[bytes] = []
    for number, probe in enumerate(pictures):
        person, shot = divmod(number, PROBES_EACH)
        images += gallery[person], probe, gallery[(person + shot + 1) % PEOPLE], probe
    return Pairs(images, np.tile([True, False], len(pictures)))
