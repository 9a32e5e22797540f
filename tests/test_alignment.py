import multiprocessing
from contextlib import suppress

import cv2
import numpy as np
import pytest
from helpers import contents, invoke, psnr, read_samples, rgb
from hypothesis import given
from hypothesis import strategies as st
from reference import replay
from skimage.transform import SimilarityTransform

from lrdata import InputError, find_landmarks, make_shards, open_source
from lrdata.align import detectors
from lrdata.align.landmarks import parse_landmarks, read_landmarks, write_landmarks
from lrdata.align.template import TEMPLATE
from lrdata.cli import main
from lrdata.images import decode
from lrdata.sources.toy import draw_face

YUNET, RETINAFACE = "detectors/yunet_n_320_320.onnx", "detectors/retinaface_mobilenet0.25.pth"


def similarity(landmarks):
    return SimilarityTransform.from_estimate(landmarks, TEMPLATE).params


@pytest.fixture
def photos(tmp_path):
    """Toy faces, turned and moved in larger pictures: their folder, and {name: landmarks}."""
    landmarks = {}
    for number in range(12):
        pixels, points = draw_face(number // 3, number)
        matrix = cv2.getRotationMatrix2D((0, 0), 2 * number - 10, 1.3) + np.array([[0, 0, 30], [0, 0, 20 + number]])
        name = f"person {number // 3}/{number:02d}.png"
        (tmp_path / "photos" / name).parent.mkdir(parents=True, exist_ok=True)
        photo = cv2.warpAffine(pixels[..., :3], matrix, (220, 180), borderMode=cv2.BORDER_REPLICATE)
        cv2.imwrite(str(tmp_path / "photos" / name), photo)
        landmarks[name] = (points @ matrix[:, :2].T + matrix[:, 2]).round(2)
    write_landmarks(tmp_path / "landmarks.tsv", landmarks.items())
    return tmp_path / "photos", landmarks


def test_crops_and_views_are_each_warped_once_from_the_photo(photos, tmp_path):
    folder, landmarks = photos
    invoke(main, "degrade", "--src", folder, "--landmarks", tmp_path / "landmarks.tsv", "--out", tmp_path / "out")
    for sample in read_samples(tmp_path / "out").values():
        name, (misalign, *rest) = sample["json"]["source"], sample["json"]["views"][0]
        photo, matrix = rgb((folder / name).read_bytes()).copy(), similarity(landmarks[name])
        crop = replay(cv2.warpAffine(photo, matrix[:2], (112, 112)), [{"stage": "jpeg", "quality": 95}])
        assert psnr(rgb(sample["jpg"]), crop) > 50
        both = np.reshape(misalign["matrix"], (2, 3)) @ matrix
        view = replay(cv2.warpAffine(photo, both, (112, 112), borderMode=cv2.BORDER_REPLICATE), rest)
        assert psnr(rgb(sample["lr0.jpg"]), view) > 40


def test_a_photo_with_no_usable_landmarks_is_listed(photos, tmp_path):
    folder, landmarks = photos
    del landmarks["person 0/00.png"]
    landmarks["person 0/01.png"] += 1000
    write_landmarks(tmp_path / "landmarks.tsv", landmarks.items())
    manifest = make_shards(folder, tmp_path / "out", landmarks=tmp_path / "landmarks.tsv")
    causes = [image.cause for image in sorted(manifest.skipped, key=lambda image: image.source)]
    assert manifest.samples == 10 and "not in the landmark file" in causes[0] and "220x180" in causes[1]


def numbers(points, separator):
    return separator.join(map(str, points.ravel()))


def windows(name):
    return "D:\\faces\\" + name.replace("/", "\\").replace(".png", ".PNG")


@pytest.mark.parametrize(
    ("heading", "line"),
    [
        ("", lambda name, points: f"{name}\t7\t" + numbers(points, "\t")),
        (
            "NAME_ID,P1X,P1Y,P2X,P2Y,P3X,P3Y,P4X,P4Y,P5X,P5Y\n",
            lambda name, points: f'"{name[:-4]}",{numbers(points, ",")}',
        ),
        ("12\n", lambda name, points: f"{name}   {numbers(points, ' ')} 0.99"),
        ("\ufeffMy landmarks\r\n\r\n", lambda name, points: f"{name};{numbers(points, ';').replace('.', ',')};;\r"),
        ("", lambda name, points: f"{windows(name)}, {numbers(points.T, ', ')}"),
    ],
)
def test_landmark_files_as_people_save_them(photos, tmp_path, heading, line):
    folder, landmarks = photos
    (tmp_path / "a.txt").write_bytes((heading + "\n".join(line(*row) for row in reversed(landmarks.items()))).encode())
    np.testing.assert_array_equal(read_landmarks(tmp_path / "a.txt", open_source(folder)), list(landmarks.values()))


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda lines: [*lines[:5], lines[5].rpartition("\t")[0], *lines[6:]], "line 6: expected a name and 10"),
        (lambda lines: [*lines, lines[1].replace("00.png", "01.png")], "two different sets"),
        (lambda lines: [line.replace("person", "people") for line in lines], "names none"),
        (
            lambda lines: ["\t".join([line.split("\t")[0], *line.split("\t")[:0:-1]]) for line in lines[1:]],
            "not form faces",
        ),
        (lambda lines: [lines[0], lines[1] + "x", *lines[2:]], "line 2: expected"),
        (lambda lines: lines[:1], "holds no landmarks"),
    ],
)
def test_a_wrong_landmark_file_names_its_fault(photos, tmp_path, edit, message):
    path = tmp_path / "landmarks.tsv"
    path.write_text("\n".join(edit(path.read_text().splitlines())))
    with pytest.raises(InputError, match=message):
        read_landmarks(path, open_source(photos[0]))


