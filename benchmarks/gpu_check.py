"""Every GPU test and benchmark, as one table. Without a GPU, the same code runs on the CPU, with `tiny` networks.

Each part is a process of its own with a time limit, so that one that fails costs only its own rows.
"""

import argparse
import copy
import importlib.util
import itertools
import json
import shutil
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import plain_loop
import torch
from distil import make_teacher, planned, with_stock_layers
from rich.table import Table
from torch.utils.flop_counter import FlopCounterMode

import lrdata
from lrdata.degrade.plan import draw_plans
from lrdata.device import dali, samples
from lrdata.device.executor import apply_plans
from lrdata.terminal import console
from lrtrain.devices import describe, pick_device, tuned_for
from lrtrain.models.recogniser import to_input
from lrtrain.models.store import new_model
from lrtrain.teacher.cache import OutputCache
from lrtrain.teacher.guidance import Guidance
from lrtrain.train.learner import Learner

DEVICE = pick_device()
ON_GPU = DEVICE.type == "cuda"
TEACHER, STUDENT = ("ir_se50", "ir_se34") if ON_GPU else ("tiny", "tiny")
FACES, SECONDS, WARM_CALLS = (10_000, 4, 5) if ON_GPU else (1024, 2, 3)
ALL_SECONDS = 470
TESTS = ["tests/test_device.py", "tests/test_acceleration.py", "tests/test_stream.py", "tests/test_transform.py"]


def rate(work, count):
    """`count` things for each call of `work`, in things a second."""
    for _ in range(WARM_CALLS):
        work()
    wait()
    start, calls = time.perf_counter(), 0
    while time.perf_counter() - start < SECONDS:
        work()
        calls += 1
    wait()
    return calls * count / (time.perf_counter() - start)


def wait():
    if ON_GPU:
        torch.cuda.synchronize()


def matrix_rate(precision):
    side = 8192 if ON_GPU else 1024
    square = torch.randn(side, side, device=DEVICE, dtype=getattr(torch, precision))
    # Without the wait, the host would queue minutes of work.
    return rate(lambda: (square @ square, wait()), 2 * side**3)


def operations_per_image():
    with torch.device("meta"), FlopCounterMode(display=False) as counter:
        new_model(STUDENT)(torch.empty(2, 3, 112, 112)).sum().backward()
    return counter.get_total_flops() / 2


def distilling(root, src, size):
    settings = [f"data.shards={root}/shards", f"teacher.weights={root}/teacher.safetensors", f"out={root}/run"]
    plan, site = planned([*settings, f"student.backbone={STUDENT}", f"train.batch_size={size}", "train.epochs=10000"])
    phase, faces = plan.student, plan.student.stream.faces
    cache = OutputCache(plan.teacher, faces, site.cache, with_attention=True)
    cache.fill(plan.teacher, faces, site)
    stream, steps = replace(phase.stream, cache=cache), itertools.count()

    given = [replace(phase.stream, with_hr=True).passes(step)[0] for step in range(4)]
    batches = [(*(to_input(each, DEVICE).contiguous() for each in (b.images, b.hr)), b.labels) for b in given]
    stock = [with_stock_layers(each) for each in (copy.deepcopy(plan.teacher), new_model(STUDENT))]
    stock = [each.to(DEVICE, memory_format=torch.contiguous_format) for each in stock]
    head, torch.backends.cudnn.benchmark = torch.nn.Linear(512, faces.classes, device=DEVICE), True
    loop = plain_loop.distil(*stock, head, itertools.cycle(batches), 0.01, half=ON_GPU)
    plain = rate(loop.__next__, size)
    loop.close()
    yield f"distilling {size}, plain loop", f"{plain:,.0f} images/s", ""

    with tuned_for(DEVICE):
        learner = Learner(phase, Guidance(cache=cache), site)
        held = itertools.cycle([stream.passes(step) for step in range(4)])
        ours = rate(lambda: learner.step(next(steps), next(held)), size)
        yield f"distilling {size}, {learner.precision}", f"{ours:,.0f} images/s, {ours / plain:.2f}x", "2x"
        share = ours * operations_per_image() / matrix_rate(learner.precision)
        yield f"distilling {size}, share of the matrix rate", f"{share:.0%}", ""
        for name, decoder in (("workers", None), ("DALI", dali.DaliDecoder(DEVICE, max(site.workers, 1)))):
            title = f"distilling {size} from shards, {name} decoding"
            if decoder and not dali.is_installed():
                yield title, "needs DALI: the extra cuda12 or cuda13", ""
                continue
            read = replace(stream, decoder=decoder).batches(range(phase.steps), site.workers)
            streamed = rate(lambda read=read: learner.step(next(steps), next(read)), size)
            read.close()
            yield title, f"{streamed:,.0f} images/s, {streamed / ours:.0%} of in memory", "95%"


