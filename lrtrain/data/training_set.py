"""A shard set, split into the people who are trained on and those held out for validation."""

from pathlib import Path

import numpy as np
import xxhash

from lrdata.errors import InputError, UnreadableImageError, damaged_shards
from lrdata.files import atomic_path
from lrdata.images import Pixels, decode_crop, new_crops
from lrdata.randomness import Integers, shuffled
from lrdata.shards.reader import ShardReader
from lrtrain.data.order import HR

HELD_OUT = -1
FEWEST_HELD_OUT, MOST_HELD_OUT, ONE_IN = 10, 200, 20


def digest(*parts: object) -> str:
    return xxhash.xxh3_64_hexdigest("".join(map(str, parts)).encode())


def member(view: int) -> str:
    return "jpg" if view == HR else f"lr{view}.jpg"


def hr_checksum(reader: ShardReader) -> str:
    """Of the keys, classes and HR crops, which sets made with other recipes share."""
    return digest(*(shard.hr_xxh128 for shard in reader.manifest.shards))


def whole_checksum(reader: ShardReader) -> str:
    return digest(*(shard.xxh128 for shard in reader.manifest.shards))


def read_labels(reader: ShardReader, path: Path) -> Integers:
    """Kept at `path`, because finding them touches every sample."""
    if path.is_file() and path.stat().st_size == 8 * len(reader):
        return np.fromfile(path, "<i8")
    labels = reader.labels()
    with atomic_path(path) as partial:
        labels.astype("<i8").tofile(partial)
    return labels


class TrainingSet:
    """Who is held out depends on the people alone, so that runs with other seeds and recipes can be compared."""

    def __init__(self, reader: ShardReader, labels: Integers, held_out: int | None = None) -> None:
        self.reader, self.people = reader, labels
        everyone = reader.manifest.classes
        paired = np.flatnonzero(np.bincount(labels, minlength=everyone) >= 2)
        if held_out is None:
            held_out = min(len(paired) // ONE_IN, MOST_HELD_OUT)
            held_out *= held_out >= FEWEST_HELD_OUT
        most = min(len(paired), everyone - 2)
        if held_out and not FEWEST_HELD_OUT <= held_out <= most:
            choices = f", or {FEWEST_HELD_OUT} to {most:,}" if most >= FEWEST_HELD_OUT else ""
            raise InputError(f"validation.people is {held_out:,}, but with {reader.folder} it can be 0{choices}")
        #: Their classes in the shards.
        self.held_out = shuffled(paired, "held out")[:held_out]
        trained = ~np.isin(np.arange(everyone), self.held_out)
        self.classes = int(trained.sum())
        #: Each sample's class in the head, or `HELD_OUT`.
        self.labels = np.where(trained, trained.cumsum() - 1, HELD_OUT)[labels]
        #: Those that are trained on.
        self.samples = np.flatnonzero(self.labels != HELD_OUT)

    def keys(self, samples: Integers) -> list[int]:
        try:
            return list(map(self.reader.key, samples.tolist()))
        except ValueError:
            raise damaged_shards(self.reader.folder) from None

    def decode_all(self, samples: Integers, views: Integers | int = HR) -> Pixels:
        crops = new_crops(len(samples))
        for sample, view, out in zip(samples.tolist(), np.broadcast_to(views, len(crops)).tolist(), crops, strict=True):
            try:
                decode_crop(self.reader.read(sample, member(view)), out)
            except UnreadableImageError:
                shard = self.reader.path_of(sample)
                raise InputError(f"{shard} is damaged; delete it, and run the same `lrdata degrade` again") from None
        return crops
