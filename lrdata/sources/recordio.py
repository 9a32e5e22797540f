"""MXNet RecordIO, in every layout that face sets come in, with no mxnet."""

import struct
import warnings
from pathlib import Path
from typing import Final

import numpy as np
import xxhash
from numpy.typing import NDArray

from lrdata.errors import InputError
from lrdata.files import OpenFiles
from lrdata.images import MAX_IMAGE_BYTES
from lrdata.jit import kernel
from lrdata.randomness import Integers
from lrdata.sources.base import Source

MAGIC: Final = 0xCED7230A
MAGIC_BYTES: Final = struct.pack("<I", MAGIC)
LENGTH_MASK: Final = (1 << 29) - 1
WHOLE, FIRST, MIDDLE, LAST = range(4)
#: IRHeader: the number of array labels, the scalar label, and two ids.
HEADER_BYTES: Final = 24
SCAN_BYTES: Final = 4 << 20

# What the scan notes for each record.
OFFSET, STORED_BYTES, IMAGE_BYTES, LABEL_BITS = range(4)


class RecordIO(Source):
    """A `.rec` file. Its `.idx`, where there is one, gives the keys and the order; else records count from 0."""

    kind = "recordio"

    def __init__(self, path: Path) -> None:
        self.path = path
        digest = xxhash.xxh3_128()
        records = _scan(path, digest)
        keys = np.arange(len(records))
        index = path.with_suffix(".idx")
        if index.exists():
            keys, offsets = _read_index(index)
            records = records[_locate(offsets, records, index)]
        # Header and identity records hold labels and nothing else. Key 0 alone does not tell them from images.
        is_image = records[:, IMAGE_BYTES] > 0
        self._keys, self._records = keys[is_image], records[is_image]
        labels = self._records[:, LABEL_BITS].astype(np.uint32).view(np.float32)
        with np.errstate(invalid="ignore"):
            wrong = np.flatnonzero(~np.isfinite(labels) | (labels != np.floor(labels)) | (labels < 0))
        if len(wrong):
            raise InputError(f"{path}: record {self._keys[wrong[0]]} has the label {labels[wrong[0]]}, not a class")
        if not len(labels):
            raise InputError(f"{path} holds no images")
        classes, self.labels = np.unique(labels, return_inverse=True)
        self.identities = [str(int(label)) for label in classes]
        digest.update(self._keys.data)
        digest.update(self._records.data)
        self.fingerprint = digest.hexdigest()
        self._files, self._file = OpenFiles(), str(path)

    def name(self, position: int) -> str:
        return str(self._keys.item(position))

    def read(self, position: int) -> bytes:
        offset, stored_bytes, image_bytes, _ = self._records[position].tolist()
        stored = self._files.read(self._file, offset, stored_bytes)
        if stored[7] >> 5 == WHOLE:
            end = stored_bytes - -stored[4] % 4
            return stored[end - image_bytes : end]
        parts, start = [], 0
        while start < stored_bytes:
            length = int.from_bytes(stored[start + 4 : start + 8], "little") & LENGTH_MASK
            parts.append(stored[start + 8 : start + 8 + length])
            start += 8 + length + -length % 4
        # The writer cuts a record wherever the magic number occurs in it, and drops those four bytes.
        return MAGIC_BYTES.join(parts)[-image_bytes:]


def _scan(path: Path, digest: xxhash.xxh3_128) -> Integers:
    """A row for each record, from one pass through the file. Each image's own label is the only one to trust."""
    size = path.stat().st_size
    found, offset = [np.empty((0, 4), np.int64)], 0
    buffer = np.empty(SCAN_BYTES // 4, np.uint32)
    with path.open("rb") as file:
        while offset < size:
            file.seek(offset)
            filled = file.readinto(buffer.data)
            rows = np.empty((filled // (8 + HEADER_BYTES), 4), np.int64)
            count, used, damaged = _scan_words(buffer[: filled // 4], offset, rows)
            if damaged:
                problem = f"is damaged at byte {offset + used:,}" if offset + used else "is not a RecordIO file"
                raise InputError(f"{path} {problem}")
            if not count:
                if filled < buffer.nbytes:
                    raise InputError(f"{path} is truncated: it ends inside the record at byte {offset:,}")
                if filled >= MAX_IMAGE_BYTES:
                    raise InputError(f"{path}: the record at byte {offset:,} is over {MAX_IMAGE_BYTES >> 20} MiB")
                buffer = np.empty(2 * len(buffer), np.uint32)
                continue
            digest.update(buffer[: used // 4].data)
            found.append(rows[:count].copy())
            offset += used
    return np.concatenate(found)


@kernel
def _scan_words(words: NDArray[np.uint32], base: int, rows: Integers) -> tuple[int, int, bool]:
    """Note the whole records at the start of `words`. Gives their count and bytes, and whether damage follows them."""
    count = start = at = payload = 0
    head = np.zeros(7, np.int64)
    while at + 2 <= len(words):
        part, length = int(words[at + 1] >> 29), int(words[at + 1] & LENGTH_MASK)
        if words[at] != MAGIC or part > LAST or (part >= MIDDLE) != (at > start):
            return count, 4 * start, True
        end = at + 2 + (length + 3) // 4
        if end > len(words):
            break
        if part >= MIDDLE:
            if payload < 4 * len(head):
                head[payload // 4] = MAGIC
            payload += 4
        for i in range(min(length // 4, len(head) - payload // 4)):
            head[payload // 4 + i] = words[at + 2 + i]
        payload, at = payload + length, end
        if part in (WHOLE, LAST):
            image_bytes = payload - HEADER_BYTES - 4 * head[0]
            if image_bytes < 0:
                return count, 4 * start, True
            rows[count, OFFSET], rows[count, STORED_BYTES] = base + 4 * start, 4 * (at - start)
            rows[count, IMAGE_BYTES], rows[count, LABEL_BITS] = image_bytes, head[6] if head[0] else head[1]
            count, start, payload = count + 1, at, 0
    return count, 4 * start, False


def _read_index(index: Path) -> tuple[Integers, Integers]:
    """Keys in ascending order, and their offsets."""
    try:
        with warnings.catch_warnings(action="ignore"):
            rows = np.loadtxt(index, np.int64, encoding="utf-8-sig", usecols=(0, 1), ndmin=2)
    except ValueError as error:
        raise InputError(f"{index} should have a key and an offset on each line: {error}") from None
    keys, first = np.unique(rows[:, 0], return_index=True)
    if len(keys) < len(rows):
        raise InputError(f"{index} lists key {np.delete(rows[:, 0], first)[0]} more than once")
    return keys, rows[first, 1]


def _locate(offsets: Integers, records: Integers, index: Path) -> Integers:
    """The row of the record at each offset."""
    path = index.with_suffix(".rec")
    rows = np.searchsorted(records[:, OFFSET], offsets)
    if offsets.max(initial=-1) >= records[:, STORED_BYTES].sum():
        raise InputError(f"{path} is truncated: {index.name} lists records past its end")
    if (rows == len(records)).any() or (records[rows, OFFSET] != offsets).any():
        raise InputError(f"{index} does not belong to {path.name}: some of its offsets are not records")
    # An index cut short looks the same as one that was filtered, and the first would silently lose images.
    unlisted = records[:, IMAGE_BYTES] > 0
    unlisted[rows] = False
    if unlisted.any():
        raise InputError(
            f"{index} is incomplete: it lacks {unlisted.sum():,} of the images in {path.name}. "
            "Restore it, or move it away to read them all without it"
        )
    return rows
