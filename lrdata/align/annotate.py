"""`find_landmarks`: run a detector over a source once, and keep what it finds."""

from pathlib import Path
from typing import Any

import numpy as np

from lrdata.align.faces import FaceOptions, Faces
from lrdata.align.landmarks import write_landmarks
from lrdata.align.template import Points
from lrdata.errors import InputError, UnreadableImageError
from lrdata.files import check_output, existing_parent
from lrdata.progress import SILENT, Reporter
from lrdata.settings import check
from lrdata.sources.base import Source
from lrdata.workers import in_processes, single_threaded_opencv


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

    def locate(position: int) -> Points:
        try:
            return faces.locate(position)[1]
        except UnreadableImageError:
            return np.full((5, 2), np.nan)

    with reporter.task("Detecting", len(names)) as update:
        points = np.array(in_processes(locate, faces.positions.tolist(), settings.workers, update))
    missed = np.isnan(points[:, 0, 0])
    if missed.all():
        raise InputError(f"the detector finds no face in {faces.source.path}")
    write_landmarks(Path(out), ((names[row], points[row]) for row in np.flatnonzero(~missed)))
    return [names[row] for row in np.flatnonzero(missed)]
