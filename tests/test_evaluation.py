import hashlib
import json
import os
import pickle
from contextlib import suppress

import cv2
import miniatures
import numpy as np
import pytest
import torch
from helpers import invoke, rgb
from hypothesis import given
from hypothesis import strategies as st
from literal_rules import accuracies
from PIL import Image

from lrdata import InputError
from lrtrain import embed_images, load_model, score
from lrtrain.cli import main
from lrtrain.evaluate.bin_files import read_bin
from lrtrain.evaluate.sets.pairs import from_list
from lrtrain.models.architectures import BACKBONES
from lrtrain.models.backbone import Backbone
from lrtrain.models.store import save_model


def plain_embeddings(model, jpegs, mirror=True):
    images = torch.tensor(np.stack([rgb(jpeg) for jpeg in jpegs]) / 127.5 - 1).float().permute(0, 3, 1, 2)
    raw = (model(images) + mirror * model(images.flip(3))).numpy()
    return raw / np.linalg.norm(raw, axis=1, keepdims=True)


@pytest.fixture(scope="module")
def model_path(tmp_path_factory):
    torch.manual_seed(0)
    path = tmp_path_factory.mktemp("model") / "model.safetensors"
    save_model(path, Backbone(BACKBONES["tiny"]), {})
    return path


@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
@pytest.mark.parametrize(
    "image_form", [bytes, lambda data: np.frombuffer(data, np.uint8), lambda data: np.array([*zip(data)], np.uint8)]
)
@pytest.mark.parametrize(
    "label_form", [list, np.array, lambda same: list(np.array(same)), lambda same: np.array(same, ">i4")]
)
def test_every_way_of_pickling_a_bin(tmp_path, protocol, image_form, label_form):
    images, same = [b"\xff\xd8a", b"\0b", b"c\x80", b"d"], [True, False]
    (tmp_path / "a.bin").write_bytes(pickle.dumps([list(map(image_form, images)), label_form(same)], protocol))
    pairs = read_bin(tmp_path / "a.bin")
    assert (pairs.images, pairs.same.tolist()) == (images, same)


@pytest.mark.parametrize(("name", "count"), [("lfw_heldout", 1000), ("python2", 20), ("insightface_arrays", 10)])
def test_real_bins(real_data, name, count):
    pairs = read_bin(real_data / "bin" / f"{name}.bin")
    assert len(pairs.same) == count and all(rgb(image).shape == (112, 112, 3) for image in pairs.images)


def test_nothing_in_a_bin_is_run(tmp_path):
    class MakesFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    (tmp_path / "a.bin").write_bytes(pickle.dumps(([MakesFolder()], [])))
    with pytest.raises(InputError, match="asks to run"):
        read_bin(tmp_path / "a.bin")
    assert not (tmp_path / "made").exists()


@given(st.lists(st.tuples(st.integers(0, 199), st.integers(0, 255)), min_size=1, max_size=3))
def test_any_damage_to_a_bin_gives_a_message_or_pairs(tmp_path, edits):
    data = bytearray(pickle.dumps(([np.arange(9, dtype=np.uint8) for _ in range(2)], np.array([True])), 4))
    for at, value in edits:
        data[at] = value
    (tmp_path / "a.bin").write_bytes(data)
    with suppress(InputError):
        pairs = read_bin(tmp_path / "a.bin")
        assert len(pairs.images) == 2 * len(pairs.same)


