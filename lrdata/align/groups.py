"""A benchmark's images as crops. No face is dropped here: one that cannot be aligned is resized whole."""

from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Literal

import cv2
import numpy as np
import xxhash

from lrdata.align.detectors import Detector
from lrdata.align.fitting import resized
from lrdata.align.photo import Photo
from lrdata.align.template import CROP_SIZE, Points
from lrdata.errors import UnreadableImageError
from lrdata.images import Pixels, decode
from lrdata.randomness import Integers, shuffled
from lrdata.sources.folders import read_image_file

IMAGES_TO_JUDGE_BY = 32

Mode = Literal["auto", "detect", "resize"]
Method = Literal["as given", "resized", "landmarks", "detector"]
Restore = Callable[[Photo], Photo]


@dataclass(frozen=True)
class ImageGroup:
    """Images that are all framed in one way, such as a gallery."""

    root: Path
    #: Relative to `root`.
    names: Sequence[str]
    #: Aligned squares; unaligned crops with no room around the face; scenes whose `landmarks` are part of the test;
    #: or whatever they turn out to be.
    framing: Literal["aligned", "tight", "marked", "unknown"] = "unknown"
    #: Two, four or five points for each image, NaN where they are not known.
    landmarks: Points | None = None
    #: The images themselves, where they are not files.
    encoded: Sequence[bytes] | None = None

    def __len__(self) -> int:
        return len(self.names)

    def path(self, number: int) -> str:
        name = self.names[number]
        if self.encoded is not None:
            return f"{self.root}: {name}"
        return name if name.startswith("/") else f"{self.root}/{name}"

    def read(self, number: int) -> bytes:
        return read_image_file(self.path(number)) if self.encoded is None else self.encoded[number]


class Aligner:
    """The user's choice of alignment. The detector is loaded only if some group needs it."""

    def __init__(self, mode: Mode = "auto", detector: str | Path | None = None) -> None:
        self._mode, self._weights = mode, detector

    @cached_property
    def detector(self) -> Detector:
        return Detector(self._weights or "yunet")

    def cropper(self, group: ImageGroup) -> "Cropper":
        method = self._method(group)
        return Cropper(group, method, self.detector if method == "detector" else None)

    def _method(self, group: ImageGroup) -> Method:
        if group.framing == "aligned" or not len(group):
            return "as given"
        if self._mode != "auto" and group.framing != "marked":
            return "detector" if self._mode == "detect" else "resized"
        if group.landmarks is not None:
            return "landmarks"
        if not mostly_raw(np.arange(len(group)), group.read):
            return "as given"
        return "resized" if group.framing == "tight" and not self._weights else "detector"


@dataclass(frozen=True)
class Cropper:
    group: ImageGroup
    method: Method
    detector: Detector | None

    def description(self, numbers: range) -> str:
        """All that decides those images' crops, besides their bytes."""
        if self.method == "landmarks" and self.group.landmarks is not None:
            return f"landmarks {xxhash.xxh3_128_hexdigest(self.group.landmarks[numbers].tobytes())}"
        return f"detector {self.detector.sha256}" if self.detector else self.method

    def locate(self, number: int) -> Points:
        """An image's landmarks, or NaN."""
        if self.method == "landmarks" and self.group.landmarks is not None:
            return self.group.landmarks[number]
        found = self.detector.subject(decode(self.group.read(number))) if self.detector else None
        return np.full((5, 2), np.nan) if found is None else found

    def photo(self, number: int, landmarks: Points) -> tuple[Photo, bool]:
        """The image with its alignment, and whether that is by its landmarks, not just its frame."""
        pixels = decode(self.group.read(number))
        height, width = pixels.shape[:2]
        if self.aligns:
            with suppress(UnreadableImageError):
                return Photo.with_landmarks(pixels, landmarks), True
        if self.group.framing == "aligned" and height != width:
            raise UnreadableImageError(f"is {width}x{height}, not a square crop")
        if self.method == "as given" and self.group.framing == "unknown" and not width == height == CROP_SIZE:
            raise UnreadableImageError(f"is {width}x{height}, among aligned {CROP_SIZE}x{CROP_SIZE} crops")
        return Photo.of_crop(pixels), False

    def crop(self, number: int, landmarks: Points, restore: Restore | None = None) -> tuple[Pixels, float, bool]:
        """The crop, the distance between the eyes in the image's own pixels, and whether its face was missed."""
        photo, placed = self.photo(number, landmarks)
        if restore or placed:
            crop = restore(photo).aligned() if restore else photo.crop()
        elif self.method == "as given":
            crop = np.asarray(cv2.resize(photo.pixels, (CROP_SIZE, CROP_SIZE), interpolation=cv2.INTER_CUBIC))
        else:
            crop = resized(photo.pixels)
        return crop, photo.eye_distance, self.aligns and not placed

    @property
    def aligns(self) -> bool:
        return self.method in ("landmarks", "detector")


def mostly_raw(positions: Integers, read: Callable[[int], bytes]) -> bool:
    """Whether most of a sample of the images are other than 112x112."""
    votes: Counter[bool] = Counter()
    for position in shuffled(positions[:: len(positions) // 1000 + 1], "judge")[:IMAGES_TO_JUDGE_BY]:
        with suppress(UnreadableImageError):
            votes[decode(read(int(position))).shape[:2] != (CROP_SIZE, CROP_SIZE)] += 1
    return votes[True] > votes[False]
