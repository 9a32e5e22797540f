"""Identity folders: `ROOT/PERSON/IMAGE`, or `ROOT/PERSON/VIDEO`."""

import os
from collections.abc import Iterator
from pathlib import Path

import xxhash

from lrdata.errors import UnreadableImageError
from lrdata.ffmpeg_process import ffmpeg_version
from lrdata.images import MAX_IMAGE_BYTES
from lrdata.sources.base import Reading
from lrdata.sources.naming import IMAGE_SUFFIXES, VIDEO_SUFFIXES, NamedImages, as_text, is_junk
from lrdata.sources.spool import Spool
from lrdata.workers import in_threads


class IdentityFolders(NamedImages):
    """A video's frames are named `VIDEO#0@1fps` and so on, so that landmarks found at one rate never fit another."""

    kind = "folders"

    def __init__(self, path: Path, reading: Reading = Reading()) -> None:
        self.path, self._prefix = path, f"{path}/"
        stamps = {name: stamp(entry) for name, entry in walk_images(path, IMAGE_SUFFIXES + VIDEO_SUFFIXES)}
        digest = xxhash.xxh3_128()
        for name in sorted(stamps):
            digest.update(os.fsencode(f"{name}\0{stamps[name]}\0"))
        videos = sorted(name for name in stamps if name.lower().endswith(VIDEO_SUFFIXES) and "/" in name)
        self._frames: dict[str, tuple[int, int]] = {}
        if videos:
            self._spool_videos(videos, reading)
            digest.update(f"{reading.fps} {ffmpeg_version()}".encode())
        self.fingerprint = digest.hexdigest()
        self._arrange([*(stamps.keys() - videos), *self._frames])

    def read(self, position: int) -> bytes:
        name = self._names[position]
        return self._spool.read(*self._frames[name]) if name in self._frames else read_image_file(self._prefix + name)

    def is_frame(self, name: str) -> bool:
        return name.endswith("fps")

    def _spool_videos(self, videos: list[str], reading: Reading) -> None:
        from lrdata.sources.video import sample_frames

        def spool(video: str) -> str | None:
            try:
                for number, frame in enumerate(sample_frames(self.path / video, reading.fps, reading.scratch)):
                    self._frames[f"{video}#{number}@{reading.fps:g}fps"] = self._spool.add(frame), len(frame)
            except UnreadableImageError as error:
                return str(error)
            return None

        self._spool, faults = Spool(reading.scratch), []
        with reading.reporter.task("Reading", len(videos), unit="videos") as update:
            for done, fault in enumerate(in_threads(spool, videos, reading.workers)):
                faults += [(as_text(videos[done]), fault)] if fault else []
                update(done + 1)
        self.left_out = faults


def walk_images(
    root: Path, suffixes: tuple[str, ...] = IMAGE_SUFFIXES, prefix: str = "", above: tuple[int, ...] = ()
) -> Iterator[tuple[str, os.DirEntry[str]]]:
    """Each image file under `root` with its relative name, in no order. Links are followed, but not in circles."""
    inode = root.stat().st_ino
    if inode in above:
        return
    with os.scandir(root) as entries:
        for entry in entries:
            if is_junk(entry.name):
                continue
            if entry.is_dir():
                yield from walk_images(Path(entry), suffixes, f"{prefix}{entry.name}/", (*above, inode))
            elif entry.name.lower().endswith(suffixes):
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


def stamp(file: os.DirEntry[str] | Path) -> str:
    """What changes when a file does."""
    status = file.stat(follow_symlinks=file.is_file())
    return f"{status.st_size}@{status.st_mtime_ns}"
