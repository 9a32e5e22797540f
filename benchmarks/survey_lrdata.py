"""The survey's jobs for `lrdata`."""

import io
import json
import os
import random
import subprocess
import tarfile
from functools import partial

import cv2
import inputs
import numpy as np
import opencv_pipeline as opencv
import simplejpeg
import webdataset
import xxhash
from opencv_recipes import RECIPES, Face, fit, warp
from PIL import Image
from survey_jobs import Sides, job, on_all_cores, pixels
from torch.utils.data import DataLoader

import lrdata
from lrdata.images import new_crops
from lrdata.workers import available_cores

JOBS = []
job = partial(job, JOBS)
IPDS = (7, 10)
H264 = 'ipd = 7\nstages = [{ stage = "sensor" }, { stage = "h264", qp = 30 }, { stage = "resize", size = 112 }]'


def flags(options):
    return [f"--{name}={value}" for name, value in options.items()]


def degrading(path, **options):
    return Sides(
        lambda out: lrdata.make_shards(path, out, **options),
        lambda out: ["lrdata", "degrade", "--src", path, "--out", out, *flags(options)],
        lambda out: opencv.run(opencv.Pipeline(**options), path, out, available_cores()),
    )


@job("lrdata --help")
def lrdata_help(data, size, folder):
    return Sides(command=lambda out: ["lrdata", "--help"])


@job("doctor")
def doctor(data, size, folder):
    return Sides(command=lambda out: ["lrdata", "doctor"])


@job("degrade, RecordIO", "OpenCV pipeline", 100)
def few(data, size, folder):
    return degrading(inputs.as_recordio(data.faces(size), folder))


@job("degrade, PNG crops", "OpenCV pipeline", 2000)
def png(data, size, folder):
    return degrading(data.crops(size, folder, ".png"))


@job("degrade, 4 views", "OpenCV pipeline", 2000)
def views(data, size, folder):
    return degrading(inputs.as_recordio(data.faces(size), folder), views=4)


@job("degrade, a class for each face", "OpenCV pipeline", 5000)
def classes(data, size, folder):
    return degrading(inputs.as_folders(enumerate(jpeg for _, jpeg in data.faces(size)), folder))


@job("degrade, 1600x1200 photos", "OpenCV pipeline", 100)
def large_photos(data, size, folder):
    photos, landmarks = data.photos(size, folder, 1600, 1200)
    return degrading(photos, landmarks=landmarks)


