"""The Make targets, as far as they need no Slurm. `on_slurm.py` has the rest."""

import os
import re
import shlex
import shutil
import signal
import subprocess
from pathlib import Path

import pytest
from helpers import contents, invoke, wait_until
from launching import ROOT, make
from typer.main import get_command

from lrdata import InputError, RunError
from lrdata.progress import SILENT
from lrtrain import load_config
from lrtrain.cli import main
from lrtrain.cluster import batch, chains, slurm
from lrtrain.cluster.chains import Experiment
from lrtrain.cluster.jobs import Job, Order, Resources
from lrtrain.cluster.staging import staged

AWKWARD = 'it\'s "$HOME" $(shell touch ran) `touch ran`; 100% #1'


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def program(tmp_path, monkeypatch):
    """Put a shell script on the PATH."""
    (folder := tmp_path / "bin").mkdir()
    monkeypatch.setenv("PATH", str(folder), prepend=os.pathsep)

    def write(name, body):
        (folder / name).write_text(f"#!/bin/sh\n{body}\n")
        (folder / name).chmod(0o755)

    return write


def queued(target, *options):
    """Each job's sbatch options, and its order."""
    lines = invoke(main, "launch", target, "--dry-run", "--slurm", *options).splitlines()
    commands = {name: shlex.split(command) for name, command in (line.split(": ", 1) for line in lines)}
    return {
        name: (dict(word[2:].split("=", 1) for word in words[2:-4]), Order.model_validate_json(words[-1]).job)
        for name, words in commands.items()
    }


def test_make_runs_the_chain_here_and_text_stays_text():
    settings = "train.batch_size=8 train.max_steps=2 loss.feature=0 loss.attention=0"
    shards, out = Path(f"shards {AWKWARD}"), Path(f"run {AWKWARD}")
    variables = {"SRC": "toy", "DEGRADE_OPTIONS": "--limit 48", "CONFIG": "tiny", "SETTINGS": settings, "GPUS": 0}
    subprocess.run(make("student", SHARDS=shards, OUT=out, **variables), check=True)
    assert (out / "model.safetensors").exists() and load_config(out / "config.toml").data.shards == shards.absolute()
    assert not Path("ran").exists()


def test_several_ranks_are_started_by_torchrun_and_stop_with_a_checkpoint(settings, tmp_path):
    endless = shlex.join([*settings, "teacher.train.max_steps=none", "teacher.train.epochs=9999"])
    command = make("teacher", CONFIG="tiny", SETTINGS=endless, GPUS=2)
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as process:
        wait_until(lambda: (tmp_path / "run/teacher/metrics.jsonl").exists() or process.poll())
        process.send_signal(signal.SIGTERM)
        output = process.communicate(timeout=120)[0]
    assert "2 ranks" in output and "stopped in teacher-run" in output
    assert (tmp_path / "run/teacher/checkpoint.safetensors").exists(), output


def test_teacher_only_trains_no_student(settings, tmp_path):
    output = invoke(main, "run", "tiny", "--teacher-only", *(f"--set={setting}" for setting in settings))
    assert "The teacher is in" in output and list(tmp_path.rglob("model.*")) == [
        tmp_path / "run/teacher/model.safetensors"
    ]


def test_every_option_is_a_documented_make_variable():
    options = [
        option for name in ("launch", "sweep") for option in get_command(main).commands[name].params if option.envvar
    ]
    names = {option.envvar.removeprefix("LRFACE_MAKE_") for option in options}
    assert names == set(re.search(r"LAUNCH := ([A-Z_\s\\]+)", (ROOT / "Makefile").read_text())[1].split()) - {"\\"}
    assert [name for name in names if f"`{name}`" not in (ROOT / "docs/cluster.md").read_text()] == []


def test_each_job_asks_for_what_it_needs_and_waits_for_the_one_before():
    where = [
        "--partition=gpu",
        "--cpu-partition=cpu",
        "--account=lab",
        "--nodes=2",
        "--gpus=4",
        "--parts=5",
        "--after=7",
    ]
    jobs = queued("eval", "--src=casia", "--config=cdl", "--bench=lfw", *where)
    keys = ("partition", "array", "nodes", "gres", "cpus-per-task", "dependency")
    assert {name: tuple(map(options.get, keys)) for name, (options, _) in jobs.items()} == {
        "shards-shards": ("cpu", "0-4", "1", None, "8", "afterok:7"),
        "teacher-cdl": ("gpu", None, "2", "gpu:4", "32", "afterok:shards-shards"),
        "student-cdl": ("gpu", None, "2", "gpu:4", "32", "afterok:teacher-cdl"),
        "eval-cdl": ("gpu", None, "1", "gpu:1", "8", "afterok:student-cdl"),
    }
    assert "--recipe=cdl" in jobs["shards-shards"][1].arguments
    assert "--set=device=cuda" in jobs["student-cdl"][1].arguments


def test_stages_that_are_not_needed_are_left_out(toy_shards):
    assert list(queued("student", f"--shards={toy_shards}", "--settings=teacher.weights=a.pt")) == ["student-agd"]
    assert list(queued("eval", "--model=a.pt", "--bench=lfw")) == ["eval-a.pt"]


