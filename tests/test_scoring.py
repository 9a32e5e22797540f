"""The whole of `lrtrain eval`: finding benchmarks, the CEM, the cache, wrong input, and the report."""

import json
import os
import shutil
from html.parser import HTMLParser
from pathlib import Path

import cv2
import miniatures
import numpy as np
import pytest
from helpers import invoke, read_samples
from miniatures import Thumbnail
from runs import train
from scipy.stats import hmean, ttest_rel

import lrdata
import lrtrain
from lrdata import InputError
from lrdata.sources.splits import SPLITS
from lrtrain.cli import main
from lrtrain.evaluate import cache, embedder
from lrtrain.evaluate.names import HR_SETS, TITLES
from lrtrain.evaluate.report.published import published
from lrtrain.evaluate.results import Figure, ModelRecord, Result, Scores, read_scores, write_scores
from lrtrain.models.recogniser import Origin


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    """Not to be changed by a test."""
    return miniatures.everything(tmp_path_factory.mktemp("benchmarks"))


@pytest.fixture
def model(monkeypatch, tmp_path):
    """The one that the commands load, whatever they are given."""
    model = Thumbnail()

    def load(name, *_):
        model.origin = Origin(name, "0" * 64, "a thumbnail")
        return model

    monkeypatch.setattr("lrtrain.models.store.load_model", load)
    monkeypatch.setattr(lrtrain, "load_model", load)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.chdir(tmp_path)
    return model


def test_one_folder_gives_every_benchmark_and_the_cem(root, model, tmp_path):
    output = invoke(main, "eval", "m", "--bench", root, "--json", "a.json")
    stored = json.loads((tmp_path / "a.json").read_text())
    assert list(stored["benchmarks"]) == list(TITLES) and stored["format_version"] == 1

    def value(name, figure):
        return stored["benchmarks"][name]["figures"][figure]["value"]

    inputs = [
        value("scface", "d1 rank-1"),
        value("tinyface-aligned", "rank-1"),
        value("cox", "V1-S rank-1"),
        np.mean([value("survface", f"TAR@FAR={far}") for far in (0.3, 0.1, 0.01, 0.001)]),
        np.mean([stored["benchmarks"][name]["accuracy"] for name in HR_SETS]),
        *(value(name, "TAR@FAR=0.0001") for name in ("ijbb", "ijbc")),
    ]
    assert stored["cem"]["value"] == pytest.approx(hmean(inputs)) and min(inputs) > 0
    assert f"CEM {100 * hmean(inputs):.2f}" in output and "m: a thumbnail" in output
    for name, result in stored["benchmarks"].items():
        assert next(iter(result["figures"].values()))["interval"]
        assert all(row.figures.keys() <= result["figures"].keys() for row in published(name, ["whole", "fine-tuned"]))
    model.seen = 0
    output = invoke(main, "eval", "m", "--bench", root / "ijb", "--bench", f"AgeDB={root}")
    assert model.seen == 0
    assert "No CEM: it lacks SCface, TinyFace, COX Face, QMUL-SurvFace, LFW, CFP-FP, CALFW, CPLFW." in output


@pytest.mark.parametrize("offset", [0, 0.37])
def test_a_model_that_tells_nobody_apart_scores_no_better_than_chance(root, tmp_path, offset):
    places = {**lrtrain.find_benchmarks(root), "mine": miniatures.own_folders(tmp_path)}
    for result in lrtrain.score(Thumbnail(gain=0, offset=offset), places).values():
        for title, figure in result.figures.items():
            if title.endswith("rank-1") or "@" in title:
                assert figure.value == 0, title
            elif "rank" not in title:
                assert (1 - figure.value if title == "EER" else figure.value) <= 0.5 + 1e-9, title


