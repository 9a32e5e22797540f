"""From positions in a source to the members of their samples."""

import time
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import compress
from typing import NamedTuple

import orjson

from lrdata.degrade.executor import Executor
from lrdata.degrade.plan import draw_plans
from lrdata.degrade.recipe import Recipe
from lrdata.errors import RunError, UnreadableImageError
from lrdata.images import decode_crop, new_crops
from lrdata.randomness import Integers
from lrdata.shards.manifest import Skipped
from lrdata.sources.base import Source

PLANS_AT_ONCE = 1024
#: Each phase runs over this many images, enough to keep its code hot and few enough to keep them in the cache.
IMAGES_AT_ONCE = 64
RETRY_SECONDS = (0.2, 1.0, 3.0)


class Batch(NamedTuple):
    keys: list[int]
    #: For each extension, in a shard's order, the content for each key.
    members: list[list[bytes]]
    skipped: list[Skipped]


@dataclass(frozen=True)
class SampleMaker:
    """Everything that decides a sample's bytes."""

    source: Source
    #: The class of each position in the source.
    classes: Integers
    recipe: Recipe
    seed: int
    views: int

    def batches(self, positions: Integers) -> Iterator[Batch]:
        """The samples at `positions`, in order, a few at a time."""
        executor, crops = Executor(), new_crops(IMAGES_AT_ONCE)
        for first in range(0, len(positions), PLANS_AT_ONCE):
            chunk = positions[first : first + PLANS_AT_ONCE]
            plans = [draw_plans(self.recipe, self.seed, chunk, view) for view in range(self.views)]
            labels = [b"%d" % label for label in self.classes[chunk].tolist()]
            template = b'{"source":%%b,"views":[%b]}' % b",".join([b"%b"] * self.views)
            names = map(orjson.dumps, map(self.source.name, chunk.tolist()))
            records = [template % parts for parts in zip(names, *(view.as_json() for view in plans), strict=True)]
            for start in range(0, len(chunk), IMAGES_AT_ONCE):
                rows = slice(start, start + IMAGES_AT_ONCE)
                keys, jpegs, skipped = chunk[rows].tolist(), [], []
                for position, data, crop in zip(keys, list(map(self._read, keys)), crops, strict=False):
                    try:
                        if isinstance(data, UnreadableImageError):
                            raise data
                        jpegs.append(decode_crop(data, crop))
                    except UnreadableImageError as error:
                        jpegs.append(b"")
                        skipped.append(Skipped(source=self.source.name(position), cause=str(error)))
                views = [executor.make_views(crops[: len(keys)], view[rows]) for view in plans]
                members = [jpegs, labels[rows], *views, records[rows]]
                yield Batch(list(compress(keys, jpegs)), [list(compress(each, jpegs)) for each in members], skipped)

    def _read(self, position: int, attempt: int = 0) -> bytes | UnreadableImageError:
        try:
            return self.source.read(position)
        except UnreadableImageError as error:
            return error
        except OSError as error:
            # This says nothing about the image, so it must not leave a gap.
            if attempt == len(RETRY_SECONDS):
                raise RunError(f"cannot read {self.source.name(position)} in {self.source.path}: {error}") from None
            time.sleep(RETRY_SECONDS[attempt])
            return self._read(position, attempt + 1)
