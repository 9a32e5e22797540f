"""Each reader on a miniature of its download, against the literal rule on embeddings that are worked out apart."""

import shutil
import unicodedata
from contextlib import suppress
from pathlib import Path
from unittest import mock

import cv2
import literal_rules as literal
import miniatures
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from miniatures import FOUR_POINTS, Thumbnail, embeddings, mat_names, put, raw_embedding, warped
from sklearn.metrics import roc_auc_score

from lrdata import InputError
from lrdata.align.template import TEMPLATE
from lrdata.sources.toy import draw_face
from lrtrain import score
from lrtrain.evaluate.sets.pairs import from_list


def scored(name, path, model=None, **options):
    result = score(model or Thumbnail(), {name: path}, **options)[name]
    return result, {title: figure.value for title, figure in result.figures.items()}


def people_of(paths):
    return [path.stem.split("_")[0] for path in paths]


@pytest.fixture(params=["generated", "real"])
def annotations(request):
    """A function from a set's name to its real annotation files, or to None."""
    folder = request.getfixturevalue("real_data") / "annotations" if request.param == "real" else None
    return lambda name: folder and folder / name


def test_scface(tmp_path, annotations):
    root = tmp_path / "SCface_database"
    points = miniatures.scface(root, annotations=annotations("scface/all.txt"))

    def side(pattern, first):
        paths = [path for path in root.glob(pattern) if int(path.name[:3]) >= first]
        return embeddings(paths, lambda image, path: warped(image, points[path.stem], FOUR_POINTS)), people_of(paths)

    for protocol, first, subjects in (("whole", 1, 7), ("test", 51, 4)):
        result, figures = scored("SCface", tmp_path, protocol=protocol)
        expected = {}
        for title, cameras, gallery in (
            ("", "1-5", "*cropped*/*"),
            ("IR ", "67", "*cropped*/*"),
            ("IR-IR ", "67", "*8/*"),
        ):
            for distance in (1, 2, 3):
                probes = side(f"surveillance_cameras_all/*cam[{cameras}]_{distance}.jpg", first)
                expected[f"{title}d{distance} rank-1"] = literal.rank_1(*probes, *side(gallery, first))
        assert figures == pytest.approx(expected) and 0.5 < min(figures.values()) < 1
        assert (result.counts["mugshots"], result.counts["d1"]) == (subjects, 5 * subjects)
        assert {(images.alignment, images.missed) for images in result.images.values()} == {("landmarks", 0)}
    assert "mugshots 4, not 80" in result.notes[0] and list(result.files) == ["all.txt"]
    eye_distances = [x for x, _ in next(curve for curve in result.curves if curve.kind == "resolution").points]
    assert eye_distances == pytest.approx([11, 21, 35], rel=0.25)
    shutil.rmtree(root / "surveillance_cameras_all")
    assert scored("scface", root, protocol="test")[1] == figures


def test_cox(tmp_path, annotations):
    _, tests = miniatures.cox(tmp_path, annotations("cox"), frames=1 if annotations("cox") else 3)
    folders = {"S": "still/*", **{f"V{camera}": f"video/cam{camera}/*/*" for camera in (1, 2, 3)}}
    paths = {name: list((tmp_path / "data1/face_48_60").glob(pattern)) for name, pattern in folders.items()}
    sides = {name: (embeddings(found), np.array(people_of(found))) for name, found in paths.items()}

    def among(name, subjects):
        return [values[np.isin(sides[name][1], subjects)] for values in sides[name]]

    cases = [("whole", None, [sides["S"][1]]), ("test", None, tests), ("fine-tuned", 4, tests[3:4])]
    for protocol, partition, partitions in cases:
        result, _ = scored("cox", tmp_path, protocol=protocol, partition=partition, cache=tmp_path / ".cache")
        assert len(result.figures) == 12 and result.counts["subjects"] == len(partitions[0])
        for title, figure in result.figures.items():
            probes, gallery = title.split()[0].split("-")
            shares = [literal.rank_1(*among(probes, subjects), *among(gallery, subjects)) for subjects in partitions]
            assert (figure.value, figure.std or 0) == pytest.approx((np.mean(shares), np.std(shares)))
            assert figure.interval[0] < figure.value <= figure.interval[1]
    assert bool(result.notes) != bool(annotations("cox"))
    with pytest.raises(InputError, match="give --partition"):
        scored("cox", tmp_path, protocol="fine-tuned")


def test_a_cox_subject_with_no_video_is_a_failure(tmp_path):
    miniatures.cox(tmp_path)
    for folder in sorted(tmp_path.glob("data1/*/video/cam2/*"))[2:]:
        shutil.rmtree(folder)
    result, figures = scored("cox", tmp_path)
    assert figures["S-V2 rank-1"] == 2 / 20 and result.notes[0].endswith("gallery: 18")


