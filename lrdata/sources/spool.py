"""Random access to images from a source that has none, by copying them once to a scratch file."""

import os
import tempfile
import threading
import weakref
from pathlib import Path


class Spool:
    """The file has no name, so it goes when the process does, however that ends."""

    def __init__(self, folder: Path | None) -> None:
        self._file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115
        self._lock, self._size = threading.Lock(), 0
        weakref.finalize(self, self._file.close)

    def add(self, data: bytes) -> int:
        """Store `data`, and give its offset. Threads may do so at once."""
        with self._lock:
            offset = self._size
            self._size += self._file.write(data)
            self._file.flush()
        return offset

    def read(self, offset: int, size: int) -> bytes:
        return os.pread(self._file.fileno(), size, offset)
