import json
import os
import subprocess

import numpy as np
import pytest
from helpers import BIN, needs_ffmpeg, psnr, read_samples, rgb
from hypothesis import given
from hypothesis import strategies as st
from numba.core.codegen import get_host_cpu_features
from reference import replay
from scipy import stats

import lrdata
from lrdata.degrade.blur import motion_taps
from lrdata.degrade.executor import Executor
from lrdata.degrade.plan import draw_plans
from lrdata.degrade.recipe import Recipe
from lrdata.degrade.video_codecs import compress
from lrdata.images import decode, from_rgb
from lrdata.shards.manifest import read_manifest
from lrdata.sources.toy import ToyFaces

RESTORE = {"stage": "resize", "size": 112}


def degrade(images, stages, seed=0, executor=None):
    """The views before their stored JPEG, and their records."""
    plans = draw_plans(Recipe.model_validate({"stages": stages}), seed, range(len(images)))
    views = (executor or Executor()).apply(np.stack([from_rgb(image) for image in images]), plans)
    return views[..., 2::-1].copy(), [json.loads(text)[:-1] for text in plans.as_json()]


def agd_without_noise():
    stages = lrdata.load_recipe("agd").resolved()["stages"]
    return Recipe.model_validate({"stages": [stage for stage in stages if stage.get("stage") != "noise"]})


def replayed_psnrs(folder):
    samples = read_samples(folder).values()
    return [psnr(replay(rgb(sample["jpg"]), sample["json"]["views"][0]), rgb(sample["lr0.jpg"])) for sample in samples]


def test_stored_views_of_toy_faces_replay_in_opencv(tmp_path):
    lrdata.make_shards(ToyFaces(range(50), 4), tmp_path, recipe=agd_without_noise())
    assert min(replayed_psnrs(tmp_path)) >= 40


def test_stored_views_of_real_faces_replay_in_opencv(tmp_path, real_data):
    lrdata.make_shards(real_data / "faces_real_112x112", tmp_path, recipe=agd_without_noise(), limit=1000)
    assert min(replayed_psnrs(tmp_path)) >= 40


@pytest.mark.parametrize(("recipe", "least"), [("cdl", 45), ("downsample", 45), ("camera", 33)])
def test_the_other_shipped_recipes_replay(tmp_path, recipe, least):
    # In camera, a coefficient that rounds the other way in the small JPEG is enlarged with it.
    lrdata.make_shards(ToyFaces(range(20), 5), tmp_path, recipe=recipe)
    psnrs = replayed_psnrs(tmp_path)
    assert min(psnrs) >= least and np.median(psnrs) >= 45


def test_sensor_noise_has_the_variance_of_shot_and_read():
    stage = {"stage": "sensor_noise", "electrons": 1000, "read": 10}
    for level in (80, 200):
        views, _ = degrade(np.full((8, 112, 112, 3), level, np.uint8), [stage])
        electrons, expected = (views / 255) ** 2 * 1000, (level / 255) ** 2 * 1000
        assert (electrons.mean(), electrons.var()) == pytest.approx((expected, expected + 100), rel=0.03)


@needs_ffmpeg
@pytest.mark.parametrize("codec", ["h264", "h265"])
def test_video_codecs_lose_more_at_a_higher_qp_whatever_shares_the_process(faces, codec):
    crops = np.stack([decode(jpeg) for _, jpeg in faces[:12]])
    stages = [{"stage": "resize", "size": {"choice": [45, 112]}}, {"stage": codec, "qp": {"choice": [10, 42]}}, RESTORE]
    plans = draw_plans(Recipe.model_validate({"stages": stages}), 0, range(12))
    together = Executor().apply(crops, plans)[..., :3]
    for rows in (np.array([5]), np.array([11, 7, 2, 0])):
        assert (Executor().apply(crops[rows], plans[rows])[..., :3] == together[rows]).all()
    for crop, view, text in zip(crops, together, plans.as_json(), strict=True):
        shrink, compress, restore, _ = json.loads(text)
        loss = psnr(view, replay(crop[..., :3], [shrink, restore]))
        assert loss > 33 if compress["qp"] == 10 else 20 < loss < 32


