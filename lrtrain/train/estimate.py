"""How long a phase will take, from a few trial steps on a network that is then thrown away."""

import time

import torch

from lrtrain.data.stream import Batch
from lrtrain.models.architectures import Architecture
from lrtrain.models.backbone import Backbone
from lrtrain.train.learner import Learner
from lrtrain.train.phase import Phase

LONG_ENOUGH_SECONDS = 1.0


def seconds_per_step(phase: Phase, teacher: Architecture | None, device: torch.device) -> float:
    """A large net's step takes many seconds on a CPU, so time growing parts of a batch, and scale up the last."""
    learner = Learner(phase, Backbone(teacher).placed(device).eval() if teacher else None, device)
    images, hr, labels = phase.stream.batch(0)

    def timed(size: int) -> float:
        start = time.monotonic()
        learner.step(0, Batch(images[:size], None if hr is None else hr[:size], labels[:size]))["loss"].item()
        return time.monotonic() - start

    size = len(labels) if device.type == "cuda" else 2
    timed(size)  # The first step also sets the libraries up.
    while (seconds := timed(size)) < LONG_ENOUGH_SECONDS and size < len(labels):
        size = min(2 * size, len(labels))
    return min(seconds, timed(size)) * len(labels) / size
