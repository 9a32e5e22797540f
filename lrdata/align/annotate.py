"""`find_landmarks`: run a detector over a source once, and keep what it finds."""

from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

import numpy as np

from lrdata.align.faces import FaceOptions, Faces
from lrdata.align.landmarks import Points, write_landmarks
from lrdata.errors import InputError, UnreadableImageError
from lrdata.files import check_output, existing_parent
from lrdata.progress import SILENT, Reporter
from lrdata.settings import check
from lrdata.sources.base import Source
from lrdata.workers import available_cores, run_tasks, single_threaded_opencv

IMAGES_IN_A_TASK = 256


@single_threaded_opencv()
def find_landmarks(
    src: str | Path | Source,
    out: str | Path,
    *,
    detector: str | Path = "yunet",
    overwrite: bool = False,
    reporter: Reporter = SILENT,
    **options: Any,
) -> list[str]:
    """Write a landmark file for `make_shards`, and give the names of the images that are not in it.

    `options` are those of `FaceOptions`.
    """
    check_output(Path(out), overwrite)
    settings = check(FaceOptions, {**options, "detector": detector}, "options")
    faces = Faces(src, settings, scratch=existing_parent(Path(out)), reporter=reporter)
    names = list(map(faces.source.name, faces.positions.tolist()))
    if len(set(names)) < len(names):
        raise InputError(f"some images of {faces.source.path} share a name, so a landmark file cannot tell them apart")

    def locate(first: int, advance: Callable[[int], None]) -> Points:
        positions = faces.positions[first : first + IMAGES_IN_A_TASK].tolist()
        points = np.full((len(positions), 5, 2), np.nan)
        for row, position in enumerate(positions):
            with suppress(UnreadableImageError):
                points[row] = faces.locate(position)[1]
            advance(1)
        return points

    tasks, workers = range(0, len(names), IMAGES_IN_A_TASK), settings.workers or available_cores()
    with (
        reporter.task("Detecting", len(names)) as update,
        closing(run_tasks(locate, tasks, workers, update)) as results,
    ):
        parts = dict(results)
    points = np.concatenate([parts[first] for first in tasks])
    missed = np.isnan(points[:, 0, 0])
    if missed.all():
        raise InputError(f"the detector finds no face in {faces.source.path}")
    write_landmarks(Path(out), ((names[row], points[row]) for row in np.flatnonzero(~missed)))
    return [names[row] for row in np.flatnonzero(missed)]
