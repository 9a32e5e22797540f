import os
import pickle
import shutil
import signal
import subprocess
import tomllib

import pytest
import torch
from helpers import BIN, contents, invoke, wait_until
from runs import ALONE, EVERYTHING, arguments, metrics, train
from safetensors.torch import load_file
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import lrdata
from lrdata import InputError
from lrdata.sources.toy import ToyFaces
from lrtrain import load_config, load_model, score
from lrtrain.cli import main
from lrtrain.data.order import Order
from lrtrain.models.backbone import Backbone
from lrtrain.train.records import read_record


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
        ("head.kind=arcfase", "Did you mean 'arcface'"),
        ("head.sub_centers=3", "softmax has no margin or sub-centers"),
        ("train.accumulate=5", "multiple of accumulate"),
        ("train.accumulate=12", "make at least 24"),
        ("validation.people=3", "it can be 0, or 10 to 10"),
        ("validation.recipe=cdl-dsa", "needs raw photos"),
        ("student.backbone=os:system", "not a subclass of torch.nn.Module"),
        ("loss.own.mine.module=no_such_module:Loss", "No module named"),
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
    whole = train(settings, f"out={tmp_path / 'apart' / 'whole'}")
    short = train(settings, "train.max_steps=3", "train.lr_drops=[9]").read_bytes()
    resumed = train(settings, "data.workers=1", "train.checkpoint_every=2")
    assert resumed.read_bytes() == whole.read_bytes() and metrics(resumed.parent) == metrics(whole.parent)
    assert resumed.with_name("model-step-3.safetensors").read_bytes() == short


@pytest.mark.parametrize(
    ("number", "phase", "more"),
    [
        (signal.SIGKILL, ".", EVERYTHING),
        (signal.SIGKILL, "teacher", ["teacher.head.kind=adaface", "teacher.train.ema=0.9"]),
        (signal.SIGTERM, "teacher", []),
        (signal.SIGUSR1, ".", []),
    ],
)
def test_a_killed_run_ends_with_the_same_weights(settings, tmp_path, number, phase, more):
    key = "train" if phase == "." else "teacher.train"
    settings += [*more, f"{key}.max_steps=20", f"{key}.log_every=1", "data.workers=1"]
    often = [f"{key}.checkpoint_every=4"] * (number == signal.SIGKILL)
    process = subprocess.Popen([BIN / "lrtrain", *arguments(settings, *often)], stdout=subprocess.DEVNULL)
    log = tmp_path / "run" / phase / "metrics.jsonl"
    wait_until(lambda: process.poll() is not None or (log.exists() and log.read_text().count("\n") >= 6))
    process.send_signal(number)
    assert process.wait(60) == (-9 if often else 1)
    assert log.with_name("checkpoint.safetensors").exists() and not log.with_name("model.safetensors").exists()
    assert "resuming after step" in invoke(main, *arguments(settings))
    whole = train(settings, f"out={tmp_path / 'apart' / 'whole'}")
    assert (tmp_path / "run" / "model.safetensors").read_bytes() == whole.read_bytes()
    assert metrics(tmp_path / "run" / phase) == metrics(whole.parent / phase)


