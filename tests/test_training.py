import json
import signal
import subprocess
import tomllib

import pytest
import torch
from helpers import BIN, contents, invoke, wait_until

import lrdata
from lrdata import InputError
from lrdata.sources.toy import ToyFaces
from lrtrain import load_config, load_model, run, score
from lrtrain.cli import main
from lrtrain.models.backbone import Backbone
from lrtrain.train.config import RunConfig


@pytest.fixture
def settings(toy_shards, tmp_path):
    """Overrides for a run of a few steps. The student's crosses an epoch and a drop in the learning rate."""
    teacher = ["teacher.train.batch_size=8", "teacher.train.max_steps=4"]
    student = ["train.batch_size=12", "train.max_steps=8", "train.lr_drops=[1]", "train.log_every=1"]
    return ["device=cpu", f"data.shards={toy_shards}", f"out={tmp_path / 'run'}", *teacher, *student]


def train(settings, *more):
    return run(load_config("tiny", [*settings, *more]))


def arguments(settings, *more):
    return ["run", "tiny.toml", *(word for setting in [*settings, *more] for word in ("--set", setting))]


def metrics(folder):
    lines = map(json.loads, (folder / "metrics.jsonl").read_text().splitlines())
    return [{key: value for key, value in line.items() if key != "images_per_s"} for line in lines]


def test_agd_holds_the_settings_of_the_thesis():
    config = load_config("agd.toml")
    assert config == RunConfig(out="runs/agd")
    assert (config.teacher.backbone, config.teacher.train.epochs, config.teacher.train.batch_size) == (
        "ir_se50",
        30,
        64,
    )
    assert (config.student.backbone, config.train.epochs, config.train.batch_size) == ("ir_se34", 35, 32)
    for schedule in (config.train, config.teacher.train):
        assert (schedule.lr, schedule.momentum, schedule.weight_decay, schedule.lr_drops) == (0.1, 0.9, 5e-4, [17, 27])
    assert (config.loss.feature, config.loss.attention, config.data.hr_share) == (0.1, 0.01, 1 / 3)


def test_overrides_take_their_key_s_type():
    config = load_config(
        "agd", ["out=007", "train.lr = 1e-2", "train.max_steps=5", "train.max_steps=none", "seed=1_000"]
    )
    assert (str(config.out), config.train.lr, config.train.max_steps, config.seed) == ("007", 0.01, None, 1000)


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("train.epoch=3", "Did you mean 'epochs'"),
        ("student.backbone=irse50", "Did you mean 'ir_se50'"),
        ("train.epochs=many", "train.epochs: .*integer"),
        ("data.hr_share=2", "data.hr_share"),
        ("train.lr=nan", "train.lr"),
        ("train.epochs", "dotted.key=value"),
        ("out.x=1", "no keys under it"),
        ("train.lr_drops=[1,", "not a TOML list"),
        ("train.batch_size=61", "holds 60 samples"),
        ("data.shards=nowhere", "no shards in"),
        ("teacher.weights=missing.safetensors", "no model file"),
    ],
)
def test_wrong_settings_fail_before_anything_is_written(settings, tmp_path, override, message):
    with pytest.raises(InputError, match=message):
        train(settings, override)
    assert not (tmp_path / "run").exists()


def test_a_run_says_its_plan_and_writes_its_files(settings, tmp_path):
    output, out = invoke(main, *arguments(settings)), tmp_path / "run"
    assert output.index("Teacher: tiny, 4 steps of 8") < output.index("Estimated time") < output.index("images/s")
    lines = metrics(out)
    assert [(line["step"], line["lr"]) for line in lines] == [
        (step, 0.1 if step <= 5 else 0.01) for step in range(1, 9)
    ]
    for line in lines:
        assert line["loss"] == pytest.approx(line["classification"] + 0.1 * line["feature"] + 0.01 * line["attention"])
    assert [set(line) for line in metrics(out / "teacher")] == [{"step", "loss", "classification", "lr"}]
    assert tomllib.loads((out / "config.toml").read_text())["train"]["momentum"] == 0.9
    assert load_config(out / "config.toml") == load_config("tiny", settings)
    before = contents(out)
    assert "already holds" in invoke(main, "run", out / "config.toml")
    assert contents(out) == before


def test_a_longer_limit_and_other_workers_give_the_same_weights(settings, tmp_path):
    whole = train(settings, f"out={tmp_path / 'whole'}")
    train(settings, "train.max_steps=3", "train.lr_drops=[9]")
    resumed = train(settings, "data.workers=1", "train.checkpoint_every=2")
    assert resumed.read_bytes() == whole.read_bytes() and metrics(resumed.parent) == metrics(whole.parent)


