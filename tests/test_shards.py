import errno
import io
import json
import os
import resource
import shutil
import signal
import subprocess
import tarfile
from functools import partial
from pathlib import Path

import cv2
import numpy as np
import pytest
import webdataset
import xxhash
from helpers import BIN, contents, invoke, read_samples, record, rgb, wait_until, write_recordio
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import lrdata
from lrdata import InputError, RunError, ShardReader, make_shards
from lrdata.cli import main
from lrdata.images import decode, encode_crops, encode_jpeg
from lrdata.shards.tar import TarWriter
from lrdata.sources.folders import IdentityFolders
from lrdata.sources.toy import ToyFaces


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


def test_stock_webdataset_reads_every_sample(toy_shards, faces):
    urls = sorted(map(str, toy_shards.glob("*.tar")))
    samples = list(webdataset.WebDataset(urls, shardshuffle=False).decode("rgb8"))
    assert sorted(int(sample["__key__"]) for sample in samples) == list(range(60))
    for sample in samples:
        label, jpeg = faces[int(sample["__key__"])]
        assert sample["cls"] == label and (sample["jpg"] == rgb(jpeg)).all()
        assert sample["lr0.jpg"].shape == (112, 112, 3) and (sample["lr0.jpg"] != sample["lr1.jpg"]).any()
        assert sample["json"]["source"].startswith(f"person{label:04d}/") and len(sample["json"]["views"]) == 2


def test_crops_keep_their_bytes_and_views_are_encoded_once(toy_shards, faces):
    for key, sample in read_samples(toy_shards).items():
        assert sample["jpg"] == faces[int(key)][1]
        view, expected = Image.open(io.BytesIO(sample["lr0.jpg"])), io.BytesIO()
        view.save(expected, "JPEG", quality=sample["json"]["views"][0][-1]["quality"], subsampling="4:2:0")
        assert (view.quantization, view.layer) == (Image.open(expected).quantization, Image.open(expected).layer)


def test_encoder_is_libjpeg_at_its_defaults(faces):
    expected = io.BytesIO()
    Image.fromarray(rgb(faces[0][1])).save(expected, "JPEG", quality=40)
    assert (rgb(encode_jpeg(decode(faces[0][1]), 40)) == rgb(expected.getvalue())).all()


@given(st.lists(st.sampled_from([1, 20, 95, 100]), min_size=1, max_size=20), st.integers(0, 99))
def test_crops_encoded_together_are_those_encoded_alone(qualities, seed):
    crops = np.random.default_rng(seed).integers(0, 256, (len(qualities), 112, 112, 4), np.uint8)
    assert encode_crops(crops, sorted(qualities)) == list(map(encode_jpeg, crops, sorted(qualities)))


def test_more_crops_than_one_jpeg_can_hold():
    crops = np.zeros((600, 112, 112, 4), np.uint8)
    assert encode_crops(crops, [50] * 600) == [encode_jpeg(crops[0], 50)] * 600


def test_manifest_describes_the_files(toy_shards):
    manifest = json.loads((toy_shards / "manifest.json").read_text())
    assert [manifest[key] for key in ("format_version", "samples", "classes", "views", "seed")] == [1, 60, 12, 2, 0]
    assert manifest["recipe"] == lrdata.load_recipe("agd").resolved()
    assert [shard["samples"] for shard in manifest["shards"]] == [15] * 4
    for shard in manifest["shards"]:
        data = (toy_shards / shard["file"]).read_bytes()
        assert (shard["bytes"], shard["xxh128"]) == (len(data), xxhash.xxh128_hexdigest(data))


@given(st.lists(st.tuples(st.integers(0, 10**9 - 1), st.sampled_from([0, 1, 511, 512, 513, 9999])), max_size=5))
def test_tar_and_index_are_those_of_the_standard_library(samples):
    ours, theirs = io.BytesIO(), io.BytesIO()
    writer = TarWriter(ours, ["jpg", "lr0.jpg"])
    for part in (samples[:2], samples[2:]):
        writer.add([key for key, _ in part], [[b"j" * size for _, size in part], [b"view"] * len(part)])
    writer.finish()
    lines = [f"v1.2 {len(samples)}"]
    with tarfile.open(fileobj=theirs, mode="w", format=tarfile.USTAR_FORMAT) as tar:
        for key, size in samples:
            entries = []
            for extension, data in (("jpg", b"j" * size), ("lr0.jpg", b"view")):
                member = tarfile.TarInfo(f"{key:09d}.{extension}")
                member.size = len(data)
                entries.append(f"{extension} {tar.offset + 512} {len(data)} {member.name}")
                tar.addfile(member, io.BytesIO(data))
            lines.append(" ".join(entries))
        length = tar.offset + 1024
    assert ours.getvalue() == theirs.getvalue()[:length]
    assert writer.index().decode().splitlines() == lines


