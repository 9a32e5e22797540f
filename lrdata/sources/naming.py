"""Which paths are a dataset's images, and whose. Folders and zip archives follow the same rules."""

import os
import re
from collections.abc import Iterable

import numpy as np

from lrdata.errors import InputError
from lrdata.sources.base import Source

_READABLE = (".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".webp", ".tif", ".tiff", ".pgm", ".ppm", ".gif")
# The others cannot be decoded, but should be counted as skipped rather than passed over.
IMAGE_SUFFIXES = (*_READABLE, ".avif", ".heic", ".heif", ".jp2", ".jxl")
VIDEO_SUFFIXES = (".mp4", ".m4v", ".mov", ".avi", ".mkv", ".webm", ".ts", ".mts", ".mpg", ".mpeg", ".wmv", ".flv")
SYSTEM_FOLDERS = ("__MACOSX", "@eaDir", "$RECYCLE.BIN", "System Volume Information", "lost+found")
_DIGITS = re.compile(r"[0-9]+")


def natural(name: str) -> tuple[str, str]:
    """A sort key under which 2 comes before 10."""
    return _DIGITS.sub(lambda digits: digits[0].zfill(24), name), name


def as_text(name: str) -> str:
    """A file name that JSON can hold, whatever bytes it has."""
    return os.fsencode(name).decode(errors="backslashreplace")


def is_junk(name: str) -> bool:
    """Whether a file or folder is an operating system's, not the dataset's."""
    return name.startswith(".") or name in SYSTEM_FOLDERS


class NamedImages(Source):
    """Images at `PERSON/IMAGE`, in natural order, so that folders named 0, 1, ... 10 keep their numbers as classes."""

    def _arrange(self, names: Iterable[str]) -> None:
        by_folder: dict[str, list[str]] = {}
        for name in names:
            by_folder.setdefault(name.rpartition("/")[0], []).append(name)
        loose = by_folder.pop("", [])
        folders = sorted(by_folder, key=natural)
        if not folders:
            problem = (
                "its images are not in a folder for each person" if loose else "it holds no images that we can read"
            )
            example = f"; {' '.join(self.left_out[0])}" if self.left_out else ""
            raise InputError(f"{self.path} is not a dataset: {problem}{example}")
        # People's folders may be wrapped in others, but must have one parent: train/ and test/ are not two people.
        for folder in folders:
            if folder.rpartition("/")[0] != folders[0].rpartition("/")[0]:
                raise InputError(
                    f"cannot tell which folders of {self.path} are people: there are images in {folders[0]}/ and in "
                    f"{folder}/. Give the folder that holds one folder of images for each person"
                )
        self._names = [name for folder in folders for name in sorted(by_folder[folder], key=natural)]
        self.identities = [as_text(folder.rpartition("/")[2]) for folder in folders]
        self.labels = np.repeat(np.arange(len(folders)), [len(by_folder[folder]) for folder in folders])
        self.left_out = [*self.left_out, *((as_text(name), "is in no person's folder") for name in sorted(loose))]

    def name(self, position: int) -> str:
        return as_text(self._names[position])