@pytest.mark.parametrize(("number", "phase", "status"), [(signal.SIGKILL, ".", -9), (signal.SIGTERM, "teacher", 1)])
def test_a_killed_run_ends_with_the_same_weights(settings, tmp_path, number, phase, status):
    settings += ["train.max_steps=25", "teacher.train.max_steps=25", "teacher.train.log_every=1", "data.workers=1"]
    command = [BIN / "lrtrain", *arguments(settings, "train.checkpoint_every=4")]
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    log = tmp_path / "run" / phase / "metrics.jsonl"
    wait_until(lambda: log.exists() and log.read_text().count("\n") >= 6)
    process.send_signal(number)
    assert process.wait(60) == status
    assert log.with_name("checkpoint.safetensors").exists() and not log.with_name("model.safetensors").exists()
    wait_until(lambda: subprocess.run(command, capture_output=True).returncode == 0, 60)
    whole = train(settings, f"out={tmp_path / 'whole'}")
    assert (tmp_path / "run" / "model.safetensors").read_bytes() == whole.read_bytes()
    assert metrics(tmp_path / "run") == metrics(whole.parent)


def test_a_change_to_the_mathematics_is_refused_by_name(settings, tmp_path):
    train(settings)
    before = contents(tmp_path / "run")
    lrdata.make_shards(ToyFaces(range(12), 5), tmp_path / "other", seed=1)
    for change, message in {
        "train.lr=0.2": "train.lr was 0.1 and is now 0.2",
        "teacher.train.max_steps=9": "teacher.steps was 4 and is now 9",
        f"data.shards={tmp_path / 'other'}": "data.shards",
        "train.lr_drops=[2]": "train.lr_drops",
        "train.max_steps=2": "past the limit",
    }.items():
        assert message in invoke(main, *arguments(settings, change), status=2)
    assert contents(tmp_path / "run") == before


def test_a_users_own_config_is_not_overwritten(settings, tmp_path):
    (tmp_path / "config.toml").write_text("# mine")
    with pytest.raises(InputError, match="did not write"):
        train(settings, f"out={tmp_path}")
    assert (tmp_path / "config.toml").read_text() == "# mine"


def test_a_named_teacher_teaches_as_the_trained_one_did(settings, tmp_path):
    first = train(settings)
    second = train(settings, f"teacher.weights={first.parent / 'teacher'}", f"out={tmp_path / 'second'}")
    assert not (second.parent / "teacher").exists() and metrics(first.parent) == metrics(second.parent)


def test_no_teacher_is_trained_where_no_term_needs_one(settings):
    model = train(settings, "loss.feature=0", "loss.attention=0")
    assert not (model.parent / "teacher").exists() and "feature" not in metrics(model.parent)[0]


def test_shards_with_no_views_serve_only_for_hr(settings, tmp_path):
    lrdata.make_shards(ToyFaces(range(4), 5), tmp_path / "hr", recipe="none")
    with pytest.raises(InputError, match="no degraded views"):
        train(settings, f"data.shards={tmp_path / 'hr'}")
    assert train(settings, f"data.shards={tmp_path / 'hr'}", "data.hr_share=1").exists()


def test_a_run_that_diverges_stops_without_a_model(settings, tmp_path):
    assert "no longer finite" in invoke(main, *arguments(settings, "train.lr=1e30"), status=1)
    assert not (tmp_path / "run" / "model.safetensors").exists()


def test_a_small_net_learns_the_toy_faces_and_low_resolution_hurts_it(tmp_path):
    lrdata.make_shards(ToyFaces(range(100), 8), tmp_path / "shards")
    schedule = ["train.epochs=5", "train.lr_drops=[4]", "train.batch_size=32", "data.hr_share=1"]
    model = load_model(
        train(
            [f"data.shards={tmp_path / 'shards'}", f"out={tmp_path}", "loss.feature=0", "loss.attention=0"], *schedule
        )
    )
    trained = score(model, {"toy-hr": None, "toy-lr": None})
    torch.manual_seed(0)
    untrained = score(Backbone(model.architecture).eval(), {"toy-hr": None})
    assert trained["toy-hr"].accuracy > max(0.9, untrained["toy-hr"].accuracy + 0.1, trained["toy-lr"].accuracy + 0.03)