def test_the_cache_is_keyed_on_all_that_matters(tmp_path, monkeypatch):
    monkeypatch.setattr(embedder, "BLOCK_IMAGES", 50)
    miniatures.scface(tmp_path / "set", subjects=(1, 2))
    folder = tmp_path / "cache"

    def embedded(gain=1.0, **options):
        model = Thumbnail(gain)
        result = lrtrain.score(model, {"scface": tmp_path / "set"}, cache=folder, **options)
        assert result == lrtrain.score(Thumbnail(gain), {"scface": tmp_path / "set"}, **options)
        return model.seen // (1 + options.get("mirror", True))

    assert (embedded(), embedded()) == (46, 0)
    assert embedded(gain=2) == embedded(mirror=False) == embedded(align="resize") == 46
    image = tmp_path / "set/surveillance_cameras_all/001_cam1_1.jpg"
    before, data = image.stat(), bytearray(image.read_bytes())
    data[30] += 1  # A quantiser.
    image.write_bytes(data)
    os.utime(image, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert embedded() == 10
    marks = tmp_path / "set/all.txt"
    marks.write_text(marks.read_text().replace("001_frontal\t56", "001_frontal\t57"))
    assert embedded() == 2
    for number, file in enumerate(folder.iterdir()):
        data = file.read_bytes()
        file.write_bytes(data[:300] + bytes(40) + data[340:] if number % 2 else data[: number * 9])
    assert (embedded(), embedded()) == (46, 0)
    monkeypatch.setattr(cache, "MAX_CACHE_BYTES", 10_000)
    (folder / "notes.npz").write_bytes(bytes(20_000))
    embedded()
    assert 20_000 < sum(file.stat().st_size for file in folder.iterdir()) <= 30_000


def test_only_the_command_caches_unasked(root, model, tmp_path):
    path = root / "faces_emore/lfw.bin"
    lrtrain.score(model, {"lfw": path})
    invoke(main, "eval", "m", "--bench", path, "--no-cache")
    assert not list(tmp_path.iterdir())
    (tmp_path / "file").touch()
    assert "will not be cached" in invoke(main, "eval", "m", "--bench", path, "--cache-dir", "file/below")
    invoke(main, "eval", "m", "--bench", path)
    assert (tmp_path / "cache/lrface").stat().st_mode & 0o077 == 0


@pytest.mark.parametrize(
    ("name", "folder", "file", "content", "message"),
    [
        ("scface", "SCface_database", "mugshot_frontal_cropped_all", None, "expected .*mugshot_frontal_cropped_all"),
        ("scface", "SCface_database", "mugshot_frontal_cropped_all/052_frontal.JPG", None, "person in .*052_cam1_1"),
        ("scface", "SCface_database", "all.txt", "051_frontal 1 2 3\n", "all.txt, line 1: expected a name and 8"),
        ("scface", "SCface_database", "surveillance_cameras_all/051_cam1_1.jpg", "", "051_cam1_1.jpg is empty"),
        ("cox", "COX", "data1/face_48_60/video/cam2", None, "expected .*video/cam2"),
        ("cox", "COX", "test_file/V2S_partitions/test_sub_list.csv", None, "expected .*test_sub_list.csv"),
        ("cox", "COX", "test_file/V2S_partitions/test_sub_list.csv", "0,1\n", "positions from 1 to 20"),
        ("cox", "COX", "test_file/V2S_partitions/train_sub_list.csv", "1,2,3,4,5,6\n" * 10, "in both"),
        ("cox", "COX", "test_file/V2S_partitions/sub_id_list.csv", "1,2.01103E+11\n", "twelve digits"),
        ("tinyface", "downloads", "tinyface/Testing_Set/Probe/60_20.jpg", None, "expected .*Probe/60_20.jpg"),
        ("tinyface", "downloads", "tinyface/Testing_Set/probe_img_ID_pairs.mat", "text", "not a MATLAB file"),
        ("survface", "QMUL-SurvFace", "Face_Verification_Test_Set/negative_pairs_names.mat", None, "negative_pairs"),
        ("ijbb", "ijb/IJBB", "loose_crop/7.jpg", None, "expected .*loose_crop/7.jpg"),
        ("ijbb", "ijb/IJBB", "meta", None, "IJB-B is not in .*meta/ijbb_face_tid_mid.txt"),
        ("ijbb", "ijb/IJBB", "meta/ijbb_face_tid_mid.txt", "1.jpg 1 1\n", "same images in the same order"),
        ("ijbb", "ijb/IJBB", "meta/ijbb_face_tid_mid.txt", "", "a name, a template and a media id"),
        ("ijbb", "ijb/IJBB", "meta/ijbb_template_pair_label.txt", "", "both genuine and impostor"),
        ("cplfw", "faces_emore", "cplfw.bin", None, "expected cplfw.bin"),
        ("lfw", "faces_emore", "lfw.bin", None, "expected lfw.bin there, or pairs.txt"),
    ],
)
def test_a_missing_or_damaged_file_is_named(root, tmp_path, name, folder, file, content, message):
    path = shutil.copytree(root / folder, tmp_path / "copy") / file
    if content is not None:
        path.write_text(content)
    else:
        shutil.rmtree(path) if path.is_dir() else path.unlink()
    with pytest.raises(InputError, match=message):
        lrtrain.score(Thumbnail(), {name: tmp_path / "copy"}, protocol="test")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("", "give --bench"),
        ("--bench scfase", "Did you mean 'scface'"),
        ("--bench a=nowhere", "there is no nowhere"),
        ("--bench own/gallery", "no published benchmark"),
        ("--bench a=own/gallery", "expected gallery/ and probes/"),
        ("--bench a=own --protocol all", "'whole', 'test' or 'fine-tuned'"),
        ("--bench a=own --partition 2", "needs --protocol"),
        ("--bench a=own --landmarks b=file", "unknown benchmark 'b'"),
        ("--gallery own/gallery", "together"),
        ("--gallery own/gallery --probes own/gallery", "would match itself"),
        ("--gallery own/gallery --probes shouted", "same person as 'person 3'"),
        ("--bench a=own/pairs.csv", "line 2: expected two images and 1 or 0"),
    ],
)
def test_wrong_arguments_are_explained_before_any_work(model, tmp_path, arguments, message):
    miniatures.own_folders(tmp_path / "own")
    for name in ("person 2", "PERSON 3"):
        miniatures.put(tmp_path / "shouted" / name / "1.png", name)
    (tmp_path / "own/pairs.csv").write_text("a.png,b.png,1\na.png,c.png,2\n")
    assert message in invoke(main, "eval", "m", *arguments.split(), status=2) and not model.seen


