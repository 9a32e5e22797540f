"""Zip archives of identity folders, read in place."""

import struct
import zipfile
import zlib
from array import array
from pathlib import Path

import numpy as np
import xxhash

from lrdata.errors import InputError, UnreadableImageError
from lrdata.files import OpenFiles
from lrdata.images import MAX_IMAGE_BYTES
from lrdata.sources.base import Reading
from lrdata.sources.naming import IMAGE_SUFFIXES, VIDEO_SUFFIXES, NamedImages, is_junk

LOCAL_HEADER_BYTES = 30


class ZipArchives(NamedImages):
    """`zipfile` lists them, but cannot be shared by workers, and its entries would take gigabytes for WebFace4M."""

    kind = "zip"

    def __init__(self, path: Path, archives: list[Path], reading: Reading) -> None:
        self.path, self._archives, self._files = path, list(map(str, archives)), OpenFiles()
        rows: dict[str, int] = {}
        entries, videos = array("q"), []
        with reading.reporter.task("Listing", len(archives), unit="archives") as update:
            for number, archive in enumerate(archives):
                for name, entry in _images_in(archive):
                    if name.lower().endswith(VIDEO_SUFFIXES):
                        videos.append((name, "is a video in a zip, which must be unpacked"))
                        continue
                    if name in rows:
                        raise InputError(f"{name} is in {archives[entries[6 * rows[name]]]}, and again in {archive}")
                    rows[name] = len(rows)
                    sizes = entry.compress_size, entry.file_size
                    entries.extend([number, entry.header_offset, *sizes, entry.compress_type, entry.CRC])
                update(number + 1)
        self.left_out = videos
        self._arrange(rows)
        self._entries = np.reshape(entries, (-1, 6))[[rows[name] for name in self._names]]
        digest = xxhash.xxh3_128("\0".join(self._names).encode())
        digest.update(self._entries[:, 5].tobytes())
        self.fingerprint = digest.hexdigest()

    def read(self, position: int) -> bytes:
        number, offset, stored_size, size, method, checksum = self._entries[position].tolist()
        if max(size, stored_size) > MAX_IMAGE_BYTES:
            raise UnreadableImageError(f"is over the limit of {MAX_IMAGE_BYTES >> 20} MiB")
        archive = self._archives[number]
        header = self._files.read(archive, offset, LOCAL_HEADER_BYTES)
        signature, name_length, extra_length = struct.unpack("<4s22xHH", header)
        damaged = UnreadableImageError(f"is damaged in {archive.rpartition('/')[2]}")
        if signature != b"PK\3\4":
            raise damaged
        data = self._files.read(archive, offset + LOCAL_HEADER_BYTES + name_length + extra_length, stored_size)
        try:
            data = zlib.decompressobj(-zlib.MAX_WBITS).decompress(data, size + 1) if method else data
        except zlib.error:
            raise damaged from None
        if zlib.crc32(data) != checksum:
            raise damaged
        return data


def _images_in(archive: Path) -> list[tuple[str, zipfile.ZipInfo]]:
    try:
        with zipfile.ZipFile(archive) as opened:
            entries = opened.infolist()
    except (zipfile.BadZipFile, NotImplementedError, UnicodeDecodeError) as error:
        raise InputError(f"{archive} is truncated, or is not a zip archive ({error})") from None
    images = []
    for entry in entries:
        name = entry.filename.replace("\\", "/").removeprefix("./")
        if name.lower().endswith(IMAGE_SUFFIXES + VIDEO_SUFFIXES) and not any(map(is_junk, name.split("/"))):
            if entry.flag_bits & 1 or entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                raise InputError(f"{archive} is encrypted, or is compressed with other than deflate; unpack it first")
            images.append((name, entry))
    return images
