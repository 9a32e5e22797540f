"""A careful pipeline of OpenCV and webdataset for each form of source, and the floor under any pipeline.

Each process has one OpenCV thread. HR bytes are copied, and `TarWriter` gets an integer `mtime`, without which it adds
a PAX header to every member. It writes no index or checksums, never waits for the disk, and shuffles no tars or videos.
"""

import multiprocessing
import random
import struct
import zipfile
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import cv2
import numpy as np
import simplejpeg
import webdataset
from opencv_recipes import RECIPES, Face, fit, warp

from lrdata.images import new_crops

SHARD_SIZE = 1000


def read_recordio(rec, entries):
    with rec.open("rb", buffering=0) as file:
        for key, offset in entries:
            file.seek(offset)
            _, length, flag, label, _, _ = struct.unpack("<IIIfQQ", file.read(32))
            payload = file.read(length - 24)
            if len(payload) > 4 * flag:
                yield str(key), int(struct.unpack_from("<f", payload)[0] if flag else label), payload[4 * flag :]


def read_folders(root, entries):
    return ((name, label, (root / name).read_bytes()) for name, label in entries)


def read_zip(path, entries):
    with zipfile.ZipFile(path) as archive:
        yield from ((name, label, archive.read(name)) for name, label in entries)


def read_tars(_, tars):
    for sample in webdataset.WebDataset(list(map(str, tars)), shardshuffle=False):
        yield sample["__key__"], int(sample["cls"]), sample["jpg"]


def read_videos(root, entries):
    for name, label in entries:
        video = cv2.VideoCapture(str(root / name), cv2.CAP_FFMPEG, [cv2.CAP_PROP_N_THREADS, 1])
        while (frame := video.read()[1]) is not None:
            yield name, label, frame


def labelled(names):
    classes = {}
    return [(name, classes.setdefault(name.partition("/")[0], len(classes))) for name in sorted(names)]


def listing(path):
    """The reader for a source, and the entries to share among the workers."""
    if path.suffix == ".rec":
        lines = path.with_suffix(".idx").read_text().splitlines()
        return read_recordio, [tuple(map(int, line.split())) for line in lines]
    if path.suffix == ".zip":
        return read_zip, labelled(zipfile.ZipFile(path).namelist())
    if tars := list(path.glob("*.tar*")):
        return read_tars, tars
    entries = labelled(f"{file.parent.name}/{file.name}" for file in path.glob("*/*"))
    return read_videos if entries[0][0].endswith(".mp4") else read_folders, entries


def yunet(weights):
    cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_ERROR)
    network = cv2.FaceDetectorYN.create(str(weights), "", (320, 320), 0.6)

    def detect(image):
        margin = max(image.shape) // 8  # Without it, YuNet misses a face that fills the frame.
        padded = cv2.copyMakeBorder(image, *[margin] * 4, cv2.BORDER_CONSTANT)
        network.setInputSize(padded.shape[1::-1])
        faces = network.detect(padded)[1]
        if faces is None:
            return None
        return [complex(x, y) for x, y in max(faces, key=lambda face: face[2])[4:14].reshape(5, 2) - margin]

    return detect


@dataclass
class Pipeline:
    recipe: str = "agd"
    landmarks: Path | None = None
    detector: Path | None = None
    mtime: int | None = 0
    views: int = 1

    def __call__(self, samples, out, number):
        cv2.setNumThreads(1)
        cv2.setRNGSeed(number)
        rng, degrade = random.Random(number), RECIPES[self.recipe]
        detect = self.detector and yunet(self.detector)
        rows = map(str.split, self.landmarks.read_text().splitlines() if self.landmarks else [])
        known = {name: numbers for name, *numbers in rows}
        with webdataset.TarWriter(str(out / f"{number:06d}.tar"), mtime=self.mtime) as tar:
            for count, (name, label, data) in enumerate(samples):
                is_frame = isinstance(data, np.ndarray)
                face = Face(data if is_frame else cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_COLOR))
                if known or detect:
                    points = np.array(known[name], float).view(complex).tolist() if known else detect(face.image)
                    if points is None:
                        continue
                    face = Face(face.image, points, detect)
                    data = encode(warp(face.image, fit(points), border=cv2.BORDER_CONSTANT), 95)
                elif is_frame or name.endswith(".png"):
                    data = encode(face.image, 95)
                sample = {"__key__": f"{count:09d}", "jpg": data, "cls": label, "json": {"source": name, "views": []}}
                for slot in range(self.views if degrade else 0):
                    view, steps = degrade(face, rng)
                    sample[f"lr{slot}.jpg"] = encode(view, steps[-1]["quality"])
                    sample["json"]["views"].append(steps)
                tar.write(sample)


def encode(image, quality):
    return cv2.imencode(".jpg", image, [cv2.IMWRITE_JPEG_QUALITY, quality])[1].tobytes()


def floor(samples, out, number):
    """The JPEG decoder and encoder that lrdata uses, and nothing written."""
    crop = new_crops(1)[0]
    for count, (_, _, jpeg) in enumerate(samples):
        encode(simplejpeg.decode_jpeg(jpeg, "BGRX", buffer=crop), 20 + count % 4 * 20)


def _task(work, read, path, out, number, entries):
    work(read(path, entries), out, number)


def run(work, path, out, workers):
    out.mkdir()
    read, entries = listing(path)
    random.Random(0).shuffle(entries)
    # One task for each worker where a task has set-up to repeat, such as opening the zip.
    count = -(-len(entries) // (SHARD_SIZE * workers)) * workers if read is read_recordio else workers
    with ProcessPoolExecutor(workers, multiprocessing.get_context("fork")) as pool:
        list(pool.map(partial(_task, work, read, path, out), range(count), [entries[i::count] for i in range(count)]))
