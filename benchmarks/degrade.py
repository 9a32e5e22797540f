"""Images a second at making `agd` shards from RecordIO: lrdata, a careful OpenCV pipeline, and the floor."""

import subprocess
import sys
import tempfile
from pathlib import Path

import opencv_pipeline as opencv
import typer
from inputs import as_recordio, cycled
from rich.console import Console
from rich.table import Table
from timing import rate, take_turns

import lrdata
from lrdata.workers import available_cores

BASELINE = "OpenCV + TarWriter, careful"


def main(src: str = "toy", images: int = 100_000, workers: int = available_cores(), rounds: int = 3):
    with tempfile.TemporaryDirectory() as scratch:
        rec = as_recordio(cycled(src, images), Path(scratch))
        lrdata.make_shards(rec, Path(scratch, "warm"), limit=100)  # Numba compiles once for each install.
        command = [Path(sys.executable).with_name("lrdata"), "degrade", "--src", rec, "--workers", str(workers)]
        contenders = {
            "OpenCV + TarWriter at its defaults": lambda out: opencv.run(
                opencv.Pipeline(mtime=None), rec, out, workers
            ),
            BASELINE: lambda out: opencv.run(opencv.Pipeline(), rec, out, workers),
            "lrdata.make_shards": lambda out: lrdata.make_shards(rec, out, workers=workers),
            "lrdata degrade, start-up included": lambda out: subprocess.run(
                [*command, "--out", out], check=True, capture_output=True
            ),
            "floor: JPEG decode + encode": lambda out: opencv.run(opencv.floor, rec, out, workers),
        }
        seconds = take_turns(contenders, Path(scratch, "out"), rounds)
    title = f"{images:,} images, {workers} workers, median of {rounds} rounds"
    table = Table("pipeline", "images/s", "range", "ratio", title=title)
    for name, times in seconds.items():
        speed, spread = rate(images, times), f"{images / max(times):,.0f}-{images / min(times):,.0f}"
        table.add_row(name, f"{speed:,.0f}", spread, f"{speed / rate(images, seconds[BASELINE]):.2f}x")
    Console().print(table)


if __name__ == "__main__":
    typer.run(main)
