"""Every command and public call, on a small input and on ten times as much, beside its floor or the obvious script."""

import fnmatch
import statistics
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import cv2
import survey_lrdata
import survey_lrtrain
import typer
from rich.console import Console
from rich.table import Table
from survey_jobs import Data
from timing import take_turns

JOBS = survey_lrdata.JOBS + survey_lrtrain.JOBS


def run_command(words, out):
    program, *arguments = map(str, words(out))
    subprocess.run([Path(sys.executable).with_name(program), *arguments], check=True, capture_output=True)


def measure(job, data, size, rounds):
    """Seconds for the yardstick, the call and the command, each None where there is no such thing."""
    with tempfile.TemporaryDirectory() as name:
        (inputs := Path(name, "in")).mkdir()
        sides = job.prepare(data, size, inputs)
        contenders = {"yardstick": sides.yardstick, "call": sides.call}
        contenders["command"] = sides.command and partial(run_command, sides.command)
        present = {name: run for name, run in contenders.items() if run}
        if size == job.small:  # Imports and compiling are not the call's.
            take_turns({name: run for name, run in present.items() if name != "command"}, Path(name, "out"), 1)
        seconds = take_turns(present, Path(name, "out"), rounds)
    return [statistics.median(seconds[name]) if name in seconds else None for name in contenders]


def main(src: str = "toy", yunet: Path | None = None, only: str = "*", rounds: int = 1):
    """--only is a pattern for the jobs' names. Those that detect faces need --yunet."""
    cv2.setNumThreads(1)  # Its thread pool would hang the yardsticks' forked workers.
    data = Data(src, yunet)
    table = Table("job", "beside", "size", "yardstick, s", "call, s", "ratio", "command, s")
    for job in JOBS:
        if not fnmatch.fnmatch(job.name, only) or (job.detects and not yunet):
            continue
        for size in (job.small, 10 * job.small) if job.small else (None,):
            yardstick, call, command = measure(job, data, size, rounds)
            ratio = (call or command) / yardstick if yardstick else None
            cells = ["" if each is None else f"{each:.3g}" for each in (yardstick, call, ratio, command)]
            table.add_row(job.name, job.beside, f"{size:,}" if size else "", *cells)
            print(job.name, size or "", *cells, sep="\t", file=sys.stderr)
    Console().print(table)


if __name__ == "__main__":
    typer.run(main)
