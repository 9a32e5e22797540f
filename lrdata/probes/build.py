"""`make_probes`: labelled photos in; a gallery, and probes at each resolution, out."""

import re
import shutil
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field

from lrdata import __version__
from lrdata.align.detectors import Detector, yunet_if_available
from lrdata.align.faces import FaceOptions, Faces
from lrdata.align.landmarks import write_landmarks
from lrdata.align.template import EYE_DISTANCE, resolution_class
from lrdata.degrade.recipe import Recipe, load_recipe
from lrdata.degrade.stages import LandmarkError
from lrdata.errors import InputError
from lrdata.files import exclusive, existing_parent, write_bytes
from lrdata.layouts.search import image_names
from lrdata.probes.manifest import (
    GALLERY,
    LANDMARKS,
    MANIFEST,
    ORIGINAL,
    UNALIGNED,
    Level,
    ProbeSet,
    level_folder,
    read_probe_set,
)
from lrdata.probes.writer import ProbeWriter, Written
from lrdata.progress import SILENT, Reporter
from lrdata.settings import check, differences
from lrdata.shards.manifest import Skipped
from lrdata.sources.base import Source
from lrdata.workers import run_tasks, single_threaded_opencv, task_size

#: The set is made here, and moved up when it is whole.
WORK = ".partial"
OUR_FOLDERS = re.compile(rf"{GALLERY}|{ORIGINAL}|{UNALIGNED}|ipd[0-9.]+")
PHOTOS_IN_A_TASK = 256

Ipds = Annotated[list[Annotated[float, Field(ge=3, le=128)]], Field(min_length=1, max_length=32)]


class ProbeOptions(FaceOptions):
    ipd: Ipds
    mode: Literal["dsa", "ads"] = "dsa"
    seed: int = Field(0, ge=0, lt=2**63)
    overwrite: bool = False


@single_threaded_opencv()
def make_probes(
    src: str | Path | Source,
    out: str | Path,
    ipd: Sequence[float],
    recipe: str | Path | Recipe | None = None,
    *,
    reporter: Reporter = SILENT,
    **options: Any,
) -> ProbeSet:
    """Write a benchmark that `lrtrain eval` reads. `options` are those of `ProbeOptions`."""
    chosen, out = check(ProbeOptions, {**options, "ipd": ipd}, "options"), Path(out)
    ipds, recipe = sorted({round(each, 2) for each in chosen.ipd}), load_recipe(recipe) if recipe else None
    if recipe and ipds[-1] > EYE_DISTANCE:
        raise InputError(f"a recipe works on crops, whose eyes are {EYE_DISTANCE:.0f} pixels apart; give a lower --ipd")
    before = _made_before(out)
    named = None if chosen.detector == "none" else chosen.detector
    # The detector is for the small images, so it leaves aligned crops as they are.
    faces = Faces(src, chosen, named is not None, existing_parent(out), reporter, chosen.detector != "none")
    if faces.source.path.resolve().is_relative_to(out.resolve()):
        raise InputError(f"{faces.source.path} is inside {out}; choose another --out")
    detector = _detector(faces, chosen, reporter)
    settings = {
        "source": faces.source.fingerprint,
        **faces.preparation,
        **chosen.model_dump(include={"mode", "seed", "limit"}),
        "ipd": ipds,
        "recipe": recipe.model_dump(mode="json", exclude_none=True) if recipe else None,
        "small_detector": detector.sha256 if detector else None,
        "error_model": LandmarkError(stage="landmark_error").model_dump(exclude={"stage", "probability", "weight"}),
    }
    if before and not chosen.overwrite:
        if changes := differences(before.settings, settings):
            remedy = "Choose another --out, or replace them with `lrdata probes --overwrite`"
            raise InputError(f"{out} holds other probes: {'; '.join(changes[:5])}. {remedy}")
        for folder, count in before.folders.items():
            if not (out / folder).is_dir() or len(image_names(out / folder)) != count:
                raise InputError(
                    f"{out / folder} has lost or gained images; `lrdata probes --overwrite` remakes the set"
                )
        reporter.say(f"{out} already holds these probes.")
        return before
    with exclusive(out):
        shutil.rmtree(out / WORK, ignore_errors=True)
        writer = ProbeWriter(faces, out / WORK, ipds, chosen.mode == "ads", recipe, detector, chosen.seed)
        written = _write_all(writer, faces, chosen.workers, reporter)
        made = _describe(written, faces, ipds, settings, _method(chosen.mode, detector, recipe))
        write_landmarks(out / WORK / UNALIGNED / LANDMARKS, written.landmarks)
        _publish(made, out)
    return made


