"""Decoded batches from the shards, in the order's sequence."""

import signal
from collections.abc import Generator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from lrdata.errors import InputError, RunError, UnreadableImageError
from lrdata.images import Pixels, decode_crop, new_crops
from lrdata.shards.reader import ShardReader
from lrtrain.data.order import HR, Order

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1)


class Batch(NamedTuple):
    #: What the network being trained sees, as uint8 BGRX of shape (N, 112, 112, 4).
    images: Tensor
    #: The same faces undegraded, with the same flips, if a teacher needs them.
    hr: Tensor | None
    labels: Tensor


class Stream(Dataset[Batch | Exception]):
    """The batch of each step."""

    def __init__(self, reader: ShardReader, order: Order, with_hr: bool) -> None:
        self.reader, self.order, self.with_hr = reader, order, with_hr

    def __getitem__(self, step: int) -> Batch | Exception:
        """A failure is returned, since DataLoader would bury its message in a worker's traceback."""
        try:
            return self.batch(step)
        except (InputError, RunError, OSError) as error:
            return error

    def batch(self, step: int) -> Batch:
        samples, views, flips = self.order.picks(step)
        images, labels = new_crops(len(samples)), []
        hr = new_crops(len(samples)) if self.with_hr else None
        for row, (sample, view) in enumerate(zip(samples.tolist(), views.tolist(), strict=True)):
            try:
                labels.append(int(self.reader.read(sample, "cls")))
                if not 0 <= labels[-1] < self.reader.manifest.classes:
                    raise ValueError
                self._decode(sample, view, flips[row], images[row])
                if hr is not None and view == HR:
                    hr[row] = images[row]
                elif hr is not None:
                    self._decode(sample, HR, flips[row], hr[row])
            except (UnreadableImageError, ValueError):
                shard = self.reader.path_of(sample)
                raise InputError(f"{shard} is damaged; delete it, and run the same `lrdata degrade` again") from None
        return Batch(torch.from_numpy(images), None if hr is None else torch.from_numpy(hr), torch.tensor(labels))

    def batches(self, steps: range, workers: int, pinned: bool) -> Generator[Batch, None, None]:
        """The batches of `steps`, decoded ahead by `workers` processes."""
        loader = DataLoader(
            self,
            batch_size=None,
            sampler=steps,
            num_workers=workers,
            pin_memory=pinned,
            worker_init_fn=_leave_stopping_to_the_trainer,
        )
        for batch in loader:
            if isinstance(batch, Exception):
                raise batch
            yield batch

    def _decode(self, sample: int, view: int, flip: bool, out: Pixels) -> None:
        decode_crop(self.reader.read(sample, "jpg" if view == HR else f"lr{view}.jpg"), out)
        if flip:
            packed = out.view(np.uint32)[..., 0]
            packed[:] = packed[:, ::-1]


def _leave_stopping_to_the_trainer(worker: int) -> None:
    """A terminal and Slurm signal every process, and the trainer needs its workers until it has checkpointed."""
    for number in STOP_SIGNALS:
        signal.signal(number, signal.SIG_IGN)
