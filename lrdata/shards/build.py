"""`make_shards`: a dataset in, a finished shard set out."""

import io
import math
import time
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

import cv2
import numpy as np
import PIL
import simplejpeg
from pydantic import Field

from lrdata import __version__
from lrdata.degrade.recipe import Recipe, load_recipe
from lrdata.errors import InputError, RunError
from lrdata.files import exclusive
from lrdata.progress import SILENT, Reporter, duration
from lrdata.randomness import shuffled
from lrdata.settings import Settings, check
from lrdata.shards.folder import ShardFolder
from lrdata.shards.manifest import (
    CLASS_NAMES,
    FORMAT_VERSION,
    MANIFEST,
    Manifest,
    ShardSettings,
    Skipped,
    SourceRecord,
    extensions,
    read_manifest,
)
from lrdata.shards.samples import SampleMaker
from lrdata.shards.tar import TarWriter
from lrdata.shards.writer import ShardJob
from lrdata.sources.base import Source
from lrdata.sources.find import open_source
from lrdata.workers import available_cores, run_tasks

TRIAL_IMAGES = 48


class _Options(Settings):
    views: int = Field(ge=1, le=64)
    seed: int = Field(ge=0, lt=2**63)
    workers: int | None = Field(ge=1)
    shard_size: int | None = Field(ge=1)
    limit: int | None = Field(ge=1)


def make_shards(
    src: str | Path | Source,
    out: str | Path = "shards",
    *,
    recipe: str | Path | Recipe = "agd",
    views: int = 1,
    seed: int = 0,
    workers: int | None = None,
    shard_size: int | None = None,
    limit: int | None = None,
    overwrite: bool = False,
    reporter: Reporter = SILENT,
) -> Manifest:
    """Degrade `src` into globally shuffled shards in `out`, or finish the set that is there.

    The arguments are the options of `lrdata degrade`. The bytes do not depend on `workers`.
    """
    start = time.monotonic()
    check(
        _Options,
        {"views": views, "seed": seed, "workers": workers, "shard_size": shard_size, "limit": limit},
        "options",
    )
    recipe = recipe if isinstance(recipe, Recipe) else load_recipe(recipe)
    source = src if isinstance(src, Source) else open_source(src)
    positions = np.arange(len(source))[:limit]
    if not len(positions):
        raise InputError(f"{source.path} holds no images")
    people = np.unique(source.labels[positions])
    shard_count = math.ceil(len(positions) / (shard_size or default_shard_size(len(positions))))
    membership = np.array_split(shuffled(positions, "shards", seed), shard_count)
    maker = SampleMaker(source, np.searchsorted(people, source.labels), recipe, seed, views)
    job = ShardJob(maker, membership, Path(out))
    settings = ShardSettings(
        format_version=FORMAT_VERSION,
        source=SourceRecord(kind=source.kind, name=_display_name(source), fingerprint=source.fingerprint),
        recipe=recipe.resolved(),
        seed=seed,
        views=views,
        selected=len(positions),
        shard_count=shard_count,
        versions={
            "lrdata": __version__,
            **{library.__name__: library.__version__ for library in (cv2, PIL, simplejpeg)},
        },
    )
    sample_bytes = _trial(job, settings.selected)

    with exclusive(job.out):
        folder = ShardFolder(job.out, settings, overwrite)
        missing = [number for number in range(shard_count) if number not in folder.finished]
        if not missing and all((job.out / name).exists() for name in (MANIFEST, CLASS_NAMES)):
            reporter.say(f"{job.out} already holds this set.")
            return read_manifest(job.out)
        remaining = sum(len(membership[number]) for number in missing)
        if remaining * sample_bytes > folder.free_bytes():
            needed, free = remaining * sample_bytes / 1e9, folder.free_bytes() / 1e9
            raise RunError(f"the shards need about {needed:.2f} GB, and {job.out} has {free:.2f} GB free")
        reporter.say(f"{source.path}: {len(positions):,} faces of {len(people):,} people")
        folder.begin()
        try:
            _write(job, folder, missing, workers or available_cores(), reporter)
        finally:
            folder.remove_partial_files()
        shards = [folder.finished[number] for number in range(shard_count)]
        manifest = Manifest(
            **dict(settings),
            samples=sum(shard.samples for shard in shards),
            classes=len(people),
            shards=shards,
            left_out=[Skipped(source=name, cause=cause) for name, cause in source.left_out],
        )
        folder.finish(manifest, [source.identities[person] for person in people.tolist()])
    seconds = time.monotonic() - start
    reporter.say(f"Degraded {remaining:,} images in {duration(seconds)}, {remaining / seconds:,.0f} a second.")
    return manifest


def default_shard_size(images: int) -> int:
    """Enough shards to keep a node's workers busy. It must not depend on how many there are."""
    return min(max(math.ceil(images / 128), 500), 10_000)


def most_unreadable(images: int) -> int:
    """How many images may be skipped: 1%, or in a small set up to ten and a quarter."""
    return max(images // 100, min(10, images // 4))


def _display_name(source: Source) -> str:
    """Not the whole path, which would tell whoever gets the shards about the machine that made them."""
    name = f"{source.path.parent.name}/{source.path.name}" if source.path.is_file() else source.path.name
    return name.encode(errors="backslashreplace").decode()


def _trial(job: ShardJob, selected: int) -> float:
    """Make a few samples, and give their mean size in a shard.

    That refuses a wholly wrong source before anything is replaced, and compiles the kernels once, before the fork.
    """
    positions = np.concatenate(job.membership[:TRIAL_IMAGES])[:TRIAL_IMAGES]
    tar, skipped = TarWriter(io.BytesIO(), extensions(job.maker.views)), []
    for batch in job.maker.batches(positions):
        tar.add(batch.keys, batch.members)
        skipped += batch.skipped
    if len(skipped) > min(tar.samples, most_unreadable(selected)):
        raise _too_many_unreadable(skipped, f"the {len(positions)} images tried")
    return (tar.size + len(tar.index())) / tar.samples


def _write(job: ShardJob, folder: ShardFolder, missing: Sequence[int], workers: int, reporter: Reporter) -> None:
    total = sum(map(len, job.membership))
    done = total - sum(len(job.membership[number]) for number in missing)
    skipped = [image for shard in folder.finished.values() for image in shard.skipped]
    with (
        reporter.task("Degrading", total, done) as update,
        closing(run_tasks(job.write_shard, missing, workers, lambda count: update(done + count))) as results,
    ):
        for number, shard in results:
            skipped += shard.skipped
            if len(skipped) > most_unreadable(total):
                raise _too_many_unreadable(skipped, f"{total:,} images")
            folder.add(number, shard)


def _too_many_unreadable(skipped: list[Skipped], among: str) -> InputError:
    examples = "".join(f"\n  {image.source} {image.cause}" for image in skipped[:5])
    return InputError(f"{len(skipped):,} of {among} cannot be used, which is too many to skip:{examples}")
