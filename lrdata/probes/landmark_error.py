"""`measure_landmark_error`: how far a detector's landmarks stray as photos shrink (Ullah 2025, figure 4.2)."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from lrdata.align.detectors import Detector
from lrdata.align.faces import FaceOptions, Faces
from lrdata.align.photo import Photo
from lrdata.align.template import CROP_SIZE, TEMPLATE, Points, fit_similarity, resolution_class, size_at, transform
from lrdata.degrade.stages import MAX_SHIFT, LandmarkError
from lrdata.errors import InputError, UnreadableImageError
from lrdata.pictures import against_ipd, as_picture, new_figure
from lrdata.probes.build import Ipds
from lrdata.probes.capture import Camera, detect_small, near_the_face
from lrdata.progress import SILENT, Reporter
from lrdata.settings import check
from lrdata.sources.base import Source
from lrdata.workers import in_processes, single_threaded_opencv

IPDS = (4, 5, 7, 10, 14, 20, 30)


class ErrorOptions(FaceOptions):
    ipd: Ipds


@dataclass(frozen=True)
class ErrorLevel:
    """Errors are in pixels of the crop, against the same detector's landmarks on the whole photo."""

    ipd: float
    label: str
    #: Those that it finds in the whole photo, and that are larger than this.
    faces: int
    found: int
    #: The mean distance between a landmark and its counterpart.
    distance: float
    #: The root mean square of how far the alignment moves the template's points, and the part that is a shift.
    displacement: float
    shift: float


@dataclass(frozen=True)
class LandmarkErrors:
    levels: list[ErrorLevel]
    stage: LandmarkError

    def fitted(self, ipd: float) -> float:
        return float(self.stage.displacement(size_at(ipd)))

    def as_stage(self) -> str:
        values = self.stage.model_dump(exclude={"stage", "probability", "weight"})
        return "\n".join(["[[stages]]", 'stage = "landmark_error"', *(f"{key} = {values[key]}" for key in values)])

    def plot(self) -> Image.Image:
        figure, ipds = new_figure(9, 3.6), [level.ipd for level in self.levels]
        errors, found = figure.subplots(1, 2, width_ratios=(3, 2))
        errors.plot(ipds, [level.distance for level in self.levels], "o-", label="mean distance of a landmark")
        errors.plot(ipds, [level.displacement for level in self.levels], "s-", label="alignment error, RMS")
        errors.plot(ipds, list(map(self.fitted, ipds)), "k--", label="its fit")
        errors.set(ylabel="pixels of the 112x112 crop", ylim=(0, None), title="Landmark error")
        errors.legend()
        found.plot(ipds, [100 * level.found / level.faces for level in self.levels], "o-")
        found.set(ylabel="%", ylim=(0, 103), title="Faces found")
        for axes in (errors, found):
            against_ipd(axes, ipds)
        return as_picture(figure)


@single_threaded_opencv()
def measure_landmark_error(
    src: str | Path | Source,
    ipd: Sequence[float] | None = None,
    detector: str | Path = "yunet",
    *,
    reporter: Reporter = SILENT,
    **options: Any,
) -> LandmarkErrors:
    """The error at each IPD, and the `landmark_error` stage that fits it. `options` are those of `FaceOptions`."""
    chosen = check(ErrorOptions, {**options, "ipd": ipd or IPDS, "detector": detector}, "options")
    faces, ipds = Faces(src, chosen, needs_detector=True, reporter=reporter), sorted(set(chosen.ipd))

    def measure(position: int) -> list[tuple[float, Points | None, Points]]:
        assert faces.detector
        try:
            return _compare(faces.photo(position), faces.detector, ipds)
        except UnreadableImageError:
            return []

    with reporter.task("Detecting", len(faces.positions)) as update:
        rows = [row for part in in_processes(measure, faces.positions.tolist(), chosen.workers, update) for row in part]
    levels = [level for each in ipds if (level := _level(each, [row[1:] for row in rows if row[0] == each]))]
    if not levels:
        raise InputError(f"the detector finds no face in {faces.source.path} both as it is and at a lower --ipd")
    return LandmarkErrors(levels, _fit(levels))


def _compare(photo: Photo, detector: Detector, ipds: list[float]) -> list[tuple[float, Points | None, Points]]:
    """At each IPD: the landmarks found in the small image and in the photo, both in the photo's own crop."""
    whole = detector.again(photo)
    if whole is None:
        return []
    photo = Photo(photo.pixels, fit_similarity(whole))
    near, expected, rows = near_the_face(photo), transform(whole, photo.alignment), []
    for ipd in (ipd for ipd in ipds if ipd < photo.eye_distance):
        (small,) = Camera(ipd).capture([near], [0])
        found = detect_small(small, detector)
        rows.append((ipd, None if found is None else transform(found, small.alignment), expected))
    return rows


def _level(ipd: float, pairs: list[tuple[Points | None, Points]]) -> ErrorLevel | None:
    found = np.array([pair for pair in pairs if pair[0] is not None]).reshape(-1, 2, 5, 2)
    if not len(found):
        return None
    moves = transform(TEMPLATE, fit_similarity(found[:, 0])) - TEMPLATE
    distance = float(np.linalg.norm(found[:, 0] - found[:, 1], axis=2).mean())
    whole, shift = (float(np.sqrt(2 * np.square(each).mean())) for each in (moves, moves.mean(axis=1)))
    return ErrorLevel(ipd, resolution_class(ipd), len(pairs), len(found), distance, whole, shift)


def _fit(levels: list[ErrorLevel]) -> LandmarkError:
    """Least squares on the squared errors, each relative to its size."""
    from scipy.optimize import nnls

    squares = np.maximum([level.displacement**2 for level in levels], 1e-9)
    pixels = CROP_SIZE / size_at([level.ipd for level in levels])
    parts = nnls(np.c_[np.ones(len(levels)), pixels**2] / squares[:, None], np.ones(len(levels)))[0]
    floor, sensor = np.sqrt(parts).clip(max=MAX_SHIFT).round(2).tolist()
    share = round(float(np.mean([level.shift**2 for level in levels] / squares)), 2)
    return LandmarkError(stage="landmark_error", floor=floor, sensor=sensor, shift_share=share)
