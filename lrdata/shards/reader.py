"""Random access to a finished shard set, through its indexes."""

import warnings
from pathlib import Path

import numpy as np

from lrdata.errors import InputError, damaged_shards
from lrdata.files import OpenFiles, Stretch
from lrdata.randomness import Integers
from lrdata.shards.manifest import BLOCK, KEY_DIGITS, RESTORE, Shard, extensions, read_manifest, require_whole


class ShardReader:
    """The samples of a set, numbered from 0 in stored order. It is picklable, and safe to use after a fork."""

    def __init__(self, folder: str | Path) -> None:
        self.folder = Path(folder)
        self.manifest = read_manifest(self.folder)
        self._columns = {extension: column for column, extension in enumerate(extensions(self.manifest.views))}
        self._paths = [str(self.folder.absolute() / shard.file) for shard in self.manifest.shards]
        counts = [shard.samples for shard in self.manifest.shards]
        self._shard_of = np.repeat(np.arange(len(counts), dtype=np.int32), counts)
        self._ranges = np.concatenate([self._read_index(shard) for shard in self.manifest.shards])
        self._files = OpenFiles()

    def __len__(self) -> int:
        return len(self._shard_of)

    def read(self, sample: int, extension: str) -> bytes:
        """One member of a sample: `"jpg"`, `"cls"`, `"lr0.jpg"`, ... or `"json"`."""
        offset, size = self._ranges[sample, self._columns[extension]].tolist()
        return self._files.read(self.path_of(sample), offset, size)

    def key(self, sample: int) -> int:
        """The sample's key, which is its position in the source."""
        return int(self._files.read(self.path_of(sample), int(self._ranges[sample, 0, 0]) - BLOCK, KEY_DIGITS))

    def labels(self) -> Integers:
        """Every sample's class."""
        try:
            labels = np.array([int(self.read(sample, "cls")) for sample in range(len(self))], np.int64)
            if ((labels < 0) | (labels >= self.manifest.classes)).any():
                raise ValueError
        except (ValueError, OverflowError):
            raise damaged_shards(self.folder) from None
        return labels

    def stretches(self, first: int, last: int) -> list[Stretch]:
        """The bytes that hold the samples from `first` to `last`: one stretch in each shard."""
        samples = np.arange(first, last + 1)
        runs = np.split(samples, np.flatnonzero(np.diff(self._shard_of[samples])) + 1)
        starts = [int(self._ranges[run[0], 0, 0]) - BLOCK for run in runs]
        return [
            Stretch(self.path_of(run[0]), start, int(self._ranges[run[-1], -1].sum()) - start)
            for run, start in zip(runs, starts, strict=True)
        ]

    def path_of(self, sample: int) -> str:
        """The shard that holds a sample."""
        return self._paths[int(self._shard_of[sample])]

    def _read_index(self, shard: Shard) -> Integers:
        """The offset and size of each member of each sample."""
        require_whole(self.folder, shard)
        path = (self.folder / shard.file).with_suffix(".idx")
        # Each member is its extension, its offset, its size and its name, of which one letter is enough.
        member = [("extension", "S16"), ("range", np.int64, 2), ("name", "S1")]
        try:
            with warnings.catch_warnings(action="ignore"):  # Of a shard whose images were all skipped.
                rows = np.loadtxt(path, [("members", member, len(self._columns))], skiprows=1, ndmin=1)["members"]
            ranges = rows["range"]
            if len(rows) != shard.samples or (rows["extension"] != np.array(list(self._columns), "S16")).any():
                raise ValueError
            if (ranges < 0).any() or (ranges[..., 0] > shard.bytes - ranges[..., 1]).any():
                raise ValueError
        except (ValueError, OverflowError):
            raise InputError(f"{path} is damaged; delete it, and {RESTORE}") from None
        return ranges.copy()
