"""One run of a sweep: doing it, and knowing that it is done."""

import os
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path

import xxhash

import lrdata
import lrtrain
from lrdata.degrade.recipe import load_recipe
from lrdata.errors import InputError
from lrdata.files import user_path, write_bytes
from lrdata.progress import Reporter
from lrdata.settings import check
from lrdata.shards.manifest import read_manifest
from lrdata.sources.folders import stamp, walk_images
from lrdata.sources.naming import IMAGE_SUFFIXES
from lrtrain.cluster.chains import SCORES
from lrtrain.evaluate.cache import default_folder
from lrtrain.evaluate.results import ModelRecord, Scores, write_scores
from lrtrain.evaluate.sets.base import ScoreOptions
from lrtrain.sweep.plan import Task
from lrtrain.train.config import FREE_KEYS

STAMP = ".swept"
LISTS = (".txt", ".csv", ".tsv", ".mat", ".bin", ".safetensors")


def do(task: Task, reporter: Reporter) -> None:
    """Train or resume it, and score it."""
    config, before = task.config, _stamp(task, _state)
    model = lrtrain.load_model(lrtrain.run(config, reporter), config.device, config.student.backbone)
    places = {name: place or None for name, place in task.bench.items()}
    results = lrtrain.score(model, places, reporter, **{"cache": default_folder(), **task.eval})
    write_scores(
        config.out / SCORES, Scores(lrface=lrdata.__version__, model=ModelRecord.of(model), benchmarks=results)
    )
    write_bytes(config.out / STAMP, before)


def finished(tasks: list[Task]) -> list[Task]:
    """Those whose scores are of these settings and these files. Any other run says itself what has changed."""
    state, done = cache(_state), []
    for task in tasks:
        with suppress(InputError, FileNotFoundError):  # The shards of a row that was not asked for need not exist.
            if (task.config.out / STAMP).read_bytes() == _stamp(task, state) and (task.config.out / SCORES).exists():
                done.append(task)
    return done


def _stamp(task: Task, state: Callable[[Path], str]) -> bytes:
    config = task.config
    free = {"out": True, "cache": True, "device": True, "train": FREE_KEYS, "teacher": {"train": FREE_KEYS}}
    recipes = [load_recipe(name).resolved() for name in (config.data.recipe, config.teacher.recipe) if name]
    options = check(ScoreOptions, task.eval, "eval")
    names = [*task.bench.values(), config.teacher.weights, config.student.weights, options.restore, options.detector]
    files = [state(user_path(name).absolute()) for name in (*names, *options.landmarks.values()) if name]
    shards = [shard.xxh128 for shard in read_manifest(config.data.shards).shards]
    settings = config.model_dump(mode="json", exclude=free, exclude_none=True)  # type: ignore[arg-type]
    parts = settings, task.bench, task.eval, recipes, shards, files
    return xxhash.xxh3_128_hexdigest(repr(parts).encode()).encode()


def _state(path: Path) -> str:
    """Changes with the file, or with any image or list under the folder."""
    if not path.is_dir():
        return stamp(path) if path.exists() else ""
    entries = walk_images(path, (*IMAGE_SUFFIXES, *LISTS))
    return xxhash.xxh3_128_hexdigest(os.fsencode(repr(sorted((name, stamp(entry)) for name, entry in entries))))
