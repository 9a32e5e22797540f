"""From positions in a source to the members of their samples."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import compress
from typing import NamedTuple

import orjson

from lrdata.align.faces import Faces
from lrdata.degrade.executor import Executor
from lrdata.degrade.opening import Openings
from lrdata.degrade.plan import Plans, draw_plans
from lrdata.degrade.recipe import Recipe
from lrdata.degrade.video_codecs import CODECS
from lrdata.errors import UnreadableImageError
from lrdata.images import Pixels, new_crops
from lrdata.randomness import Integers
from lrdata.shards.manifest import Skipped

PLANS_AT_ONCE = 1024
#: Each phase runs over this many images, enough to keep its code hot and few enough to keep them in the cache.
IMAGES_AT_ONCE = 64


class Batch(NamedTuple):
    keys: list[int]
    #: For each extension, in a shard's order, the content for each key.
    members: list[list[bytes]]
    skipped: list[Skipped]


class _Workspace(NamedTuple):
    executor: Executor
    crops: Pixels
    #: For each view, where it may start from other than the crop.
    starts: list[Pixels]


@dataclass(frozen=True)
class SampleMaker:
    """Everything that decides a sample's bytes. It reuses its buffers, so it serves one thread."""

    faces: Faces
    recipe: Recipe
    seed: int
    views: int

    def batches(self, positions: Integers) -> Iterator[Batch]:
        """The samples at `positions`, in order, a few at a time."""
        size = len(self._workspace.crops)
        for first in range(0, len(positions), PLANS_AT_ONCE):
            chunk = positions[first : first + PLANS_AT_ONCE]
            plans = [draw_plans(self.recipe, self.seed, chunk, view) for view in range(self.views)]
            for start in range(0, len(chunk), size):
                rows = slice(start, start + size)
                yield self._batch(chunk[rows], [view[rows] for view in plans])

    @cached_property
    def _workspace(self) -> _Workspace:
        # Starting ffmpeg costs as much as coding a hundred images.
        size = PLANS_AT_ONCE if self.recipe.stage_names & CODECS.keys() else IMAGES_AT_ONCE
        opens = self.faces.raw or self.recipe.needs_detector
        return _Workspace(Executor(), new_crops(size), [new_crops(size) for _ in range(opens * self.views)])

    def _batch(self, positions: Integers, plans: list[Plans]) -> Batch:
        executor, crops, starts = self._workspace
        faces, keys = self.faces, positions.tolist()
        names = list(map(faces.source.name, keys))
        openings = [Openings(view, start, faces.detector) for view, start in zip(plans, starts, strict=False)]
        jpegs, skipped = [], []
        for row, (key, crop) in enumerate(zip(keys, crops, strict=False)):
            try:
                jpeg, photo = faces.load(key, crop)
                for opening in openings:
                    opening.open(row, crop, photo)
            except UnreadableImageError as error:
                jpeg = b""
                skipped.append(Skipped(source=names[row], cause=str(error)))
            jpegs.append(jpeg)
        if openings:
            views = [executor.make_views(opening.starts, opening.remaining()) for opening in openings]
        else:
            views = [executor.make_views(crops[: len(keys)], view) for view in plans]
        template = b'{"source":%%b,"views":[%b]}' % b",".join([b"%b"] * self.views)
        parts = zip(map(orjson.dumps, names), *(view.as_json() for view in plans), strict=True)
        labels = [b"%d" % label for label in faces.classes[positions].tolist()]
        members = [jpegs, labels, *views, [template % part for part in parts]]
        return Batch(list(compress(keys, jpegs)), [list(compress(each, jpegs)) for each in members], skipped)
