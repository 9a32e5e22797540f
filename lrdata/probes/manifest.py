"""`probes.json`, and where a set of probes keeps its files."""

import json
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict, Field

from lrdata.errors import InputError, refuse_later
from lrdata.settings import check, read_text
from lrdata.shards.manifest import Skipped

FORMAT_VERSION = 1
MANIFEST, GALLERY, ORIGINAL, UNALIGNED, LANDMARKS = "probes.json", "gallery", "original", "unaligned", "landmarks.tsv"
MAX_MANIFEST_BYTES = 256 << 20


def level_folder(ipd: float) -> str:
    return f"ipd{ipd:g}"


class Level(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False, defer_build=True)

    ipd: float = Field(gt=0)
    #: HR, ULR, MLR or VLR.
    label: str
    #: The probes in which the detector found no face, and whose landmarks came from the error model.
    fallbacks: list[str]
    #: How many photos had fewer pixels between the eyes than this to begin with.
    already_smaller: int


class ProbeSet(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False, defer_build=True)

    format_version: int = FORMAT_VERSION
    lrface: str
    #: All that decides the images.
    settings: dict[str, Any]
    #: How the probes were aligned, in words.
    method: str
    people: int
    probes: int
    #: The median, in the photos that the probes were made from.
    original_ipd: float = Field(gt=0)
    levels: list[Level] = Field(min_length=1)
    #: Photos that could not be used at their own resolution, and so are at none.
    skipped: list[Skipped]

    @property
    def folders(self) -> dict[str, int]:
        """How many images each holds."""
        small = [level_folder(level.ipd) for level in self.levels]
        counts = dict.fromkeys([ORIGINAL, *small, *(f"{UNALIGNED}/{folder}" for folder in small)], self.probes)
        return {GALLERY: self.people, **counts}


def read_probe_set(folder: Path) -> ProbeSet:
    path = folder / MANIFEST
    try:
        values = json.loads(read_text(path, MAX_MANIFEST_BYTES))
        refuse_later(path, values["format_version"], FORMAT_VERSION)
    except (ValueError, KeyError, TypeError, RecursionError):
        raise InputError(
            f"{path} is damaged, or `lrdata probes` did not write it; make the probes in a new folder"
        ) from None
    return check(ProbeSet, values, path)
