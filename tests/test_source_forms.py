"""Every form of one dataset must give the same samples."""

import gzip
import io
import json
import pickle
import shutil
import subprocess
import tarfile
import zipfile

import numpy as np
import pytest
import webdataset
from helpers import contents, invoke, needs_ffmpeg, psnr, read_samples, record, rgb, saved, write_recordio
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from lrdata import InputError, make_shards, open_source
from lrdata.cli import main
from lrdata.errors import UnreadableImageError
from lrdata.shards.members import walk_members
from lrdata.sources.base import Reading
from lrdata.sources.exclusions import read_exclusions


def as_zips(folder, faces):
    for part, method in enumerate((zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)):
        with zipfile.ZipFile(folder / f"0_{part}.zip", "w", method) as archive:
            archive.writestr("__MACOSX/WebFace260M/0/._0.jpg", b"junk")
            for number, (label, jpeg) in list(enumerate(faces))[part::2]:
                archive.writestr(f"WebFace260M/0_0_{label:07d}/0_{number}.jpg", jpeg)
    return folder


def as_tars(folder, faces, suffix=".tar"):
    for part in range(12):
        with webdataset.TarWriter(str(folder / f"faces-{part}{suffix}")) as tar:
            for number, (label, jpeg) in list(enumerate(faces))[5 * part : 5 * part + 5]:
                tar.write({"__key__": f"{'long' * 30}/m.0{number}", "jpg": jpeg, "cls": 3 * label + 1, "pkl": b"never"})
    return folder


def as_recordio(folder, faces):
    return write_recordio(folder / "train.rec", {key: record(*face) for key, face in enumerate(faces)})


def as_shards(folder, faces):
    make_shards(as_recordio(folder, faces), folder / "first", recipe="none", seed=5, shard_size=7)
    return folder / "first"


def without_names(folder):
    return [(key, {**sample, "json": sample["json"]["views"]}) for key, sample in read_samples(folder).items()]


@pytest.fixture
def packed(tmp_path):
    (tmp_path / "packed").mkdir()
    return tmp_path / "packed"


@pytest.mark.parametrize(
    "write",
    [
        as_zips,
        lambda *both: f"{as_zips(*both)}/0_*.zip",
        as_tars,
        lambda *both: as_tars(*both, ".tar.gz"),
        as_recordio,
        as_shards,
    ],
)
def test_each_form_gives_the_samples_of_the_folders(write, packed, folders, faces, tmp_path):
    make_shards(folders, tmp_path / "expected")
    src = write(packed, faces)
    for out, workers in (("a", 1), ("b", 2)):
        make_shards(src, tmp_path / out, shard_size=20, workers=workers)
    assert without_names(tmp_path / "a") == without_names(tmp_path / "expected")
    assert contents(tmp_path / "a") == contents(tmp_path / "b")


def test_png_payloads(packed, faces, tmp_path):
    pngs = [(label, saved(Image.fromarray(rgb(jpeg)), "PNG")) for label, jpeg in faces[:5]]
    make_shards(as_recordio(packed, pngs), tmp_path / "out")
    assert all(psnr(rgb(s["jpg"]), rgb(faces[int(key)][1])) > 40 for key, s in read_samples(tmp_path / "out").items())


def test_our_shards_keep_their_names_and_are_never_their_own_output(folders, tmp_path):
    make_shards(folders, tmp_path / "a", shard_size=30)
    make_shards(tmp_path / "a", tmp_path / "b")
    assert read_samples(tmp_path / "a") == read_samples(tmp_path / "b")
    assert (tmp_path / "a/classes.json").read_bytes() == (tmp_path / "b/classes.json").read_bytes()
    for src in ("a", "a/*.tar", "a/shard-000000.tar"):
        with pytest.raises(InputError, match="is the source"):
            make_shards(tmp_path / src, tmp_path / "a", recipe="cdl", overwrite=True)
    shard = tmp_path / "a/shard-000000.tar"
    shard.write_bytes(shard.read_bytes()[:3000] + b"junk" + shard.read_bytes()[3004:])
    with pytest.raises(InputError, match="damaged"):
        open_source(tmp_path / "a")


