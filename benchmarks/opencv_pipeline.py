"""The `agd` recipe as a careful user writes it with OpenCV and webdataset, and the floor under any such pipeline.

Careful means: one OpenCV thread in each process, the blur in float32 (several times faster than on uint8), OpenCV's own
noise generator, a closed-form similarity, the HR bytes copied, and an integer `mtime`, without which `TarWriter` adds a
PAX header to every member. It writes no index and no checksums, and never waits for the disk.
"""

import multiprocessing
import random
import struct
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import cv2
import numpy as np
import simplejpeg
import webdataset

from lrdata.images import new_crops

POINTS = [38.2946 + 51.6963j, 73.5318 + 51.5014j, 56.0252 + 71.7366j, 41.5493 + 92.3655j, 70.7299 + 92.2041j]
CENTRE = sum(POINTS) / 5
SHARD_SIZE = 1000


def read_records(rec, entries):
    with rec.open("rb", buffering=0) as file:
        for key, offset in entries:
            file.seek(offset)
            _, length, flag, label, _, _ = struct.unpack("<IIIfQQ", file.read(32))
            payload = file.read(length - 24)
            if len(payload) > 4 * flag:
                yield key, int(struct.unpack_from("<f", payload)[0] if flag else label), payload[4 * flag :]


def misalignment(rng):
    moved = [point + complex(rng.uniform(-3, 3), rng.uniform(-3, 3)) for point in POINTS]
    centre = sum(moved) / 5
    gain = sum((m - centre).conjugate() * (p - CENTRE) for m, p in zip(moved, POINTS, strict=True))
    gain /= sum(abs(m - centre) ** 2 for m in moved)
    shift = CENTRE - gain * centre
    return [gain.real, -gain.imag, shift.real, gain.imag, gain.real, shift.imag]


def degrade(jpeg, rng):
    image = cv2.imdecode(np.frombuffer(jpeg, np.uint8), cv2.IMREAD_COLOR)
    matrix = misalignment(rng)
    image = cv2.warpAffine(image, np.reshape(matrix, (2, 3)), (112, 112), borderMode=cv2.BORDER_REPLICATE)
    image = image.astype(np.float32)
    if rng.random() < 2 / 3:
        sigma = rng.uniform(0.1, 10)
        image = cv2.GaussianBlur(image, (41, 41), sigma)
        blur = {"stage": "gaussian_blur", "size": 41, "sigma": [sigma, sigma]}
    else:
        angle = rng.choice([0, 90])
        image = cv2.filter2D(image, -1, np.full((7, 1) if angle else (1, 7), 1 / 7, np.float32))
        blur = {"stage": "motion_blur", "length": 7, "angle": angle}
    size, spread, quality = rng.choice([110, 100, 80, 60]), rng.uniform(0, 20), rng.choice([20, 40, 60, 80])
    image = cv2.resize(image, (size, size), interpolation=cv2.INTER_CUBIC)
    image += cv2.randn(np.empty((size, size * 3), np.float32), 0, spread).reshape(image.shape)
    image = cv2.resize(image.clip(0, 255, out=image), (112, 112), interpolation=cv2.INTER_CUBIC)
    image = cv2.convertScaleAbs(cv2.threshold(image, 0, 0, cv2.THRESH_TOZERO, dst=image)[1])
    steps = [
        {"stage": "misalign", "matrix": matrix},
        blur,
        {"stage": "resize", "size": size},
        {"stage": "noise", "sigma": spread},
        {"stage": "resize", "size": 112},
        {"stage": "jpeg", "quality": quality},
    ]
    return cv2.imencode(".jpg", image, [cv2.IMWRITE_JPEG_QUALITY, quality])[1].tobytes(), steps


def write_shard(rec, out, number, entries, mtime=0):
    cv2.setNumThreads(1)
    cv2.setRNGSeed(number)
    rng = random.Random(number)
    with webdataset.TarWriter(str(out / f"{number:06d}.tar"), mtime=mtime) as tar:
        for key, label, jpeg in read_records(rec, entries):
            view, steps = degrade(jpeg, rng)
            record = {"source": str(key), "views": [steps]}
            tar.write({"__key__": f"{key:09d}", "jpg": jpeg, "cls": label, "lr0.jpg": view, "json": record})


def decode_and_encode(rec, out, number, entries):
    """The floor: the fastest JPEG decoder and encoder that we know, and nothing written."""
    crop = new_crops(1)[0]
    for key, _, jpeg in read_records(rec, entries):
        simplejpeg.encode_jpeg(simplejpeg.decode_jpeg(jpeg, "BGRX", buffer=crop), 20 + key % 4 * 20, "BGRX", "420")


def run(work, rec, out, workers):
    out.mkdir()
    entries = [tuple(map(int, line.split())) for line in rec.with_suffix(".idx").read_text().splitlines()]
    random.Random(0).shuffle(entries)
    count = -(-len(entries) // (SHARD_SIZE * workers)) * workers
    with ProcessPoolExecutor(workers, multiprocessing.get_context("fork")) as pool:
        list(pool.map(partial(work, rec, out), range(count), [entries[i::count] for i in range(count)]))