@pytest.mark.parametrize(
    ("src", "people"),
    [
        ("scface-train", ["001", "002", "050"]),
        ("{root}/SCface_database", ["001", "002", "050"]),
        ("tinyface-train={root}/downloads", ["7001", "7003"]),
        ("survface-train", ["1", "2"]),
    ],
)
def test_a_training_split_holds_no_test_identity(root, monkeypatch, src, people):
    monkeypatch.setenv("LRDATA_ROOT", str(root))
    source = lrdata.open_source(src.format(root=root))
    assert source.identities == people
    assert all(source.name(n).split("/")[-1].startswith(f"{people[source.labels[n]]}_") for n in range(len(source)))


@pytest.mark.parametrize(
    ("name", "split", "right", "wrong"),
    [("scface", "scface-train", {}, {"protocol": "test"}), ("cox", "cox-train-3", {"partition": 3}, {"partition": 1})],
)
def test_a_model_is_not_scored_on_subjects_that_it_was_trained_on(root, name, split, right, wrong):
    options = {"trained_on": [lrdata.open_source(f"{split}={root}").kind], "protocol": "fine-tuned"}
    assert lrtrain.score(Thumbnail(), {name: root}, **options | right)[name].protocol == "fine-tuned"
    for other in (wrong, {"protocol": "whole"}):
        with pytest.raises(InputError, match="was trained on"):
            lrtrain.score(Thumbnail(), {name: root}, **options | other)


def test_a_model_its_students_and_its_export_remember_what_it_was_trained_on(root, settings, tmp_path):
    lrdata.make_shards(f"scface-train={root}", tmp_path / "first")
    lrdata.make_shards(tmp_path / "first", tmp_path / "tuning", recipe="cdl")
    alone = ["loss.feature=0", "loss.attention=0", "train.batch_size=2", "train.max_steps=1"]
    tuned = train(settings, *alone, f"data.shards={tmp_path / 'tuning'}")
    student = train(settings, f"teacher.weights={tuned}", "train.max_steps=1", f"out={tmp_path / 'student'}")
    lrtrain.export_onnx(lrtrain.load_model(student), tmp_path / "student.onnx")
    for model in (tuned, student, tmp_path / "student.onnx"):
        assert "was trained on" in invoke(main, "eval", model, "--bench", f"scface={root}", status=2)


def test_each_cox_partition_is_a_source(tmp_path):
    trained, _ = miniatures.cox(tmp_path)
    for name, subjects in (("cox-train", trained[0]), ("cox-train-10", trained[9])):
        source = lrdata.open_source(f"{name}={tmp_path}")
        assert (source.identities, len(source)) == (sorted(subjects), 6 * 7)
    with pytest.raises(InputError, match="partitions 1 to 10"):
        lrdata.open_source(f"cox-train-11={tmp_path}")


def test_a_training_split_is_aligned_as_it_is_for_scoring(tmp_path):
    points = miniatures.scface(tmp_path / "set", subjects=(50, 51))
    lrdata.make_shards(tmp_path / "set", tmp_path / "out", recipe="none", workers=1)
    samples = read_samples(tmp_path / "out").values()
    assert len(samples) == 23
    for sample in samples:
        path = tmp_path / "set" / sample["json"]["source"]
        crop = miniatures.warped(cv2.imread(str(path)), points[path.stem], miniatures.FOUR_POINTS)
        assert path.name.startswith("050")
        assert abs(cv2.imdecode(np.frombuffer(sample["jpg"], np.uint8), cv2.IMREAD_COLOR) - crop.astype(int)).mean() < 4


def test_every_name_is_documented():
    docs = Path(__file__).parents[1] / "docs"
    for page, names in (("benchmarks.md", TITLES), ("datasets.md", SPLITS)):
        assert [name for name in names if f"`{name}`" not in (docs / page).read_text()] == []


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.attributes, self.text = [], [], ""
        self.feed(path.read_text())

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.attributes += attributes

    def handle_data(self, data):
        self.text += data