def test_one_of_our_tars_alone_is_a_plain_webdataset(toy_shards):
    source = open_source(toy_shards / "shard-000001.tar")
    assert len(source) == 15 and not source.left_out


def test_what_a_source_leaves_out_counts_as_skipped(folders, faces, tmp_path):
    for number in range(20):
        (folders / f"{number}.jpg").write_bytes(faces[0][1])
    (folders / "0" / "phone.HEIC").write_bytes(b"ftypheic")
    with pytest.raises(InputError, match="in no person's folder"):
        make_shards(folders, tmp_path / "out")
    assert len(make_shards(folders, tmp_path / "out", max_skipped=0.5).skipped) == 21


@pytest.mark.parametrize(
    ("suffix", "damage"),
    [
        (".tar", lambda data: data[: data.rindex(b"ustar") - 257]),
        (".tar", lambda data: data[:3000]),
        (".tar", lambda data: data + data),
        (".tar.gz", lambda data: data[:-20]),
        (".tar.gz", lambda data: data[:-8] + bytes(8)),
        (".tar.gz", lambda data: gzip.compress(b"x" * 2000)),
    ],
)
def test_a_damaged_tar_is_never_read_as_whole(packed, faces, suffix, damage):
    path = as_tars(packed, faces, suffix) / f"faces-3{suffix}"
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(InputError, match=r"faces-3\S+ is (truncated|damaged|not a tar)"):
        open_source(packed)


names = st.lists(st.text("abé", min_size=1, max_size=60), min_size=1, max_size=2).map("/".join)


@given(
    st.dictionaries(names, st.binary(max_size=600), max_size=4),
    st.sampled_from([tarfile.GNU_FORMAT, tarfile.PAX_FORMAT]),
)
def test_members_are_those_that_tarfile_wrote(members, form):
    file = io.BytesIO()
    with tarfile.open(fileobj=file, mode="w", format=form, encoding="utf-8") as tar:
        for name, data in members.items():
            member = tarfile.TarInfo(name)
            member.size = len(data)
            tar.addfile(member, io.BytesIO(data))
    assert {name: file.read(size) for name, _, size in walk_members(file, "a.tar")} == members


def test_a_tar_of_folders_is_told_from_a_webdataset(packed, folders):
    shutil.make_archive(packed / "people", "tar", folders)
    with pytest.raises(InputError, match="unpack it"):
        open_source(packed)


def test_damage_in_a_zip(packed, faces):
    path = as_zips(packed, faces) / "0_0.zip"
    data = path.read_bytes()
    path.write_bytes(data.replace(faces[0][1][-50:], bytes(50)))
    with pytest.raises(UnreadableImageError, match=r"damaged in 0_0\.zip"):
        open_source(packed).read(0)
    path.write_bytes(data[:-500])
    with pytest.raises(InputError, match="truncated"):
        open_source(packed)


