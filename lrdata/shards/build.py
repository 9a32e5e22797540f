"""`make_shards`: a dataset in, a finished shard set out."""

import io
import math
import time
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any, Literal, overload

import cv2
import numpy as np
import PIL
import simplejpeg
from pydantic import Field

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
from lrdata.shards.parts import WHOLE, Part
from lrdata.shards.samples import SampleMaker
from lrdata.shards.skips import SkipLimit
from lrdata.shards.tar import TarWriter
from lrdata.shards.writer import ShardJob
from lrdata.sources.base import Source
from lrdata.sources.naming import as_text
from lrdata.workers import available_cores, run_tasks, single_threaded_opencv

#: The release that last changed what is written. Any later one can finish or mend a set that it began.
SAME_BYTES_SINCE = "0.1.0"
TRIAL_IMAGES = 48
#: Jobs take turns to open the folder and to finish it. An array of them may all start at once.
TURN_SECONDS = 600


class ShardOptions(FaceOptions):
    """The options of `lrdata degrade`, under their Python names."""

    views: int = Field(1, ge=1, le=64)
    seed: int = Field(0, ge=0, lt=2**63)
    shard_size: int | None = Field(None, ge=1)
    #: The share of the images that may be skipped, where the usual limit is too strict.
    max_skipped: float | None = Field(None, ge=0, le=1)
    #: `auto` is the CPU, whose JPEG work a GPU cannot take over, and which can use every core.
    device: Literal["auto", "cpu", "cuda"] = "auto"
    overwrite: bool = False


@overload
def make_shards(src: str | Path | Source, out: str | Path = ..., *, part: None = None, **options: Any) -> Manifest: ...
@overload
def make_shards(src: str | Path | Source, out: str | Path = ..., *, part: str, **options: Any) -> Manifest | None: ...
@single_threaded_opencv()
def make_shards(
    src: str | Path | Source,
    out: str | Path = "shards",
    *,
    recipe: str | Path | Recipe = "agd",
    part: str | None = None,
    reporter: Reporter = SILENT,
    **options: Any,
) -> Manifest | None:
    """Degrade `src` into globally shuffled shards in `out`, or finish the set that is there.

    `options` are those of `ShardOptions`. The bytes do not depend on `workers`, nor on `part`: `"I/N"` writes every
    Nth shard, beside the other parts or after them, and gives None unless the set is then whole.
    """
    share = WHOLE if part is None else Part.parse(part)
    start, chosen = time.monotonic(), check(ShardOptions, options, "options")
    recipe, out = load_recipe(recipe), Path(out)
    faces = Faces(src, chosen, recipe.needs_detector, existing_parent(out), reporter)
    source, total = faces.source, len(faces.positions)
    read_from = [source.path.resolve()] * (source.kind != "toy") + [tar.resolve().parent for tar in source.tars]
    if out.resolve() in read_from:
        raise InputError(f"{out} is the source; choose another --out")
    shard_count = math.ceil(total / (chosen.shard_size or default_shard_size(total, faces.detector is not None)))
    membership = np.array_split(shuffled(faces.positions, "shards", chosen.seed), shard_count)
    job = ShardJob(_maker(faces, recipe, chosen, reporter), membership, out)
    skips = SkipLimit(faces, chosen.max_skipped)
    settings, sample_bytes = _settings(job), _trial(job, skips)

    with ExitStack() as claim:
        with exclusive(out, TURN_SECONDS):
            share.require_room(out, alone=False)
            folder = ShardFolder(out, settings, chosen.overwrite, share)
            if folder.is_whole():
                reporter.say(f"{out} already holds this set.")
                return stored.read_manifest(out)
            if folder.replacing:
                share.require_room(out, alone=True)
            # For all parts, since they fill the same disk.
            needed, free = job.images_in(folder.missing()) * sample_bytes, folder.free_bytes()
            if needed > free:
                raise RunError(f"the shards need about {needed / 1e9:.2f} GB, and {out} has {free / 1e9:.2f} GB free")
            folder.begin()
            claim.enter_context(share.claim(out))
        reporter.say(f"{source.path}: {total:,} faces of {len(faces.people):,} people")
        remaining = job.images_in(folder.missing(share))
        try:
            processes = 1 if chosen.device == "cuda" else chosen.workers or available_cores()
            _write(job, folder, share, processes, skips, reporter)
        except BaseException:
            folder.remove_partial_files(share)
            raise
        with exclusive(out, TURN_SECONDS):
            claim.close()
            folder = ShardFolder(out, settings)
            manifest = None if folder.missing() else _finish(folder, settings, faces, skips)
    seconds = time.monotonic() - start
    reporter.say(f"Degraded {remaining:,} images in {duration(seconds)}, {remaining / seconds:,.0f} a second.")
    if manifest is None:
        if folder.missing(share):
            raise RunError(f"shards were removed from {out} while it was being written; run the same command again")
        reporter.say(f"Part {share} is done. Shards that other parts have yet to write: {len(folder.missing()):,}")
    return manifest


