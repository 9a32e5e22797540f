"""Looking at a set, and using recipes and sets from a trainer of one's own."""

import json
import pickle
import shutil
import subprocess
import sys

import numpy as np
import pytest
from helpers import invoke, read_samples, rgb
from PIL import Image
from reference import replay

import lrdata
from lrdata import InputError
from lrdata.cli import main
from lrdata.degrade.recipe import Recipe
from lrdata.preview import CELL_HEIGHT, CELL_WIDTH, GAP


def test_inspect_counts_what_the_tars_hold(folders, tmp_path):
    (folders / "0" / "0.jpg").unlink()
    lrdata.make_shards(folders, tmp_path / "out", recipe="camera")
    summary = json.loads(invoke(main, "inspect", tmp_path / "out", "--json"))
    views = [sample["json"]["views"][0] for sample in read_samples(tmp_path / "out").values()]
    ipds = np.array([next(step["size"] for step in view if step["stage"] == "resize") for view in views]) * 35.24 / 112
    assert (summary["samples"], summary["images_per_class"]) == (59, {"min": 4, "median": 5, "max": 5})
    assert summary["resolution"]["VLR"] == pytest.approx(np.mean(ipds < 13))
    assert summary["stages"]["motion_blur"]["share"] == pytest.approx(np.mean([len(view) == 10 for view in views]))
    assert summary["stages"]["gaussian_blur"]["values"]["sigma"]["max"] == max(view[0]["sigma"][0] for view in views)
    assert "sensor_noise" in invoke(main, "inspect", tmp_path / "out")


def flip_a_bit(path):
    data = bytearray(path.read_bytes())
    data[2000] ^= 1
    path.write_bytes(data)


@pytest.mark.parametrize(
    ("name", "damage"),
    [
        ("shard-000001.tar", flip_a_bit),
        ("shard-000001.tar", lambda path: path.write_bytes(path.read_bytes()[:-1024])),
        ("shard-000001.tar", lambda path: path.unlink()),
        ("shard-000002.idx", lambda path: path.write_text(path.read_text().replace("jpg 512", "jpg 513"))),
        ("classes.json", lambda path: path.write_text("[]")),
        ("stray.tar", lambda path: path.touch()),
    ],
)
def test_verify_names_the_damaged_file(toy_shards, tmp_path, name, damage):
    copy = shutil.copytree(toy_shards, tmp_path / "copy")
    assert "is whole" in invoke(main, "verify", copy)
    damage(copy / name)
    assert len(lrdata.verify(copy)) == 1 and name in invoke(main, "verify", copy, status=2)


def test_preview_ends_with_the_stored_view_and_replaces_only_previews(folders, tmp_path):
    for _ in range(2):
        invoke(main, "preview", "--src", folders, "--out", tmp_path / "sheet.png", "--rows", 2)
    lrdata.make_shards(folders, tmp_path / "out")
    sheet = np.asarray(Image.open(tmp_path / "sheet.png"))
    assert sheet.shape == (GAP + 2 * CELL_HEIGHT, GAP + 7 * CELL_WIDTH, 3)
    first = next(iter(read_samples(tmp_path / "out").values()))
    for column, member in ((0, "jpg"), (6, "lr0.jpg")):
        assert (sheet[GAP:, GAP + column * CELL_WIDTH :][:112, :112] == rgb(first[member])).all()
    Image.new("RGB", (9, 9)).save(tmp_path / "mine.png")
    assert "not a preview" in invoke(main, "preview", "--src", folders, "--out", tmp_path / "mine.png", status=2)


def test_doctor_says_what_is_missing(monkeypatch, tmp_path):
    (tmp_path / "faces_webface_112x112").mkdir()
    monkeypatch.setenv("LRDATA_ROOT", str(tmp_path))
    monkeypatch.setenv("PATH", "")
    output = invoke(main, "doctor")
    assert "not on the PATH" in output and "casia under" in output


def test_kernels_run_where_no_cache_is_writable(tmp_path):
    (tmp_path / "module.py").write_text("from lrdata.jit import kernel\n@kernel\ndef double(x):\n    return 2 * x\n")
    (tmp_path / "__pycache__").touch()  # A file in a folder's place stops even root.
    environment = {"HOME": str(tmp_path / "__pycache__"), "PYTHONPATH": str(tmp_path)}
    program = "import module; print(module.double(21), module.double.stats.cache_path)"
    assert subprocess.check_output([sys.executable, "-c", program], env=environment, text=True) == "42 None\n"


def stripes(image, every: int, seed, level=0):
    image[seed % 2 :: every, :, 0] = level
    return image


def test_a_registered_stage_is_drawn_recorded_and_applied(folders, tmp_path, monkeypatch):
    from lrdata.degrade import host

    for table in (host.STAGES, host.HOST_STAGES, host.REGISTERED):
        monkeypatch.setitem(table, "stripes", None)  # So that it is removed afterwards.
    lrdata.register_stage("stripes", stripes)
    recipe = Recipe.model_validate({"stages": [{"stage": "stripes", "every": {"uniform": [1, 2]}}]})
    lrdata.make_shards(folders, tmp_path / "out", recipe=recipe, shard_size=30)
    transform = pickle.loads(pickle.dumps(lrdata.Degrade(recipe)))
    for key, sample in read_samples(tmp_path / "out").items():
        step, view = sample["json"]["views"][0][0], rgb(sample["lr0.jpg"])
        expected = stripes(rgb(sample["jpg"]).copy(), step["every"], step["seed"], step["level"])
        assert (view == replay(expected, [{"stage": "jpeg", "quality": 95}])).all()
        assert (transform(rgb(sample["jpg"]), int(key)) == view).all()
    with pytest.raises(InputError, match="built-in"):
        lrdata.register_stage("noise", stripes)


def test_a_set_as_a_stock_pipeline(toy_shards, tmp_path):
    stored, copy = read_samples(toy_shards), shutil.copytree(toy_shards, tmp_path / "odd {0..1} name")
    assert [sample["__key__"] for sample in lrdata.as_webdataset(copy, shuffle=False)] == list(stored)
    images, labels = next(iter(lrdata.as_webdataset(copy, shuffle=False).to_tuple("lr0.jpg", "cls").batched(4)))
    for image, label, sample in zip(images, labels, stored.values(), strict=False):
        assert (image == rgb(sample["lr0.jpg"])).all() and label == int(sample["cls"])
    keys = [sample["__key__"] for sample in lrdata.as_webdataset(copy)]
    assert keys != list(stored) and sorted(keys) == sorted(stored)