def test_the_report_compares_models_and_keeps_names_as_text(root, model, tmp_path):
    hostile = '"><script>alert(1)<{{ 7*7 }}'
    own = miniatures.own_folders(tmp_path / "own")
    miniatures.put(own / "probes/<img src=x>\x1b[2J/1.png", "stranger", (112, 112))
    output = invoke(main, "eval", hostile, "--bench", root, "--bench", f"{hostile}={own}", "--json", "a.json")
    assert "\x1b" not in output
    invoke(main, "eval", "runs/b/model.safetensors", "--bench", f"scface={root}", "--no-mirror", "--json", "b.json")
    invoke(main, "report", "a.json", "b.json")
    page = Page(tmp_path / "report.html")
    assert not {"script", "img", "iframe"} & set(page.tags) and hostile in page.text and "<img src=x>" in page.text
    assert all(value.startswith(("#", "data:")) for name, value in page.attributes if name in ("href", "src"))
    scores = [read_scores(tmp_path / name) for name in ("a.json", "b.json")]
    curves = [curve for file in scores for result in file.benchmarks.values() for curve in result.curves]
    assert page.tags.count("polyline") == len(curves)
    for text in ("ROC", "CMC", "Accuracy against resolution", "published: table 6.3", "92.92", "differ in mirroring."):
        assert text in page.text
    assert f"{100 * scores[0].cem.value:.2f}" in page.text and "b has no CEM" in page.text
    invoke(main, "report", "a.json", "--no-published")
    assert "published" not in Page(tmp_path / "report.html").text.split("Face recognition scores")[-1].lower()


def test_the_report_reads_scores_that_have_no_version_and_refuses_others(model, tmp_path):
    result = {"accuracy": 0.8712, "accuracy_std": 0.01, "pairs": 6000, "sha256": "ab"}
    earliest = {"model": {"path": "runs/a/model.safetensors", "sha256": "cd"}, "benchmarks": {"lfw": result}}
    (tmp_path / "a.json").write_text(json.dumps(earliest))
    invoke(main, "report", "a.json")
    assert "87.12 ± 1.00" in Page(tmp_path / "report.html").text
    assert "must end in .html" in invoke(main, "report", "a.json", "--out", "a.json", status=2)
    for content, message in (([], "not a file that"), ({}, "model"), ({"format_version": 2}, "later release")):
        (tmp_path / "b.json").write_text(json.dumps(content))
        assert message in invoke(main, "report", "b.json", status=2)


def test_a_model_tuned_on_tinyface_does_not_pass_as_untuned(root):
    with pytest.raises(InputError, match="was trained on tinyface-train"):
        lrtrain.score(Thumbnail(), {"tinyface": root}, trained_on=["tinyface-train"])


def test_another_set_s_pairs_are_not_taken_for_lfw(tmp_path):
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine" / "pairs.txt").write_text("a.jpg b.jpg 1")
    with pytest.raises(InputError, match="LFW is not in"):
        lrtrain.score(Thumbnail(), {"lfw": tmp_path})


def test_probes_that_are_copies_of_the_gallery_are_noted(folders, tmp_path):
    result = lrtrain.score(Thumbnail(), {"own": (folders, shutil.copytree(folders, tmp_path / "copy"))})["own"]
    assert "60 of the probes are copies" in " ".join(result.notes)


def test_the_report_pairs_models_by_person(tmp_path):
    random, sizes = np.random.default_rng(0), np.full(60, 3)
    hits = {name: random.random((60, 3)) < share for name, share in {"old": 0.3, "new": 0.7, "other": 0.7}.items()}
    for name, each in hits.items():
        outcomes = " ".join("".join(map(str, person.astype(int))) for person in each)
        result = Result(figures={"rank-1": Figure(each.mean(), outcomes=outcomes)}, mirror=name != "other")
        write_scores(tmp_path / f"{name}.json", Scores(model=ModelRecord(name, "0"), benchmarks={"own": result}))
    files = [tmp_path / f"{name}.json" for name in hits]
    old, new, other = lrtrain.write_report(files, tmp_path / "a.html")
    expected = ttest_rel(hits["new"].sum(axis=1) / sizes, hits["old"].sum(axis=1) / sizes).confidence_interval()
    assert new.gain.interval == pytest.approx(tuple(expected)) and old.gain is other.gain is None
    page = Page(tmp_path / "a.html").text
    assert str(new.gain) in page and "better" in page and "Combined" not in page
    assert "worse" in invoke(main, "report", *files[1::-1], "--out", tmp_path / "a.html")
