"""Batches from the shards, in the order's sequence."""

import signal
import sys
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset

from lrdata.device.dali import DaliDecoder
from lrdata.errors import InputError, RunError
from lrdata.files import Stretch
from lrdata.shards.reader import ShardReader
from lrdata.signals import STOP_SIGNALS
from lrdata.workers import exit_with_parent
from lrtrain.data.online import OnlineViews
from lrtrain.data.order import BLOCK, HR, Order, Picks
from lrtrain.data.read_ahead import reading_ahead
from lrtrain.data.training_set import TrainingSet, member
from lrtrain.data.unpack import Batch, Contents, Parcel, unpack
from lrtrain.devices import CPU
from lrtrain.ranks import ALONE, Ranks
from lrtrain.teacher.cache import OutputCache


@dataclass(frozen=True)
class Stream(Dataset[list[Parcel] | Exception]):
    """The passes of each step."""

    faces: TrainingSet
    order: Order
    ranks: Ranks = ALONE
    accumulate: int = 1
    online: OnlineViews | None = None
    with_hr: bool = False
    cache: OutputCache | None = None
    device: torch.device = CPU
    #: Without one, or where Numba makes the views, the workers decode.
    decoder: DaliDecoder | None = None

    def __getitem__(self, step: int) -> list[Parcel] | Exception:
        """A failure is returned, since DataLoader would bury its message in a worker's traceback."""
        try:
            return self._parcels(step)
        except (InputError, RunError, OSError) as error:
            return error

    def passes(self, step: int) -> list[Batch]:
        return self._unpacked(self._parcels(step))

    def batches(self, steps: range, workers: int) -> Generator[list[Batch], None, None]:
        """The passes of `steps`, read ahead by `workers` processes."""
        options: dict[str, Any] = {"pin_memory": self.device.type == "cuda", "worker_init_fn": _start_worker}
        if workers and sys.platform == "linux":  # DALI's pipeline cannot be pickled, as other ways to start need.
            options["multiprocessing_context"] = "fork"
        loader = DataLoader(self, batch_size=None, sampler=steps, num_workers=workers, collate_fn=_as_it_is, **options)
        asked = (0, -1)
        # The workers are forked before any of our threads starts.
        with _started(loader) as loaded, reading_ahead() as read:
            for step in steps:
                for window in self.order.upcoming(step):
                    if window > asked:
                        asked = window
                        read(self.stretches(*window)[self.ranks.local_rank :: self.ranks.local_count])
                if isinstance(parcels := next(loaded), Exception):
                    raise parcels
                yield self._unpacked(parcels)

    def stretches(self, epoch: int, window: int) -> list[Stretch]:
        """All the bytes that a window of the order needs."""
        samples = np.sort(self.faces.samples[self.order.window(epoch, window)])
        runs = np.split(samples, np.flatnonzero(np.diff(samples) > BLOCK // 4) + 1)
        stores: list[ShardReader | OutputCache] = [self.faces.reader, *([self.cache] if self.cache else [])]
        return [part for run in runs for store in stores for part in store.stretches(int(run[0]), int(run[-1]))]

    def _unpacked(self, parcels: list[Parcel]) -> list[Batch]:
        return [unpack(parcel, self.faces, self.device, self.decoder) for parcel in parcels]

    def _parcels(self, step: int) -> list[Parcel]:
        total = self.order.batch_size // self.accumulate
        columns = (column.reshape(-1, total)[:, self.ranks.share(total)] for column in self.order.picks(step))
        epoch = step // self.order.steps_per_epoch
        return [self._parcel(Picks(*picks), epoch, total) for picks in zip(*columns, strict=True)]

    def _parcel(self, picks: Picks, epoch: int, total: int) -> Parcel:
        faces, online, degraded = self.faces, self.online, np.flatnonzero(picks.views != HR)
        rows = faces.samples[picks.samples]
        extra = rows[degraded] if self.with_hr else rows[:0]
        samples = np.concatenate([rows, extra])
        views = np.concatenate([np.full_like(rows, HR) if online else picks.views, np.full_like(extra, HR)])
        plans = online.plans(faces.keys(rows[degraded]), epoch) if online and len(degraded) else None
        pixels, jpegs = None, None
        if self.decoder and (not online or online.batched):
            jpegs = list(map(faces.reader.read, samples.tolist(), map(member, views.tolist())))
        else:
            pixels = torch.from_numpy(crops := faces.decode_all(samples, views))
            if online and plans and not online.batched:
                crops[degraded], plans = online.make(crops[degraded], plans), None
        lesson = self.cache.read(rows, picks.flips) if self.cache else None
        contents = Contents(samples, views, degraded, picks.flips, total, self.with_hr, plans, jpegs)
        return Parcel(pixels, torch.from_numpy(faces.labels[rows]), lesson, contents)


@contextmanager
def _started(loader: DataLoader[Any]) -> Iterator[Iterator[Any]]:
    """The workers ignore SIGTERM, so Python would wait for ever at exit for any that a traceback kept alive."""
    loaded: Any = iter(loader)
    try:
        yield loaded
    finally:
        if loader.num_workers:
            loaded._shutdown_workers()
            for worker in loaded._workers:
                worker.kill()


def _as_it_is(parcels: Any) -> Any:
    return parcels


def _start_worker(worker: int) -> None:
    """A terminal and Slurm signal every process, and the trainer needs its workers until it has checkpointed."""
    for number in STOP_SIGNALS:
        signal.signal(number, signal.SIG_IGN)
    exit_with_parent()