@given(
    st.lists(st.text('ab1 ,;"=#é', min_size=1, max_size=6).map(lambda s: f"{s}/a.jpg"), min_size=1, max_size=5),
    st.floats(0.1, 9),
)
def test_any_names_survive_our_own_landmark_file(tmp_path, names, scale):
    write_landmarks(tmp_path / "a.tsv", [(name, TEMPLATE * scale) for name in names])
    read, points = parse_landmarks(tmp_path / "a.tsv")
    assert [name.removeprefix("./") for name in read] == names and (points == TEMPLATE * scale).all()
    assert not any(line.lstrip('"').startswith("=") for line in (tmp_path / "a.tsv").read_text().splitlines())


@given(st.lists(st.tuples(st.integers(0, 250), st.text('\t\n ,;".-e9n\0', max_size=3)), max_size=4))
def test_any_damage_to_a_landmark_file_gives_a_message_or_finite_points(tmp_path, edits):
    text = "".join(f"a/{i}.jpg {numbers(TEMPLATE, ' ')}\n" for i in range(3))
    for at, new in edits:
        text = text[:at] + new + text[at + 1 :]
    (tmp_path / "a.txt").write_text(text)
    with suppress(InputError):
        names, points = parse_landmarks(tmp_path / "a.txt")
        assert points.shape == (len(names), 5, 2) and np.isfinite(points).all()


@pytest.mark.parametrize("weights", [YUNET, RETINAFACE])
def test_detectors_agree_with_the_published_landmarks(real_data, weights):
    source, detector = open_source(real_data / "lfw_heldout"), detectors.Detector(real_data / weights)
    published = read_landmarks(real_data / "lfw_heldout/landmarks.txt", source)
    for position in range(0, len(source), 40):
        photo = decode(source.read(position))
        assert np.linalg.norm(detector.subject(photo) - published[position], axis=1).mean() < 9
    large = cv2.resize(photo, (1000, 1000))
    assert np.linalg.norm(detector.subject(large) / 4 - published[position], axis=1).mean() < 9
    assert detector.subject(np.zeros((300, 200, 4), np.uint8)) is None


@pytest.mark.parametrize("name", ["a.onnx", "a.pth", "a.txt"])
def test_a_file_that_is_no_detector(tmp_path, name):
    (tmp_path / name).write_bytes(b"junk")
    with pytest.raises(InputError, match=name):
        detectors.Detector(tmp_path / name)


