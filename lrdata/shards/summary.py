"""`inspect`: what a shard set holds, and what was drawn for it."""

from collections import Counter, defaultdict
from pathlib import Path
from typing import Any

import numpy as np
import orjson

from lrdata.align.template import CROP_SIZE, EYE_DISTANCE, resolution_class
from lrdata.errors import damaged_shards
from lrdata.shards.reader import ShardReader

#: Values are summarised from this many samples at most. The set is shuffled, so any are as good as a random draw.
MOST_SAMPLES = 50_000
MOST_CHOICES = 8


def inspect(folder: str | Path) -> dict[str, Any]:
    """A summary of a finished set, as plain data."""
    reader = ShardReader(folder)
    manifest, per_class = reader.manifest, np.bincount(reader.labels(), minlength=reader.manifest.classes)
    stages: Counter[str] = Counter()
    resolutions = dict.fromkeys(["ULR", "MLR", "VLR"], 0)
    drawn: dict[str, dict[str, list[Any]]] = defaultdict(lambda: defaultdict(list))
    sampled = min(len(reader), MOST_SAMPLES)
    try:
        for steps in (view for i in range(sampled) for view in orjson.loads(reader.read(i, "json"))["views"]):
            resolutions[resolution_class(_lowest_ipd(steps))] += 1
            seen: Counter[str] = Counter()
            for step in steps:
                seen[step["stage"]] += 1
                name = step["stage"] + (f" #{seen[step['stage']]}" if seen[step["stage"]] > 1 else "")
                stages[name] += 1
                for key, value in describe_step(step).items():
                    drawn[name][key].append(value)
    except (ValueError, KeyError, TypeError):
        raise damaged_shards(folder) from None
    views = sampled * manifest.views or 1
    return {
        **manifest.model_dump(include={"format_version", "source", "seed", "views", "samples", "classes"}),
        "shards": len(manifest.shards),
        "bytes": sum(shard.bytes for shard in manifest.shards),
        "skipped": len(manifest.skipped),
        "images_per_class": {"min": int(per_class.min()), "median": np.median(per_class), "max": int(per_class.max())},
        "samples_summarised": sampled,
        "resolution": {name: count / views for name, count in resolutions.items()},
        "stages": {
            name: {"share": count / views, "values": {key: _spread(values) for key, values in drawn[name].items()}}
            for name, count in stages.items()
        },
    }


def describe_step(step: dict[str, Any]) -> dict[str, Any]:
    """A step's values as single numbers that mean something to a person."""
    values = {key: value for key, value in step.items() if key not in ("stage", "seed", "matrix")}
    if step["stage"] == "gaussian_blur":
        x, y = step["sigma"]
        values = {"sigma": x} if x == y else {"sigma": x, "sigma_y": y}
    if "matrix" in step:
        a, b, tx, c, d, ty = step["matrix"]
        middle = (CROP_SIZE - 1) / 2
        values["shift"] = abs(complex((a + b - 1) * middle + tx, (c + d - 1) * middle + ty))
    return values


def _lowest_ipd(steps: list[dict[str, Any]]) -> float:
    """The fewest pixels that lay between the eyes at any step. Blur is not counted."""
    size, ipd = CROP_SIZE, EYE_DISTANCE
    lowest = ipd
    for step in steps:
        if step["stage"] == "resize":
            size, ipd = step["size"], ipd * step["size"] / size
        elif step["stage"] == "crop":
            size = step["size"]
        elif step["stage"] == "shrink_then_align":
            lowest = ipd * step["size"] / CROP_SIZE
        lowest = min(lowest, ipd)
    return lowest


def _spread(values: list[Any]) -> dict[str, Any]:
    counts = Counter(values)
    if len(counts) <= MOST_CHOICES:
        return {"shares": {str(value): count / len(values) for value, count in sorted(counts.items())}}
    return {"min": min(values), "mean": sum(values) / len(values), "max": max(values)}