def test_cox_takes_the_originals_and_aligns_stills_by_their_eyes(tmp_path):
    miniatures.cox(tmp_path, version="data2/original_still_video", size=(112, 112))
    put(tmp_path / "data1/face_32_40/video/cam1/1/1_1.bmp", 1)
    stills = sorted((tmp_path / "data2/original_still_video/still").iterdir())
    before = scored("cox", tmp_path)[1]
    for path in stills:
        miniatures.write(path, np.pad(cv2.imread(str(path)), [(20, 5), (30, 9), (0, 0)]))
    (tmp_path / "eye_location").mkdir()
    eyes = " ".join(map(str, (TEMPLATE[:2] + np.array([30, 20])).ravel()))
    (tmp_path / "eye_location/FaceFP_still.txt").write_text("".join(f"{path.name} {eyes}\n" for path in stills))
    result, after = scored("cox", tmp_path)
    assert after == before and result.images["S"].alignment == "landmarks"


def check_tinyface(figures, tests, images, suffix):
    probes, matches = (
        [(images / folder / name).with_suffix(suffix) for name in mat_names(tests / f"{file}_img_ID_pairs.mat", part)]
        for folder, file, part in (("Probe", "probe", "probe"), ("Gallery_Match", "gallery_match", "gallery"))
    )
    distractors = list((images / "Gallery_Distractor").iterdir())
    scores = embeddings(probes) @ embeddings(matches + distractors).T
    mates = np.array(people_of(probes))[:, None] == np.array(people_of(matches) + ["none"] * len(distractors))
    for part, size in (("", None), ("no distractors ", len(matches))):
        rows = list(zip(scores[:, :size], mates[:, :size], strict=True))
        firsts = np.array([np.argmax(same[np.argsort(-row)]) + 1 for row, same in rows])
        for rank in (1, 5, 10, 20, 50):
            assert figures[f"{part}rank-{rank}"] == pytest.approx(np.mean(firsts <= rank), abs=6e-4)
        if len(rows) < 100:
            assert figures[f"{part}mAP"] == pytest.approx(np.mean([literal.average_precision(*row) for row in rows]))
    assert 0 < figures["rank-1"] <= figures["no distractors rank-1"] < 1


def test_tinyface(tmp_path, annotations):
    tests = miniatures.tinyface(tmp_path, annotations("tinyface"))
    result, figures = scored("tinyface", tests.parent)
    check_tinyface(figures, tests, tests, ".jpg")
    assert result.images["probes"].alignment == "resized" and "distractors 60, not 153,428" in result.notes[0]
    assert ("probes" in result.notes[0]) != bool(annotations("tinyface"))


def test_aligned_tinyface(tmp_path):
    tests = miniatures.tinyface(tmp_path, aligned=True)
    aligned = tmp_path / "aligned_pad_0.1_pad_high"
    result, figures = scored("tinyface-aligned", tmp_path)
    check_tinyface(figures, tests, aligned, ".png")
    assert scored("tinyface", aligned)[0] == scored("tinyface_aligned", tests.parent)[0] == result
    shutil.rmtree(aligned / "Gallery_Distractor")
    result, fewer = scored("tinyface-aligned", tmp_path)
    assert fewer == {title: value for title, value in figures.items() if "no distractors" in title}
    assert "Gallery_Distractor" in result.notes[0]


def test_survface(tmp_path):
    positive, negative = miniatures.survface(tmp_path)
    figures = scored("qmul", tmp_path)[1]
    folder = tmp_path / "Face_Verification_Test_Set/verification_images"
    genuine, impostors = (
        np.array([np.linalg.norm(np.subtract(*embeddings([folder / a, folder / b]))) for a, b in pairs])
        for pairs in (positive, negative)
    )
    thresholds = np.linspace(0.2, 2, 1801)
    fars, tars = literal.grid_curve(genuine, impostors, thresholds)
    expected = {f"TAR@FAR={far}": literal.pick(fars, tars, far) for far in (0.3, 0.1, 0.01, 0.001)}
    expected |= {"mean TAR": np.mean(list(expected.values())), "AUC": np.trapezoid(tars, fars)}
    folds = np.hstack([genuine.reshape(10, 6), impostors.reshape(10, 6)]).ravel()
    expected["accuracy"] = np.mean(literal.accuracies(folds, np.arange(120) % 12 < 6, thresholds))
    gallery, mated, unmated = (
        list((tmp_path / "Face_Identification_Test_Set" / part).iterdir())
        for part in ("gallery", "mated_probe", "unmated_probe")
    )
    fars, tars = literal.open_set_curve(
        embeddings(gallery), people_of(gallery), embeddings(mated), people_of(mated), embeddings(unmated)
    )
    expected |= {f"TPIR20@FPIR={far}": literal.pick(fars, tars, far) for far in (0.3, 0.2, 0.1)}
    expected["open-set AUC"] = np.trapezoid(tars, fars)
    assert {title: figures[title] for title in expected} == pytest.approx(expected)
    assert 0 < figures["TPIR20@FPIR=0.1"] < 1