def test_reproduce_makes_each_set_and_teacher_once():
    jobs = {job.name: job for job in chains.reproduce(Experiment(src="casia", bench=("lfw",)))}
    rows = sorted(path.stem for path in (ROOT / "pipelines/tables").iterdir())
    shared = ["shards-agd", "teacher-4.2-II", "shards-cdl", "teacher-6.1-I", "report-4.2", "report-6.1", "report-6.2"]
    assert set(jobs) == {*shared, *(f"{stage}-{row}" for row in rows for stage in ("student", "eval"))}
    assert jobs["student-4.2-baseline"].after == ["shards-agd"]
    assert jobs["student-6.2-IV"].after == ["shards-cdl", "teacher-6.1-I"]
    assert "eval-6.1-proposed" in jobs["report-6.2"].after
    assert all(set(job.after) <= set(list(jobs)[:place]) for place, job in enumerate(jobs.values()))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("studnet", "Did you mean 'student'"),
        ("shards", "name the dataset"),
        ("shards --src=toy --out=x", "as SHARDS"),
        ("student", "there are no shards"),
        ("student --src=toy --settings=train.lrr=1", "unknown key"),
        ('student --src=toy --settings="a=\'"', "no closing quotation"),
        ("student --src=toy --nodes=2", "NODES needs Slurm"),
        ("student --src=toy --slurm --site=absent.sh", "no site file"),
        ("student --shards={shards} --recipe=cdl", "not made with the recipe"),
        ("eval --src=toy", "name the benchmarks"),
        ("eval --src=toy --bench=lfw=absent.bin", "there is no absent.bin"),
        ("reproduce --src=toy --bench=lfw --rows=4.3", "unknown table or row"),
    ],
)
def test_a_mistake_is_found_before_anything_runs(arguments, message, toy_shards, tmp_path):
    assert message in invoke(main, "launch", *shlex.split(arguments.format(shards=toy_shards)), status=2)
    assert not list(tmp_path.iterdir())


def test_half_a_chain_is_not_left_in_the_queue(program):
    program("sbatch", "if [ -e first ]; then echo over quota >&2; exit 1; fi; touch first; echo '41;cluster'")
    program("scancel", 'echo "$@" > cancelled')
    assert "over quota" in invoke(main, "launch", "student", "--src=toy", "--slurm", status=1)
    assert Path("cancelled").read_text() == "41\n"


def test_a_job_that_never_gets_anywhere_is_not_requeued_for_ever(program, monkeypatch):
    for name, value in {"JOB_ID": "9", "ARRAY_JOB_ID": "9", "ARRAY_TASK_ID": "3", "CPUS_PER_TASK": "1"}.items():
        monkeypatch.setenv(f"SLURM_{name}", value)
    slurm.LOGS.mkdir(parents=True)
    program("scontrol", 'echo "$@" >> requeued')
    order = Order(job=Job(name="a", kind="shards", arguments=[], out=Path()), resources=Resources())
    for work in ("", "", "touch shard-000000.tar", "", ""):
        program("srun", f"{work}\nkill -USR1 $PPID; exit 1")
        assert batch.supervise(order, SILENT) == 1
    with pytest.raises(RunError, match="saved nothing"):
        batch.supervise(order, SILENT)
    assert Path("requeued").read_text() == "requeue Incomplete 9_3\n" * 5


def test_staging_copies_the_set_and_takes_it_away_again(toy_shards, tmp_path, monkeypatch):
    monkeypatch.setenv("DISK", str(tmp_path))
    with staged(toy_shards, "$DISK", "job", SILENT) as copy:
        assert copy == tmp_path / "job" and contents(copy) | {".lock": b""} == contents(toy_shards) | {".lock": b""}
    assert not copy.exists()
    with pytest.raises(InputError, match="not a folder"), staged(toy_shards, "$NO_SUCH_DISK", "job", SILENT):
        pass
    monkeypatch.setattr(shutil, "disk_usage", lambda path: shutil._ntuple_diskusage(1, 1, 1000))
    with staged(toy_shards, "$DISK", "job", SILENT) as copy:
        assert copy == toy_shards


def test_weights_are_fetched_ahead(tmp_path, monkeypatch):
    asked = []
    monkeypatch.setattr("huggingface_hub.hf_hub_download", lambda *name: asked.append(name) or str(tmp_path / name[1]))
    monkeypatch.setattr("lrdata.align.detectors.Detector", asked.append)
    invoke(main, "launch", "weights", "--settings=teacher.weights=hf:lab/big/a.onnx", "--model=hf:lab/other/b.onnx")
    assert asked == [("lab/big", "a.onnx"), ("lab/other", "b.onnx"), "yunet"]


def test_a_wrong_benchmark_is_found_before_any_training():
    Path("empty").mkdir()
    assert "check failed" in invoke(main, "launch", "eval", "--src=toy", "--config=tiny", "--bench=empty", status=2)
    assert not Path("shards").exists()
