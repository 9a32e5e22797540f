"""The classical matchers, registration by score, and restoration."""

import csv
import json
from itertools import product

import cv2
import miniatures
import numpy as np
import pytest
import torch
from helpers import invoke
from hypothesis import given, strategies
from miniatures import Thumbnail, restorer
from scipy import linalg, ndimage, stats
from scipy.spatial.distance import cdist
from skimage.feature import local_binary_pattern
from sklearn.decomposition import PCA

import lrdata
import lrtrain
from lrdata import InputError
from lrdata.align.landmarks import parse_landmarks, write_landmarks
from lrdata.align.photo import Photo
from lrdata.align.template import TEMPLATE
from lrdata.images import decode
from lrdata.sources.toy import ToyFaces
from lrtrain.cli import main
from lrtrain.evaluate import comparing
from lrtrain.evaluate.registration import ByEmbeddings, candidate_moves
from lrtrain.evaluate.restoration import Restorer
from lrtrain.matchers import kernels, methods
from lrtrain.matchers.grid import UNMOVED, grid_of
from lrtrain.matchers.lbp import Lbp
from lrtrain.matchers.matcher import TITLES
from lrtrain.models.store import new_model, save_model


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    """Probes of ten people, and each matcher fitted on forty others. Not to be changed by a test."""
    home = tmp_path_factory.mktemp("matchers")
    lrdata.make_shards(ToyFaces(range(40), 6), home / "shards", recipe="none", workers=1)
    lrdata.make_probes(ToyFaces(range(100, 110), 3), home / "probes", [10], detector="none", workers=1)
    for kind in TITLES:
        invoke(main, "fit", kind, "--shards", home / "shards", "--ipd", 10, "--out", home / f"{kind}.safetensors")
    return home


def photos(folder):
    return [Photo.of_crop(decode(path.read_bytes())) for path in sorted(folder.glob("*/*.png"))]


def small_probes(home):
    marks = zip(*parse_landmarks(home / "probes/unaligned/landmarks.tsv"), strict=True)
    return [Photo.with_landmarks(decode((home / "probes/unaligned" / n).read_bytes()), points) for n, points in marks]


@given(*[strategies.integers(1, most) for most in (5, 12, 600)])
def test_the_kernels_are_the_literal_distances(count, size, faces):
    random = np.random.default_rng(size * faces)
    candidates, gallery = (random.multinomial(9, np.ones(size) / size, n).astype(np.float32) for n in (count, faces))
    columns, (a, b) = np.ascontiguousarray(gallery.T), (candidates[:, None], gallery)
    assert kernels.least_l1(candidates, columns) == pytest.approx(cdist(candidates, gallery, "cityblock").min(axis=0))
    expected = (np.square(a - b) / np.maximum(a + b, 1)).sum(axis=2).min(axis=0)
    assert kernels.least_chi_squared(candidates, columns) == pytest.approx(expected, abs=1e-4)


@given(*[strategies.integers(1, 9)] * 3)
def test_sampling_is_bilinear_with_a_replicated_border(height, width, seed):
    random = np.random.default_rng(seed)
    grey, maps, points = (
        random.normal(1, 2, shape).astype(np.float32) for shape in ((height, width), (3, 2, 3), (2, 40))
    )
    found = kernels.sample(np.pad(grey, (0, 1), "edge"), maps, points)
    for row, matrix in zip(found, maps, strict=True):
        places = (matrix[:, :2] @ points + matrix[:, 2:])[::-1]
        assert row == pytest.approx(ndimage.map_coordinates(grey, places, order=1, mode="nearest"), abs=1e-4)


def test_pca_is_eigenfaces_with_l1(home):
    reader = lrdata.ShardReader(home / "shards")
    crops = [Photo.of_crop(decode(reader.read(number, "jpg"))) for number in range(len(reader))]
    gallery, probe = photos(home / "probes/gallery"), small_probes(home)[0]
    training, enrolled, probed = (np.vstack(list(map(grid_of(32).vectors, each))) for each in (crops, gallery, [probe]))
    pca, fit = PCA(50, svd_solver="full").fit(training), lrtrain.load_model(home / "pca.safetensors").comparer(10)
    expected = cdist(pca.transform(probed), pca.transform(enrolled), "cityblock")[0]
    assert -fit.best(probe, UNMOVED, fit.enrol(gallery)) == pytest.approx(expected, rel=0.01)


