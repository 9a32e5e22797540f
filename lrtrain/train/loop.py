"""The training loop."""

from contextlib import ExitStack, closing
from dataclasses import replace

import torch

from lrdata.errors import RunError
from lrdata.signals import noting_signals
from lrtrain.site import Site
from lrtrain.teacher.guidance import Guidance
from lrtrain.train.folder import PhaseFolder
from lrtrain.train.journal import Journal, Pace, summary
from lrtrain.train.learner import Learner
from lrtrain.train.phase import Phase
from lrtrain.train.validation import Validation


def train(phase: Phase, folder: PhaseFolder, guidance: Guidance, validation: Validation, site: Site) -> None:
    """Take the phase's remaining steps, and write its model."""
    learner, schedule, ranks = Learner(phase, guidance, site, folder.precision), phase.schedule, site.ranks
    if folder.step:
        learner.restore(folder.checkpoint_file, folder.step)
    stream = replace(phase.stream, with_hr=guidance.teacher is not None, cache=guidance.cache)
    size, title, detail, stopping = schedule.batch_size, phase.name.capitalize(), "", False
    # It stays on the device, and is only looked at where a step has to wait anyway.
    finite = torch.tensor(True, device=site.device)
    with ExitStack() as stack:
        signals = stack.enter_context(noting_signals())
        ranks.any(False)  # From here on, a signal finds every rank ready to checkpoint.
        journal = stack.enter_context(closing(Journal(folder.metrics, folder.step))) if ranks.leads else None
        update = stack.enter_context(site.reporter.task(title, phase.steps * size, folder.step * size))
        batches = stream.batches(range(folder.step, phase.steps), site.workers)
        pace = Pace(size)
        for step, passes in enumerate(pace.timing(stack.enter_context(closing(batches))), folder.step + 1):
            validating = validation.is_due(step, stream.order.steps_per_epoch, phase.steps)
            logging = step % schedule.log_every == 0 or step == phase.steps or validating
            losses = learner.step(step - 1, passes, with_gradients=logging and schedule.log_gradients)
            finite &= losses["loss"].isfinite()
            stopping = ranks.any(bool(signals))
            saving = step % schedule.checkpoint_every == 0 or step == phase.steps or stopping
            if (logging or saving) and not finite:
                raise folder.diverged(step)
            if logging and journal:
                figures = {name: loss.item() for name, loss in losses.items()}
                figures |= {"lr": phase.learning_rate(step - 1), **pace.figures()}
                if validating and not stopping:
                    figures |= (accuracies := validation.measure(learner.model(step)))
                    scores = ", ".join(f"{name} {accuracy:.1%}" for name, accuracy in accuracies.items())
                    site.reporter.say(f"{title}, step {step:,}: {scores}")
                journal.write(step, figures)
                detail = summary(figures, phase.loss.weights)
                pace.restart()
            update(step * size, detail)
            if saving:
                folder.checkpoint(learner, step, cached=guidance.cache is not None)
            if stopping:
                break
        if folder.step == phase.steps:
            folder.finish(learner)
        stopping = ranks.any(bool(signals))
    if stopping:
        raise RunError(f"stopped at step {folder.step:,} of the {phase.name}; run the same command to carry on")
