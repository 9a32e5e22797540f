"""One network's training: the teacher's, or the student's."""

import copy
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

    def deciding(self, mathematics: dict[str, Any], step: int) -> dict[str, Any]:
        """`mathematics` without the drops in the learning rate that are still ahead after `step` steps."""
        mathematics = copy.deepcopy(mathematics)
        schedule = (mathematics.get("teacher") or {} if self.name == "teacher" else mathematics).get("train", {})
        ahead = step / self.stream.order.steps_per_epoch
        schedule["lr_drops"] = [drop for drop in schedule.get("lr_drops", []) if drop < ahead]
        return mathematics
