import io
import os
import pickle
from contextlib import suppress

import numpy as np
import pytest
from helpers import MAGIC, psnr, record, rgb, saved, write_recordio
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from lrdata import InputError, open_source
from lrdata.align.template import TEMPLATE
from lrdata.errors import UnreadableImageError
from lrdata.images import decode_crop, new_crops
from lrdata.sources import recordio
from lrdata.sources.toy import draw_face


def listing(source):
    return [(source.name(i), source.identities[source.labels[i]], source.read(i)) for i in range(len(source))]


def test_real_set_skips_its_header_and_identity_records(real_data):
    source = open_source(real_data / "faces_real_112x112")
    assert (len(source), len(source.identities), source.name(0)) == (8852, 1018, "1")
    assert (np.diff(source.labels) >= 0).all()


@pytest.mark.parametrize(
    ("layout", "first"), [("split_record", "1"), ("headerless_from_1", "1"), ("label_array_at_0", "0")]
)
def test_layouts_written_by_mxnet(real_data, layout, first):
    source = open_source(real_data / "recordio" / layout)
    assert np.bincount(source.labels).tolist() == [3] * 4 and source.name(0) == first
    images = [image for _, _, image in listing(source)]
    assert all(rgb(image).shape == (112, 112, 3) and image.endswith(b"\xff\xd9") for image in images)
    assert any(MAGIC in image for image in images) == (layout == "split_record")
    assert (source.identities == ["3", "10", "17", "24"]) == (layout == "headerless_from_1")


payloads = st.lists(st.sampled_from([MAGIC, b"abcd", b"x", b"\0\0"]), min_size=1, max_size=12).map(b"".join)
entries = st.tuples(st.integers(0, 2**24), st.integers(0, 3), payloads)


@given(st.dictionaries(st.integers(0, 2**40), entries, min_size=1, max_size=8), st.sampled_from([32, 64, 4096]))
def test_any_records_come_back_whole(tmp_path, monkeypatch, written, scan_bytes):
    monkeypatch.setattr(recordio, "SCAN_BYTES", scan_bytes)
    records = {key: record([label] * n if n else label, image) for key, (label, n, image) in written.items()}
    source = open_source(write_recordio(tmp_path / "train.rec", records))
    expected = [(str(key), str(label), image) for key, (label, _, image) in sorted(written.items())]
    assert listing(source) == expected == listing(pickle.loads(pickle.dumps(source)))


@given(st.lists(st.tuples(st.integers(0, 199), st.integers(0, 255)), max_size=4), st.integers(0, 200))
def test_any_damage_gives_a_message_or_a_readable_source(tmp_path, edits, length):
    path = write_recordio(tmp_path / "a.rec", {k: record([k, 1], b"abcd" + MAGIC * k + b"ef") for k in range(4)}, False)
    data = bytearray(path.read_bytes())
    for at, value in edits:
        data[at] = value
    path.write_bytes(data[: len(data) - length])
    with suppress(InputError):
        assert all(image for _, _, image in listing(open_source(path)))


