"""Writing one shard: the unit of work, retry and resume."""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import count
from pathlib import Path

import orjson
import xxhash

from lrdata.degrade.executor import Executor
from lrdata.degrade.plan import draw_plans
from lrdata.degrade.recipe import Recipe
from lrdata.errors import RunError, UnreadableImageError
from lrdata.files import atomic_write, write_bytes
from lrdata.images import decode_crop
from lrdata.randomness import Integers
from lrdata.shards.manifest import Shard, Skipped, shard_name
from lrdata.shards.tar import TarWriter
from lrdata.sources.base import Source

Members = list[tuple[str, bytes]]

PLANS_AT_ONCE = 512
IMAGES_AT_ONCE = 16
RETRY_SECONDS = (0.2, 1.0, 3.0)


@dataclass(frozen=True)
class ShardJob:
    """Everything that is fixed before the first image is decoded."""

    source: Source
    #: The class of each position in the source.
    classes: Integers
    #: For each shard, the positions in it, in order.
    membership: list[Integers]
    recipe: Recipe
    seed: int
    views: int
    out: Path

    def write_shard(self, number: int, advance: Callable[[int], None]) -> Shard:
        """Write a shard and its index, calling `advance` with each handful of images done."""
        path = self.out / shard_name(number)
        skipped, hr_digest = [], xxhash.xxh3_128()
        with atomic_write(path) as file:
            tar = TarWriter(file)
            for batch in self.samples(self.membership[number]):
                for position, members in batch:
                    if isinstance(members, Skipped):
                        skipped.append(members)
                        continue
                    tar.add(position, members)
                    (_, crop), (_, label), *_ = members
                    hr_digest.update(b"%d %b %d " % (position, label, len(crop)))
                    hr_digest.update(crop)
                tar.flush()
                advance(len(batch))
            checksum = tar.finish()
            write_bytes(path.with_suffix(".idx"), tar.index())
        return Shard(
            file=path.name,
            samples=tar.samples,
            bytes=tar.size,
            xxh128=checksum,
            hr_xxh128=hr_digest.hexdigest(),
            skipped=skipped,
        )

    def samples(self, positions: Integers) -> Iterator[list[tuple[int, Members | Skipped]]]:
        """Each position's members, or why it has none, a few at a time."""
        executor = Executor()
        extensions = [f"lr{view}.jpg" for view in range(self.views)]
        for start in range(0, len(positions), PLANS_AT_ONCE):
            chunk = positions[start : start + PLANS_AT_ONCE]
            views = [draw_plans(self.recipe, self.seed, chunk, view) for view in range(self.views)]
            batch: list[tuple[int, Members | Skipped]] = []
            for position, label, *plans in zip(chunk.tolist(), self.classes[chunk].tolist(), *views, strict=True):
                name = self.source.name(position)
                try:
                    crop, jpeg = decode_crop(self._read(position))
                except UnreadableImageError as error:
                    batch.append((position, Skipped(source=name, cause=str(error))))
                    continue
                members = [("jpg", jpeg), ("cls", b"%d" % label)]
                members += zip(extensions, [executor.make_view(crop, plan) for plan in plans], strict=True)
                members.append(("json", orjson.dumps({"source": name, "views": plans})))
                batch.append((position, members))
                if len(batch) >= IMAGES_AT_ONCE:
                    yield batch
                    batch = []
            yield batch

    def _read(self, position: int) -> bytes:
        """An I/O error says nothing about the image, so it must not leave a gap: it is retried, then fails the run."""
        for attempt in count():
            try:
                return self.source.read(position)
            except OSError as error:
                if attempt == len(RETRY_SECONDS):
                    raise RunError(f"cannot read {self.source.name(position)} in {self.source.path}: {error}") from None
                time.sleep(RETRY_SECONDS[attempt])
        raise AssertionError
