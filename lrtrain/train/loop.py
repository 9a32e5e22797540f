"""The training loop."""

import math
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager

import torch

from lrdata.errors import RunError
from lrdata.progress import Reporter
from lrtrain.data.stream import STOP_SIGNALS
from lrtrain.models.backbone import Backbone
from lrtrain.train.folder import PhaseFolder
from lrtrain.train.learner import Learner
from lrtrain.train.phase import Phase


def train(
    phase: Phase, folder: PhaseFolder, teacher: Backbone | None, device: torch.device, workers: int, reporter: Reporter
) -> None:
    """Take the phase's remaining steps, and write its model."""
    learner = Learner(phase, teacher, device)
    folder.resume(learner)
    schedule, size = phase.schedule, phase.schedule.batch_size
    logged_step, logged_time, detail = folder.step, time.monotonic(), ""
    with (
        _stop_requests() as stop,
        reporter.task(phase.name.capitalize(), phase.steps * size, folder.step * size) as update,
        closing(phase.stream.batches(range(folder.step, phase.steps), workers, device.type == "cuda")) as batches,
    ):
        for step, batch in enumerate(batches, folder.step + 1):
            losses = learner.step(step - 1, batch)
            if step % schedule.log_every == 0 or step == phase.steps:
                values = {name: loss.item() for name, loss in losses.items()}
                if not math.isfinite(values["loss"]):
                    raise folder.diverged(step)
                now = time.monotonic()
                rate = (step - logged_step) * size / (now - logged_time)
                folder.log(
                    {"step": step, **values, "lr": phase.learning_rate(step - 1), "images_per_s": round(rate, 2)}
                )
                logged_step, logged_time, detail = step, now, f"loss {values['loss']:.3f}"
            update(step * size, detail)
            stopping = stop.is_set()
            if step % schedule.checkpoint_every == 0 or step == phase.steps or stopping:
                folder.checkpoint(learner, step)
            if stopping:
                break
        if folder.step == phase.steps:
            learner.settle()
            folder.finish(learner)
    if stop.is_set():
        raise RunError(f"stopped at step {folder.step:,} of the {phase.name}; run the same command to carry on")


@contextmanager
def _stop_requests() -> Iterator[threading.Event]:
    """Turn the signals that would end the process into a flag, so that the step can finish and be saved."""
    stop = threading.Event()
    numbers = STOP_SIGNALS if threading.current_thread() is threading.main_thread() else ()
    previous = {number: signal.signal(number, lambda *_: stop.set()) for number in numbers}
    try:
        yield stop
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
