"""From positions in a source to the members of their samples."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import orjson

from lrdata.align.faces import Faces
from lrdata.degrade.executor import Executor, Program
from lrdata.degrade.opening import Openings
from lrdata.degrade.plan import Plans, draw_plans
from lrdata.degrade.recipe import Recipe
from lrdata.degrade.video_codecs import CODECS
from lrdata.errors import UnreadableImageError
from lrdata.images import Pixels, new_crops
from lrdata.randomness import Integers
from lrdata.shards.manifest import Skipped

PLANS_AT_ONCE = 1024
SAMPLES_AT_ONCE = 256
#: Fewer where each view of each has its own starting image in memory.
OPENED_AT_ONCE = 128
#: Decoded, degraded and encoded together: enough to keep each phase's code hot, and few enough to stay in the cache.
IMAGES_AT_ONCE = 32


class Batch(NamedTuple):
    keys: list[int]
    #: For each extension, in a shard's order, the content for each key.
    members: list[list[bytes]]
    skipped: list[Skipped]


class Rendered(NamedTuple):
    #: The HR crops. One that is skipped is empty.
    jpegs: list[bytes]
    views: list[list[bytes]]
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
        size = self.batch_size
        for first in range(0, len(positions), PLANS_AT_ONCE):
            chunk = positions[first : first + PLANS_AT_ONCE]
            plans = [draw_plans(self.recipe, self.seed, chunk, view) for view in range(self.views)]
            for start in range(0, len(chunk), size):
                rows = slice(start, start + size)
                yield self._batch(chunk[rows], [view[rows] for view in plans])

    @property
    def batch_size(self) -> int:
        return max(len(self._workspace.crops), OPENED_AT_ONCE if self._opens else SAMPLES_AT_ONCE)

    @property
    def versions(self) -> dict[str, str]:
        return {}

    @property
    def _opens(self) -> bool:
        """Whether a view may start from the photo, and not from the crop."""
        return self.faces.raw or self.recipe.needs_detector

    @cached_property
    def _workspace(self) -> _Workspace:
        opens = self._opens
        size = OPENED_AT_ONCE if opens else IMAGES_AT_ONCE
        if self.recipe.stage_names & CODECS.keys():
            size = PLANS_AT_ONCE  # Starting ffmpeg costs as much as coding a hundred images.
        return _Workspace(Executor(), new_crops(size), [new_crops(size) for _ in range(opens * self.views)])

    def _batch(self, positions: Integers, plans: list[Plans]) -> Batch:
        # Views of one quality are encoded faster side by side.
        order = np.argsort(plans[0].quality, kind="stable") if plans else np.arange(len(positions))
        positions, plans = positions[order], [view[order] for view in plans]
        faces, keys = self.faces, positions.tolist()
        names = list(map(faces.source.name, keys))
        jpegs, views, skipped = self._render(keys, names, plans)
        template = b'{"source":%%b,"views":[%b]}' % b",".join([b"%b"] * self.views)
        parts = zip(map(orjson.dumps, names), *(view.as_json() for view in plans), strict=True)
        labels = [b"%d" % label for label in faces.classes[positions].tolist()]
        members = [jpegs, labels, *views, [template % part for part in parts]]
        rows = [row for row in np.argsort(order).tolist() if jpegs[row]]
        return Batch([keys[row] for row in rows], [[each[row] for row in rows] for each in members], skipped)

    def _render(self, keys: list[int], names: list[str], plans: list[Plans]) -> Rendered:
        faces, (executor, crops, starts) = self.faces, self._workspace
        openings = [Openings(view, start, faces.detector) for view, start in zip(plans, starts, strict=False)]
        jpegs, skipped = [], []
        programs: list[Program] = []
        views: list[list[bytes]] = [[] for _ in plans]
        for first in range(0, len(keys), len(crops)):
            images = crops[: len(keys) - first]
            for row, crop in enumerate(images, first):
                try:
                    jpeg, photo = faces.load(keys[row], crop)
                    for opening in openings:
                        opening.open(row, crop, photo)
                except UnreadableImageError as error:
                    jpeg = b""
                    skipped.append(Skipped(source=names[row], cause=str(error)))
                jpegs.append(jpeg)
            # Openings change the plans, and take the whole batch in one go.
            programs = programs or [Program(view) for view in [each.remaining() for each in openings] or plans]
            for view, program in enumerate(programs):
                start = openings[view].starts if openings else images
                views[view] += executor.run(start, program, first, keep=not openings and view < self.views - 1)
        return Rendered(jpegs, views, skipped)
