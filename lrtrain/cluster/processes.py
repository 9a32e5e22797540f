"""A job as a process on one machine."""

import os
import signal
import subprocess
import sys
from collections.abc import Sequence

from lrdata.signals import STOP_SIGNALS, noting_signals
from lrtrain.cluster.jobs import Job

ONE_MACHINE = ("--standalone", "--local-addr=127.0.0.1")


def command(job: Job, ranks: int = 1, meeting: Sequence[str] | None = None, python: str = sys.executable) -> list[str]:
    """`meeting` is how torchrun finds the other machines, if there are any."""
    torchrun = []
    if job.kind == "train" and (ranks > 1 or meeting):
        handled = ",".join(number.name for number in (*STOP_SIGNALS, signal.SIGHUP, signal.SIGQUIT))
        torchrun = ["-m", "torch.distributed.run", *(meeting or ONE_MACHINE), f"--nproc-per-node={ranks}"]
        torchrun.append(f"--signals-to-handle={handled}")
    # Through Python, as the scripts may not be on a node's PATH.
    return [python, *torchrun, "-m", job.module, *job.arguments]


def run_to_end(arguments: list[str], patience: int, passing_on: Sequence[int] = ()) -> tuple[int, bool]:
    """The exit status, and whether a signal came. torchrun gives its ranks `patience` seconds to act on one."""
    environment = {"TORCH_ELASTIC_SHUTDOWN_TIMEOUT": str(patience), "PYTHONUNBUFFERED": "1", **os.environ}
    child = subprocess.Popen(arguments, env=environment)
    with noting_signals(lambda number: child.send_signal(number) if number in passing_on else None) as received:
        return exit_status(child.wait()), bool(received)


def exit_status(code: int) -> int:
    """As our commands give it, whatever ended the process."""
    return code if code in (0, 2) else 1