def test_reader_gives_what_the_tars_hold(toy_shards):
    reader = ShardReader(toy_shards)
    for number, sample in enumerate(read_samples(toy_shards).values()):
        assert all(reader.read(number, member) == sample[member] for member in ("jpg", "cls", "lr0.jpg", "lr1.jpg"))


def test_bytes_depend_on_the_seed_and_not_on_the_workers(folders, tmp_path):
    for name, options in {"a": {"workers": 1}, "b": {"workers": 3}, "c": {"seed": 1}, "d": {"shard_size": 50}}.items():
        make_shards(folders, tmp_path / name, **{"shard_size": 7, **options})
    assert contents(tmp_path / "a") == contents(tmp_path / "b")
    a, c, d = (read_samples(tmp_path / name) for name in "acd")
    assert list(a.items()) == list(d.items())
    assert list(a) != list(c) and all(a[key]["lr0.jpg"] != c[key]["lr0.jpg"] for key in a)


def test_samples_are_shuffled_across_the_whole_set(tmp_path, out, faces):
    rec = write_recordio(tmp_path / "train.rec", {key: record(key // 20 * 7 + 3, faces[0][1]) for key in range(2000)})
    make_shards(rec, out, shard_size=100)
    labels = np.array([int(sample["cls"]) for sample in read_samples(out).values()]).reshape(20, 100)
    # A hundred drawn at random from 100 people with 20 images each hold about 64 of them.
    assert 60 < np.mean([len(set(shard)) for shard in labels]) < 68
    assert np.mean(labels[:, 1:] == labels[:, :-1]) < 0.02
    assert json.loads((out / "classes.json").read_text()) == [str(person * 7 + 3) for person in range(100)]


def test_limit_takes_the_first_faces(folders, out):
    manifest = make_shards(folders, out, limit=12)
    assert (manifest.samples, manifest.classes, sorted(map(int, read_samples(out)))) == (12, 3, list(range(12)))


def test_an_unreadable_image_leaves_a_gap_and_changes_nothing_else(folders, tmp_path, out):
    make_shards(folders, tmp_path / "clean")
    (folders / "1" / "7.jpg").write_bytes(b"[red]junk")
    output = invoke(main, "degrade", "--src", folders, "--out", out)
    assert "skipped 1/7.jpg, which is not an image" in output and "59 samples" in output
    expected = read_samples(tmp_path / "clean")
    del expected["000000007"]
    assert read_samples(out) == expected and len(ShardReader(out)) == 59


def test_raw_photos_are_refused_before_anything_is_replaced(folders, out):
    make_shards(folders, out)
    before = contents(out)
    for path in folders.rglob("*.jpg"):
        cv2.imwrite(str(path), np.zeros((250, 250, 3), np.uint8))
    assert "cannot download the YuNet" in invoke(
        main, "degrade", "--src", folders, "--out", out, "--overwrite", status=2
    )
    assert contents(out) == before


def test_too_many_unreadable_images_fail_the_run(tmp_path, out, faces):
    rec = write_recordio(tmp_path / "a.rec", {key: record(0, faces[0][1] if key % 30 else b"x") for key in range(600)})
    with pytest.raises(InputError, match="too many to skip"):
        make_shards(rec, out)
    with pytest.raises(InputError, match="unfinished"):
        ShardReader(out)
    assert make_shards(rec, out, max_skipped=0.05).samples == 580


class Flaky(IdentityFolders):
    failures = 0

    def read(self, position):
        if position == 9 and self.failures:
            self.failures -= 1
            raise OSError(errno.EIO, "Input/output error")
        return super().read(position)


def test_an_io_error_is_retried_and_never_leaves_a_gap(folders, out, monkeypatch):
    monkeypatch.setattr("lrdata.align.faces.RETRY_SECONDS", (0, 0))
    source = Flaky(folders)
    source.failures = 99
    with pytest.raises(RunError, match=r"cannot read 1/9\.jpg"):
        make_shards(source, out)
    source.failures = 2
    assert make_shards(source, out).samples == 60


def test_other_settings_or_a_changed_source_are_refused(folders, out, faces):
    make_shards(folders, out, shard_size=7)
    before = contents(out)
    with pytest.raises(InputError, match="seed was 0 and is now 1"):
        make_shards(folders, out, shard_size=7, seed=1)
    moved = folders.rename(folders.with_name("moved"))
    assert "already holds" in invoke(main, "degrade", "--src", moved, "--out", out, "--shard-size", 7)
    (moved / "0" / "0.jpg").write_bytes(faces[1][1])
    with pytest.raises(InputError, match="fingerprint"):
        make_shards(moved, out, shard_size=7)
    assert contents(out) == before


def test_overwrite_removes_our_files_and_no_others(folders, tmp_path, out):
    make_shards(folders, out, shard_size=7)
    (out / "notes.txt").write_text("mine")
    make_shards(folders, out, seed=1, overwrite=True)
    make_shards(folders, tmp_path / "fresh", seed=1)
    assert contents(out) == {**contents(tmp_path / "fresh"), "notes.txt": b"mine"}


def test_an_interrupted_overwrite_carries_on(folders, out):
    make_shards(folders, out, shard_size=20, seed=1)
    make_shards(folders, out, shard_size=20, overwrite=True)
    whole = contents(out)
    (out / "shard-000002.tar").unlink()
    source = Flaky(folders)
    source.read = lambda position: b"" if (out / ".unfinished").exists() else Flaky.read(source, position)
    with pytest.raises(InputError):
        make_shards(source, out, shard_size=20)
    assert "Degraded 20 images" in invoke(
        main, "degrade", "--src", folders, "--out", out, "--shard-size", 20, "--overwrite"
    )
    assert contents(out) == whole


@pytest.mark.parametrize("name", ["shard-000000.tar", "other.tar", "manifest.json", "classes.json"])
def test_files_of_another_tool_are_never_replaced(folders, out, name):
    out.mkdir()
    (out / name).write_text("{}")
    with pytest.raises(InputError, match=name):
        make_shards(folders, out, overwrite=True)
    assert (out / name).read_text() == "{}"


@pytest.mark.parametrize("name", ["shard-000002.tar", "shard-000002.idx"])
def test_a_lost_file_is_noticed_and_restored(folders, out, name):
    make_shards(folders, out, shard_size=7)
    before = contents(out)
    (out / name).unlink()
    with pytest.raises(InputError, match="shard-000002"):
        ShardReader(out)
    make_shards(folders, out, shard_size=7)
    assert contents(out) == before


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [('"format_version": 1', '"format_version": 2', "later release"), ("shard-000000.tar", "../x.tar", "damaged")],
)
def test_a_manifest_is_not_trusted(toy_shards, out, old, new, message):
    shutil.copytree(toy_shards, out)
    (out / "manifest.json").write_text((out / "manifest.json").read_text().replace(old, new))
    with pytest.raises(InputError, match=message):
        ShardReader(out)


def test_too_little_disk_is_said_first(folders, out, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda path: shutil._ntuple_diskusage(1, 1, 1000))
    assert "GB free" in invoke(main, "degrade", "--src", folders, "--out", out, status=1)
    assert not list(out.glob("*.tar"))


def test_running_out_of_disk_leaves_no_half_shard(folders, tmp_path, out):
    make_shards(folders, tmp_path / "whole", shard_size=20)
    command = [BIN / "lrdata", "degrade", "--src", folders, "--out", out, "--shard-size", "20"]
    limit = partial(resource.setrlimit, resource.RLIMIT_FSIZE, (100_000, 100_000))
    result = subprocess.run(command, preexec_fn=limit, capture_output=True, text=True)
    assert result.returncode == 1 and "Traceback" not in result.stderr and not list(out.glob("*shard*"))
    assert "unfinished" in invoke(main, "verify", out, status=2)
    make_shards(folders, out, shard_size=20)
    assert contents(out) == contents(tmp_path / "whole")


@pytest.fixture(scope="module")
def slow_set(tmp_path_factory):
    """A command that takes a second or so, and what it writes when left alone."""
    folder, face = tmp_path_factory.mktemp("slow"), ToyFaces().read(0)
    rec = write_recordio(folder / "train.rec", {key: record(key // 10, face) for key in range(2000)})
    make_shards(rec, folder / "whole", views=6, shard_size=100)
    options = ["--src", rec, "--views", "6", "--shard-size", "100", "--workers", "2"]
    return [BIN / "lrdata", "degrade", *options], contents(folder / "whole")


@pytest.mark.skipif(not Path("/proc/self/task").exists(), reason="finds the workers through /proc")
@pytest.mark.parametrize(
    ("victim", "number"), [("parent", signal.SIGKILL), ("parent", signal.SIGTERM), ("worker", signal.SIGKILL)]
)
def test_a_killed_run_finishes_to_the_same_bytes(slow_set, out, victim, number):
    command, whole = slow_set
    process = subprocess.Popen([*command, "--out", out], stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)
    wait_until(lambda: (out / "shard-000001.tar").exists())
    with pytest.raises(InputError, match="another process"):
        make_shards(ToyFaces(range(1), 1), out)
    worker = int(Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text().split()[0])
    os.kill(process.pid if victim == "parent" else worker, number)
    errors = process.communicate(timeout=60)[1]  # The pipe closes only once the workers have gone too.
    assert process.returncode == (-9 if (victim, number) == ("parent", signal.SIGKILL) else 1)
    assert "Traceback" not in errors
    assert all(path.read_bytes() == whole[path.name] for path in out.glob("*.tar"))
    with pytest.raises(InputError, match="unfinished"):
        ShardReader(out)
    subprocess.run([*command, "--out", out], check=True, capture_output=True)
    assert contents(out) == whole
