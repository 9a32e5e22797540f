"""What a phase leaves in its folder, and where it stands by them."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any

from lrdata.errors import InputError, RunError
from lrdata.files import write_bytes
from lrdata.settings import differences
from lrtrain import tensor_files
from lrtrain.models.store import MODEL_FILE, save_model
from lrtrain.train.learner import Learner
from lrtrain.train.phase import Phase

CHECKPOINT_FILE = "checkpoint.safetensors"
METRICS_FILE = "metrics.jsonl"


class PhaseFolder:
    """Looking changes nothing, and refuses a folder that holds other work."""

    def __init__(self, phase: Phase) -> None:
        self._phase = phase
        self._checkpoint, self._metrics = phase.out / CHECKPOINT_FILE, phase.out / METRICS_FILE
        self.model = phase.out / MODEL_FILE
        model_step = self._step_of(self.model, "model")
        checkpoint_step = self._step_of(self._checkpoint, "checkpoint")
        #: The steps that need not be taken again.
        self.step = max(model_step, checkpoint_step)
        self.finished = model_step == phase.steps
        if self.step > phase.steps:
            raise InputError(
                f"{phase.out} is at step {self.step:,}, past the limit of {phase.steps:,}; "
                "raise it, or choose another out"
            )
        if model_step > checkpoint_step and not self.finished:
            raise InputError(f"{phase.out} holds a model, but no checkpoint to carry on from; choose another out")

    def resume(self, learner: Learner) -> None:
        """Load the checkpoint, and drop the metrics of the steps after it, which will be taken again."""
        if self.step:
            learner.restore(tensor_files.read_tensors(self._checkpoint))
        kept = []
        for line in self._metrics.read_bytes().splitlines() if self._metrics.exists() else ():
            with suppress(ValueError, KeyError, TypeError):  # A kill may have cut the last line.
                if json.loads(line)["step"] <= self.step:
                    kept.append(line + b"\n")
        write_bytes(self._metrics, b"".join(kept))

    def log(self, metrics: dict[str, float]) -> None:
        with self._metrics.open("a") as file:
            file.write(json.dumps(metrics) + "\n")

    def checkpoint(self, learner: Learner, step: int) -> None:
        state = learner.state()
        if not all(tensor.isfinite().all() for tensor in state.values()):
            raise self.diverged(step)
        tensor_files.save(self._checkpoint, "checkpoint", state, {"training": self._training(step)})
        self.step = step

    def finish(self, learner: Learner) -> None:
        save_model(self.model, learner.backbone, self._training(self.step))

    def diverged(self, step: int) -> RunError:
        kept = f"The checkpoint of step {self.step:,} is intact. " if self.step else ""
        return RunError(f"the {self._phase.name} is no longer finite at step {step:,}. {kept}Try lower learning rates")

    def _training(self, step: int) -> dict[str, Any]:
        return {"step": step, "settings": self._phase.mathematics}

    def _step_of(self, path: Path, kind: str) -> int:
        if not path.exists():
            return 0
        training = tensor_files.read_description(path, kind).get("training", {})
        step, phase = int(training.get("step", 0)), self._phase
        changes = differences(
            phase.deciding(training.get("settings", {}), step), phase.deciding(phase.mathematics, step)
        )
        if changes:
            raise InputError(
                f"{self._phase.out} holds a run with other settings: {'; '.join(changes[:5])}. "
                "Choose another folder with --set out=..., or delete this one"
            )
        return step