def default_shard_size(images: int, detecting: bool) -> int:
    """Enough shards to keep a node's workers busy. It must not depend on how many there are."""
    return min(max(math.ceil(images / 128), 50 if detecting else 500), 10_000)


def _maker(faces: Faces, recipe: Recipe, chosen: ShardOptions, reporter: Reporter) -> SampleMaker:
    views = chosen.views if recipe.stages else 0
    if chosen.device != "cuda":
        return SampleMaker(faces, recipe, chosen.seed, views)
    from lrdata.device import dali, samples  # They import torch.

    device = samples.gpu()
    if not dali.is_installed():
        reporter.say(dali.ABSENT)
    return samples.DeviceSampleMaker(faces, recipe, chosen.seed, views, device, chosen.workers or available_cores())


def _settings(job: ShardJob) -> ShardSettings:
    maker, source = job.maker, job.maker.faces.source
    # Not the whole path, which would tell whoever gets the shards about the machine that made them.
    name = f"{source.path.parent.name}/{source.path.name}" if source.path.is_file() else source.path.name
    versions = {
        "lrdata": SAME_BYTES_SINCE,
        **{library.__name__: library.__version__ for library in (cv2, PIL, simplejpeg)},
    }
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
        versions=versions | maker.versions,
    )


def _trial(job: ShardJob, skips: SkipLimit) -> float:
    """Make a few samples, and give their mean size in a shard.

    That refuses a wholly wrong source before anything is replaced, and compiles the kernels once, before the fork.
    """
    is_slow = job.maker.faces.raw or job.maker.faces.detector
    positions = np.concatenate(job.membership[:TRIAL_IMAGES])[: TRIAL_IMAGES // 2 if is_slow else TRIAL_IMAGES]
    tar, skipped = TarWriter(io.BytesIO(), stored.extensions(job.maker.views)), []
    for batch in job.maker.batches(positions):
        tar.add(batch.keys, batch.members)
        skipped += batch.skipped
    skips.check_trial(skipped, len(positions))
    return (tar.size + len(tar.index())) / len(positions)


def _finish(folder: ShardFolder, settings: ShardSettings, faces: Faces, skips: SkipLimit) -> Manifest:
    """Write the manifest of a set that has all its shards, unless another part has just done so."""
    if folder.is_whole():
        folder.tidy()
        return stored.read_manifest(folder.path)
    shards = [folder.finished[number] for number in range(settings.shard_count)]
    skips.check([image for shard in shards for image in shard.skipped])  # Each part may be within the limit.
    manifest = Manifest(
        **dict(settings),
        samples=sum(shard.samples for shard in shards),
        classes=len(faces.people),
        shards=shards,
        left_out=skips.left_out,
    )
    folder.finish(manifest, [faces.source.identities[person] for person in faces.people.tolist()])
    return manifest


def _write(job: ShardJob, folder: ShardFolder, part: Part, workers: int, skips: SkipLimit, reporter: Reporter) -> None:
    missing = folder.missing(part)
    total = job.images_in(filter(part.owns, range(len(job.membership))))
    done = total - job.images_in(missing)
    skipped = [image for shard in folder.finished.values() for image in shard.skipped]
    with (
        reporter.task("Degrading", total, done) as update,
        closing(run_tasks(job.write_shard, missing, workers, lambda count: update(done + count))) as results,
    ):
        for number, shard in results:
            skipped += shard.skipped
            skips.check(skipped)
            folder.add(number, shard)
