"""One network's training: the teacher's, or the student's."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lrtrain.data.stream import Stream
from lrtrain.models.architectures import Architecture
from lrtrain.train.config import LossConfig, Schedule

#: These may change between a run and its resumption. The limits only say where it stops.
FREE_KEYS = {"epochs", "max_steps", "checkpoint_every", "log_every"}


@dataclass(frozen=True)
class Phase:
    name: str
    out: Path
    architecture: Architecture
    schedule: Schedule
    loss: LossConfig
    stream: Stream
    #: Everything that decides the weights after a given step, under the config's own keys.
    mathematics: dict[str, Any]

    @property
    def steps(self) -> int:
        whole = self.schedule.epochs * self.stream.order.steps_per_epoch
        return min(whole, self.schedule.max_steps or whole)

    def learning_rate(self, step: int) -> float:
        """The rate of a step, counted from 0."""
        epochs_done = step // self.stream.order.steps_per_epoch
        return float(self.schedule.lr / 10 ** sum(epochs_done >= drop for drop in self.schedule.lr_drops))
