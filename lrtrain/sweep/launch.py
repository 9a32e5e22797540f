"""`run_sweep`: the unfinished runs, a few at a time on this machine or as a Slurm array, and then the summary."""

import os
import signal
import subprocess
import time
from collections.abc import Sequence
from pathlib import Path

import xxhash

from lrdata.degrade.recipe import load_recipe
from lrdata.errors import InputError, RunError, unknown
from lrdata.files import write_bytes
from lrdata.progress import SILENT, Reporter
from lrdata.shards.manifest import read_manifest
from lrdata.signals import noting_signals
from lrdata.workers import available_cores
from lrtrain.cluster import slurm
from lrtrain.cluster.jobs import Job, Resources
from lrtrain.cluster.processes import command
from lrtrain.evaluate.benchmarks import check_scoring
from lrtrain.sweep.plan import Sweep, Task
from lrtrain.sweep.summary import Summary, summarise
from lrtrain.sweep.tasks import finished

CORES_FOR_A_RUN = 4
POLL_SECONDS = 0.1


def run_sweep(
    plan: Sweep, reporter: Reporter = SILENT, *, rows: Sequence[str] = (), jobs: int | None = None
) -> Summary:
    """Do what is unfinished of `rows`, or of them all, `jobs` runs at once. One that fails does not stop the others."""
    tasks = unfinished(plan, rows, reporter)
    failures = _run_here(_array(plan, tasks), tasks, jobs, reporter) if tasks else []
    summary = summarise(plan)
    if failures:
        kind = InputError if all(status == 2 for status, _ in failures) else RunError
        raise kind("\n".join([f"{len(failures)} of {len(tasks)} runs failed:", *(line for _, line in failures[:10])]))
    return summary


def queue(
    plan: Sweep, resources: Resources, reporter: Reporter, rows: Sequence[str] = (), dry_run: bool = False
) -> None:
    """An array with a task for each unfinished run, and a job that writes the summary after it."""
    device = {"device": "cpu" if resources.gpus == 0 else "cuda"}
    tasks = [
        task.model_copy(update={"config": task.config.model_copy(update=device)})
        if task.config.device == "auto"
        else task
        for task in unfinished(plan, rows, reporter)
    ]
    jobs = [_array(plan, tasks)] if tasks else []
    last = Job(
        name="sweep-summary", kind="report", arguments=["sweep-part", _stored(plan)], after=["sweep"] * len(jobs)
    )
    slurm.submit([*jobs, last], resources.model_copy(update={"parts": len(tasks)}), reporter, dry_run=dry_run)


def unfinished(plan: Sweep, rows: Sequence[str], reporter: Reporter) -> list[Task]:
    """What a slip would otherwise show only once the training is over is checked here."""
    for row in set(rows) - plan.against.keys():
        raise InputError(unknown("row", row, plan.against))
    wanted = [task for task in plan.tasks if not rows or task.row in rows]
    done = {task.config.out for task in finished(wanted)}
    tasks = [task for task in wanted if task.config.out not in done]
    for folder in {task.config.data.shards for task in tasks}:
        read_manifest(folder)
    for name in filter(
        None, {name for task in tasks for name in (task.config.data.recipe, task.config.teacher.recipe)}
    ):
        load_recipe(name)
    if tasks:
        check_scoring({name: place or None for name, place in tasks[0].bench.items()}, tasks[0].eval)
    reporter.say(f"{plan.out}: {len(wanted):,} runs, of which {len(done):,} are done.")
    return tasks


def _array(plan: Sweep, tasks: list[Task]) -> Job:
    arguments = ["sweep-part", _stored(plan.model_copy(update={"tasks": tasks}))]
    return Job(name="sweep", kind="sweep", arguments=arguments, out=plan.out)


def _stored(plan: Sweep) -> str:
    """The runs read this, so editing the sweep's file cannot change those that are waiting."""
    text = plan.model_dump_json().encode()
    write_bytes(path := plan.out / ".plans" / f"{xxhash.xxh3_64_hexdigest(text)}.json", text)
    return str(path.absolute())


def _run_here(job: Job, tasks: list[Task], jobs: int | None, reporter: Reporter) -> list[tuple[int, str]]:
    """The exit status and the last words of each run that failed."""
    free, waiting, failures = _slots(jobs, tasks), list(enumerate(tasks)), []
    running: dict[subprocess.Popen[bytes], tuple[Task, dict[str, str]]] = {}

    def pass_on(number: int) -> None:
        for child in list(running) if number != signal.SIGINT else ():  # A terminal sends Ctrl-C to them too.
            child.send_signal(number)

    with noting_signals(pass_on) as stopped:
        while running or (waiting and not stopped):
            if waiting and free and not stopped:
                (number, task), slot = waiting.pop(0), free.pop()
                _log(task).parent.mkdir(parents=True, exist_ok=True)
                with _log(task).open("ab") as log:
                    arguments = [*command(job), f"--part={number}/{len(tasks)}"]
                    running[subprocess.Popen(arguments, stdout=log, stderr=log, env=os.environ | slot)] = task, slot
                reporter.say(f"Run {number + 1} of {len(tasks)}: {task.row}, seed {task.config.seed}; see {_log(task)}")
            time.sleep(POLL_SECONDS)
            for child in [child for child in running if child.poll() is not None]:
                task, slot = running.pop(child)
                free.append(slot)
                if child.returncode and not stopped:
                    words = _log(task).read_text(errors="replace").strip().rpartition("\n")[2].removeprefix("Error: ")
                    failures.append((child.returncode, f"  {task.row}, seed {task.config.seed}: {words}"))
                    reporter.say(f"Failed:{failures[-1][1]}")
    if stopped:
        raise RunError("stopped; run the same command to carry on")
    return failures


def _slots(jobs: int | None, tasks: list[Task]) -> list[dict[str, str]]:
    """The environment of each run that goes at once. By default there is one for each GPU, or for four cores."""
    import torch

    count = torch.cuda.device_count() * any(task.config.device != "cpu" for task in tasks)
    cards = os.environ.get("CUDA_VISIBLE_DEVICES", ",".join(map(str, range(count)))).split(",")[:count]
    jobs = jobs or count or max(available_cores() // CORES_FOR_A_RUN, 1)
    shared = {"OMP_NUM_THREADS": str(max(available_cores() // jobs, 1)), "PYTHONUNBUFFERED": "1"}
    return [shared | ({"CUDA_VISIBLE_DEVICES": cards[slot % count]} if count else {}) for slot in range(jobs)]


def _log(task: Task) -> Path:
    return task.config.out / "sweep.log"