def executing(root, src, _):
    size = 4096 if ON_GPU else 32
    crops = torch.randint(256, (size, 112, 112, 4), dtype=torch.uint8, device=DEVICE)
    plans = draw_plans(lrdata.load_recipe("agd"), 0, np.arange(size))
    for compressed, title in ((False, "batched executor, agd"), (True, "batched executor, agd with its JPEG")):
        found = rate(lambda compressed=compressed: apply_plans(crops, plans, compressed), size)
        yield title, f"{found:,.0f} images/s", "200,000 on an H100"


def degrading(root, src, _):
    samples.gpu = lambda: DEVICE
    decoder = "DALI" if dali.is_installed() else "no DALI"
    for device, title in (("cpu", "degrade --device cpu"), ("cuda", f"degrade --device cuda, {decoder}")):
        for _ in range(2):  # The first compiles, and starts the libraries.
            start = time.perf_counter()
            count = lrdata.make_shards(root / "shards", root / device, device=device).samples
            seconds = time.perf_counter() - start
            shutil.rmtree(root / device)
        yield title, f"{count / seconds:,.0f} images/s", ""


def testing(root, src, _):
    command = [sys.executable, "-m", "pytest", "-q", "-m", "gpu" if ON_GPU else "not gpu", *TESTS]
    if not importlib.util.find_spec("pytest"):
        yield "tests", "needs pytest: the extra dev", "all pass"
        return
    done = subprocess.run(command, capture_output=True, text=True, cwd=Path(__file__).parents[1])
    output = done.stdout.splitlines() or [done.stderr[-200:]]
    yield "tests", "FAILED: " * bool(done.returncode) + output[-1], "all pass"
    for line in output:
        if line.startswith(("FAILED", "ERROR", "SKIPPED")):
            yield "", line[:100], ""


def preparing(root, src, _):
    lrdata.make_shards(src, root / "shards", limit=FACES)
    make_teacher(TEACHER, root / "shards", root / "teacher.safetensors")
    yield from ()


#: Each with its share of the time. What one leaves unused goes to those after it.
PARTS = [
    (preparing, 0, 40),
    (executing, 0, 25),
    (degrading, 0, 35),
    (distilling, 32, 140),
    (distilling, 256, 140),
    (testing, 0, 90),
]


def in_a_process(number, root, src, seconds):
    name = PARTS[number][0].__name__
    command = ["timeout", "-s", "KILL", f"{seconds:.0f}", sys.executable, __file__, "--src", src]
    done = subprocess.run([*command, "--part", str(number), "--root", root], capture_output=True, text=True)
    rows = [json.loads(line) for line in done.stdout.splitlines() if line.startswith('["')]
    if done.returncode:
        cause = "ran out of time" if done.returncode in (-9, 137) else done.stderr.strip().rpartition("\n")[2][:200]
        rows.append([name, f"FAILED: {cause}", ""])
    return rows


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--src", default="toy")
    parser.add_argument("--part", type=int, help=argparse.SUPPRESS)
    parser.add_argument("--root", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.root:
        part, size, _ = PARTS[options.part]
        for row in part(options.root, options.src, size):
            print(json.dumps(row), flush=True)
        return
    start, rows = time.monotonic(), []
    with tempfile.TemporaryDirectory() as root:
        for number in range(len(PARTS)):
            left = ALL_SECONDS - (time.monotonic() - start) - sum(share for *_, share in PARTS[number + 1 :])
            rows += in_a_process(number, root, options.src, max(left, 1))
    title = f"{describe(DEVICE)}, {TEACHER} into {STUDENT}, in {time.monotonic() - start:.0f} s"
    table = Table("", "measured", "target on a GPU", title=title if ON_GPU else f"No GPU, so {title}")
    for row in rows:
        table.add_row(*row)
    console().print(table)
    sys.exit(any(row[1].startswith(("FAILED", "ERROR")) for row in rows))


if __name__ == "__main__":
    main()