def test_recorded_seed_replays_the_noise_too(toy_shards):
    assert min(replayed_psnrs(toy_shards)) >= 40


sizes, sigmas = st.integers(2, 112), st.floats(0.01, 30)
stages = st.one_of(
    st.builds(dict, stage=st.just("resize"), size=sizes, antialias=st.booleans()),
    st.builds(dict, stage=st.just("resize"), size=sizes, bilinear=st.just(True)),
    st.builds(dict, stage=st.just("gaussian_blur"), size=sizes.map(lambda n: n - 1 | 1), sigma=sigmas, sigma_y=sigmas),
    st.builds(dict, stage=st.just("motion_blur"), length=st.integers(1, 30), angle=st.floats(-360, 360)),
    st.builds(dict, stage=st.just("motion_blur"), length=sizes, angle=st.sampled_from([0, 90, 180, -90])),
    st.builds(dict, stage=st.just("noise"), sigma=st.floats(0, 100)),
    st.builds(dict, stage=st.just("rotate"), angle=st.floats(-180, 180)),
    st.builds(dict, stage=st.just("exposure"), stops=st.floats(-3, 1)),
    st.builds(dict, stage=st.just("colour_shift"), red=st.floats(0, 1.5), blue=st.floats(0, 1.5)),
    st.just({"stage": "greyscale"}),
)


@given(st.lists(stages, max_size=5), st.floats(0, 12), st.booleans(), st.integers(0, 2**32))
def test_any_chain_of_stages_matches_the_reference(chain, shift, misalign_first, seed):
    # Black and white pixels at random are the worst case for every rounding error and overflow.
    image = np.random.default_rng(seed).integers(0, 2, (112, 112, 3), np.uint8) * 255
    misalign = {"stage": "misalign", "shift": {"uniform": [-shift, shift]}}
    recipe = [misalign, *chain, RESTORE] if misalign_first else [*chain, RESTORE, misalign]
    views, records = degrade([image] * 3, recipe, seed)
    for view, record in zip(views, records, strict=True):
        assert abs(view.astype(int) - replay(image, record)).max() <= 2


def test_jpeg_in_the_middle_is_real_and_at_the_small_size(faces):
    image = rgb(faces[0][1])
    (view,), (record,) = degrade([image], [{"stage": "resize", "size": 56}, {"stage": "jpeg", "quality": 30}, RESTORE])
    assert [step["stage"] for step in record] == ["resize", "jpeg", "resize"]
    assert psnr(view, replay(image, record)) > 40 > psnr(view, replay(image, record[::2]))


def test_a_view_does_not_depend_on_its_batch_or_on_what_came_before(faces):
    crops = np.stack([decode(jpeg) for _, jpeg in faces])
    stages = lrdata.load_recipe("agd").resolved()["stages"]
    stages.insert(3, {"stage": "jpeg", "quality": 50, "probability": 0.2})
    recipe, used = Recipe.model_validate({"stages": stages}), Executor()
    plans = draw_plans(recipe, 0, range(len(crops)))
    before = crops.copy()
    together = used.make_views(crops, plans)
    assert (crops == before).all()
    for row in reversed(range(len(crops))):
        alone = crops[row : row + 1], draw_plans(recipe, 0, [row])
        assert [together[row]] == used.make_views(*alone) == Executor().make_views(*alone)


def test_motion_blur_is_the_line_of_eq_4_2():
    horizontal = np.zeros((7, 7))
    horizontal[3] = 1 / 7
    np.testing.assert_allclose(motion_taps(7, 0.0), horizontal, atol=1e-7)
    np.testing.assert_allclose(motion_taps(7, 90.0), horizontal.T, atol=1e-7)
    rising = motion_taps(7, 45.0)
    assert rising[1, 5] > 0.1 and rising[5, 5] == 0 and rising.sum() == pytest.approx(1)


@pytest.fixture(scope="module")
def noise():
    """Sixty-four images' noise, in sigmas."""
    views, _ = degrade(np.full((64, 112, 112, 3), 128, np.uint8), [{"stage": "noise", "sigma": 20}])
    return (views - 128.0) / 20


