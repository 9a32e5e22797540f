"""How `lrdata degrade` grows with a RecordIO set: the wait for the first bytes, the time for each image, and memory."""

import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import cv2
import numpy as np
import psutil
import typer
from inputs import as_recordio
from rich.console import Console
from rich.table import Table

from lrdata.workers import available_cores

#: MS1M has about this many images of each person.
IMAGES_EACH = 60


def measure(rec, out, workers, most_seconds):
    """The seconds to the first shard's first bytes, those to the end or None, and the most memory of all processes."""
    command = [Path(sys.executable).with_name("lrdata"), "degrade", "--src", rec, "--out", out, "--workers", workers]
    start, first, peak = time.monotonic(), None, 0
    process = psutil.Popen(list(map(str, command)), stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    while process.poll() is None:
        with suppress(psutil.Error, OSError):
            # Proportional set size counts the pages that forked workers share just once.
            peak = max(peak, sum(each.memory_full_info().pss for each in [process, *process.children()]))
            if first is None and any(file.stat().st_size for file in out.glob(".shard-*")):
                first = time.monotonic() - start
        if first and time.monotonic() - start > first + most_seconds:
            process.terminate()
            process.wait()
            return first, None, peak
        time.sleep(0.05 if first is None else 0.25)
    if process.returncode:
        raise SystemExit("lrdata degrade failed")
    return first, time.monotonic() - start, peak


def main(workers: int = available_cores(), largest_for_seconds: float = 20):
    """The largest set is stopped that long after it starts writing, since its shards would take tens of gigabytes."""
    ramp = np.add.outer(np.arange(112), np.arange(112)).astype(np.uint8)
    jpeg = cv2.imencode(".jpg", ramp, [cv2.IMWRITE_JPEG_QUALITY, 30, cv2.IMWRITE_JPEG_OPTIMIZE, 1])[1].tobytes()
    title = f"{workers} workers, images of {len(jpeg)} bytes"
    table = Table("records", "writing after, s", "then per image, µs", "peak memory, MB", title=title)
    for records, most_seconds in ((50_000, np.inf), (500_000, np.inf), (5_000_000, largest_for_seconds)):
        with tempfile.TemporaryDirectory() as scratch:
            rec = as_recordio(((key // IMAGES_EACH, jpeg) for key in range(records)), Path(scratch))
            first, total, peak = measure(rec, Path(scratch, "out"), workers, most_seconds)
        each = f"{(total - first) / records * 1e6:.0f}" if total else "stopped"
        table.add_row(f"{records:,}", f"{first:.1f}", each, f"{peak / 1e6:,.0f}")
    Console().print(table)


if __name__ == "__main__":
    typer.run(main)
