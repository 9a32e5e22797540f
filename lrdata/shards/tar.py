"""Writing samples as USTAR, with DALI's index beside them. `tarfile` alone would cost more than a whole view does."""

import tarfile
from functools import lru_cache
from typing import BinaryIO, Final

import xxhash

BLOCK: Final = 512
KEY_DIGITS: Final = 9
_PADDING: Final = [bytes(-size % BLOCK) for size in range(BLOCK)]
_SIZE, _TIME, _CHECKSUM, _TYPE = 124, 136, 148, 156


@lru_cache(maxsize=1 << 16)
def _header_parts(extension: str, size: int) -> tuple[bytes, int]:
    """A header from the end of the key to its checksum, and the checksum without the key."""
    name = f".{extension}".encode().ljust(100 - KEY_DIGITS, b"\0")
    middle = b"%b%b%011o\0%b" % (name, _BLANK[100:_SIZE], size, _BLANK[_TIME:_CHECKSUM])
    return middle, sum(middle) + _TAIL_SUM


_BLANK: Final = tarfile.TarInfo().tobuf(tarfile.USTAR_FORMAT)
_TAIL: Final = _BLANK[_TYPE:]
_TAIL_SUM: Final = sum(b" " * 8 + _TAIL)


class TarWriter:
    """Writes no times or owners, so the same samples give the same bytes."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._pending: list[bytes] = []
        self._index: list[str] = []
        self._digest = xxhash.xxh3_128()
        self.size = 0

    @property
    def samples(self) -> int:
        return len(self._index)

    def add(self, number: int, members: list[tuple[str, bytes]]) -> None:
        """Queue one sample, as (extension, content) pairs."""
        key = f"{number:0{KEY_DIGITS}d}"
        name = key.encode()
        name_sum, entries = sum(name), []
        for extension, data in members:
            size = len(data)
            middle, checksum = _header_parts(extension, size)
            padding = _PADDING[size % BLOCK]
            self._pending += name, middle, b"%06o\0 " % (checksum + name_sum), _TAIL, data, padding
            entries.append(f"{extension} {self.size + BLOCK} {size} {key}.{extension}")
            self.size += BLOCK + size + len(padding)
        self._index.append(" ".join(entries))

    def flush(self) -> None:
        """Write what is queued."""
        data = b"".join(self._pending)
        self._pending.clear()
        self._digest.update(data)
        self._file.write(data)

    def finish(self) -> str:
        """End the archive, and give its checksum."""
        self._pending.append(bytes(2 * BLOCK))
        self.size += 2 * BLOCK
        self.flush()
        return self._digest.hexdigest()

    def index(self) -> bytes:
        """The file that DALI's `wds2idx` would write for this archive."""
        return "\n".join([f"v1.2 {self.samples}", *self._index, ""]).encode()
