"""A source as aligned faces: which of them are wanted, and how each becomes a crop."""

import time
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import xxhash
from pydantic import Field

from lrdata.align.detectors import Detector
from lrdata.align.fitting import fitted
from lrdata.align.groups import mostly_raw
from lrdata.align.landmarks import read_landmarks
from lrdata.align.photo import Photo
from lrdata.align.template import Points
from lrdata.errors import InputError, RunError, UnreadableImageError, some
from lrdata.images import Pixels, decode, decode_crop, encode_jpeg, has_crop_header, new_crops
from lrdata.progress import SILENT, Reporter
from lrdata.settings import Settings
from lrdata.sources.base import Reading, Source
from lrdata.sources.exclusions import read_exclusions
from lrdata.sources.find import open_source

RETRY_SECONDS = (0.2, 1.0, 3.0)


class FaceOptions(Settings):
    """What to take from a source, and how to align it."""

    landmarks: Path | None = None
    detector: str | Path | None = None
    #: Whether the images are aligned crops already, whatever their size.
    aligned: bool = False
    exclude_ids: Path | None = None
    only_ids: Path | None = None
    swap_red_blue: bool = False
    fps: float = Field(1.0, ge=0.001, le=1000)
    limit: int | None = Field(None, ge=1)
    workers: int | None = Field(None, ge=1)


class Faces:
    """112x112 images are taken as aligned. Other photos are aligned by their landmark file, else by a detector."""

    def __init__(
        self,
        src: str | Path | Source,
        options: FaceOptions,
        needs_detector: bool = False,
        scratch: Path | None = None,
        reporter: Reporter = SILENT,
        may_detect: bool = True,
    ) -> None:
        reading = Reading(options.fps, scratch, options.workers, reporter, options.detector)
        self.source = source = src if isinstance(src, Source) else open_source(src, reading)
        self._swap, self._fits = options.swap_red_blue, options.aligned
        excluded = read_exclusions(options.exclude_ids, source.identities) if options.exclude_ids else []
        if excluded:
            reporter.say(f"Leaving out {len(excluded):,}: {some([source.identities[each] for each in excluded], 10)}")
        if options.only_ids:
            others = set(range(len(source.identities))) - set(read_exclusions(options.only_ids, source.identities))
            excluded = sorted({*excluded, *others})
        #: The positions in the source that are wanted.
        self.positions = np.flatnonzero(~np.isin(source.labels, excluded))[: options.limit]
        if not len(self.positions):
            raise InputError(f"{source.path} holds no images" + " of people who are not excluded" * bool(excluded))
        #: The place in `source.identities` of each class.
        self.people = np.unique(source.labels[self.positions])
        #: The class of each wanted position.
        self.classes = np.searchsorted(self.people, source.labels)

        if source.aligns_itself and options.landmarks:
            raise InputError(f"{source.kind} is aligned as it is for scoring, and takes no --landmarks")
        self._landmarks = read_landmarks(options.landmarks, source) if options.landmarks else None
        # A detector that is given for the recipe's sake leaves aligned crops as they are.
        asked = self._landmarks is not None or bool(options.detector and may_detect and not needs_detector)
        if asked and options.aligned:
            raise InputError("--aligned images need no --landmarks or --detector")
        is_aligned = source.aligns_itself or options.aligned
        self.raw = not is_aligned and (asked or mostly_raw(self.positions, self.read))
        self.detector = None
        if needs_detector or (self.raw and self._landmarks is None):
            other_size = "The images are not 112x112, so they are taken for raw photos; `degrade --aligned` takes crops"
            if not may_detect:
                raise InputError(f"the photos in {source.path} need --landmarks or a detector. {other_size}")
            if self.raw and not asked:
                reporter.say(f"{other_size}.")
            reporter.say("Finding faces with a detector.")
            self.detector = Detector(options.detector or "yunet")
        #: All of this that affects the crops, for the manifest.
        self.preparation: dict[str, Any] = {
            "landmarks": None if self._landmarks is None else xxhash.xxh3_128_hexdigest(self._landmarks.tobytes()),
            "detector": self.detector.sha256 if self.detector else None,
            "aligned_here": self.raw,
            "excluded": xxhash.xxh3_128_hexdigest(np.array(excluded, np.int64).tobytes()) if excluded else None,
            "swap_red_blue": self._swap,
            **({"fitted": True} if self._fits else {}),
        }

    @property
    def as_stored(self) -> bool:
        """Whether a crop is just the source's image, decoded."""
        return not (self.raw or self._swap or self._fits)

    def load(self, position: int, out: Pixels) -> tuple[bytes, Photo | None]:
        """Fill `out` with a face's crop. Gives the JPEG to store for it, and the raw photo if there is one."""
        if self.raw:
            photo = Photo.with_landmarks(*self.locate(position))
            out[:] = photo.crop()
            return encode_jpeg(out), photo
        data = self.read(position)
        if self._fits and not has_crop_header(data):
            out[:] = fitted(decode(data))
            jpeg = encode_jpeg(out)
        else:
            jpeg = decode_crop(data, out)
        if self._swap:
            out[:] = _swapped(out)
            jpeg = encode_jpeg(out)
        return jpeg, None

    def photo(self, position: int) -> Photo:
        """A face with all that the source shows around it."""
        if self.raw:
            return Photo.with_landmarks(*self.locate(position))
        self.load(position, crop := new_crops(1)[0])
        return Photo.of_crop(crop)

    def locate(self, position: int) -> tuple[Pixels, Points]:
        """A raw photo, and its subject's landmarks."""
        pixels = decode(self.read(position))
        pixels = _swapped(pixels) if self._swap else pixels
        if self._landmarks is not None:
            if np.isnan(self._landmarks[position, 0, 0]):
                raise UnreadableImageError("is not in the landmark file")
            return pixels, self._landmarks[position]
        landmarks = self.detector.subject(pixels) if self.detector else None
        if landmarks is None:
            raise UnreadableImageError("shows no face that the detector finds")
        return pixels, landmarks

    def read(self, position: int, attempt: int = 0) -> bytes:
        try:
            return self.source.read(position)
        except OSError as error:
            # This says nothing about the image, so it must not leave a gap.
            if attempt == len(RETRY_SECONDS):
                raise RunError(f"cannot read {self.source.name(position)} in {self.source.path}: {error}") from None
            time.sleep(RETRY_SECONDS[attempt])
            return self.read(position, attempt + 1)


def _swapped(pixels: Pixels) -> Pixels:
    return np.asarray(cv2.cvtColor(pixels, cv2.COLOR_BGRA2RGBA))
