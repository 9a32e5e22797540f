"""WebDataset tars with an image and a `.cls` for each key, plain or gzipped, and our own shards."""

import gzip
import zlib
from pathlib import Path
from typing import NamedTuple

import numpy as np
import orjson
import xxhash

from lrdata.errors import InputError, UnreadableImageError, damaged_shards
from lrdata.files import OpenFiles
from lrdata.images import MAX_IMAGE_BYTES
from lrdata.randomness import Integers
from lrdata.shards.manifest import RESTORE, read_class_names
from lrdata.shards.members import walk_members
from lrdata.shards.reader import ShardReader
from lrdata.sources.base import Reading, Source
from lrdata.sources.folders import stamp
from lrdata.sources.naming import IMAGE_SUFFIXES, is_junk
from lrdata.sources.spool import Spool
from lrdata.workers import in_threads

SPOOLED = -1


class _Listing(NamedTuple):
    names: list[str]
    #: For each name: its tar's number or `SPOOLED`, its offset, its size and its class.
    rows: Integers
    left_out: list[tuple[str, str]]


class WebDatasetTars(Source):
    """Members pair by key, in any order. Others are ignored, and nothing is unpickled."""

    kind = "webdataset"

    def __init__(self, path: Path, tars: list[Path], reading: Reading) -> None:
        self.path, self._tars, self._files = path, list(map(str, tars)), OpenFiles()
        self.tars = tars
        if any(tar.suffix.lower() != ".tar" for tar in tars):
            self._spool = Spool(reading.scratch)
        listings = []
        with reading.reporter.task("Listing", len(tars), unit="tars") as update:
            for listing in in_threads(self._list, range(len(tars)), reading.workers):
                listings.append(listing)
                update(len(listings))
        self._names = [name for listing in listings for name in listing.names]
        self._rows = np.concatenate([listing.rows for listing in listings])
        self.left_out = [entry for listing in listings for entry in listing.left_out]
        if not self._names:
            raise InputError(
                f"{path} is not a face set in WebDataset form: no image in it has a .cls with its class. "
                "If the tar holds a folder for each person, unpack it"
            )
        classes, self.labels = np.unique(self._rows[:, 3], return_inverse=True)
        self.identities = list(map(str, classes.tolist()))
        digest = xxhash.xxh3_128(" ".join(map(stamp, tars)).encode())
        digest.update(self._rows[:, 2:].tobytes())
        self.fingerprint = digest.hexdigest()

    def name(self, position: int) -> str:
        return self._names[position]

    def read(self, position: int) -> bytes:
        number, offset, size, _ = self._rows[position].tolist()
        if size > MAX_IMAGE_BYTES:
            raise UnreadableImageError(f"is over the limit of {MAX_IMAGE_BYTES >> 20} MiB")
        if number == SPOOLED:
            return self._spool.read(offset, size)
        return self._files.read(self._tars[number], offset, size)

    def _list(self, number: int) -> _Listing:
        path = Path(self._tars[number])
        spooled = path.suffix.lower() != ".tar"
        images: dict[str, tuple[int, int, int]] = {}
        labels: dict[str, bytes] = {}
        try:
            with gzip.open(path) if spooled else path.open("rb") as file:
                for name, offset, size in walk_members(file, path):
                    key, dot, extension = name.removeprefix("./").rpartition(".")
                    extension = dot + extension.lower()
                    if is_junk(name.rpartition("/")[2]) or (extension != ".cls" and extension not in IMAGE_SUFFIXES):
                        continue
                    if key in (labels if extension == ".cls" else images):
                        raise InputError(f"{path} has more than one sample with the key {key}")
                    if extension == ".cls":
                        labels[key] = file.read(min(size, 32)).strip()
                    elif spooled and size <= MAX_IMAGE_BYTES:
                        images[key] = SPOOLED, self._spool.add(file.read(size)), size
                    else:
                        images[key] = number, offset, size
        except (EOFError, gzip.BadGzipFile, zlib.error) as error:
            raise InputError(f"{path} is truncated or damaged ({error})") from None
        classes = {key: int(text) for key, text in labels.items() if text.isdigit() and len(text) < 19}
        names = [key for key in images if key in classes]
        strays = [key for key in images if key not in classes]  # Unless like KEY.lr0.jpg, which belongs to KEY.
        left_out = [(key, "has no .cls with a class in it") for key in strays if key.rpartition(".")[0] not in classes]
        left_out += [(key, "has a .cls but no image") for key in labels if key not in images]
        return _Listing(
            names, np.array([(*images[key], classes[key]) for key in names], np.int64).reshape(-1, 4), left_out
        )


class OwnShards(Source):
    """The HR crops of a finished set, back in their first source's order and under its names."""

    kind = "shards"

    def __init__(self, path: Path) -> None:
        self.path, self._reader = path, ShardReader(path)
        # Scoring goes by this to keep a benchmark's training subjects out of its test.
        if "-train" in self._reader.manifest.source.kind:
            self.kind = self._reader.manifest.source.kind
        self.tars = [path / shard.file for shard in self._reader.manifest.shards]
        for shard in self._reader.manifest.shards:
            # Else a damaged crop would pass into a new set with a good checksum.
            if not shard.matches_checksum(path):
                raise InputError(f"{path / shard.file} is damaged; delete it, and {RESTORE}")
        labels = self._reader.labels()
        self._samples = np.argsort([self._reader.key(sample) for sample in range(len(labels))])
        self.labels, self.identities = labels[self._samples], read_class_names(path, self._reader.manifest)
        checksums = [shard.hr_xxh128 for shard in self._reader.manifest.shards]
        self.fingerprint = xxhash.xxh3_128_hexdigest(" ".join(checksums).encode())

    def name(self, position: int) -> str:
        try:
            return str(orjson.loads(self._reader.read(self._samples.item(position), "json"))["source"])
        except (ValueError, KeyError, TypeError):
            raise damaged_shards(self.path) from None

    def read(self, position: int) -> bytes:
        return self._reader.read(self._samples.item(position), "jpg")