def _made_before(out: Path) -> ProbeSet | None:
    """Any folder that a set could need must be the earlier set's own."""
    before = read_probe_set(out) if (out / MANIFEST).exists() else None
    if not before and (out / WORK / MANIFEST).exists():
        return None  # It was cut off while the folders were changing places.
    own = {folder.partition("/")[0] for folder in before.folders} if before else set()
    for path in out.iterdir() if out.exists() else ():
        if OUR_FOLDERS.fullmatch(path.name) and path.name not in own:
            raise InputError(f"{out} holds {path.name}, which `lrdata probes` did not write; choose another --out")
    return before


def _detector(faces: Faces, chosen: ProbeOptions, reporter: Reporter) -> Detector | None:
    if chosen.mode == "ads" or chosen.detector == "none":
        return None
    if not (detector := faces.detector or yunet_if_available()):
        reporter.say("YuNet cannot be downloaded, so the landmarks' errors are drawn from a model. Or give --detector.")
    return detector


def _method(mode: str, detector: Detector | None, recipe: Recipe | None) -> str:
    landmarks = f"landmarks from the detector {detector.sha256[:8]}" if detector else "landmarks from the error model"
    return ("ADS" if mode == "ads" else f"DSA, {landmarks}") + ", through a recipe" * bool(recipe)


def _write_all(writer: ProbeWriter, faces: Faces, workers: int | None, reporter: Reporter) -> Written:
    """A task takes whole people, since the gallery needs each one's first usable photo."""
    classes = faces.classes[faces.positions]
    people = np.split(faces.positions[np.argsort(classes, kind="stable")], np.bincount(classes).cumsum()[:-1])
    tasks: dict[int, list[list[int]]] = {}
    size = task_size(len(classes), workers, PHOTOS_IN_A_TASK)
    for task, positions in zip((np.bincount(classes).cumsum() - 1) // size, people, strict=True):
        tasks.setdefault(int(task), []).append(positions.tolist())
    writer.warm_up()
    with (
        reporter.task("Making probes", len(classes)) as update,
        closing(run_tasks(lambda task, tell: writer.write(tasks[task], tell), list(tasks), workers, update)) as done,
    ):
        parts = dict(done)
    return Written.joined([parts[task] for task in tasks])


def _describe(written: Written, faces: Faces, ipds: list[float], settings: dict[str, Any], method: str) -> ProbeSet:
    people, own = len(written.gallery), np.array(written.own_ipds)
    if people < 2 or not len(own):
        cause = f"; {written.skipped[0].source} {written.skipped[0].cause}" if written.skipped else ""
        raise InputError(f"{faces.source.path} needs usable photos of two people, and a second of one of them{cause}")
    levels = [
        Level(
            ipd=ipd,
            label=resolution_class(ipd),
            fallbacks=[name for folder, name in written.fallbacks if folder == level_folder(ipd)],
            already_smaller=int(np.count_nonzero(own < ipd)),
        )
        for ipd in ipds
    ]
    return ProbeSet(
        lrface=__version__,
        settings=settings,
        method=method,
        people=people,
        probes=len(own),
        original_ipd=round(float(np.median(own)), 1),
        levels=levels,
        skipped=[*(Skipped(source=name, cause=cause) for name, cause in faces.source.left_out), *written.skipped],
    )


def _publish(made: ProbeSet, out: Path) -> None:
    """While the folders change places, the manifest is in the work folder, so nothing reads a mixture."""
    write_bytes(out / WORK / MANIFEST, made.model_dump_json(indent=2).encode())
    (out / MANIFEST).unlink(missing_ok=True)
    for old in [path for path in out.iterdir() if OUR_FOLDERS.fullmatch(path.name)]:
        shutil.rmtree(old)
    for new in sorted((out / WORK).iterdir(), key=lambda path: path.name == MANIFEST):
        new.rename(out / new.name)
    (out / WORK).rmdir()
