"""The output folder's state: whose files are in it, which shards are finished, and when the set is whole."""

import shutil
from pathlib import Path
from typing import Any

import orjson

from lrdata.errors import InputError
from lrdata.files import partial_path, publish, write_bytes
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


class ShardFolder:
    """A set being written. Hold `lrdata.files.exclusive` on the folder while using it."""

    def __init__(self, path: Path, settings: ShardSettings, overwrite: bool) -> None:
        """Look at what is there, and refuse to mix with it. Nothing changes until `begin`."""
        self.path, self._settings, self._work = path, settings, path / WORK_FOLDER
        self._stored = self._stored_settings()
        ours = _file_names(self._stored) if self._stored else set()
        needed = _file_names(settings)
        foreign = {file.name for file in path.iterdir() if file.suffix == ".tar" or file.name in needed}
        if foreign - ours:
            raise InputError(f"{path} holds {min(foreign - ours)}, which lrdata did not write; choose another --out")
        # An interrupted --overwrite carries on, like any other run.
        overwrite = overwrite and (self._stored != settings or (path / MANIFEST).exists())
        self._replaced = [path / name for name in sorted(ours)] if overwrite else []
        #: The receipts of the shards that need no more work, by number.
        self.finished: dict[int, Shard] = {}
        if self._stored and not overwrite:
            self._resume(self._stored)

    def free_bytes(self) -> int:
        """The room there will be once replaced files are gone."""
        return shutil.disk_usage(self.path).free + sum(file.stat().st_size for file in self._replaced if file.exists())

    def begin(self) -> None:
        """Mark the set unfinished, and clear what is being replaced. A kill at any point leaves every file known."""
        write_record(self._work / "settings.json", self._stored or self._settings)
        for receipt in self._work.glob("shard-*.json"):
            if self._replaced:
                receipt.unlink()
        for number, shard in self.finished.items():
            if not self._receipt(number).exists():
                write_record(self._receipt(number), shard)
        (self.path / MANIFEST).unlink(missing_ok=True)
        for file in self._replaced:
            file.unlink(missing_ok=True)
        self.remove_partial_files()
        write_record(self._work / "settings.json", self._settings)

    def add(self, number: int, shard: Shard) -> None:
        """Publish a shard that a worker has written, and leave its receipt."""
        publish((self.path / shard.file).with_suffix(".idx"))
        publish(self.path / shard.file)
        write_record(self._receipt(number), shard)
        self.finished[number] = shard

    def remove_partial_files(self) -> None:
        for file in self.path.glob(partial_path(Path("shard-*")).name):
            file.unlink()

    def finish(self, manifest: Manifest, class_names: list[str]) -> None:
        """Publish the set."""
        write_bytes(self.path / CLASS_NAMES, orjson.dumps(class_names, option=orjson.OPT_INDENT_2) + b"\n")
        write_record(self.path / MANIFEST, manifest)
        shutil.rmtree(self._work, ignore_errors=True)

    def _receipt(self, number: int) -> Path:
        return (self._work / shard_name(number)).with_suffix(".json")

    def _stored_settings(self) -> ShardSettings | None:
        for file in (self.path / MANIFEST, self._work / "settings.json"):
            if file.exists():
                return read_record(file, ShardSettings)
        return None

    def _resume(self, stored: ShardSettings) -> None:
        if (self.path / MANIFEST).exists():
            receipts = dict(enumerate(read_record(self.path / MANIFEST, Manifest).shards))
        else:
            files = {number: self._receipt(number) for number in range(stored.shard_count)}
            receipts = {number: read_record(file, Shard) for number, file in files.items() if file.exists()}
        self.finished = {number: shard for number, shard in receipts.items() if shard.is_in(self.path)}
        # A source may be moved or renamed, and a whole set has no need of the releases that made it.
        exclude: dict[str, Any] = {"source": {"name"}}
        if len(self.finished) == stored.shard_count:
            exclude["versions"] = True
        changes = differences(stored.model_dump(exclude=exclude), self._settings.model_dump(exclude=exclude))
        if changes:
            raise InputError(
                f"{self.path} holds shards made with other settings: {'; '.join(changes[:5])}. "
                "Choose another --out, or replace them with --overwrite"
            )


def _file_names(settings: ShardSettings) -> set[str]:
    tars = [shard_name(number) for number in range(settings.shard_count)]
    return {MANIFEST, CLASS_NAMES, *tars, *(name.replace(".tar", ".idx") for name in tars)}