def test_a_zip_that_swells_is_refused_unread(packed):
    with zipfile.ZipFile(packed / "a.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("a/a.jpg", bytes(65 << 20))
    with pytest.raises(UnreadableImageError, match="64 MiB"):
        open_source(packed).read(0)


def test_archives_beside_their_contents_are_ambiguous(folders, faces):
    with pytest.raises(InputError, match="holds both"):
        open_source(as_zips(folders, faces))


def test_sources_on_disk_are_picklable(packed, faces):
    assert pickle.loads(pickle.dumps(open_source(as_zips(packed, faces)))).read(7) == faces[7][1]


@pytest.fixture
def videos(packed, faces):
    """Four people, each five seconds at two frames a second, with a new picture each second."""
    for person in range(4):
        (packed / str(person)).mkdir()
        jpegs = b"".join(2 * jpeg for _, jpeg in faces[5 * person : 5 * person + 5])
        reading = ["ffmpeg", "-v", "error", "-f", "image2pipe", "-framerate", "2", "-c:v", "mjpeg", "-i", "-"]
        writing = ["-crf", "5", "-pix_fmt", "yuv420p", packed / str(person) / "my clip.MP4"]
        subprocess.run([*reading, *writing], input=jpegs, check=True)
    return packed


@needs_ffmpeg
def test_videos_are_sampled_at_the_chosen_rate(videos, faces, tmp_path):
    assert [len(open_source(videos, Reading(fps))) for fps in (0.01, 0.5, 2, 30)] == [4, 12, 40, 40]
    invoke(main, "degrade", "--src", videos, "--out", tmp_path / "out", "--fps", 1)
    samples = read_samples(tmp_path / "out")
    assert len(samples) == 20 and samples["000000006"]["json"]["source"] == "1/my clip.MP4#1@1fps"
    for key, sample in samples.items():
        assert int(sample["cls"]) == faces[int(key)][0] and psnr(rgb(sample["jpg"]), rgb(faces[int(key)][1])) > 32


@needs_ffmpeg
def test_a_playlist_named_as_a_video_is_not_followed(videos):
    shutil.copy(videos / "0" / "my clip.MP4", videos / "1" / "clip.dat")
    (videos / "1" / "my clip.MP4").write_text("ffconcat version 1.0\nfile clip.dat\n")
    source = open_source(videos)
    assert len(source) == 15 and [name for name, _ in source.left_out] == ["1/my clip.MP4"]


def test_excluded_people_are_gone_and_the_rest_unchanged(folders, tmp_path):
    (tmp_path / "ids.txt").write_text("3\n10\n")
    make_shards(folders, tmp_path / "all")
    invoke(main, "degrade", "--src", folders, "--out", tmp_path / "out", "--exclude-ids", tmp_path / "ids.txt")
    names, everyone = json.loads((tmp_path / "out/classes.json").read_text()), read_samples(tmp_path / "all")
    samples = read_samples(tmp_path / "out")
    assert names == ["0", "1", "2", "4", "5", "6", "7", "8", "9", "11"] and len(samples) == 50
    for key, sample in samples.items():
        assert sample["json"]["source"].startswith(names[int(sample["cls"])] + "/")
        assert sample["lr0.jpg"] == everyone[key]["lr0.jpg"]
    with pytest.raises(InputError, match="excluded"):
        make_shards(folders, tmp_path / "all", exclude_ids=tmp_path / "ids.txt")


PEOPLE = ["0000045", "0000099", "Ann Lee", "José"]


@pytest.mark.parametrize(
    "text",
    [
        "0000045\nAnn Lee\nJosé",
        "\ufeff# overlap\r\n45\r\n\r\n ann lee/ \r\nJose\u0301\r\n",
        ",id\n0,45\n99,Ann Lee\n2,José\n",
        "People to leave out,\nwhy,name\nasked,45\nin LFW,Ann Lee\nasked,José\n",
        'id;reason\n45.0;overlap\n"Ann Lee";asked\nJosé;\n;\n',
    ],
)
def test_exclusion_lists_as_people_save_them(tmp_path, text):
    (tmp_path / "ids.txt").write_bytes(text.encode())
    assert read_exclusions(tmp_path / "ids.txt", PEOPLE) == [0, 2, 3]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("Anne Lee\n45", r"Anne Lee \(line 1\)"),
        ("Anne Lee\nname\n45", r"Anne Lee \(line 1\)"),
        ("45, 99", "one person on each"),
        ("id\n", "nobody"),
        ("id\n45,99\n45,99", "heading over each"),
    ],
)
def test_no_slip_in_the_list_leaves_someone_in(tmp_path, text, message):
    (tmp_path / "ids.txt").write_text(text)
    with pytest.raises(InputError, match=message):
        read_exclusions(tmp_path / "ids.txt", PEOPLE)


def test_red_and_blue_can_be_swapped_back(packed, faces, tmp_path):
    swapped = [(label, saved(Image.fromarray(rgb(jpeg)[..., ::-1]), "PNG")) for label, jpeg in faces[:5]]
    make_shards(as_recordio(packed, swapped), tmp_path / "out", swap_red_blue=True, recipe="downsample")
    for key, sample in read_samples(tmp_path / "out").items():
        assert psnr(rgb(sample["jpg"]), rgb(faces[int(key)][1])) > 40
        np.testing.assert_allclose(*(rgb(sample[m]).mean(axis=(0, 1)) for m in ("jpg", "lr0.jpg")), atol=2)