def test_a_change_to_the_mathematics_is_refused_by_name(settings, tmp_path):
    train(settings)
    before = contents(tmp_path / "run")
    lrdata.make_shards(ToyFaces(range(12), 5), tmp_path / "other", seed=1)
    for change, message in {
        "train.lr=0.2": "train.lr was 0.1 and is now 0.2",
        "teacher.train.max_steps=9": "teacher.steps was 4 and is now 9",
        f"data.shards={tmp_path / 'other'}": "data.shards",
        "train.lr_drops=[2]": "train.lr_drops",
        "head.kind=cosface": "head.kind was 'softmax' and is now 'cosface'",
        "train.ema=0.9": "train.ema was unset",
        "data.views=online": "data.views",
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


def test_one_infinite_loss_between_logs_leaves_the_last_good_checkpoint(settings, tmp_path):
    own = ["loss.own.once.module=plugged:InfiniteOnce", "loss.own.once.options.call=5"]
    output = invoke(main, *arguments(settings, *own, "train.log_every=100", "train.checkpoint_every=3"), status=1)
    assert "The checkpoint of step 3 is intact" in output
    assert read_record(tmp_path / "run" / "checkpoint.safetensors", "checkpoint").step == 3


def test_validation_is_on_people_who_are_never_trained_on(settings, tmp_path):
    lrdata.make_shards(ToyFaces(range(14), 4), tmp_path / "shards")
    more = [f"data.shards={tmp_path / 'shards'}", "validation.people=10", "train.batch_size=4", "train.max_steps=5"]
    output = invoke(main, *arguments(settings, *more))
    assert "16 faces of 4 people, with 10 more held out" in output and "Student, step 4: validation/hr" in output
    lines = metrics(tmp_path / "run")
    assert [line["step"] for line in lines if "validation/degraded" in line] == [4, 5]
    assert load_file(tmp_path / "run" / "teacher" / "checkpoint.safetensors")["objective.head.bias"].shape == (4,)
    board = EventAccumulator(str(tmp_path / "run" / "tensorboard")).Reload()
    for name in ("loss", "validation/hr"):
        logged = [(line["step"], pytest.approx(line[name])) for line in lines if name in line]
        assert [(event.step, event.value) for event in board.Scalars(name)] == logged
    unwatched = train(settings, *more, "validation.every=1000", f"out={tmp_path / 'other'}")
    assert unwatched.read_bytes() == (tmp_path / "run" / "model.safetensors").read_bytes()


def test_a_test_set_is_scored_when_asked_for(settings, tmp_path, faces):
    (tmp_path / "pairs.bin").write_bytes(pickle.dumps(([jpeg for _, jpeg in faces], [True, False] * 15)))
    model = train(settings, *ALONE, f"validation.benchmarks.mine={tmp_path / 'pairs.bin'}")
    expected = score(load_model(model), {"mine": tmp_path / "pairs.bin"})["mine"].accuracy
    assert metrics(model.parent)[-1]["validation/mine"] == expected


def test_a_small_net_learns_the_toy_faces_and_low_resolution_hurts_it(tmp_path):
    lrdata.make_shards(ToyFaces(range(110), 8), tmp_path / "shards")
    schedule = ["train.epochs=5", "train.lr_drops=[4]", "train.batch_size=32", "data.hr_share=1", *ALONE]
    model = load_model(
        train([f"data.shards={tmp_path / 'shards'}", f"out={tmp_path}/run", "validation.people=10"], *schedule)
    )
    trained = score(model, {"toy-hr": None, "toy-lr": None})
    torch.manual_seed(0)
    untrained = score(Backbone(model.architecture).eval(), {"toy-hr": None})
    assert trained["toy-hr"].accuracy > max(0.9, untrained["toy-hr"].accuracy + 0.1, trained["toy-lr"].accuracy + 0.03)
    last = metrics(tmp_path / "run")[-1]
    assert last["validation/hr"] > max(0.8, last["validation/degraded"])


def test_a_damaged_shard_ends_a_run_that_has_workers(settings, toy_shards, tmp_path):
    shards = shutil.copytree(toy_shards, tmp_path / "copy")
    reader = lrdata.ShardReader(shards)
    # In the third batch, which only a worker reads.
    (stretch,) = reader.stretches(*[int(Order(60, 2, 12, 1, 0).picks(2).samples[0])] * 2)
    with open(stretch.path, "r+b") as file:  # noqa: PTH123
        os.pwrite(file.fileno(), bytes(1000), stretch.offset + 512)
    more = [*ALONE, f"data.shards={shards}", "data.workers=1", "data.hr_share=1"]
    result = subprocess.run([BIN / "lrtrain", *arguments(settings, *more)], capture_output=True, text=True, timeout=60)
    assert result.returncode == 2 and "is damaged" in result.stderr and len(metrics(tmp_path / "run")) == 2
