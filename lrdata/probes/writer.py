"""One task's share of a set of probes."""

import re
import unicodedata
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, fields
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from lrdata.align.detectors import Detector
from lrdata.align.faces import Faces
from lrdata.align.photo import Photo, compose
from lrdata.align.template import Points, fit_similarity, size_at
from lrdata.degrade.distributions import Draws
from lrdata.degrade.recipe import Recipe
from lrdata.degrade.stages import LandmarkError
from lrdata.errors import UnreadableImageError
from lrdata.images import Pixels, new_crops
from lrdata.layouts.search import stem
from lrdata.probes.capture import Camera, detect_small, near_the_face
from lrdata.probes.manifest import GALLERY, ORIGINAL, UNALIGNED, level_folder
from lrdata.shards.manifest import Skipped
from lrdata.workers import Advance

#: A video codec costs a process for each batch.
PHOTOS_AT_ONCE, BYTES_AT_ONCE = 128, 64 << 20
LONGEST_NAME = 48


@dataclass
class Written:
    gallery: list[str] = field(default_factory=list)
    own_ipds: list[float] = field(default_factory=list)
    #: Of the unaligned images.
    landmarks: list[tuple[str, Points]] = field(default_factory=list)
    #: The folder and the name of each.
    fallbacks: list[tuple[str, str]] = field(default_factory=list)
    skipped: list[Skipped] = field(default_factory=list)

    @classmethod
    def joined(cls, parts: list["Written"]) -> "Written":
        return cls(*(list(chain.from_iterable(getattr(part, each.name) for part in parts)) for each in fields(cls)))


class _Probe(NamedTuple):
    position: int
    name: str
    photo: Photo


class ProbeWriter:
    def __init__(
        self,
        faces: Faces,
        out: Path,
        ipds: list[float],
        align_first: bool,
        recipe: Recipe | None,
        detector: Detector | None,
        seed: int,
    ) -> None:
        self._faces, self._out, self._align_first, self._detector, self._seed = faces, out, align_first, detector, seed
        self._cameras = {ipd: Camera(ipd, align_first, recipe, seed) for ipd in ipds}
        self._folders = file_names(faces.source.identities[person] for person in faces.people)

    def warm_up(self) -> None:
        """Compile a recipe's kernels once, before the workers are forked."""
        next(iter(self._cameras.values())).capture([Photo.of_crop(new_crops(1)[0])], [0])

    def write(self, people: list[list[int]], advance: Advance) -> Written:
        """`people` holds the positions of each one's photos."""
        written = Written()
        probes = chain.from_iterable(self._enrol(positions, written, advance) for positions in people)
        while some := _some(probes):
            for ipd, camera in self._cameras.items():
                smalls = camera.capture([probe.photo for probe in some], [probe.position for probe in some])
                for probe, small in zip(some, smalls, strict=True):
                    self._write_small(probe, small, ipd, written)
            advance(len(some))
        return written

    def _enrol(self, positions: list[int], written: Written, advance: Advance) -> Iterator[_Probe]:
        """Write one person's crops at their own resolution, and give those that are to be probes."""
        faces, enrolled = self._faces, False
        sources = list(map(faces.source.name, positions))
        for position, source, name in zip(positions, sources, file_names(map(stem, sources)), strict=True):
            name = f"{self._folders[faces.classes[position]]}/{name}.png"
            try:
                photo = faces.photo(position)
            except UnreadableImageError as error:
                written.skipped.append(Skipped(source=source, cause=str(error)))
                advance(1)
                continue
            self._save(f"{ORIGINAL if enrolled else GALLERY}/{name}", photo.crop())
            if enrolled:
                written.own_ipds.append(photo.eye_distance)
                yield _Probe(position, name, near_the_face(photo))
            else:
                written.gallery.append(name)
                advance(1)
            enrolled = True

    def _write_small(self, probe: _Probe, small: Photo, ipd: float, written: Written) -> None:
        folder = level_folder(ipd)
        landmarks = detect_small(small, self._detector) if self._detector else None
        if landmarks is None:
            landmarks = small.landmarks if self._align_first else self._modelled(small, probe.position, ipd)
            written.fallbacks += [(folder, probe.name)] * bool(self._detector)
        landmarks = landmarks.round(4)
        written.landmarks.append((f"{folder}/{probe.name}", landmarks))
        self._save(f"{UNALIGNED}/{folder}/{probe.name}", small.pixels)
        self._save(f"{folder}/{probe.name}", Photo(small.pixels, fit_similarity(landmarks)).aligned())

    def _modelled(self, small: Photo, position: int, ipd: float) -> Points:
        draws = Draws(np.array([position]), ("probes", self._seed, f"{ipd:g}"), size_at([ipd]))
        error = LandmarkError(stage="landmark_error").draw(draws)["matrix"].reshape(2, 3)
        return Photo(small.pixels, compose(small.alignment, error)).landmarks

    def _save(self, name: str, pixels: Pixels) -> None:
        path = self._out / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(cv2.imencode(".png", cv2.cvtColor(pixels, cv2.COLOR_BGRA2BGR))[1].tobytes())


def _some(probes: Iterator[_Probe]) -> list[_Probe]:
    some: list[_Probe] = []
    for probe in probes:
        some.append(probe)
        if len(some) == PHOTOS_AT_ONCE or sum(each.photo.pixels.nbytes for each in some) > BYTES_AT_ONCE:
            break
    return some


def file_names(names: Iterable[str]) -> list[str]:
    """Names from an archive may hold anything. These are safe, and distinct on a disk that ignores letter case."""
    taken: dict[str, str] = {}
    for number, name in enumerate(names):
        safe = re.sub(r"^[^\w]|^__|[^\w.+@ -]|[. ]$", "-", unicodedata.normalize("NFC", name)[:LONGEST_NAME]) or "-"
        while safe.casefold() in taken:
            safe += f"-{number}"
        taken[safe.casefold()] = safe
    return list(taken.values())
