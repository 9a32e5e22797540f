"""Walking a tar's members. `tarfile` takes ten times as long, and reads a tar cut at a header as a whole one."""

import io
import re
from collections.abc import Iterator
from pathlib import Path

from lrdata.errors import InputError
from lrdata.shards.manifest import BLOCK

MAX_NAME_BYTES = 1 << 20
_PAX_PATH = re.compile(rb"(?:^|\n)[0-9]+ path=([^\n]*)\n")


def walk_members(file: io.BufferedIOBase, path: Path) -> Iterator[tuple[str, int, int]]:
    """The name, offset and size of each regular file, with `file` at its content. It only ever seeks forward."""
    offset, long_name = 0, None
    while True:
        file.seek(offset)
        header = file.read(BLOCK)
        if len(header) < BLOCK:
            raise InputError(f"{path} is truncated: it lacks the end of the archive")
        if header.count(0) == BLOCK:
            if any(chunk.count(0) < len(chunk) for chunk in iter(lambda: file.read(1 << 16), b"")):
                raise InputError(f"{path} is damaged, or is several tars joined: data follows its end at {offset:,}")
            return
        try:
            size = int(header[124:136].strip(b"\0 "), 8)
            if header[257:262] != b"ustar" or size < 0:
                raise ValueError
        except ValueError:
            raise InputError(f"{path} is damaged at byte {offset:,}" if offset else f"{path} is not a tar") from None
        kind, offset = header[156:157], offset + BLOCK
        if kind == b"L":
            long_name = file.read(min(size, MAX_NAME_BYTES)).rstrip(b"\0")
        elif kind == b"x":
            found = _PAX_PATH.search(file.read(min(size, MAX_NAME_BYTES)))
            long_name = found[1] if found else None
        else:
            name = header[:100].partition(b"\0")[0]
            if header[345] and header[262] == 0:
                name = header[345:500].partition(b"\0")[0] + b"/" + name
            if kind in b"0\0":
                yield (long_name or name).decode(errors="backslashreplace"), offset, size
            long_name = None
        offset += size + -size % BLOCK
