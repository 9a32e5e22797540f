"""The output folder's state: whose files are in it, which shards are finished, and when the set is whole."""

import re
import shutil
from contextlib import suppress
from pathlib import Path
from typing import Any

import orjson

from lrdata.errors import InputError
from lrdata.files import partial_path, publish, uncache, write_bytes
from lrdata.settings import differences
from lrdata.shards.manifest import (
    CLASS_NAMES,
    MANIFEST,
    WORK_FOLDER,
    Manifest,
    Shard,
    ShardSettings,
    read_record,
    shard_name,
    write_record,
)
from lrdata.shards.parts import WHOLE, Part


class ShardFolder:
    """A set being written, as one part sees it.

    Hold `lrdata.files.exclusive` on the folder to open, `begin` or `finish` it, and the part's claim to `add` to it.
    """

    def __init__(self, path: Path, settings: ShardSettings, overwrite: bool = False, part: Part = WHOLE) -> None:
        """Look at what is there, and refuse to mix with it. Nothing changes until `begin`."""
        self.path, self._settings, self._work, self._part = path, settings, path / WORK_FOLDER, part
        files = list(path.iterdir())  # First, as listing a folder makes NFS forget which files it thought absent.
        self._stored = self._stored_settings()
        ours = _file_names(self._stored) if self._stored else set()
        needed = _file_names(settings)
        foreign = {file.name for file in files if file.suffix == ".tar" or file.name in needed}
        if foreign - ours:
            raise InputError(f"{path} holds {min(foreign - ours)}, which lrdata did not write; choose another --out")
        #: The receipts of the shards that need no more work, by number, whichever part wrote them.
        self.finished: dict[int, Shard] = {}
        # Damaged receipts must not stand in the way of replacing them.
        with suppress(*[InputError] * overwrite):
            self.finished = self._receipts(self._stored) if self._stored else {}
        changes = self._changes_from(self._stored) if self._stored else []
        # An interrupted --overwrite carries on, like any other run. A late part must not undo the others' work.
        redo = part == WHOLE and (path / MANIFEST).exists()
        self.replacing = overwrite and (bool(changes) or redo)
        self._replaced = [path / name for name in sorted(ours)] if self.replacing else []
        if self.replacing:
            self.finished = {}
        elif changes:
            raise InputError(
                f"{path} holds shards made with other settings: {'; '.join(changes[:5])}. "
                "Choose another --out, or replace them with --overwrite"
            )

    def missing(self, part: Part = WHOLE) -> list[int]:
        """The shards of `part` that are still to be written."""
        return [n for n in range(self._settings.shard_count) if part.owns(n) and n not in self.finished]

    def is_whole(self) -> bool:
        return not self.missing() and all((self.path / name).exists() for name in (MANIFEST, CLASS_NAMES))

    def free_bytes(self) -> int:
        """The room for the missing shards: what is free, what is being replaced, and what they have taken so far."""
        free = shutil.disk_usage(self.path).free
        for file in [*self._replaced, *self._partial_files(WHOLE)]:
            with suppress(FileNotFoundError):
                free += file.stat().st_size
        return free

    def begin(self) -> None:
        """Mark the set unfinished, and clear what is being replaced. A kill at any point leaves every file known."""
        write_record(self._work / "settings.json", self._stored or self._settings)
        stale = self._work.glob("shard-*.json") if self.replacing else map(self._receipt, self.missing(self._part))
        for receipt in stale:
            receipt.unlink(missing_ok=True)
        for number, shard in self.finished.items():
            if not self._receipt(number).exists():
                write_record(self._receipt(number), shard)
        (self.path / MANIFEST).unlink(missing_ok=True)
        for file in self._replaced:
            file.unlink(missing_ok=True)
        self.remove_partial_files(WHOLE if self.replacing else self._part)
        write_record(self._work / "settings.json", self._settings)

    def add(self, number: int, shard: Shard) -> None:
        """Publish a shard that a worker has written, and leave its receipt."""
        publish((self.path / shard.file).with_suffix(".idx"))
        publish(self.path / shard.file)
        # Else the output crowds the source, which is read at random, out of memory.
        uncache(self.path / shard.file)
        write_record(self._receipt(number), shard)
        self.finished[number] = shard

    def remove_partial_files(self, part: Part) -> None:
        for file in self._partial_files(part):
            file.unlink()

    def finish(self, manifest: Manifest, class_names: list[str]) -> None:
        """Publish the set."""
        write_bytes(self.path / CLASS_NAMES, orjson.dumps(class_names, option=orjson.OPT_INDENT_2) + b"\n")
        write_record(self.path / MANIFEST, manifest)
        self.tidy()

    def tidy(self) -> None:
        """Remove what a whole set has no need of."""
        self.remove_partial_files(WHOLE)
        shutil.rmtree(self._work, ignore_errors=True)

    def _partial_files(self, part: Part) -> list[Path]:
        found = {
            file: re.match(r"\.shard-([0-9]+)\.", file.name) for file in self.path.glob(partial_path(Path("*")).name)
        }
        return [file for file, name in found.items() if name and part.owns(int(name[1]))]

    def _receipt(self, number: int) -> Path:
        return (self._work / shard_name(number)).with_suffix(".json")

    def _stored_settings(self) -> ShardSettings | None:
        for file in (self.path / MANIFEST, self._work / "settings.json"):
            if file.exists():
                return read_record(file, ShardSettings)
        return None

    def _receipts(self, stored: ShardSettings) -> dict[int, Shard]:
        if (self.path / MANIFEST).exists():
            receipts = dict(enumerate(read_record(self.path / MANIFEST, Manifest).shards))
        else:
            present = set(self._work.iterdir())
            files = {number: self._receipt(number) for number in range(stored.shard_count)}
            receipts = {number: read_record(file, Shard) for number, file in files.items() if file in present}
        return {number: shard for number, shard in receipts.items() if shard.is_in(self.path)}

    def _changes_from(self, stored: ShardSettings) -> list[str]:
        # A source may be moved or renamed, and a whole set has no need of the releases that made it.
        exclude: dict[str, Any] = {"source": {"name"}}
        if len(self.finished) == stored.shard_count:
            exclude["versions"] = True
        return differences(stored.model_dump(exclude=exclude), self._settings.model_dump(exclude=exclude))


def _file_names(settings: ShardSettings) -> set[str]:
    tars = [shard_name(number) for number in range(settings.shard_count)]
    return {MANIFEST, CLASS_NAMES, *tars, *(name.replace(".tar", ".idx") for name in tars)}
