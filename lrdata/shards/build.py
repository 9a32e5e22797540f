"""`make_shards`: a dataset in, a finished shard set out."""

import io
import math
import time
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import PIL
import simplejpeg
from pydantic import Field

from lrdata import __version__
from lrdata.align.faces import FaceOptions, Faces
from lrdata.degrade.recipe import Recipe, load_recipe
from lrdata.degrade.video_codecs import CODECS
from lrdata.errors import InputError, RunError
from lrdata.ffmpeg_process import ffmpeg_version
from lrdata.files import exclusive, existing_parent
from lrdata.progress import SILENT, Reporter, duration
from lrdata.randomness import shuffled
from lrdata.settings import check
from lrdata.shards import manifest as stored
from lrdata.shards.folder import ShardFolder
from lrdata.shards.manifest import Manifest, ShardSettings
from lrdata.shards.samples import SampleMaker
from lrdata.shards.skips import SkipLimit
from lrdata.shards.tar import TarWriter
from lrdata.shards.writer import ShardJob
from lrdata.sources.base import Source
from lrdata.sources.naming import as_text
from lrdata.workers import available_cores, run_tasks, single_threaded_opencv

TRIAL_IMAGES = 48


class ShardOptions(FaceOptions):
    """The options of `lrdata degrade`, under their Python names."""

    views: int = Field(1, ge=1, le=64)
    seed: int = Field(0, ge=0, lt=2**63)
    shard_size: int | None = Field(None, ge=1)
    #: The share of the images that may be skipped, where the usual limit is too strict.
    max_skipped: float | None = Field(None, ge=0, le=1)
    overwrite: bool = False


@single_threaded_opencv()
def make_shards(
    src: str | Path | Source,
    out: str | Path = "shards",
    *,
    recipe: str | Path | Recipe = "agd",
    reporter: Reporter = SILENT,
    **options: Any,
) -> Manifest:
    """Degrade `src` into globally shuffled shards in `out`, or finish the set that is there.

    `options` are those of `ShardOptions`. The bytes do not depend on `workers`.
    """
    start, chosen, recipe, out = (
        time.monotonic(),
        check(ShardOptions, options, "options"),
        load_recipe(recipe),
        Path(out),
    )
    faces = Faces(src, chosen, recipe.needs_detector, existing_parent(out), reporter)
    source, total = faces.source, len(faces.positions)
    read_from = [source.path.resolve()] * (source.kind != "toy") + [tar.resolve().parent for tar in source.tars]
    if out.resolve() in read_from:
        raise InputError(f"{out} is the source; choose another --out")
    shard_count = math.ceil(total / (chosen.shard_size or default_shard_size(total, faces.detector is not None)))
    membership = np.array_split(shuffled(faces.positions, "shards", chosen.seed), shard_count)
    job = ShardJob(SampleMaker(faces, recipe, chosen.seed, chosen.views if recipe.stages else 0), membership, out)
    skips = SkipLimit(faces, chosen.max_skipped)
    settings, sample_bytes = _settings(job), _trial(job, skips)

    with exclusive(out):
        folder = ShardFolder(out, settings, chosen.overwrite)
        missing = [number for number in range(shard_count) if number not in folder.finished]
        if not missing and all((out / name).exists() for name in (stored.MANIFEST, stored.CLASS_NAMES)):
            reporter.say(f"{out} already holds this set.")
            return stored.read_manifest(out)
        remaining = sum(len(membership[number]) for number in missing)
        if remaining * sample_bytes > folder.free_bytes():
            needed, free = remaining * sample_bytes / 1e9, folder.free_bytes() / 1e9
            raise RunError(f"the shards need about {needed:.2f} GB, and {out} has {free:.2f} GB free")
        reporter.say(f"{source.path}: {total:,} faces of {len(faces.people):,} people")
        folder.begin()
        try:
            _write(job, folder, missing, chosen.workers or available_cores(), skips, reporter)
        finally:
            folder.remove_partial_files()
        shards = [folder.finished[number] for number in range(shard_count)]
        manifest = Manifest(
            **dict(settings),
            samples=sum(shard.samples for shard in shards),
            classes=len(faces.people),
            shards=shards,
            left_out=skips.left_out,
        )
        folder.finish(manifest, [source.identities[person] for person in faces.people.tolist()])
    seconds = time.monotonic() - start
    reporter.say(f"Degraded {remaining:,} images in {duration(seconds)}, {remaining / seconds:,.0f} a second.")
    return manifest


def default_shard_size(images: int, detecting: bool) -> int:
    """Enough shards to keep a node's workers busy. It must not depend on how many there are."""
    return min(max(math.ceil(images / 128), 50 if detecting else 500), 10_000)


def _settings(job: ShardJob) -> ShardSettings:
    maker, source = job.maker, job.maker.faces.source
    # Not the whole path, which would tell whoever gets the shards about the machine that made them.
    name = f"{source.path.parent.name}/{source.path.name}" if source.path.is_file() else source.path.name
    versions = {"lrdata": __version__, **{library.__name__: library.__version__ for library in (cv2, PIL, simplejpeg)}}
    if maker.recipe.stage_names & CODECS.keys():
        versions["ffmpeg"] = ffmpeg_version()
    return ShardSettings(
        format_version=stored.FORMAT_VERSION,
        source=stored.SourceRecord(kind=source.kind, name=as_text(name), fingerprint=source.fingerprint),
        preparation=maker.faces.preparation,
        recipe=maker.recipe.resolved(),
        seed=maker.seed,
        views=maker.views,
        selected=len(maker.faces.positions),
        shard_count=len(job.membership),
        versions=versions,
    )


def _trial(job: ShardJob, skips: SkipLimit) -> float:
    """Make a few samples, and give their mean size in a shard.

    That refuses a wholly wrong source before anything is replaced, and compiles the kernels once, before the fork.
    """
    positions = np.concatenate(job.membership[:TRIAL_IMAGES])[
        : TRIAL_IMAGES // 2 if job.maker.faces.detector else TRIAL_IMAGES
    ]
    tar, skipped = TarWriter(io.BytesIO(), stored.extensions(job.maker.views)), []
    for batch in job.maker.batches(positions):
        tar.add(batch.keys, batch.members)
        skipped += batch.skipped
    skips.check_trial(skipped, len(positions))
    return (tar.size + len(tar.index())) / len(positions)


def _write(
    job: ShardJob, folder: ShardFolder, missing: Sequence[int], workers: int, skips: SkipLimit, reporter: Reporter
) -> None:
    total = len(job.maker.faces.positions)
    done = total - sum(len(job.membership[number]) for number in missing)
    skipped = [image for shard in folder.finished.values() for image in shard.skipped]
    with (
        reporter.task("Degrading", total, done) as update,
        closing(run_tasks(job.write_shard, missing, workers, lambda count: update(done + count))) as results,
    ):
        for number, shard in results:
            skipped += shard.skipped
            skips.check(skipped)
            folder.add(number, shard)
