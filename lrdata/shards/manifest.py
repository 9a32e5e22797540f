"""`manifest.json`: what a shard set holds and how it was made. A set without one is unfinished."""

import hashlib
from pathlib import Path
from typing import Any, Final, TypeVar

import orjson
import xxhash
from pydantic import BaseModel, ConfigDict, Field

from lrdata.errors import InputError, refuse_later
from lrdata.files import write_bytes
from lrdata.settings import check

FORMAT_VERSION: Final = 1
#: The size of a tar header, and the unit in which members are stored.
BLOCK: Final = 512
KEY_DIGITS: Final = 9
MANIFEST: Final = "manifest.json"
CLASS_NAMES: Final = "classes.json"
#: Holds the settings and the receipts while a set is being written.
WORK_FOLDER: Final = ".unfinished"
RESTORE: Final = "run the same `lrdata degrade` again to restore it"


class Record(BaseModel):
    """Part of a stored format. Keys that a later release adds are ignored."""

    model_config = ConfigDict(frozen=True, defer_build=True)


class SourceRecord(Record):
    kind: str
    name: str
    fingerprint: str


class Skipped(Record):
    source: str
    cause: str


class Shard(Record):
    """A finished shard's receipt."""

    # A bare name, so that a manifest can point at nothing outside its folder.
    file: str = Field(pattern=r"^shard-[0-9]+\.tar$")
    samples: int = Field(ge=0)
    bytes: int
    #: Of the whole file, as `xxhsum -H2` prints it.
    xxh128: str
    #: Of the keys, classes and HR crops alone, which other recipes share.
    hr_xxh128: str
    skipped: list[Skipped]

    def is_in(self, folder: Path) -> bool:
        """Whether the tar is there at its full size, with its index."""
        path = folder / self.file
        return path.is_file() and path.stat().st_size == self.bytes and path.with_suffix(".idx").is_file()

    def matches_checksum(self, folder: Path) -> bool:
        with (folder / self.file).open("rb") as file:
            return hashlib.file_digest(file, xxhash.xxh3_128).hexdigest() == self.xxh128


class ShardSettings(Record):
    """Everything that decides a set's bytes."""

    format_version: int
    source: SourceRecord
    #: How the faces were chosen and aligned. Files appear as their checksums.
    preparation: dict[str, Any]
    recipe: dict[str, Any]
    seed: int
    views: int = Field(ge=0)
    #: The faces chosen from the source, readable or not.
    selected: int
    shard_count: int
    #: The releases of the code that the bytes depend on.
    versions: dict[str, str]


class Manifest(ShardSettings):
    """A finished set."""

    samples: int
    classes: int
    shards: list[Shard]
    #: Images that were given no place in any shard.
    left_out: list[Skipped]

    @property
    def skipped(self) -> list[Skipped]:
        """Every image of the source that should be in the set and is not."""
        return [*self.left_out, *(image for shard in self.shards for image in shard.skipped)]


Stored = TypeVar("Stored", bound=Record)


def shard_name(number: int) -> str:
    return f"shard-{number:06d}.tar"


def extensions(views: int) -> list[str]:
    """A sample's members, in their order."""
    return ["jpg", "cls", *(f"lr{view}.jpg" for view in range(views)), "json"]


def write_record(path: Path, record: Record) -> None:
    write_bytes(path, record.model_dump_json(indent=2).encode() + b"\n")


def read_record(path: Path, model: type[Stored]) -> Stored:
    try:
        values = orjson.loads(path.read_bytes())
    except orjson.JSONDecodeError as error:
        raise InputError(f"{path} is damaged ({error}); make the set again in an empty folder") from None
    refuse_later(path, isinstance(values, dict) and values.get("format_version"), FORMAT_VERSION)
    return check(model, values, f"{path} was not written by lrdata, or is damaged")


def read_manifest(folder: Path) -> Manifest:
    """The manifest of a finished shard set."""
    if (folder / MANIFEST).exists():
        return read_record(folder / MANIFEST, Manifest)
    if (folder / WORK_FOLDER).exists():
        raise InputError(f"the shards in {folder} are unfinished; run the same `lrdata degrade` again to finish them")
    raise InputError(f"there are no shards in {folder.absolute()}; make them with `lrdata degrade --out {folder}`")


def read_class_names(folder: Path, manifest: Manifest) -> list[str]:
    """The source's name for each class."""
    try:
        names = orjson.loads((folder / CLASS_NAMES).read_bytes())
        if not isinstance(names, list) or [type(name) for name in names] != [str] * manifest.classes:
            raise ValueError
    except (ValueError, FileNotFoundError):
        raise InputError(f"{folder / CLASS_NAMES} is damaged or missing; delete it, and {RESTORE}") from None
    return names


def require_whole(folder: Path, shard: Shard) -> None:
    if not shard.is_in(folder):
        raise InputError(f"{folder / shard.file} is cut short, or it or its index is missing; {RESTORE}")