@job("open_source, small files; the command degrades them", "os.walk, stat, sort", 100_000)
def listing(data, size, folder):
    def walk(out):
        paths = (f"{parent}/{name}" for parent, _, names in os.walk(folder) for name in names)
        return sorted((path, os.stat(path).st_size) for path in paths)  # noqa: PTH116

    jpeg = opencv.encode(np.zeros((112, 112, 3), np.uint8), 30)
    inputs.as_folders(((number // 20, jpeg) for number in range(size)), folder)
    return Sides(lambda out: lrdata.open_source(folder), degrading(folder).command, walk)


def detecting(data, times=1):
    def work(files):
        detect = opencv.yunet(data.yunet)
        for file in files:
            photo = cv2.imread(file)
            for _ in range(times):
                detect(photo)

    return work


@job("align", "YuNet alone", 100, detects=True)
def align(data, size, folder):
    photos, _ = data.photos(size, folder)
    return Sides(
        lambda out: lrdata.find_landmarks(photos, out / "found.tsv", detector=data.yunet),
        lambda out: ["lrdata", "align", "--src", photos, "--out", out / "found.tsv", "--detector", data.yunet],
        lambda out: on_all_cores(detecting(data), list(photos.glob("*/*"))),
    )


@job("landmark-error", "YuNet alone", 50, detects=True)
def landmark_error(data, size, folder):
    photos, landmarks = data.photos(size, folder)
    options = {"landmarks": landmarks, "detector": data.yunet}
    words = ["lrdata", "landmark-error", "--src", photos, *(f"--ipd={ipd}" for ipd in IPDS), *flags(options)]
    return Sides(
        lambda out: lrdata.measure_landmark_error(photos, IPDS, **options),
        lambda out: [*words, "--out", out / "error.png"],
        lambda out: on_all_cores(detecting(data, 1 + len(IPDS)), list(photos.glob("*/*"))),
    )


@job("preview", "", 10_000)
def preview(data, size, folder):
    rec = inputs.as_recordio(data.faces(size), folder)
    return Sides(
        lambda out: lrdata.draw_preview(rec), lambda out: ["lrdata", "preview", "--src", rec, "--out", out / "a.png"]
    )


def through_h264(images):
    """Images of one size, through one process each way."""
    raw, ffmpeg = ["-f", "rawvideo", "-pix_fmt", "bgr24"], ["ffmpeg", "-v", "error", "-threads", "1"]
    encode = [*ffmpeg, *raw, "-s", "{1}x{0}".format(*images[0].shape), "-i", "-", "-pix_fmt", "yuv420p"]
    encode += ["-x264-params", "qp=30:keyint=1:threads=1", "-f", "h264", "-"]
    video = subprocess.run(encode, input=np.stack(images).tobytes(), capture_output=True, check=True).stdout
    frames = subprocess.run([*ffmpeg, "-i", "-", *raw, "-"], input=video, capture_output=True, check=True).stdout
    return np.frombuffer(frames, np.uint8).reshape(-1, *images[0].shape)


def probing(data, size, folder, detector="none", recipe=None):
    photos, landmarks = data.photos(size, folder)
    options = {"landmarks": landmarks, "detector": detector} | ({"recipe": recipe} if recipe else {})
    known = np.array(landmarks.read_text().split()[1:11], float).view(complex)

    def script(out, files):
        detect, images = detector != "none" and opencv.yunet(detector), [cv2.imread(file) for file in files]
        for file, image in zip(files, images, strict=True):
            cv2.imwrite(out / f"{file.stem}.png", warp(image, fit(known)))
        for ipd in IPDS:
            gain = ipd / abs(known[1] - known[0])
            sides = [2 * round(gain * side / 2) for side in images[0].shape[1::-1]]
            smalls = [np.asarray(Image.fromarray(image).resize(sides, Image.Resampling.BICUBIC)) for image in images]
            for file, small in zip(files, through_h264(smalls) if recipe else smalls, strict=True):
                found = detect and detect(cv2.resize(small, images[0].shape[1::-1], interpolation=cv2.INTER_CUBIC))
                cv2.imwrite(out / f"{file.stem}-{ipd}-small.png", small)
                cv2.imwrite(out / f"{file.stem}-{ipd}.png", warp(small, fit(np.array(found or known) * gain)))

    return Sides(
        lambda out: lrdata.make_probes(photos, out, IPDS, **options),
        lambda out: ["lrdata", "probes", "--src", photos, "--out", out, *(f"--ipd={n}" for n in IPDS), *flags(options)],
        lambda out: out.mkdir() or on_all_cores(partial(script, out), list(photos.glob("*/*"))),
    )


job("probes", "OpenCV script", 200)(probing)


@job("probes, YuNet", "OpenCV script", 50, detects=True)
def detected_probes(data, size, folder):
    return probing(data, size, folder, data.yunet)


@job("probes, H.264", "OpenCV script", 100)
def compressed_probes(data, size, folder):
    (folder / "h264.toml").write_text(H264)
    return probing(data, size, folder, recipe=folder / "h264.toml")


@job("calibrate", "", 100)
def calibrate(data, size, folder):
    reference, degrade = inputs.as_recordio(data.faces(2000), folder), lrdata.Degrade("camera")
    (crops := folder / "crops").mkdir()
    for number, (_, jpeg) in enumerate(data.faces(size)):
        cv2.imwrite(crops / f"{number}.png", cv2.resize(degrade(pixels(jpeg), number), (28 + number % 9,) * 2))
    words = ["lrdata", "calibrate", "--src", crops, "--reference", reference]
    return Sides(lambda out: lrdata.fit_recipe(crops, reference), lambda out: [*words, "--out", out / "a.toml"])


@job("inspect", "webdataset, reading the records", 10_000)
def inspect(data, size, folder):
    def read(out):
        for sample in webdataset.WebDataset(list(map(str, shards.glob("*.tar"))), shardshuffle=False):
            int(sample["cls"]), json.loads(sample["json"])

    shards = data.shards(size, folder)
    return Sides(lambda out: lrdata.inspect(shards), lambda out: ["lrdata", "inspect", shards], read)


@job("verify", "hashing and decoding", 5000)
def verify(data, size, folder):
    def check(tars):
        crop = new_crops(1)[0]
        for tar in tars:
            xxhash.xxh3_128(content := tar.read_bytes())
            for offset, length in places[tar]:
                simplejpeg.decode_jpeg(content[offset : offset + length], "BGRX", buffer=crop)

    shards, places = data.shards(size, folder), {}
    for path in shards.glob("*.tar"):
        with tarfile.open(path) as tar:
            places[path] = [(each.offset_data, each.size) for each in tar if each.name.endswith("jpg")]
    return Sides(
        lambda out: lrdata.verify(shards),
        lambda out: ["lrdata", "verify", shards],
        lambda out: on_all_cores(check, list(places)),
    )


@job("ShardReader, opening", "numpy.loadtxt of the indexes", 20_000)
def opening(data, size, folder):
    shards, columns = data.shards(size, folder), [1, 2, 5, 6, 9, 10, 13, 14]
    return Sides(
        lambda out: lrdata.ShardReader(shards),
        yardstick=lambda out: [np.loadtxt(each, int, skiprows=1, usecols=columns) for each in shards.glob("*.idx")],
    )


@job("as_webdataset", "stock webdataset", 1000)
def streaming(data, size, folder):
    shards = data.shards(size, folder)
    stock = webdataset.WebDataset(list(map(str, shards.glob("*.tar"))), shardshuffle=False).shuffle(1000).decode("rgb8")
    return Sides(lambda out: sum(1 for _ in lrdata.as_webdataset(shards)), yardstick=lambda out: sum(1 for _ in stock))


class Transformed:
    def __init__(self, faces, transform):
        self.faces, self.transform = faces, transform

    def __len__(self):
        return len(self.faces)

    def __getitem__(self, number):
        return np.array(self.transform(Image.open(io.BytesIO(self.faces[number][1])), number))

    def epoch(self, out):
        for _ in DataLoader(self, 64, shuffle=True, num_workers=available_cores()):
            pass


def opencv_transform(image, number):
    cv2.setNumThreads(1)
    view, steps = RECIPES["agd"](Face(np.asarray(image)), random)
    return pixels(opencv.encode(view, steps[-1]["quality"]))


def transforming(data, size, transform):
    faces = data.faces(size)
    return Sides(Transformed(faces, transform).epoch, yardstick=Transformed(faces, opencv_transform).epoch)


@job("Degrade in a DataLoader", "OpenCV transform", 2000)
def fresh_views(data, size, folder):
    degrade = lrdata.Degrade()
    return transforming(data, size, lambda image, number: degrade(image))


@job("Degrade in a DataLoader, with sample", "OpenCV transform", 2000)
def repeatable_views(data, size, folder):
    return transforming(data, size, lrdata.Degrade())
