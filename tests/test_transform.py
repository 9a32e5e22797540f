"""`Degrade` and `Align`, in a trainer of one's own."""

import pickle
import random

import cv2
import numpy as np
import pytest
import torch
from helpers import invoke, psnr, read_samples, rgb
from hypothesis import given
from hypothesis import strategies as st
from miniatures import warped, write
from PIL import Image

import lrdata
from lrdata import InputError
from lrdata.align.template import TEMPLATE
from lrdata.cli import main
from lrdata.randomness import random_bits, random_fractions


@pytest.fixture(scope="module")
def stored(toy_shards):
    """Keys, HR crops, and the second views that the shards hold."""
    samples = list(read_samples(toy_shards).items())[:10]
    crops, views = (np.stack([rgb(sample[name]) for _, sample in samples]) for name in ("jpg", "lr1.jpg"))
    return [int(key) for key, _ in samples], crops, views


def channels_first(images):
    return torch.tensor(images).movedim(-1, -3)


@pytest.mark.parametrize(
    "form",
    [np.array, torch.tensor, channels_first, lambda images: channels_first(images) / 255],
    ids=["array", "channels last", "uint8", "float"],
)
def test_each_form_gives_the_very_view_that_a_shard_stores(stored, form):
    (keys, crops, views), degrade = stored, pickle.loads(pickle.dumps(lrdata.Degrade("agd")))
    for part, sample in ((slice(None), torch.tensor(keys)), (3, keys[3])):
        images, expected = form(crops[part]), form(views[part])
        made = degrade(images, sample, view=1)
        assert (type(made), made.dtype, made.shape) == (type(expected), expected.dtype, expected.shape)
        assert (made == expected).all() and (images == form(crops[part])).all()
    assert degrade(form(crops[:0])).shape == form(crops[:0]).shape


def test_pillow_images_come_back_as_such(stored):
    keys, crops, views = stored
    made = lrdata.Degrade()([Image.fromarray(crop).convert("RGBA") for crop in crops], keys, 1)
    assert {image.mode for image in made} == {"RGB"} and (np.stack(made) == views).all()


def test_images_that_are_left_alone_have_the_form_of_the_others(stored):
    grey = Image.fromarray(stored[1][0]).convert("L")
    grey.getexif()[0x0112] = 6
    made = np.stack(lrdata.Degrade("mild", hr_share=0.5)([grey] * 8, range(8)))
    assert (made[..., 1] == grey).all(axis=(1, 2)).any()


def test_a_resize_s_overshoot_is_not_taken_for_normalising():
    assert lrdata.Degrade("downsample")(torch.full((3, 112, 112), 1.01)).min() > 0.98


def test_a_batch_on_a_device_stays_there(stored, device):
    keys, crops, views = stored
    made = lrdata.Degrade()(channels_first(crops).to(device), keys, 1)
    assert made.device.type == device.type and psnr(made.movedim(1, -1).cpu().numpy(), views) > 35


def test_crops_of_other_sizes_are_degraded_alike(stored):
    (key, *_), (crop, *_), _ = stored
    degrade = lrdata.Degrade("downsample")
    view, larger = degrade(crop, key), degrade(cv2.resize(crop, (224, 224), interpolation=cv2.INTER_CUBIC), key)
    assert psnr(cv2.resize(larger, (112, 112)), view) > 38 > 30 > psnr(crop, view)
    assert psnr(degrade(crop[:, 8:-8], key)[:, 12:-12], view[:, 20:-20]) > 40


def test_a_source_of_aligned_crops_of_another_shape(stored, tmp_path):
    _, crops, _ = stored
    write(tmp_path / "crops/a/narrow.png", crops[0, :, 8:-8, ::-1])
    write(tmp_path / "crops/a/tall.png", cv2.resize(crops[1, :, :, ::-1], (224, 224), interpolation=cv2.INTER_NEAREST))
    arguments = "degrade", "--src", tmp_path / "crops", "--out", tmp_path / "out"
    assert "--aligned" in invoke(main, *arguments, status=2)
    invoke(main, *arguments, "--aligned")
    narrow, tall = (rgb(sample["jpg"]) for _, sample in sorted(read_samples(tmp_path / "out").items()))
    assert psnr(narrow[:, 8:-8], crops[0, :, 8:-8]) > 38 and psnr(tall, crops[1]) > 38


def test_reseeding_repeats_the_views(stored):
    degrade, crop, seen = lrdata.Degrade(), stored[1][0], []
    for _ in range(2):
        random.seed(0)
        seen += [degrade(crop).tobytes() for _ in range(3)]
    assert seen[:3] == seen[3:] and len(set(seen)) == 3


def test_no_two_workers_or_epochs_share_a_view(faces):
    transform, image = lrdata.Degrade(), rgb(faces[0][1])
    transform(image)
    loader = torch.utils.data.DataLoader([image] * 8, None, num_workers=2, collate_fn=transform)
    assert len({view.tobytes() for _ in range(2) for view in loader}) == 16


def test_a_share_is_left_untouched(stored):
    crops = np.repeat(stored[1][:1], 400, axis=0)
    degrade = pickle.loads(pickle.dumps(lrdata.Degrade(hr_share=0.25)))
    kept = [(degrade(crops, range(400), view) == crops).all(axis=(1, 2, 3)) for view in (0, 1)]
    assert np.mean(kept) == pytest.approx(0.25, abs=0.05) and (kept[0] != kept[1]).any()


@given(st.integers(0, 2**63 - 1), st.text(max_size=5))
def test_a_lone_draw_is_the_one_that_a_batch_gets(position, purpose):
    for draw in (random_bits, random_fractions):
        alone, batch = draw(np.array([position]), purpose), draw(np.array([position, 0]), purpose)
        assert alone.dtype == batch.dtype and alone.tolist() == batch[:1].tolist()


@pytest.mark.parametrize(
    ("image", "options", "message"),
    [
        (np.zeros((3, 112, 112), np.float32), {}, "uint8 array"),
        ("a.jpg", {}, "not str"),
        (-torch.ones(3, 112, 112), {}, "before normalising"),
        (torch.ones(112, 112), {}, "of shape"),
        (torch.ones(2, 3, 112, 112), {"sample": 1}, "for each of the 2"),
        (torch.ones(3, 112, 112), {"sample": "alice/1.jpg"}, "whole number"),
        (torch.ones(3, 112, 112), {"sample": 1, "view": [0, 1]}, "one whole number"),
        (torch.ones(3, 112, 112), {"view": 1}, "give sample"),
    ],
)
def test_what_cannot_be_degraded_is_explained(image, options, message):
    with pytest.raises(InputError, match=message):
        lrdata.Degrade()(image, **options)


def test_align_warps_by_the_landmarks_or_a_detector_s(real_data):
    name, *numbers = (real_data / "lfw_heldout/landmarks.txt").read_text().splitlines()[0].split()
    photo, points = Image.open(real_data / "lfw_heldout/images" / name), np.array(numbers, float).reshape(5, 2)
    align = pickle.loads(pickle.dumps(lrdata.Align(real_data / "detectors/yunet_n_320_320.onnx")))
    expected = warped(np.array(photo), points)
    assert psnr(np.array(align(photo, points)), expected) > 50
    assert psnr(align(np.array(photo)), expected) > psnr(np.array(photo.resize((112, 112))), expected) + 8
    for landmarks, message in ((None, "no face"), (TEMPLATE[:, ::-1], "x and y"), (TEMPLATE + 500, "not a face")):
        with pytest.raises(InputError, match=message):
            align(np.zeros((200, 200, 3), np.uint8), landmarks)
