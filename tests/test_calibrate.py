import io
import tomllib

import cv2
import miniatures
import numpy as np
import pytest
from helpers import invoke, psnr
from PIL import Image

import lrdata
from lrdata import InputError
from lrdata.calibrate import fit, search
from lrdata.calibrate.framing import Box
from lrdata.calibrate.traits import gap, traits
from lrdata.cli import main
from lrdata.images import decode


def photograph(crops, folder, side, blur, stops, red, blue, noise, quality, enlarged):
    """A camera in plain OpenCV."""
    folder.mkdir()
    random = np.random.default_rng(0)
    for number, crop in enumerate(crops):
        blurred = cv2.GaussianBlur(crop[..., :3].astype(np.float32), (0, 0), blur * 112 / side)
        small = cv2.resize(blurred, (side, side), interpolation=cv2.INTER_AREA) * 2 ** (stops / 2) * [blue, 1, red]
        noisy = np.rint(small + random.normal(0, noise, small.shape)).clip(0, 255).astype(np.uint8)
        seen = cv2.imdecode(cv2.imencode(".jpg", noisy, [cv2.IMWRITE_JPEG_QUALITY, quality])[1], cv2.IMREAD_COLOR)
        cv2.imwrite(str(folder / f"{number}.png"), cv2.resize(seen, (112, 112)) if enlarged else seen)
    return folder


@pytest.mark.parametrize(
    "planted",
    [
        {"side": 30, "blur": 0.9, "stops": -1, "red": 1.1, "blue": 0.9, "noise": 7, "quality": 60, "enlarged": True},
        {
            "side": 50,
            "blur": 0.6,
            "stops": -0.3,
            "red": 0.9,
            "blue": 1.1,
            "noise": 12,
            "quality": 88,
            "enlarged": False,
        },
    ],
)
def test_planted_parameters_are_recovered_from_other_people_s_faces(real_data, tmp_path, planted, monkeypatch):
    monkeypatch.setattr(fit, "FITTED_ON", 150)
    source = lrdata.open_source(real_data / "faces_real_112x112")
    (tmp_path / "ids.txt").write_text("\n".join(source.identities[::2]))
    crops = [decode(source.read(int(position))) for position in np.flatnonzero(source.labels % 2 == 0)[::15]]
    found = lrdata.fit_recipe(photograph(crops, tmp_path / "a", **planted), source, exclude_ids=tmp_path / "ids.txt")
    assert found.fitted.ipd == pytest.approx(planted["side"] * 0.3146, rel=0.1)
    for name, within in {"blur": 0.2, "stops": 0.2, "red": 0.03, "blue": 0.03, "noise": 2.5, "quality": 15}.items():
        assert getattr(found.fitted, name) == pytest.approx(planted[name], abs=within), name
    assert found.gap.distance < found.agd_gap.distance / 3


def test_clean_crops_get_no_compression(faces, folders, tmp_path):
    (tmp_path / "crops").mkdir()
    for number, (_, jpeg) in enumerate(faces):
        Image.open(io.BytesIO(jpeg)).resize((25, 25), Image.BICUBIC).save(tmp_path / f"crops/{number}.png")
    found = lrdata.fit_recipe(tmp_path / "crops", folders)
    assert "jpeg" not in found.recipe.stage_names and found.fitted.noise < 3 and found.fitted.blur < 0.35


def test_the_command_writes_a_recipe_and_a_sheet(faces, folders, tmp_path, monkeypatch):
    monkeypatch.setattr(search, "LAST_ROUNDS", 0)
    grey = [cv2.cvtColor(cv2.cvtColor(decode(jpeg), cv2.COLOR_BGRA2GRAY), cv2.COLOR_GRAY2BGR) for _, jpeg in faces]
    crops = photograph(grey, tmp_path / "crops", 24, 0.5, 0, 1, 1, 0, 90, False)
    (crops / "empty.jpg").touch()
    arguments = ["calibrate", "--src", crops, "--reference", folders, "--out", tmp_path / "mine.toml"]
    output = invoke(main, *arguments)
    assert "empty.jpg is empty" in output and "From 60 crops" in output and (tmp_path / "mine.png").exists()
    assert tomllib.loads((tmp_path / "mine.toml").read_text())["ipd"] == 7.6
    assert "greyscale" in lrdata.load_recipe(tmp_path / "mine.toml").stage_names
    assert "--overwrite" in invoke(main, *arguments, status=2)


def test_too_few_crops_and_whole_frames_are_refused(folders, tmp_path):
    with pytest.raises(InputError, match="holds 5 readable images"):
        lrdata.fit_recipe(folders / "0", folders)
    (tmp_path / "frames").mkdir()
    for number in range(30):
        cv2.imwrite(str(tmp_path / f"frames/{number}.png"), np.zeros((180, 320, 3), np.uint8))
    with pytest.raises(InputError, match="not frames"):
        lrdata.fit_recipe(tmp_path / "frames", folders)


def test_the_gap_is_chance_between_like_sets_and_grows_with_a_shift():
    first, second = np.random.default_rng(0).normal(size=(2, 2000, 4))
    assert gap(first, second) == pytest.approx((0, 0.5), abs=0.05)
    # Means that are 2 apart along the diagonal are told apart with the probability Phi(1).
    assert gap(first, second + 1) == pytest.approx((1, 0.841), abs=0.03)


def test_white_noise_has_a_flat_spectrum():
    noise = np.random.default_rng(0).normal(128, 30, (200, 112, 112, 4)).clip(0, 255).astype(np.uint8)
    assert np.ptp(traits(noise).mean(axis=0)[3:15]) < 0.1


def test_a_detector_s_boxes_are_not_taken_for_aligned_crops(real_data, tmp_path, monkeypatch):
    monkeypatch.setattr(search, "FIRST_ROUNDS", 0)
    monkeypatch.setattr(search, "LAST_ROUNDS", 0)
    source = lrdata.open_source(real_data / "faces_real_112x112")
    for position in range(6000, 8000, 40):
        box = decode(source.read(position))[12:110, 14:98, :3]
        miniatures.write(tmp_path / f"{position}.png", cv2.resize(box, (36, 42), interpolation=cv2.INTER_AREA))
    found = lrdata.fit_recipe(tmp_path, source, detector=real_data / "detectors/yunet_n_320_320.onnx", limit=200)
    assert found.fitted.ipd == pytest.approx(35.24 * 36 / 84, rel=0.08)


def test_a_box_is_cut_as_slicing_would(faces):
    crops, part = np.stack([decode(faces[0][1])]), Box(28, 14, 84, 112)
    expected = cv2.resize(crops[0, 14:, 28:84], (112, 112), interpolation=cv2.INTER_CUBIC)
    assert psnr(Box().cut(part, crops)[0], expected) > 45
    assert psnr(Box(-112, -28, 112, 196).cut(Box(-56, 0, 56, 196), crops)[0], expected) > 45