def test_raw_photos_get_yunet_by_default_and_align_keeps_its_findings(real_data, tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.hf_hub_download", lambda *_: str(real_data / YUNET))
    source = ["--src", real_data / "lfw_heldout", "--limit", 20]
    for workers in (1, 2):
        invoke(main, "degrade", *source, "--out", tmp_path / str(workers), "--shard-size", 5, "--workers", workers)
    assert contents(tmp_path / "1") == contents(tmp_path / "2")
    invoke(main, "align", *source, "--out", tmp_path / "found.tsv")
    assert "--overwrite" in invoke(main, "align", *source, "--out", tmp_path / "found.tsv", status=2)
    invoke(main, "degrade", *source, "--out", tmp_path / "reused", "--landmarks", tmp_path / "found.tsv")
    assert read_samples(tmp_path / "reused") == read_samples(tmp_path / "1") and len(read_samples(tmp_path / "1")) == 20


def test_cdl_dsa_aligns_from_what_is_found_after_shrinking(real_data, tmp_path):
    options = {"landmarks": real_data / "lfw_heldout/landmarks.txt", "detector": real_data / YUNET, "limit": 30}
    make_shards(real_data / "lfw_heldout", tmp_path, recipe="cdl-dsa", **options)
    samples = read_samples(tmp_path).values()
    steps = [sample["json"]["views"][0][0] for sample in samples]
    assert {step["size"] for step in steps} == {20, 30} and np.mean([step["detected"] for step in steps]) > 0.8
    for sample, step in zip(samples, steps, strict=True):
        shrunk = [{"stage": "resize", "size": step["size"], "antialias": True}, {"stage": "resize", "size": 112}]
        expected = replay(rgb(sample["jpg"]), [*shrunk, {"stage": "misalign", "matrix": step["matrix"]}])
        assert psnr(rgb(sample["lr0.jpg"])[20:-20, 20:-20], expected[20:-20, 20:-20]) > 28


def test_cdl_dsa_says_when_the_face_was_lost(photos, tmp_path, monkeypatch):
    monkeypatch.setattr(detectors, "_yunet", lambda path: lambda image: np.empty((0, 5, 2)))
    (tmp_path / "blind.onnx").touch()
    options = {"landmarks": tmp_path / "landmarks.tsv", "detector": tmp_path / "blind.onnx"}
    assert make_shards(photos[0], tmp_path / "out", recipe="cdl-dsa", **options).samples == 12
    steps = [sample["json"]["views"][0][0] for sample in read_samples(tmp_path / "out").values()]
    assert not any(step["detected"] for step in steps) and len({step["matrix"][2] for step in steps}) == 12


def test_headings_say_which_column_is_which(tmp_path):
    columns = {f"{axis}{n + 1}": TEMPLATE[n, "xy".index(axis)] for n in range(5) for axis in "yx"}
    columns |= {"notes": "", "Image path": "a/1.jpg", "score": 0.9, "camera": "gate"}
    (tmp_path / "a.csv").write_text("\n".join(",".join(map(str, row)) for row in (columns, columns.values())))
    names, points = parse_landmarks(tmp_path / "a.csv")
    assert names == ["a/1.jpg"] and (points == TEMPLATE).all()


@pytest.mark.parametrize(("before", "after", "more"), [("name", "score", "0.9"), ("relative path", "", "")])
def test_headings_do_not_split_a_name_with_spaces(tmp_path, before, after, more):
    headings, numbers = " ".join(f"x{n} y{n}" for n in range(1, 6)), " ".join(map(str, TEMPLATE.ravel()))
    (tmp_path / "a.txt").write_text(
        f"{before} {headings} {after}\nA B/1.jpg {numbers} {more}\nc/1.jpg {numbers} {more}"
    )
    assert parse_landmarks(tmp_path / "a.txt")[0] == ["A B/1.jpg", "c/1.jpg"]


def test_faces_are_detected_in_a_process_that_may_not_fork(photos, real_data, tmp_path):
    arguments = {"src": photos[0], "out": tmp_path / "found.tsv", "detector": real_data / YUNET, "workers": 2}
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        missed = pool.apply(find_landmarks, kwds=arguments)
    assert len(parse_landmarks(tmp_path / "found.tsv")[0]) == 12 - len(missed) > 0
