"""Identity folders: `ROOT/PERSON/IMAGE`."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import xxhash

from lrdata.errors import InputError, UnreadableImageError
from lrdata.images import MAX_IMAGE_BYTES
from lrdata.sources.base import Source

IMAGE_SUFFIXES = (".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".webp", ".tif", ".tiff", ".pgm", ".ppm", ".gif")
SYSTEM_FOLDERS = ("__MACOSX", "@eaDir", "$RECYCLE.BIN", "System Volume Information", "lost+found")
_DIGITS = re.compile(r"([0-9]+)")


class IdentityFolders(Source):
    """People and their images in natural order, so folders named 0, 1, ... 10 keep their numbers as classes."""

    kind = "folders"

    def __init__(self, path: Path) -> None:
        self.path = path
        self._prefix = f"{path}/"
        stamps = {name: _stamp(entry) for name, entry in walk_images(path)}
        by_folder: dict[str, list[str]] = {}
        for name in stamps:
            by_folder.setdefault(name.rpartition("/")[0], []).append(name)
        folders = _identity_folders(by_folder, path)
        self._names = [name for folder in folders for name in sorted(by_folder[folder], key=natural)]
        self.identities = [as_text(folder.rpartition("/")[2]) for folder in folders]
        self.labels = np.repeat(np.arange(len(folders)), [len(by_folder[folder]) for folder in folders])
        self.left_out = [(as_text(name), "is in no person's folder") for name in sorted(stamps.keys() - self._names)]
        digest = xxhash.xxh3_128()
        for name in self._names:
            digest.update(os.fsencode(f"{name}\0{stamps[name]}\0"))
        self.fingerprint = digest.hexdigest()

    def name(self, position: int) -> str:
        return as_text(self._names[position])

    def read(self, position: int) -> bytes:
        return read_image_file(self._prefix + self._names[position])


def natural(name: str) -> tuple[list[str | int], str]:
    """A sort key under which 2 comes before 10."""
    return [int(part) if i % 2 else part for i, part in enumerate(_DIGITS.split(name))], name


def as_text(name: str) -> str:
    """A file name that JSON can hold, whatever bytes it has."""
    return os.fsencode(name).decode(errors="backslashreplace")


def is_junk(name: str) -> bool:
    """Whether a file or folder is an operating system's, not the dataset's."""
    return name.startswith(".") or name in SYSTEM_FOLDERS


def walk_images(root: Path, prefix: str = "", above: tuple[int, ...] = ()) -> Iterator[tuple[str, os.DirEntry[str]]]:
    """Each image file under `root` with its relative name, in no order. Links are followed, but not in circles."""
    inode = root.stat().st_ino
    if inode in above:
        return
    with os.scandir(root) as entries:
        for entry in entries:
            if is_junk(entry.name):
                continue
            if entry.is_dir():
                yield from walk_images(Path(entry), f"{prefix}{entry.name}/", (*above, inode))
            elif entry.name.lower().endswith(IMAGE_SUFFIXES):
                yield prefix + entry.name, entry


def read_image_file(path: str) -> bytes:
    """An image file's bytes, if it is a file and within the limit."""
    try:
        descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    except FileNotFoundError:
        if Path(path).is_symlink():
            raise UnreadableImageError("is a link to a missing file") from None
        raise
    try:
        size = os.fstat(descriptor).st_size
        if size > MAX_IMAGE_BYTES:
            raise UnreadableImageError(f"is over the limit of {MAX_IMAGE_BYTES >> 20} MiB")
        return os.read(descriptor, size)
    finally:
        os.close(descriptor)


def _stamp(entry: os.DirEntry[str]) -> str:
    status = entry.stat(follow_symlinks=entry.is_file())
    return f"{status.st_size}@{status.st_mtime_ns}"


def _identity_folders(by_folder: dict[str, list[str]], root: Path) -> list[str]:
    """The folders that stand for people: all of one parent, which may be wrapped in other folders."""
    folders = sorted(filter(None, by_folder), key=natural)
    if not folders:
        problem = "its images are not in a folder for each person" if by_folder else "it holds no images or .rec file"
        raise InputError(f"{root} is not a dataset: {problem}")
    parent = folders[0].rpartition("/")[0]
    for folder in folders:
        if folder.rpartition("/")[0] != parent:
            raise InputError(
                f"cannot tell which folders of {root} are people: there are images in {folders[0]}/ and in {folder}/. "
                "Give the folder that holds one folder of images for each person"
            )
    return folders
