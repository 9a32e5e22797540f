"""Verification accuracy during a run, on people held out of it."""

from functools import cached_property
from itertools import permutations

import numpy as np
from numpy.typing import NDArray

from lrdata.degrade.recipe import load_recipe
from lrdata.errors import InputError
from lrdata.images import Pixels
from lrdata.randomness import Integers, random_fractions
from lrtrain.data.online import OnlineViews
from lrtrain.data.training_set import HELD_OUT, TrainingSet
from lrtrain.evaluate.benchmarks import score
from lrtrain.evaluate.bin_files import read_bin
from lrtrain.evaluate.embed import embed_crops
from lrtrain.evaluate.metrics import FOLDS, fold_accuracies
from lrtrain.models.recogniser import Recogniser
from lrtrain.train.config import ValidationConfig

IMAGES_EACH = 5
#: Far from any that training uses, so that the probes are the same in every run.
PROBE_SEED = 2**62


class Validation:
    """Each of a person's images is matched with their others, and as often with a stranger's. Folds follow people."""

    def __init__(self, config: ValidationConfig, faces: TrainingSet) -> None:
        self._config, self._faces = config, faces
        self._views = OnlineViews(load_recipe(config.recipe), PROBE_SEED)
        for name, path in config.benchmarks.items():
            if name in ("hr", "degraded") or len(read_bin(path).same) < FOLDS:
                raise InputError(f"validation.benchmarks.{name}: that name is taken, or it has under {FOLDS} pairs")

    def is_due(self, step: int, steps_per_epoch: int, last: int) -> bool:
        every = self._config.every or steps_per_epoch
        has_pairs = bool(len(self._faces.held_out) or self._config.benchmarks)
        # A trial of less than an epoch is not held up, unless it asks to be.
        is_end = step == last and bool(step >= every or self._config.every or self._config.benchmarks)
        return has_pairs and (step % every == 0 or is_end)

    def measure(self, model: Recogniser) -> dict[str, float]:
        """Accuracies from 0 to 1."""
        accuracies = {}
        if len(self._faces.held_out):
            (first, second, same), (crops, probes) = self._pairs, self._images
            gallery = embed_crops(model, crops, mirror=False)
            for name, others in (("hr", gallery), ("degraded", embed_crops(model, probes, mirror=False))):
                distances = np.square(gallery[first] - others[second]).sum(axis=1, dtype=np.float64)
                accuracies[name] = float(fold_accuracies(distances, same).mean())
        for name, path in self._config.benchmarks.items():
            accuracies[name] = score(model, {"pairs": path})["pairs"].figures["accuracy"].value
        return {f"validation/{name}": accuracy for name, accuracy in accuracies.items()}

    @cached_property
    def _samples(self) -> list[Integers]:
        samples = np.flatnonzero(self._faces.labels == HELD_OUT)
        people = self._faces.people[samples]
        return [samples[people == person][:IMAGES_EACH] for person in self._faces.held_out]

    @cached_property
    def _images(self) -> tuple[Pixels, Pixels]:
        samples = np.concatenate(self._samples)
        crops = self._faces.decode_all(samples)
        return crops, self._views.make(crops.copy(), self._views.plans(self._faces.keys(samples), 0))

    @cached_property
    def _pairs(self) -> tuple[Integers, Integers, NDArray[np.bool_]]:
        counts = np.array([len(samples) for samples in self._samples])
        ends = counts.cumsum()
        rows = [
            (*pair, end, n)
            for end, n in zip(ends, counts, strict=True)
            for pair in permutations(range(end - n, end), 2)
        ]
        first, mates, own_ends, own_counts = np.array(rows).T
        steps = random_fractions(np.arange(len(rows)), "strangers") * (ends[-1] - own_counts)
        strangers = (own_ends + steps.astype(np.int64)) % ends[-1]
        return first.repeat(2), np.stack([mates, strangers], axis=1).ravel(), np.tile([True, False], len(rows))
