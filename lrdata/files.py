"""File access that holds up on a cluster: atomic writes, locked folders, and reads that survive a fork."""

import hashlib
import os
import sys
import weakref
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import filelock

from lrdata.errors import InputError, RunError


def partial_path(path: Path) -> Path:
    """Where `path` lives until it is whole."""
    return path.with_name(f".{path.name}.partial")


def publish(path: Path) -> None:
    """Give a finished partial file its name, once it is safely on the disk."""
    with partial_path(path).open("r+b") as file:
        os.fsync(file.fileno())
    partial_path(path).replace(path)


def uncache(path: Path) -> None:
    """Free the memory that holds a large file which is safely on the disk, and will not be read soon."""
    if sys.platform == "linux":
        with path.open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


@contextmanager
def atomic_path(path: Path) -> Iterator[Path]:
    """A place to write a file, which takes the name `path` only if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        yield partial_path(path)
        publish(path)
    finally:
        partial_path(path).unlink(missing_ok=True)


def write_bytes(path: Path, data: bytes) -> None:
    """Write `data` to `path` atomically."""
    with atomic_path(path) as partial:
        partial.write_bytes(data)


def user_path(path: str | Path) -> Path:
    """With `~` expanded, which a shell does not do in a file or after an equals sign."""
    return Path(os.path.expanduser(path))  # noqa: PTH111 (Path's own raises for an unknown user)


def check_output(path: Path, overwrite: bool) -> None:
    """Refuse, before the work starts, to replace a file unasked."""
    if path.is_dir() or (path.exists() and not overwrite):
        raise InputError(f"{path} exists; choose another --out" + ("" if path.is_dir() else ", or add --overwrite"))


def existing_parent(path: Path) -> Path:
    """The nearest folder that exists at or above `path`, and so is on the disk that it will be on."""
    return next(folder for folder in (path.absolute(), *path.absolute().parents) if folder.is_dir())


def sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@contextmanager
def held(lock: Path, patience: float = 0) -> Iterator[None]:
    """Hold the file `lock` against other processes. The hold ends with the process, however that ends."""
    lock.parent.mkdir(parents=True, exist_ok=True)
    try:
        hold = filelock.FileLock(lock).acquire(timeout=patience)
    except filelock.Timeout:
        raise InputError(f"another process is writing to {lock.parent}") from None
    with hold:
        yield


def is_held(lock: Path) -> bool:
    try:
        with held(lock):
            return False
    except InputError:
        return True


def exclusive(folder: Path, patience: float = 0) -> AbstractContextManager[None]:
    """Create `folder` and hold it against other processes."""
    return held(folder / ".lock", patience)


class Stretch(NamedTuple):
    path: str
    offset: int
    size: int


class OpenFiles:
    """Reads ranges of files, keeping the latest few open. It has no position, so forked workers may share it."""

    LIMIT = 256

    def __init__(self) -> None:
        self._descriptors: dict[str, int] = {}
        weakref.finalize(self, _close_all, self._descriptors)

    def __reduce__(self) -> tuple[Any, ...]:
        return OpenFiles, ()

    def read(self, path: str, offset: int, size: int) -> bytes:
        """Exactly `size` bytes from `offset`."""
        descriptor = self._descriptors.get(path)
        if descriptor is None:
            if len(self._descriptors) >= self.LIMIT:
                os.close(self._descriptors.pop(next(iter(self._descriptors))))
            descriptor = self._descriptors[path] = os.open(path, os.O_RDONLY)
        try:
            data = os.pread(descriptor, size, offset)
        except OSError:
            os.close(self._descriptors.pop(path))  # A stale network handle only recovers by opening again.
            raise
        if len(data) < size:
            raise RunError(f"{path} became shorter while it was being read")
        return data


def _close_all(descriptors: dict[str, int]) -> None:
    for descriptor in descriptors.values():
        os.close(descriptor)
