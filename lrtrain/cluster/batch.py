"""What a Slurm job's script runs: it starts the work on each node, and decides whether the job comes back."""

import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

from lrdata.errors import RunError
from lrdata.progress import Reporter
from lrdata.signals import noting_signals
from lrtrain.cluster import slurm
from lrtrain.cluster.jobs import Job, Order
from lrtrain.cluster.processes import exit_status

POLL_SECONDS = 0.1
#: A job that runs out of time this often in a row, and saves nothing, would do so for ever.
MOST_IDLE_TURNS = 3
SAVED_WORK = ("**/checkpoint.safetensors", "shard-*.tar")


def supervise(order: Order, reporter: Reporter) -> int:
    """Give the job's exit status. Only a job that ran out of time or was pre-empted is requeued."""
    job, number, before = order.job, _job_number(), _saved_work(order.job)
    restarts = int(os.environ.get("SLURM_RESTART_COUNT", "0"))
    reporter.say(f"{job.name}, job {number}, turn {restarts + 1}, {time.strftime('%F %T')}")
    rehearsing = job.rehearse and not restarts
    with noting_signals() as received:
        step = subprocess.Popen(_srun(order))
        while step.poll() is None and signal.SIGUSR1 not in received:
            if rehearsing and job.out and (job.out / "metrics.jsonl").exists():
                received.add(signal.SIGUSR1)
            time.sleep(POLL_SECONDS)
        warned = signal.SIGUSR1 in received
        status = _stop(step, order.resources.warning)
        # Slurm is ending the job, and knows whether that is to cancel or to requeue it.
        if signal.SIGTERM in received:
            return status
        if status == 0 and not rehearsing:
            return 0
        if warned and status:
            _count_turn(number, idle=_saved_work(job) == before)
        elif status and not slurm.was_preempted(number):
            return status
        reporter.say(f"Requeueing job {number}, which will carry on where it stopped.")
        slurm.requeue(number)
    return 1


def _job_number() -> str:
    """One task of an array has the array's own number, which would stand for them all."""
    if "SLURM_ARRAY_TASK_ID" in os.environ:
        return "{SLURM_ARRAY_JOB_ID}_{SLURM_ARRAY_TASK_ID}".format_map(os.environ)
    return os.environ["SLURM_JOB_ID"]


def _srun(order: Order) -> list[str]:
    """The script runs on the job's first node, so the ranks meet here."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    host = os.environ.get("LRFACE_MASTER_ADDR") or socket.gethostname()
    # srun does not inherit the number of CPUs in every release, nor the environment at every site.
    options = ["--kill-on-bad-exit=1", "--export=ALL", f"--cpus-per-task={os.environ['SLURM_CPUS_PER_TASK']}"]
    return ["srun", *options, sys.executable, "-m", "lrtrain", "node", order.model_dump_json(), host, str(port)]


def _stop(step: "subprocess.Popen[bytes]", seconds: int) -> int:
    """srun passes the signal on. Work that hangs is given up on while there is still time to requeue."""
    step.send_signal(signal.SIGUSR1)
    try:
        return exit_status(step.wait(0.8 * seconds))
    except subprocess.TimeoutExpired:
        return 1


def _saved_work(job: Job) -> dict[Path, int]:
    times = {}
    for file in [file for pattern in SAVED_WORK for file in job.out.glob(pattern)] if job.out else []:
        with suppress(FileNotFoundError):  # Another part may be replacing the set.
            times[file] = file.stat().st_mtime_ns
    return times


def _count_turn(number: str, idle: bool) -> None:
    tally = slurm.LOGS / f".{number}.idle"
    turns = (len(tally.read_bytes()) if tally.exists() else 0) + 1 if idle else 0
    tally.unlink(missing_ok=True)
    if turns >= MOST_IDLE_TURNS:
        raise RunError(f"the job ran out of time {turns} times in a row and saved nothing; give it a longer TIME")
    if turns:
        tally.write_bytes(b"|" * turns)
