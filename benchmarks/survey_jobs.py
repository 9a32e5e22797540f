"""What a job of the survey is, and the inputs that jobs share."""

import multiprocessing
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from typing import NamedTuple

import cv2
import inputs
import numpy as np

import lrdata
from lrdata.align.template import TEMPLATE
from lrdata.workers import available_cores


class Sides(NamedTuple):
    """Each is given a folder to write to, which does not exist yet."""

    call: Callable | None = None
    #: Gives the command's words.
    command: Callable | None = None
    yardstick: Callable | None = None


class Job(NamedTuple):
    name: str
    #: What the yardstick does.
    beside: str
    small: int | None
    detects: bool
    #: From the data, a size and a folder for the inputs, to the `Sides`.
    prepare: Callable


def job(jobs, name, beside="", small=None, detects=False):
    return lambda prepare: jobs.append(Job(name, beside, small, detects, prepare)) or prepare


def pixels(encoded):
    return cv2.imdecode(np.frombuffer(encoded, np.uint8), cv2.IMREAD_COLOR)


def on_all_cores(work, items):
    """`work` gets a share of the items in each process."""
    global _work
    _work, cores = work, available_cores()
    with ProcessPoolExecutor(cores, multiprocessing.get_context("fork")) as pool:
        list(pool.map(_call_work, [items[first::cores] for first in range(cores)]))


def _call_work(share):
    cv2.setNumThreads(1)
    _work(share)


class Data:
    def __init__(self, src, yunet):
        self.yunet, self._source = yunet, list(inputs.cycled(src, len(lrdata.open_source(src))))

    def faces(self, count):
        people = self._source[-1][0] + 1
        laps = (divmod(number, len(self._source)) for number in range(count))
        return [(self._source[place][0] + lap * people, self._source[place][1]) for lap, place in laps]

    def crops(self, count, folder, suffix=".jpg"):
        faces = self.faces(count)
        if suffix != ".jpg":
            faces = [(label, cv2.imencode(suffix, pixels(jpeg))[1].tobytes()) for label, jpeg in faces]
        return inputs.as_folders(faces, folder, suffix)

    def photos(self, count, folder, width=320, height=240):
        """Each face enlarged to half of a photo's height. Gives the folder and its landmark file."""
        gain, lines = height / 2 / 112, []
        matrix = np.array([[gain, 0, width / 2 - 56 * gain], [0, gain, height / 4]])
        points = " ".join(f"{value:.2f}" for value in (TEMPLATE * gain + matrix[:, 2]).ravel())
        for number, (label, jpeg) in enumerate(self.faces(count)):
            (folder / "photos" / str(label)).mkdir(parents=True, exist_ok=True)
            photo = cv2.warpAffine(pixels(jpeg), matrix, (width, height), borderMode=cv2.BORDER_REPLICATE)
            cv2.imwrite(folder / "photos" / str(label) / f"{number}.jpg", photo)
            lines.append(f"{label}/{number}.jpg {points}\n")
        (folder / "landmarks.txt").write_text("".join(lines))
        return folder / "photos", folder / "landmarks.txt"

    def shards(self, count, folder, each=None, **options):
        """With `each`, every so many faces are a class."""
        faces = self.faces(count)
        faces = [(number // each, jpeg) for number, (_, jpeg) in enumerate(faces)] if each else faces
        lrdata.make_shards(inputs.as_recordio(faces, folder), folder / "shards", **options)
        return folder / "shards"