@pytest.mark.parametrize("sigma", [1, 5, 20])
def test_noise_has_the_stated_spread(sigma):
    views, _ = degrade(np.full((16, 112, 112, 3), 128, np.uint8), [{"stage": "noise", "sigma": sigma}])
    assert views.mean() == pytest.approx(128, abs=0.02 + sigma / 200)
    assert views.std() == pytest.approx(np.sqrt(sigma**2 + 1 / 12), rel=0.01)  # Rounding adds a twelfth.


def test_noise_is_gaussian(noise):
    levels = np.arange(-80, 81) + 0.5
    below = np.searchsorted(np.sort(noise, axis=None), levels / 20) / noise.size
    assert abs(below - stats.norm.cdf(levels / 20)).max() < 0.003
    assert stats.kurtosis(noise, axis=None) == pytest.approx(0, abs=0.02)
    np.testing.assert_allclose(noise.std(axis=(1, 2, 3)), 1, atol=0.02)


def test_noise_is_white(noise):
    # Each image's own correlation at every lag, across channels too, should be sampling error and no more.
    correlation = np.fft.ifftn(abs(np.fft.fftn(noise, axes=(1, 2, 3))) ** 2, axes=(1, 2, 3)).real / noise[0].size
    errors = correlation.reshape(len(noise), -1)[:, 1:] * np.sqrt(noise[0].size)
    assert errors.std() == pytest.approx(1, abs=0.02)
    assert abs(errors).max() < 6.5 and abs(errors.mean(axis=0)).max() * np.sqrt(len(noise)) < 5.5


def test_no_two_rows_of_noise_are_alike(noise):
    for field in noise[:16]:
        rows = np.corrcoef(field.transpose(2, 0, 1).reshape(-1, 112)) - np.eye(3 * 112)
        assert abs(rows).max() < 0.55


def test_noise_is_not_shared_between_images_at_any_shift(noise):
    spectra = np.fft.fftn(noise, axes=(1, 2, 3))
    correlation = np.fft.ifftn(spectra[1:] * spectra[:-1].conj(), axes=(1, 2, 3)).real
    assert abs(correlation).max() / np.sqrt(noise[0].size) < 6.5


def test_noise_is_clipped_before_the_next_stage():
    stages = [{"stage": "noise", "sigma": 20}, {"stage": "gaussian_blur", "sigma": 5}]
    views, _ = degrade(np.zeros((1, 112, 112, 3), np.uint8), stages)
    assert views.mean() == pytest.approx(20 / np.sqrt(2 * np.pi), abs=0.3)


def test_the_bytes_do_not_depend_on_the_width_of_the_vectors(tmp_path):
    """Another processor may finish a set. The narrower build also shows that compiling is announced."""
    if "+avx512bw" not in get_host_cpu_features():
        pytest.skip("this processor has only one width")
    narrow = {"NUMBA_CACHE_DIR": str(tmp_path), "NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "+avx2,+fma"}
    command = [BIN / "lrdata", "degrade", "--src=toy", "--limit=200", "--recipe=wide", "--out", tmp_path / "narrow"]
    assert b"Compiling" in subprocess.run(command, env=os.environ | narrow, capture_output=True, check=True).stderr
    wide = lrdata.make_shards("toy", tmp_path / "wide", recipe="wide", limit=200)
    assert wide == read_manifest(tmp_path / "narrow")


@needs_ffmpeg
@pytest.mark.parametrize("size", [2, 3, 21, 60])
def test_a_coded_frame_does_not_depend_on_the_sizes_beside_it(size):
    noisy = np.random.default_rng(size).integers(0, 256, (112, 112, 4), np.uint8)
    alone, beside = ([noisy[:side, :side].copy() for side in sides] for sides in ([size], [size, 112]))
    for images in (alone, beside):
        compress("h264", images, {"qp": np.full(len(images), 20)})
    assert (alone[0] == beside[0]).all() and (alone[0] != noisy[:size, :size]).any()
