"""Models and checkpoints on disk: safetensors with a versioned JSON description. Reading one runs nothing from it."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
from torch import Tensor

from lrdata.errors import InputError, refuse_later
from lrdata.files import write_bytes

#: The version of each kind of file.
FORMAT_VERSIONS = {"model": 2, "checkpoint": 2, "matcher": 1}


def save(path: Path, kind: str, tensors: dict[str, Tensor], description: dict[str, Any]) -> None:
    # One metadata key, because safetensors writes several in a random order.
    metadata = {"lrtrain": json.dumps({"format": kind, "format_version": FORMAT_VERSIONS[kind], **description})}
    plain, seen = {}, set()
    for name, tensor in tensors.items():
        tensor = tensor.detach().cpu().contiguous()
        # A user's network may use one weight in two places, which safetensors refuses.
        plain[name] = tensor.clone() if tensor.untyped_storage().data_ptr() in seen else tensor
        seen.add(tensor.untyped_storage().data_ptr())
    write_bytes(path, safetensors.torch.save(plain, metadata))


def is_safetensors(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(9)[8:] == b"{"


def is_ours(path: Path) -> bool:
    with _opened(path) as file:
        return "lrtrain" in (file.metadata() or {})


def kind_of(path: Path) -> str:
    """For a file that is to be loaded as a model."""
    with suppress(InputError):
        return str(read_description(path, "matcher")["format"])
    return "model"


def read_description(path: Path, kind: str) -> dict[str, Any]:
    if not path.is_file():
        raise InputError(f"there is no {kind} file {path}")
    try:
        with _opened(path) as file:
            description: dict[str, Any] = json.loads(file.metadata()["lrtrain"])
        found = description["format"]
        refuse_later(path, int(description["format_version"]), FORMAT_VERSIONS[found])
    except (KeyError, TypeError, ValueError):
        raise InputError(f"{path} is not a {kind} that lrtrain wrote, or is damaged") from None
    if found != kind:
        raise InputError(f"{path} is a {found}, not a {kind}")
    return description


def read_tensors(
    path: Path, part: Callable[[str, Tensor], Tensor | None] = lambda _, whole: whole
) -> dict[str, Tensor]:
    """Each tensor, or the part of it that `part` picks. Only that much is read."""
    with _opened(path) as file:
        parts = {name: part(name, file.get_tensor(name)) for name in file.keys()}  # noqa: SIM118
        # Copies, so that nothing stays mapped to a file that may be replaced.
        return {name: tensor.clone() for name, tensor in parts.items() if tensor is not None}


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    try:
        with safetensors.safe_open(path, "pt") as file:
            yield file
    except safetensors.SafetensorError:
        raise InputError(f"{path} is damaged or cut short") from None
