"""Models and checkpoints on disk: safetensors with a versioned JSON description. Reading one runs nothing from it."""

import json
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
from torch import Tensor

from lrdata.errors import InputError
from lrdata.files import write_bytes

#: The version of each kind of file.
FORMAT_VERSIONS = {"model": 1, "checkpoint": 1}


def save(path: Path, kind: str, tensors: dict[str, Tensor], description: dict[str, Any]) -> None:
    # One metadata key, because safetensors writes several in a random order.
    metadata = {"lrtrain": json.dumps({"format": kind, "format_version": FORMAT_VERSIONS[kind], **description})}
    plain = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    write_bytes(path, safetensors.torch.save(plain, metadata))


def read_description(path: Path, kind: str) -> dict[str, Any]:
    if not path.is_file():
        raise InputError(f"there is no {kind} file {path}")
    try:
        with safetensors.safe_open(path, "pt") as file:
            description: dict[str, Any] = json.loads(file.metadata()["lrtrain"])
        found, newer = description["format"], description["format_version"] > FORMAT_VERSIONS[kind]
    except (safetensors.SafetensorError, KeyError, TypeError, ValueError):
        raise InputError(f"{path} is not a {kind} that lrtrain wrote, or is damaged") from None
    if found != kind:
        raise InputError(f"{path} is a {found}, not a {kind}")
    if newer:
        raise InputError(f"{path} has format version {description['format_version']}, from a later release; upgrade")
    return description


def read_tensors(path: Path) -> dict[str, Tensor]:
    # Copies, so that nothing stays mapped to a file that may be replaced.
    return {name: tensor.clone() for name, tensor in safetensors.torch.load_file(path).items()}