def test_eval_gives_the_plain_scripts_figure(model_path, faces, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    numbers = [(i, i + 1 + i % 2 * 7) for i in range(45)]
    images = [faces[number][1] for pair in numbers for number in pair]
    same = np.array([faces[first][0] == faces[second][0] for first, second in numbers])
    path = tmp_path / "a=b.bin"
    path.write_bytes(pickle.dumps((images, same.tolist())))
    output = invoke(main, "eval", model_path, "--bench", f"[/b]={path}", "--json", tmp_path / "scores.json")
    embeddings = plain_embeddings(load_model(model_path, "cpu"), images)
    expected = accuracies(((embeddings[::2] - embeddings[1::2]) ** 2).sum(axis=1), same)
    result = json.loads((tmp_path / "scores.json").read_text())["benchmarks"]["[/b]"]
    assert (result["accuracy"], result["accuracy_std"]) == pytest.approx((np.mean(expected), np.std(expected)))
    assert result["sha256"] == hashlib.sha256(path.read_bytes()).hexdigest()
    assert "[/b]" in output and f"{100 * np.mean(expected):.2f}" in output
    assert "not an earlier result" in invoke(main, "eval", model_path, "--bench", f"a={path}", "--json", path, status=2)


def test_a_model_that_is_not_finite_gets_no_score(model_path):
    model = load_model(model_path)
    model.stem[0].weight[0] = torch.nan
    with pytest.raises(InputError, match="not finite"):
        score(model, {"toy-hr": None})


@pytest.mark.parametrize("mirror", [True, False])
def test_embed_writes_sorted_names_and_unit_embeddings(model_path, folders, tmp_path, mirror):
    invoke(main, "embed", model_path, folders, "--out", tmp_path / "e.npz", *([] if mirror else ["--no-mirror"]))
    with np.load(tmp_path / "e.npz") as arrays:
        names, embeddings = arrays["names"].tolist(), arrays["embeddings"]
    assert names == sorted(str(path.relative_to(folders)) for path in folders.rglob("*.jpg"))
    expected = plain_embeddings(
        load_model(model_path, "cpu"), [(folders / name).read_bytes() for name in names], mirror
    )
    np.testing.assert_allclose(embeddings, expected, atol=1e-3 if torch.cuda.is_available() else 1e-5)


def test_embed_names_a_photo_that_is_not_a_crop(model_path, folders, tmp_path):
    cv2.imwrite(str(folders / "raw.png"), np.zeros((250, 250, 3), np.uint8))
    assert "raw.png is 250x250" in invoke(main, "embed", model_path, folders, "--out", tmp_path / "e.npz", status=2)
    assert [path.name for path in tmp_path.iterdir()] == ["people"]


def test_images_in_memory_embed_as_their_files_do(model_path, folders):
    model, paths = load_model(model_path, "cpu"), sorted(folders.glob("0/*"))[:3]
    mixed = [paths[0], Image.open(paths[1]).convert("RGBA"), rgb(paths[2].read_bytes())]
    expected = plain_embeddings(model, [path.read_bytes() for path in paths])
    np.testing.assert_allclose(embed_images(model, mixed), expected, atol=1e-5)
    assert embed_images(model, []).shape == (0, model.embedding_size)
    for images, message in (([mixed[2] / 255], "uint8"), ([mixed[2][:99]], "112x99"), (mixed[2], "a sequence")):
        with pytest.raises(InputError, match=message):
            embed_images(model, images)


def test_embedding_leaves_a_model_in_training_as_it_was(model_path, folders):
    model, paths = load_model(model_path, "cpu"), sorted(folders.glob("0/*"))
    expected, before = embed_images(model, paths), model.fingerprint()
    model.train().stem.eval()
    np.testing.assert_array_equal(embed_images(model, paths), expected)
    assert (model.fingerprint(), model.training, model.stem.training) == (before, True, False)


def test_embed_aligns_photos_and_marks_those_with_no_face(model_path, real_data, tmp_path):
    rows = [line.split() for line in (real_data / "lfw_heldout/landmarks.txt").read_text().splitlines()[:4]]
    photos = {name: cv2.imread(real_data / "lfw_heldout/images" / name) for name, *_ in rows}
    for name, photo in {**photos, "wall/a.png": np.full((90, 70, 3), 128, np.uint8)}.items():
        miniatures.write((tmp_path / "photos" / name).with_suffix(".png"), photo)
    marks = tmp_path / "marks.txt"
    marks.write_text("".join(" ".join(row).replace(".jpg", ".png") + "\n" for row in rows))
    crops = [miniatures.warped(photos[name], np.array(numbers, float).reshape(5, 2)) for name, *numbers in rows]
    expected = plain_embeddings(load_model(model_path, "cpu"), [cv2.imencode(".png", crop)[1] for crop in crops])
    for option, file in (("--landmarks", marks), ("--detector", real_data / "detectors/yunet_n_320_320.onnx")):
        said = invoke(main, "embed", model_path, tmp_path / "photos", option, file, "--out", tmp_path / "e.npz")
        with np.load(tmp_path / "e.npz") as arrays:
            assert arrays["missed"].tolist() == [False] * 4 + [True] and "wall/a.png" in said
            cosines = arrays["embeddings"][:4] @ expected.T
        assert cosines.argmax(axis=1).tolist() == [0, 1, 2, 3]
        assert option == "--detector" or cosines.diagonal().min() > 0.999


@pytest.mark.parametrize(("headings", "gallery"), [("first,second", 0), ("second,first", 1), ("Probe,gallery", 1)])
def test_headings_say_which_image_of_a_pair_is_the_probe(folders, headings, gallery):
    names = ["0/0.jpg", "0/1.jpg"]
    (folders / "a.csv").write_text(f"{headings},same\n" + f"{names[0]},{names[1]},1\n" * 10)
    assert list(from_list(folders / "a.csv").groups["images"].names) == [names[gallery], names[1 - gallery]]
