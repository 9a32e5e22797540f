"""Writing samples as USTAR, with DALI's index beside them. `tarfile` alone would cost as much as making the view."""

import tarfile
from collections.abc import Sequence
from itertools import chain
from typing import BinaryIO

import numpy as np
import xxhash
from numpy.typing import NDArray

from lrdata.jit import kernel
from lrdata.randomness import Integers
from lrdata.shards.manifest import BLOCK, KEY_DIGITS

Bytes = NDArray[np.uint8]

SIZE_FIELD, CHECKSUM_FIELD = 124, 148


class TarWriter:
    """Writes no times or owners, so the same samples give the same bytes."""

    def __init__(self, file: BinaryIO, extensions: Sequence[str]) -> None:
        self._file, self._digest, self._buffer = file, xxhash.xxh3_128(), np.empty(0, np.uint8)
        blanks = [tarfile.TarInfo(f"{0:0{KEY_DIGITS}d}.{name}").tobuf(tarfile.USTAR_FORMAT) for name in extensions]
        self._headers = np.frombuffer(b"".join(blanks), np.uint8).reshape(-1, BLOCK)
        self._line = " ".join(f"{name} %d %d %0{KEY_DIGITS}d.{name}" for name in extensions).encode() + b"\n"
        self._index: list[bytes] = []
        self.samples = self.size = 0

    def add(self, keys: Sequence[int], members: Sequence[Sequence[bytes]]) -> None:
        """Write some samples. `members` has a list for each extension, with the content for each key."""
        contents = list(chain.from_iterable(zip(*members, strict=True)))
        entries = np.empty((len(contents), 3), np.int64)
        entries[:, 1], entries[:, 2] = list(map(len, contents)), np.repeat(keys, len(members))
        joined = np.frombuffer(b"".join(contents), np.uint8)
        if len(self._buffer) < (most := len(joined) + 2 * BLOCK * len(contents)):
            self._buffer = np.empty(2 * most, np.uint8)
        self._write(self._buffer[: _lay_out(joined, self._headers, self.size, entries, self._buffer)].data)
        self._index.append(self._line * len(keys) % tuple(entries.ravel().tolist()))
        self.samples += len(keys)

    def finish(self) -> str:
        """End the archive, and give its checksum."""
        self._write(memoryview(bytes(2 * BLOCK)))
        return self._digest.hexdigest()

    def index(self) -> bytes:
        """The file that DALI's `wds2idx` would write for this archive."""
        return b"".join([b"v1.2 %d\n" % self.samples, *self._index])

    def _write(self, data: memoryview) -> None:
        self._digest.update(data)
        self._file.write(data)
        self.size += len(data)


@kernel
def _put_digits(field: Bytes, number: int, base: int) -> int:
    """Fill `field` with a zero-padded number, and give the sum of its digits."""
    total = 0
    for i in range(len(field) - 1, -1, -1):
        field[i] = 48 + number % base
        total, number = total + number % base, number // base
    return total


@kernel
def _copy(source: Bytes, target: Bytes) -> None:
    """Slice assignment in Numba is many times slower."""
    for i in range(len(source)):
        target[i] = source[i]


@kernel
def _lay_out(contents: Bytes, headers: Bytes, base: int, entries: Integers, out: Bytes) -> int:
    """Fill `out` with members, and give its length. Each entry is an offset, filled in here, a size and a key."""
    taken = at = 0
    for i in range(len(entries)):
        size, key, blank = entries[i, 1], entries[i, 2], headers[i % len(headers)]
        header = out[at : at + BLOCK]
        _copy(blank, header)
        # The checksum is a sum of bytes, and the blank's key and size are all zeros.
        checksum = 0
        for digit in blank[CHECKSUM_FIELD : CHECKSUM_FIELD + 6]:
            checksum = 8 * checksum + digit - 48
        checksum += _put_digits(header[:KEY_DIGITS], key, 10) + _put_digits(header[SIZE_FIELD:][:11], size, 8)
        _put_digits(header[CHECKSUM_FIELD:][:6], checksum, 8)
        at += BLOCK
        entries[i, 0] = base + at
        _copy(contents[taken : taken + size], out[at:])
        out[at + size : at + size + -size % BLOCK] = 0
        taken, at = taken + size, at + size + -size % BLOCK
    return at
