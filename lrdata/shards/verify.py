"""`verify`: read a whole shard set, and say what is wrong with it."""

from collections.abc import Callable
from contextlib import closing
from pathlib import Path

import orjson

from lrdata.errors import InputError, UnreadableImageError
from lrdata.images import decode_crop, new_crops
from lrdata.progress import SILENT, Reporter
from lrdata.shards.manifest import Manifest, Shard, extensions, read_class_names, read_manifest
from lrdata.shards.members import walk_members
from lrdata.workers import run_tasks


def verify(folder: str | Path, workers: int | None = None, reporter: Reporter = SILENT) -> list[str]:
    """Check every checksum, index entry, class, record and image. Gives one sentence for each file that is wrong."""
    folder = Path(folder)
    manifest = read_manifest(folder)
    listed = {shard.file for shard in manifest.shards}
    faults = [f"{tar.name} is not in the manifest" for tar in sorted(folder.glob("*.tar")) if tar.name not in listed]
    if manifest.samples != sum(shard.samples for shard in manifest.shards) or len(listed) != manifest.shard_count:
        faults.append("the counts in manifest.json do not add up")
    try:
        read_class_names(folder, manifest)
    except InputError as error:
        faults.append(str(error))

    def check(number: int, advance: Callable[[int], None]) -> str | None:
        shard = manifest.shards[number]
        try:
            return _fault(folder / shard.file, shard, manifest, advance)
        except (InputError, ValueError, KeyError, TypeError) as error:
            return f"{shard.file} holds something that is not a sample ({error})"

    with (
        reporter.task("Verifying", manifest.samples) as update,
        closing(run_tasks(check, range(len(manifest.shards)), workers, update)) as results,
    ):
        return faults + [fault for _, fault in sorted(results) if fault]


def _fault(path: Path, shard: Shard, manifest: Manifest, advance: Callable[[int], None]) -> str | None:
    if not shard.is_in(path.parent):
        return f"{path.name} is missing or cut short, or its index is missing"
    if not shard.matches_checksum(path.parent):
        return f"{path.name} does not match its checksum"
    expected, crop, entries = extensions(manifest.views), new_crops(1)[0], ["v1.2", str(shard.samples)]
    with path.open("rb") as file:
        for name, offset, size in walk_members(file, path):
            extension, data = name.partition(".")[2], file.read(size)
            entries += extension, str(offset), str(size), name
            if extension == "cls" and not 0 <= int(data) < manifest.classes:
                return f"{path.name}: {name} is not one of the classes"
            if extension == "json":
                if len(orjson.loads(data)["views"]) != manifest.views:
                    return f"{path.name}: {name} does not record every view"
                advance(1)
            if extension.endswith("jpg"):
                try:
                    decode_crop(data, crop)
                except UnreadableImageError as error:
                    return f"{path.name}: {name} {error}"
    if entries[2::4] != expected * shard.samples:
        return f"{path.name} does not hold the {shard.samples:,} whole samples that the manifest lists"
    if path.with_suffix(".idx").read_bytes().split() != [entry.encode() for entry in entries]:
        return f"{path.stem}.idx does not match its tar"
    return None
