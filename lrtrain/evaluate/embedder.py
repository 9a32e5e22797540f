"""A benchmark's images to embeddings, a block at a time, so that an interrupted run keeps what it has done."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import cv2
import numpy as np
import torch
import xxhash
from numpy.typing import NDArray

from lrdata import __version__
from lrdata.align.groups import Cropper, ImageGroup, Mode
from lrdata.align.landmarks import parse_landmarks, with_landmarks
from lrdata.align.template import Points
from lrdata.errors import InputError, UnreadableImageError
from lrdata.images import new_crops
from lrdata.workers import in_processes, in_threads, single_threaded_opencv
from lrtrain.evaluate.cache import Arrays, Cache
from lrtrain.evaluate.embed import embed_with_lengths
from lrtrain.evaluate.metrics import Floats
from lrtrain.evaluate.results import Images
from lrtrain.evaluate.sets.base import Embedded
from lrtrain.models.recogniser import Recogniser

if TYPE_CHECKING:
    from lrtrain.evaluate.restoration import Restorer

BLOCK_IMAGES, IMAGES_IN_A_TASK = 2048, 128

Progress = Callable[[int], None]


class Seen(NamedTuple):
    record: Images
    #: Whether each image had no face to align by.
    missed: NDArray[np.bool_]


def marked(groups: Mapping[str, ImageGroup], path: Path, mode: Mode) -> dict[str, ImageGroup]:
    """The groups, with the landmarks in a user's file."""
    if mode != "auto" or any(group.framing == "aligned" for group in groups.values()):
        raise InputError(f"{path} would not be used: landmarks need --align auto, and images that are not yet aligned")
    return with_landmarks(groups, path, *parse_landmarks(path))


class Embedder:
    def __init__(self, model: Recogniser, mirror: bool, cache: Cache) -> None:
        self._model, self._mirror, self._cache = model, mirror, cache
        self._key = f"{model.fingerprint()} {mirror} {model.device.type} {torch.__version__}"

    def __call__(self, cropper: Cropper, restorer: "Restorer | None", progress: Progress) -> tuple[Embedded, Seen]:
        count = len(cropper.group)
        vectors = np.empty((count, self._model.embedding_size), np.float32)
        lengths, eye_distances, missed = np.empty(count), np.empty(count), np.empty(count, bool)
        wholes: Arrays = vectors, lengths, eye_distances, missed
        digest = xxhash.xxh3_128()
        for numbers, crops_key in _blocks(cropper, digest):
            make = partial(self._embed, cropper, restorer, numbers, crops_key, progress)
            key = f"embeddings {crops_key} {self._key}" + (f" {restorer.description}" if restorer else "")
            for whole, part in zip(wholes, self._cache.get(key, make), strict=True):
                whole[numbers.start : numbers.stop] = part
            progress(numbers.stop)
        return Embedded(vectors, lengths, eye_distances), _record(cropper, digest, missed)

    def _embed(
        self, cropper: Cropper, restorer: "Restorer | None", numbers: range, crops_key: str, progress: Progress
    ) -> Arrays:
        def crop(first: int) -> None:
            for row in range(first, min(first + IMAGES_IN_A_TASK, len(numbers))):
                with _naming(cropper.group, numbers[row]):
                    crops[row], eye_distances[row], missed[row] = cropper.crop(numbers[row], landmarks[row], restorer)

        landmarks = _landmarks(cropper, numbers, crops_key, self._cache)
        crops, eye_distances, missed = new_crops(len(numbers)), np.empty(len(numbers)), np.empty(len(numbers), bool)
        with single_threaded_opencv():
            list(in_threads(crop, range(0, len(numbers), IMAGES_IN_A_TASK), None))
        embedded = embed_with_lengths(
            self._model,
            len(numbers),
            lambda row, out: np.copyto(out, crops[row]),
            self._mirror,
            lambda done: progress(numbers.start + done),
        )
        return [*embedded, eye_distances, missed]


def locate_all(cropper: Cropper, cache: Cache) -> tuple[list[Points], Floats, Seen]:
    """For faces that are compared, not embedded: each one's landmarks, and the distance between its eyes."""
    digest, count = xxhash.xxh3_128(), len(cropper.group)
    landmarks = [each for numbers, key in _blocks(cropper, digest) for each in _landmarks(cropper, numbers, key, cache)]
    eye_distances, placed = np.empty(count), np.empty(count, bool)
    for number in range(count):
        with _naming(cropper.group, number):
            photo, placed[number] = cropper.photo(number, landmarks[number])
        eye_distances[number] = photo.eye_distance
    return landmarks, eye_distances, _record(cropper, digest, ~placed & cropper.aligns)


def _blocks(cropper: Cropper, digest: xxhash.xxh3_128) -> Iterator[tuple[range, str]]:
    """Each block's images, and a key for all that decides their crops. Their bytes go into `digest`."""
    group = cropper.group
    for start in range(0, len(group), BLOCK_IMAGES):
        numbers = range(start, min(start + BLOCK_IMAGES, len(group)))
        digest.update(content := _content(group, numbers))
        yield numbers, f"{content.hex()} {group.framing} {cropper.description(numbers)} {__version__} {cv2.__version__}"


def _landmarks(cropper: Cropper, numbers: range, crops_key: str, cache: Cache) -> Points:
    def locate(number: int) -> Points:
        with _naming(cropper.group, number):
            return cropper.locate(number)

    @single_threaded_opencv()
    def detect() -> Arrays:
        return [np.array(in_processes(locate, numbers, None, lambda done: None))]

    # What a detector finds serves every model.
    return cache.get(f"landmarks {crops_key}", detect)[0] if cropper.detector else np.array(list(map(locate, numbers)))


def _record(cropper: Cropper, digest: xxhash.xxh3_128, missed: NDArray[np.bool_]) -> Seen:
    aligned_by = cropper.description(range(len(missed))).removeprefix(cropper.method).strip() or None
    return Seen(Images(len(missed), digest.hexdigest(), cropper.method, aligned_by, int(missed.sum())), missed)


def _content(group: ImageGroup, numbers: range) -> bytes:
    """A hash of the images' bytes: sizes and dates survive some edits, and do not survive a copy."""
    digest = xxhash.xxh3_128()
    for number in numbers:
        with _naming(group, number):
            digest.update(xxhash.xxh3_128_digest(group.read(number)))
    return digest.digest()


@contextmanager
def _naming(group: ImageGroup, number: int) -> Iterator[None]:
    try:
        yield
    except UnreadableImageError as error:
        raise InputError(f"{group.path(number)} {error}") from None