def test_ijb(tmp_path):
    rows, pairs = miniatures.ijb(tmp_path / "IJBC", "ijbc")
    templates, media, points, detector_scores = zip(*rows, strict=True)
    crops = [warped(cv2.imread(f"{tmp_path}/IJBC/loose_crop/{n}.jpg"), five) for n, five in enumerate(points, 1)]
    pooled = literal.ijb_templates(list(map(raw_embedding, crops)), detector_scores, templates, media)
    scores, same = [pooled[a] @ pooled[b] for a, b, _ in pairs], [pair[2] for pair in pairs]
    expected = {f"TAR@FAR={10.0**-n:g}": literal.ijb_tar(scores, same, 10.0**-n) for n in range(1, 7)}
    result, figures = scored("IJB-C", tmp_path)
    assert figures == pytest.approx(expected | {"AUC": roc_auc_score(same, scores)})
    assert (result.counts["templates"], result.pairs, next(iter(figures))) == (36, 288, "TAR@FAR=0.0001")
    assert scored("anything", tmp_path, Thumbnail(gain=1e30))[1] == pytest.approx(figures)


def check_pairs(result, paths, same, **crop):
    distinct = list(dict.fromkeys(paths))
    vectors = dict(zip(distinct, embeddings(distinct, **crop), strict=True))
    distances = np.array([np.sum((vectors[a] - vectors[b]) ** 2) for a, b in zip(paths[::2], paths[1::2], strict=True)])
    folds = literal.accuracies(distances, np.array(same))
    assert (result.accuracy, result.accuracy_std, result.pairs) == pytest.approx(
        (np.mean(folds), np.std(folds), len(same))
    )
    assert result.figures["AUC"].value == pytest.approx(roc_auc_score(same, -distances))


def test_lfw_as_folders(tmp_path, annotations):
    real = annotations("lfw/pairs.txt")
    made = "10\t1\n" + "".join(f"A_{n}\t1\t12\nA_{n}\t1\tB_{n}\t3\n" for n in range(10))
    (tmp_path / "pairs.txt").write_text(text := real.read_text() if real else made)
    rows = [line.split("\t") for line in text.splitlines()[1:]]
    sides = [side for row in rows for side in (row[:2], (row[0] if len(row) == 3 else row[2], row[-1]))]
    paths = [tmp_path / f"lfw/{name}/{name}_{int(number):04}.jpg" for name, number in sides]
    for path in set(paths):
        put(path, path.parent.name, (30, 30))
    points = TEMPLATE / 5 + 3
    names = sorted({f"{path.parent.name}/{path.name}" for path in paths})
    (tmp_path / "lfw_landmark.txt").write_text(
        "\n".join("\t".join([name, *map(str, points.ravel())]) for name in names)
    )
    result, _ = scored("lfw", tmp_path / "lfw")
    check_pairs(result, paths, [len(row) == 3 for row in rows], crop=lambda image, _: warped(image, points))
    assert result.benchmark == "lfw" and bool(result.notes) != bool(real)
    if not real:  # The landmarks do not fit the funnelled photos.
        shutil.copytree(tmp_path / "lfw", tmp_path / "lfw_funneled")
        with pytest.raises(InputError, match="--detector FILE"):
            scored("lfw", tmp_path / "lfw_funneled")


@pytest.mark.parametrize(
    ("heading", "row", "labels"),
    [
        ("", "{0} {1} {2}\n", "01"),
        ("\ufeffMy pairs;;\r\nfirst;second;same\r\n", '"{0}";"{1}";{2}\r\n', ("FALSE", "TRUE")),
        ("# a comment\n", "{2}\t{0}\t{1}\n\n", ("0.0", "1e+00")),
        ("fold,first,second,is_same,note\n", "1,{0},{1},{2},yes\n", ("-1", "1")),
    ],
)
def test_a_list_of_ones_own_pairs(tmp_path, heading, row, labels):
    pairs = [(f"é/{n}.png", f"b/{n + n % 2}.png", n % 2 == 0) for n in range(30)]
    paths = [put(tmp_path / name, name[2:], (112, 112)) for pair in pairs for name in pair[:2]]
    text = heading + "".join(row.format(a, b, labels[same]) for a, b, same in pairs)
    (tmp_path / "mine.csv").write_text(unicodedata.normalize("NFD", text))
    check_pairs(scored("mine", tmp_path / "mine.csv")[0], paths, [pair[2] for pair in pairs])


