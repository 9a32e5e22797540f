"""`launch`: a target in, its jobs run or queued."""

import tempfile
import time
from dataclasses import replace
from pathlib import Path

from lrdata.errors import InputError, RunError, unknown
from lrdata.progress import SILENT, Reporter, duration
from lrtrain.cluster import chains, slurm
from lrtrain.cluster.chains import Experiment
from lrtrain.cluster.jobs import Job, Resources
from lrtrain.cluster.local import run_here

TARGETS = (*chains.STAGES, "reproduce", "preflight", "weights")
PREFLIGHTS = Path("runs", "preflight")


def launch(
    target: str,
    experiment: Experiment,
    resources: Resources,
    reporter: Reporter = SILENT,
    *,
    on_slurm: bool = False,
    after: str | None = None,
    dry_run: bool = False,
) -> None:
    """Run one of `TARGETS` here, or queue it if `on_slurm` or `resources` name a partition or an account."""
    if target not in TARGETS:
        raise InputError(unknown("target", target, TARGETS))
    if target == "weights":
        return None if dry_run else fetch_weights(experiment, reporter)
    on_slurm = on_slurm or bool(resources.partition or resources.account)
    if after and not on_slurm:
        raise InputError("AFTER needs Slurm; add PARTITION, ACCOUNT or SLURM=1")
    # A job that was given GPUs must fail if torch cannot use them, not crawl along on the CPU.
    device = "cpu" if resources.gpus == 0 else "cuda" if resources.gpus or on_slurm else "auto"
    experiment = replace(experiment, device=device, shards_are_coming=bool(after))
    start, folder = time.monotonic(), PREFLIGHTS
    if target == "preflight":
        if not dry_run:
            PREFLIGHTS.mkdir(parents=True, exist_ok=True)
            folder = PREFLIGHTS / Path(tempfile.mkdtemp(prefix=time.strftime("%F-"), dir=PREFLIGHTS)).name
        jobs = chains.preflight(experiment, folder)
        resources = resources.model_copy(update={"parts": 2, "time": str(10 + resources.warning // 60)})
    else:
        jobs = chains.reproduce(experiment) if target == "reproduce" else chains.up_to(target, experiment)
    scoring = next((job for job in jobs if job.kind == "eval" and (job.after or after)), None)
    if scoring and target != "preflight" and not dry_run:
        # Else a slip would show only once the training is over.
        check = Job(name="check", kind="eval", arguments=[*scoring.arguments, "--check"])
        run_here([check], Resources(), reporter)
    if on_slurm:
        numbers = slurm.submit(jobs, resources, reporter, after, dry_run)
    else:
        run_here(jobs, resources, reporter, dry_run)
    if target == "preflight" and not dry_run:
        if on_slurm:
            reporter.say("Waiting for them.")
            slurm.wait_for(numbers)
        if not (folder / "run" / chains.SCORES).exists():
            raise RunError(f"the preflight failed; see the logs of jobs {', '.join(numbers)} in {slurm.LOGS}")
        reporter.say(f"The preflight passed in {duration(time.monotonic() - start)}. {folder} can be deleted.")
    return None


def fetch_weights(experiment: Experiment, reporter: Reporter = SILENT) -> None:
    """Put the models that an experiment names, and the default detector, in the Hugging Face cache."""
    from lrdata.align.detectors import Detector
    from lrtrain.models.locate import locate

    config = experiment.load()
    for name in filter(None, [config.teacher.weights, config.student.weights, experiment.model]):
        reporter.say(f"{name} is at {locate(name)[0]}")
    Detector("yunet")
    reporter.say("The YuNet detector is in the cache.")