@pytest.fixture
def rec(tmp_path):
    return write_recordio(tmp_path / "set" / "train.rec", {key: record(key // 2, b"image") for key in range(6)})


def test_index_is_optional_and_may_come_from_windows(rec):
    expected, index = listing(open_source(rec.parent)), rec.with_suffix(".idx")
    index.write_bytes(index.read_text().replace("\n", "\r\n").encode("utf-8-sig") + b"\r\n")
    assert listing(open_source(rec)) == expected
    index.unlink()
    assert listing(open_source(rec)) == expected


@pytest.mark.parametrize(
    ("suffix", "edit", "message"),
    [
        (".rec", lambda data: data[:-10], "truncated"),
        (".rec", lambda data: data[:-40], "truncated"),
        (".rec", lambda data: b"<html>not found</html>", "not a RecordIO"),
        (".rec", lambda data: data[:40] + b"junk" + data[44:], "damaged at byte 40"),
        (".rec", lambda data: data[:12] + b"\0\0\xc0\x7f" + data[16:], "label nan"),
        (".idx", lambda data: data[: data.rindex(b"5\t")], "lacks 1 of the images"),
        (".idx", lambda data: data.replace(b"\t40", b"\t44"), "does not belong"),
        (".idx", lambda data: data.replace(b"1\t", b"0\t"), "key 0 more than once"),
        (".idx", lambda data: b"key\toffset\n" + data, "a key and an offset"),
    ],
)
def test_damaged_recordio_says_how(rec, suffix, edit, message):
    rec.with_suffix(suffix).write_bytes(edit(rec.with_suffix(suffix).read_bytes()))
    with pytest.raises(InputError, match=message):
        open_source(rec)


def test_names_are_looked_up_under_the_root(rec, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("LRDATA_ROOT", raising=False)
    with pytest.raises(InputError, match=f"{tmp_path}/data/faces_webface_112x112"):
        open_source("casia")
    with pytest.raises(InputError, match="Did you mean 'casia'"):
        open_source("casai")
    rec.parent.rename("faces_webface_112x112")
    monkeypatch.setenv("LRDATA_ROOT", str(tmp_path))
    assert len(open_source("casia")) == 6


def test_folders_keep_natural_order_and_ignore_system_files(folders, faces):
    for junk in ("0/._0.jpg", "0/Thumbs.db", "__MACOSX/0/1.jpg", ".ipynb_checkpoints/1.jpg", "cover.png", "notes.txt"):
        (folders / junk).parent.mkdir(parents=True, exist_ok=True)
        (folders / junk).write_bytes(b"junk")
    (folders / "1/5.jpg").rename(folders / "1/5.JPEG")
    (folders / "2/loop").symlink_to(folders)
    source = open_source(folders)
    assert [(int(label), image) for _, label, image in listing(source)] == faces
    assert source.labels.tolist() == [label for label, _ in faces]
    assert [name for name, _ in source.left_out] == ["cover.png"]


def test_a_wrapping_folder_is_entered_but_two_are_not_taken_for_people(folders, faces):
    assert len(open_source(folders.parent).identities) == 12
    (folders.parent / "test" / "0").mkdir(parents=True)
    (folders.parent / "test" / "0" / "a.jpg").write_bytes(faces[0][1])
    with pytest.raises(InputError, match="cannot tell which folders"):
        open_source(folders.parent)
    with pytest.raises(InputError, match="not in a folder for each person"):
        open_source(folders / "0")


def test_a_name_that_is_not_utf8_stays_readable(folders):
    (folders / "0").rename(folders / os.fsdecode(b"Jos\xe9"))
    assert listing(open_source(folders))[-1][:2] == ("Jos\\xe9/4.jpg", "Jos\\xe9")


def rotated_with_tag(image, kind):
    exif = Image.Exif()
    exif[0x0112] = 6
    return saved(image.rotate(90), kind, exif=exif, quality=98)


@pytest.mark.parametrize(
    "save",
    [
        lambda image: saved(image, "PNG"),
        lambda image: saved(image, "BMP"),
        lambda image: saved(image.convert("RGBA"), "PNG"),
        lambda image: saved(image.quantize(), "PNG"),
        lambda image: saved(image.convert("CMYK"), "JPEG", quality=98),
        lambda image: saved(image, "JPEG", quality=98, progressive=True),
        lambda image: saved(image, "JPEG", quality=98).replace(b"\xff\xc4", b"\0\0\xff\xc4", 1),
        lambda image: rotated_with_tag(image, "JPEG"),
        lambda image: rotated_with_tag(image, "PNG"),
    ],
)
def test_images_as_people_save_them(faces, save):
    image, crop = Image.open(io.BytesIO(faces[0][1])).convert("RGB"), new_crops(1)[0]
    jpeg = decode_crop(save(image), crop)
    assert psnr(crop[..., 2::-1], np.asarray(image)) > 33
    assert psnr(np.asarray(Image.open(io.BytesIO(jpeg))), np.asarray(image)) > 33


def test_grey_at_eight_and_sixteen_bits(faces):
    grey, crop = rgb(faces[0][1])[..., 1], new_crops(1)[0]
    decode_crop(saved(Image.fromarray(grey.astype(np.uint16) * 257), "PNG"), crop)
    assert (crop[..., :3] == grey[..., None]).all()
    jpeg = saved(Image.fromarray(grey), "JPEG")
    assert decode_crop(jpeg, crop) == jpeg and (crop[..., :3] == rgb(jpeg)).all()


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda jpeg: b"", "is empty"),
        (lambda jpeg: b"%!PS-Adobe-3.0 EPSF-3.0", "not an image"),
        (lambda jpeg: jpeg[:2000], "cannot be decoded"),
        (lambda jpeg: jpeg[:2000] + b"\xff\xd9", "damaged JPEG"),
        (lambda jpeg: saved(Image.new("RGB", (250, 250)), "JPEG"), "250x250, not an aligned"),
        (lambda jpeg: saved(Image.new("RGB", (56, 224)), "JPEG"), "56x224, not an aligned"),
        (lambda jpeg: saved(Image.new("1", (9000, 9000)), "PNG"), "megapixels"),
    ],
)
def test_unusable_images_name_the_cause(faces, make, message):
    with pytest.raises(UnreadableImageError, match=message):
        decode_crop(make(faces[0][1]), new_crops(1)[0])


def test_toy_faces_are_stable_varied_and_aligned():
    drawn = [[draw_face(person, image) for image in range(2)] for person in range(20)]
    assert (draw_face(7, 1)[0] == drawn[7][1][0]).all()
    assert all(psnr(first[0], second[0]) < 30 for first, second in drawn)
    for pixels, landmarks in (picture for pictures in drawn for picture in pictures):
        assert abs(landmarks - TEMPLATE).max() < 6
        x, y = np.rint(landmarks[0]).astype(int)
        assert pixels[y - 1 : y + 2, x - 2 : x + 3, :3].min() < 40  # The pupil is where its landmark says.