@given(
    st.lists(st.sampled_from(["a.png", "A", "1", "0", "1e999", "same", " ", ",", "\n", '"', "\0", "/"]), max_size=30)
)
def test_any_list_is_read_or_refused_with_a_message(tmp_path, parts):
    put(tmp_path / "a.png", 0)
    (tmp_path / "a.txt").write_text("a.png a.png 1\n" * (len(parts) % 2 * 10) + "".join(parts))
    with suppress(InputError):
        assert from_list(tmp_path / "a.txt").counts["pairs"] >= 10


def test_ones_own_gallery_and_probes(tmp_path):
    miniatures.own_folders(tmp_path)
    result, figures = scored("mine", tmp_path)
    gallery, probes = (sorted((tmp_path / part).glob("*/*")) for part in ("gallery", "probes"))
    enrolled, shown = (np.array([path.parent.name for path in paths]) for paths in (gallery, probes))
    by_image = embeddings(probes) @ embeddings(gallery).T
    scores = np.stack([by_image[:, enrolled == person].max(axis=1) for person in np.unique(enrolled)], axis=1)
    same = shown[:, None] == np.unique(enrolled)
    mated = same.any(axis=1)
    ranks = np.array([literal.ranks_of_matches(*row)[0] for row in zip(scores[mated], same[mated], strict=True)])
    precisions = [literal.average_precision(by_image[row], enrolled == shown[row]) for row in np.flatnonzero(mated)]
    threshold = np.sort(scores[~mated].max(axis=1))[-2]  # One of the 18 strangers may pass.
    expected = {
        "rank-1": np.mean(ranks == 1),
        "rank-5": np.mean(ranks <= 5),
        "mAP": np.mean(precisions),
        "AUC": roc_auc_score(same.ravel(), scores.ravel()),
        "TPIR1@FPIR=0.1": np.mean((ranks == 1) & (scores[same] > threshold)),
    }
    assert {title: figures[title] for title in expected} == pytest.approx(expected)
    assert result.counts["unmated probes"] == 18 and 0.5 < result.accuracy <= 1 and "TPIR1@FPIR=0.01" not in figures
    assert scored("mine", (tmp_path / "gallery", tmp_path / "probes"))[0] == result


def raw_photos(root):
    lines = []
    for part, shots in (("gallery", [0]), ("probes", [1, 2])):
        for person in range(4):
            for shot in shots:
                pixels, points = draw_face(person, shot)
                name = f"{part}/{person}/{shot % 2}.png"
                miniatures.write(root / name, np.pad(pixels[..., :3], [(30, 20), (40, 20), (0, 0)], "edge"))
                lines.append(" ".join([name, *map(str, (points + np.array([40, 30])).ravel())]) + "\n")
    miniatures.write(root / "probes/0/blank.png", np.zeros((90, 70, 3), np.uint8))
    return lines


def test_a_face_without_landmarks_is_scored_and_counted(tmp_path):
    lines = raw_photos(tmp_path)
    (tmp_path / "marks.txt").write_text("".join(lines))
    result, _ = scored("mine", tmp_path, landmarks={"mine": tmp_path / "marks.txt"})
    assert (result.images["probes"].count, result.images["probes"].missed, result.images["gallery"].missed) == (9, 1, 0)
    assert result.notes == ["1 of 13 faces were missed in alignment, and scored as whole images: 0/blank.png"]
    (tmp_path / "marks.txt").write_text("".join(line.removeprefix("gallery/") for line in lines[:4]))
    with pytest.raises(InputError, match="could be"):
        scored("mine", tmp_path, landmarks={"mine": tmp_path / "marks.txt"})
    with pytest.raises(InputError, match="--detector FILE"):
        scored("mine", tmp_path)


def test_a_face_that_the_detector_misses_is_scored_and_counted(tmp_path, real_data):
    for person in sorted(filter(Path.is_dir, (real_data / "lfw_heldout/images").iterdir()))[:4]:
        for part, photo in zip(("gallery", "probes"), sorted(person.iterdir()), strict=False):
            miniatures.write(tmp_path / part / person.name / "1.png", cv2.imread(str(photo)))
    miniatures.write(tmp_path / "probes" / person.name / "blank.png", np.zeros((90, 70, 3), np.uint8))
    options = {"detector": real_data / "detectors/yunet_n_320_320.onnx", "cache": tmp_path / "cache"}
    probes = scored("mine", tmp_path, **options)[0].images["probes"]
    assert (probes.count, probes.missed, probes.alignment, len(probes.aligned_by)) == (5, 1, "detector", 64)
    with mock.patch("lrdata.align.detectors.Detector.subject") as subject:
        assert scored("mine", tmp_path, Thumbnail(gain=2), **options)[0].images["probes"] == probes
    assert not subject.called