def test_lbp_counts_each_region_s_patterns(home):
    probe, grid = small_probes(home)[0], grid_of(32)
    assert (Lbp(10).histograms(probe, candidate_moves(probe, 3))[40] == Lbp(10).histograms(probe)[0]).all()
    noise = Photo.of_crop(np.random.default_rng(0).integers(0, 256, (32, 32, 4), np.uint8))
    codes = local_binary_pattern(np.rint(grid.images(noise)[0]).astype(np.uint8), 8, 1, "nri_uniform")
    found = Lbp(10).histograms(noise).reshape(5, 5, 59)
    assert abs(found.sum(axis=(0, 1)) - np.bincount(codes[grid.mask].astype(int), minlength=59)).sum() < 20  # Ties.
    assert found[2, 2].sum() > found[0, 0].sum() and Lbp(14).histograms(probe).size == 7 * 7 * 59


@pytest.fixture
def spaces():
    """Made-up faces of 30 people, whose low resolution is a noisy part of the high."""
    random, people = np.random.default_rng(0), np.repeat(np.arange(30), 4)
    high = (random.normal(size=(30, 6))[people] + random.normal(size=(120, 6)) / 2).astype(np.float32)
    low = (high[:, :4] + random.normal(size=(120, 4)) / 4).astype(np.float32)
    return high, low, (methods.Space(0, high), methods.Space(0, low), people)


def projected(projection, vectors):
    return (vectors - projection.mean) @ projection.matrix


