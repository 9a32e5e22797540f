import json
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from helpers import BIN, invoke, record, write_recordio

import lrdata.cli
import lrtrain.cli
from lrdata.progress import duration
from lrdata.terminal import TerminalReporter

ROOT = Path(__file__).parents[1]


def imported_by(code):
    program = f"import sys\ntry:\n    {code}\nfinally:\n    print(*sys.modules)"
    return set(
        subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout.split()
    )


@pytest.mark.parametrize("command", ["lrdata", "lrtrain"])
def test_help_imports_nothing_heavy(command):
    for words in (["--help"], ["degrade" if command == "lrdata" else "run", "--help"]):
        assert not {"torch", "numba", "nvidia"} & imported_by(f"from {command}.cli import main; main({words})")


def test_lrdata_needs_neither_torch_nor_lrtrain(folders, tmp_path):
    modules = imported_by(f"import lrdata; lrdata.make_shards('{folders}', '{tmp_path}/out')")
    assert "numba" in modules and not {"torch", "lrtrain"} & modules


def test_the_two_commands_as_typed(tmp_path, faces, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("LRDATA_ROOT", raising=False)
    records = {key: record([label, 1], jpeg) for key, (label, jpeg) in enumerate(faces, 1)}
    write_recordio(Path("data/faces_webface_112x112/train.rec"), {**records, 0: record([61, 61])})
    subprocess.run([BIN / "lrdata", "degrade", "--src", "casia", "--out", "shards/"], check=True)
    limits = [
        f"--set={phase}.{limit}" for phase in ("train", "teacher.train") for limit in ("max_steps=2", "batch_size=2")
    ]
    subprocess.run([BIN / "lrtrain", "run", "agd.toml", *limits], check=True)
    names = [lrtrain.load_model(folder).architecture.name for folder in ("runs/agd/teacher", "runs/agd")]
    assert names == ["ir_se50", "ir_se34"]
    # Two embeddings of unit variance, which a teacher gives only if its BatchNorm statistics fit its weights.
    assert json.loads(Path("runs/agd/metrics.jsonl").read_text())["feature"] < 1e5
    shutil.rmtree("runs")  # Most of a gigabyte.


@pytest.mark.parametrize(
    ("app", "arguments", "message"),
    [
        (lrdata.cli.main, "degrade --src toy --recipe adg", "Did you mean 'agd'"),
        (lrdata.cli.main, "degrade --src toy --views 0", "views"),
        (lrdata.cli.main, "degrade --src .", "not a dataset"),
        (lrdata.cli.main, "degrade --src toy --out file", "File exists"),
        (lrtrain.cli.main, "run agd.toml", "lrdata degrade"),
        (lrtrain.cli.main, "run [/missing].toml", "no file [/missing].toml"),
        (lrtrain.cli.main, "eval file --bench toy-hr", "not a model"),
    ],
)
def test_wrong_input_exits_with_two_and_a_sentence(tmp_path, monkeypatch, app, arguments, message):
    monkeypatch.chdir(tmp_path)
    Path("file").write_text("text")
    assert message in invoke(app, *arguments.split(), status=2)


@pytest.mark.parametrize("terminal", [True, False])
def test_progress_is_a_bar_on_a_terminal_and_plain_lines_elsewhere(capsys, monkeypatch, terminal):
    monkeypatch.setenv("TTY_COMPATIBLE", str(int(terminal)))
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("COLUMNS", "120")
    with TerminalReporter().task("Working", 10) as update:
        update(10)
    shown = capsys.readouterr().err
    assert "10/10" in shown and "images/s" in shown and "left" in shown
    assert ("━" in shown, "\x1b" in shown) == (terminal, terminal)


def test_durations():
    assert list(map(duration, (5, 600, 36_000, 864_000))) == ["5.0 s", "10.0 min", "10.0 h", "10.0 days"]


def test_the_wheel_carries_the_pipelines(tmp_path):
    source = tmp_path / "source"
    for name in ("lrdata", "lrtrain", "pipelines"):
        shutil.copytree(ROOT / name, source / name, symlinks=True, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, source)
    subprocess.run([sys.executable, "-m", "build", "--no-isolation", source], check=True, capture_output=True)
    names = zipfile.ZipFile(next(source.glob("dist/*.whl"))).namelist()
    shipped = {f"lrdata/{path.relative_to(ROOT)}" for path in (ROOT / "pipelines").rglob("*.toml")}
    assert shipped and shipped <= set(names)
