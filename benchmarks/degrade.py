"""Images a second at making `agd` shards from RecordIO: lrdata, a careful OpenCV pipeline, and the floor.

python benchmarks/degrade.py --src data/faces_webface_112x112
"""

import shutil
import statistics
import struct
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import opencv_pipeline as opencv
import typer
from rich.console import Console
from rich.table import Table

import lrdata
from lrdata.workers import available_cores

BASELINE = "OpenCV + TarWriter, careful"


def repeat_into_recordio(src, images, rec):
    """Cycle through the source's faces, so that a small set can stand in for a large one."""
    source = lrdata.open_source(src)
    faces = [source.read(position) for position in range(min(images, len(source)))]
    with rec.open("wb") as file, rec.with_suffix(".idx").open("w") as index:
        for key in range(images):
            lap, position = divmod(key, len(faces))
            payload = struct.pack("<IfQQ", 0, source.labels[position] + lap * len(source.identities), key, 0)
            payload += faces[position]
            index.write(f"{key}\t{file.tell()}\n")
            file.write(struct.pack("<II", 0xCED7230A, len(payload)) + payload + bytes(-len(payload) % 4))


def command_line(rec, out, workers):
    command = [
        Path(sys.executable).with_name("lrdata"),
        "degrade",
        "--src",
        rec,
        "--out",
        out,
        "--workers",
        str(workers),
    ]
    subprocess.run(command, check=True, capture_output=True)


CONTENDERS = {
    BASELINE: partial(opencv.run, opencv.write_shard),
    "OpenCV + TarWriter at its defaults": partial(opencv.run, partial(opencv.write_shard, mtime=None)),
    "lrdata.make_shards": lambda rec, out, workers: lrdata.make_shards(rec, out, workers=workers),
    "lrdata degrade, start-up included": command_line,
    "floor: JPEG decode + encode": partial(opencv.run, opencv.decode_and_encode),
}


def main(src: str = "toy", images: int = 100_000, workers: int = available_cores(), rounds: int = 3):
    seconds = {name: [] for name in CONTENDERS}
    with tempfile.TemporaryDirectory() as scratch:
        rec, out = Path(scratch, "train.rec"), Path(scratch, "out")
        repeat_into_recordio(src, images, rec)
        lrdata.make_shards(rec, Path(scratch, "warm"), limit=100)  # Numba compiles once for each install.
        for _ in range(rounds):  # Taking turns spreads a machine's drift over all of them.
            for name, run in CONTENDERS.items():
                start = time.perf_counter()
                run(rec, out, workers)
                seconds[name].append(time.perf_counter() - start)
                shutil.rmtree(out)
    title = f"{images:,} images, {workers} workers, median of {rounds} rounds"
    table = Table("pipeline", "images/s", "range", "ratio", title=title)
    for name, times in seconds.items():
        median, spread = statistics.median(times), f"{images / max(times):,.0f}-{images / min(times):,.0f}"
        table.add_row(name, f"{images / median:,.0f}", spread, f"{statistics.median(seconds[BASELINE]) / median:.2f}x")
    Console().print(table)


if __name__ == "__main__":
    typer.run(main)