def test_mixres_is_the_log_likelihood_ratio(spaces):
    high, low, given = spaces
    fit, x, y = methods.mixres(*given), high - high.mean(axis=0), low - low.mean(axis=0)
    pairs = [(i, j) for i, j in product(range(120), repeat=2) if i != j and i // 4 == j // 4]
    cross, apart = np.mean([np.outer(x[i], y[j]) for i, j in pairs], axis=0), linalg.block_diag(x.T @ x, y.T @ y) / 120
    together = apart + np.block([[np.zeros((6, 6)), cross], [cross.T, np.zeros((4, 4))]])
    both = np.hstack([x, np.roll(y, 1, axis=0)])
    expected = np.subtract(*(stats.multivariate_normal(cov=each).logpdf(both) for each in (together, apart)))
    a, b = projected(fit.gallery, high), projected(fit.probe, np.roll(low, 1, axis=0))
    assert (a * b) @ fit.weights[0] - (a * a + b * b) @ fit.weights[1] + fit.weights[2].sum() == pytest.approx(
        expected, abs=2e-3
    )


def test_dsr_minimises_its_objective(spaces):
    high, low, given = spaces
    fit, same = methods.dsr(*given), np.equal.outer(given[2], given[2])
    x, y = projected(fit.gallery, high), low - low.mean(axis=0)

    def objective(matrix):
        squares = cdist(x, y @ matrix, "sqeuclidean")
        return np.diag(squares).mean() + squares[same & ~np.eye(120, dtype=bool)].mean() - squares[~same].mean()

    nudges = np.random.default_rng(1).normal(size=(20, *fit.probe.matrix.shape)) / 100
    assert all(objective(fit.probe.matrix + nudge) > objective(fit.probe.matrix) for nudge in nudges)


def test_clpm_solves_its_eigenproblem(spaces):
    high, low, given = spaces
    fit, distances = methods.clpm(*given), cdist(high, high)
    near = distances.argsort(axis=1).argsort(axis=1) <= 5
    weights = near * np.exp(-(distances**2) / np.mean(distances[near & (distances > 0)] ** 2))
    z = linalg.block_diag(low - low.mean(axis=0), high - high.mean(axis=0))
    graph = np.block([[np.diag(weights.sum(axis=1)), -weights], [-weights.T, np.diag(weights.sum(axis=0))]])
    expected = linalg.eigh(z.T @ graph @ z, z.T @ z / 120)[1][:, :4]
    assert abs(np.vstack([fit.probe.matrix, fit.gallery.matrix])) == pytest.approx(abs(expected), abs=2e-3)


@pytest.mark.parametrize("kind", ["pca", "deep"])
def test_registration_recovers_a_planted_offset_of_the_eyes(home, kind):
    gallery, planted = photos(home / "probes/gallery"), np.array([[1, -2], [-1, 1]])
    comparer = (
        lrtrain.load_model(home / "pca.safetensors").comparer(10) if kind == "pca" else ByEmbeddings(Thumbnail(), False)
    )
    small = gallery[3].scaled(32 / 112)
    probe, enrolled = Photo.with_landmarks(small.pixels, small.landmarks[:2] + planted), comparer.enrol(gallery)
    moves = candidate_moves(probe, 5)
    each = np.array([comparer.best(probe, move[None], enrolled) for move in moves])
    assert list(product(range(-2, 3), repeat=4))[each[:, 3].argmax()] == tuple(-planted.ravel())
    best = comparer.best(probe, moves, enrolled)
    assert best == pytest.approx(each.max(axis=0), abs=1e-3) and best.argmax() == 3
    assert best[3] == pytest.approx(comparer.best(small, UNMOVED, enrolled)[3], abs=2e-2)


@pytest.mark.parametrize("kind", TITLES)
def test_a_matcher_is_scored_as_a_model_is(home, kind, tmp_path):
    file = home / f"{kind}.safetensors"
    invoke(
        main, "eval", file, "--bench", home / "probes", "--register", 3, "--align=resize", "--json", tmp_path / "a.json"
    )
    stored = json.loads((tmp_path / "a.json").read_text())["benchmarks"]["probes"]
    comparer = lrtrain.load_model(file).comparer(10)
    gallery = comparer.enrol(photos(home / "probes/gallery"))
    found = [comparer.best(each, candidate_moves(each, 3), gallery).argmax() for each in small_probes(home)]
    hits = np.equal(found, np.arange(20) // 2)
    figure = stored["figures"]["IPD 10 (VLR) rank-1"]
    assert figure["value"] == hits.mean() > 0.1 and stored["registration"] == 3 and not stored["mirror"]
    assert figure["outcomes"] == " ".join(f"{a:d}{b:d}" for a, b in hits.reshape(-1, 2))
    assert "has no embeddings" in invoke(
        main, "embed", file, home / "probes/gallery", "--out", tmp_path / "a.npz", status=2
    )


def test_probes_are_scored_at_each_resolution(home):
    result = lrtrain.score(Thumbnail(), {"mine": home / "probes"})["mine"]
    gallery = miniatures.embeddings(sorted(home.glob("probes/gallery/*/*")))
    for name, folder in (("IPD 10 (VLR)", "ipd10"), ("original", "original")):
        scores = miniatures.embeddings(sorted(home.glob(f"probes/{folder}/*/*"))) @ gallery.T
        own = np.arange(20)[:, None] // 2 == np.arange(10)
        assert result.figures[f"{name} rank-1"].value == (scores.argmax(axis=1) == own.argmax(axis=1)).mean()
        assert result.figures[f"{name} TAR@FAR=0.1"].value == (scores[own] > np.sort(scores[~own])[-19]).mean()
    assert [x for x, _ in result.curves[-1].points] == [10, 35.2] and "error model" in result.rule


def test_with_one_candidate_every_benchmark_gives_its_plain_figures(tmp_path, monkeypatch):
    found = lrtrain.find_benchmarks(root := miniatures.everything(tmp_path))
    pooled = {name: found.pop(name) for name in ("survface", "ijbb", "ijbc")}
    found["own"] = miniatures.own_folders(root / "own")
    monkeypatch.setattr(comparing, "candidate_moves", lambda *_: UNMOVED)
    monkeypatch.setattr(Photo, "misaligned", lambda self, _: self.crop())
    plain, registered = (lrtrain.score(Thumbnail(), found, registration=grid) for grid in (None, 3))
    for name in found:
        expected = {title: pytest.approx(figure.value, abs=1e-3) for title, figure in plain[name].figures.items()}
        assert {title: figure.value for title, figure in registered[name].figures.items()} == expected, name
        assert registered[name].images == plain[name].images
    for name, place in pooled.items():
        with pytest.raises(InputError, match="pools embeddings"):
            lrtrain.score(Thumbnail(), {name: place}, registration=3)


def test_a_matcher_s_pairs_get_thresholds_on_its_own_scale(home):
    result = lrtrain.score(lrtrain.load_model(home / "pca.safetensors"), {"toy-hr": None})["toy-hr"]
    assert result.accuracy == pytest.approx(1 - result.figures["EER"].value, abs=0.03) and result.accuracy > 0.6


@pytest.mark.parametrize("side", ["any", 48])
def test_a_restored_face_stays_aligned(home, tmp_path, side):
    restore, probe = Restorer(restorer(tmp_path / "a.onnx", side), None, torch.device("cpu")), small_probes(home)[0]
    restored = restore(probe)
    assert restored.crop_side == pytest.approx(96 if side == 48 else 2 * probe.crop_side, rel=0.01)
    crops = [cv2.cvtColor(each.aligned(), cv2.COLOR_BGRA2GRAY).astype(np.float32) for each in (restored, probe)]
    assert abs(crops[0] - crops[1]).mean() < 3 and np.hypot(*cv2.phaseCorrelate(*crops)[0]) < 0.3


def test_only_the_probes_are_restored_and_the_range_is_not_guessed(home, tmp_path):
    def rank_1(**options):
        result = lrtrain.score(Thumbnail(), {"a": home / "probes"}, cache=tmp_path, **options)["a"]
        return result.figures["IPD 10 (VLR) rank-1"].value

    inverting = restorer(tmp_path / "a.onnx", "any", "Neg")
    assert (
        rank_1(restore=inverting, restore_range="-1,1") <= 0.1 < 0.2 < rank_1(restore=restorer(tmp_path / "b.onnx", 48))
    )
    with pytest.raises(InputError, match="Give --restore-range"):
        rank_1(restore=inverting)
    with pytest.raises(InputError, match=r"from .* images to images"):
        rank_1(restore=home / "pca.safetensors")


def test_landmarks_of_one_s_own_can_be_registered(home, tmp_path):
    for part, source in (("gallery", "gallery"), ("probes", "unaligned/ipd10")):
        (tmp_path / part).symlink_to(home / "probes" / source)
    names, points = parse_landmarks(home / "probes/unaligned/landmarks.tsv")
    moved = [(name.replace("ipd10", "probes"), each + [2, -1]) for name, each in zip(names, points, strict=True)]  # noqa: RUF005
    write_landmarks(tmp_path / "marks.tsv", [*moved, ("unused.png", TEMPLATE)])
    model, marks = lrtrain.load_model(home / "mixres.safetensors"), {"a": tmp_path / "marks.tsv"}
    plain, registered = (lrtrain.score(model, {"a": tmp_path}, landmarks=marks, registration=g)["a"] for g in (None, 5))
    assert registered.figures["EER"].value < plain.figures["EER"].value - 0.05


def test_one_command_repeats_the_experiment(home, folders, tmp_path):
    save_model(tmp_path / "ridn.safetensors", new_model("ridn_tiny"), {})
    for file in folders.glob("*/*"):
        if int(file.parent.name) > 3 or int(file.stem) % 5 > 1:
            file.unlink()
    arguments = ["alignment", "--src", folders, "--shards", home / "shards", "--out", tmp_path / "out", "--ipd", 7]
    arguments += ["--detector", "none", "--model", f"@RIDN={tmp_path / 'ridn.safetensors'}"]
    assert "DSA, registered on 3x3" in invoke(main, *arguments)
    rows = list(csv.reader((tmp_path / "out/table.csv").read_text().splitlines()))
    assert [row[0] for row in rows[1::3]] == [*TITLES.values(), "'@RIDN"] and rows[0][2] == "IPD 7 (VLR)"
    assert (tmp_path / "out/plot.png").stat().st_size > 10_000
    assert "registered on" not in invoke(main, *arguments)
