"""Finding, reading, checking and comparing the TOML files that users write."""

import re
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError, model_validator

from lrdata.errors import InputError, unknown

PIPELINES = Path(__file__).parent / "pipelines"
MAX_TOML_BYTES = 1 << 20


class Settings(BaseModel):
    """A frozen group of settings, in which an unknown key is an error."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _name_unknown_keys(cls, values: Any) -> Any:
        for key in values if isinstance(values, dict) else ():
            if key not in cls.model_fields:
                raise ValueError(unknown("key", key, cls.model_fields))
        return values


Checked = TypeVar("Checked", bound=BaseModel)


def find_toml(name: str | Path, shipped: Path, kind: str) -> Path:
    """`name` as a path, else the file of that name in `shipped`, with or without its `.toml`."""
    if Path(name).exists() and not Path(name).is_dir():
        return Path(name)
    choices = {path.stem: path for path in sorted(shipped.glob("*.toml"))}
    stem = str(name).removesuffix(".toml")
    if stem not in choices:
        raise InputError(f"there is no file {name}; {unknown(f'shipped {kind}', stem, choices)}")
    return choices[stem]


def checked_size(path: Path, most_bytes: int) -> int:
    size = path.stat().st_size
    if size > most_bytes:
        raise InputError(f"{path} is over the limit of {most_bytes >> 20:,} MiB for such a file")
    return size


def read_text(path: Path, most_bytes: int) -> str:
    """A file that a user typed or saved: UTF-8, with or without a byte-order mark, and with any line ends."""
    checked_size(path, most_bytes)
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text; save it as UTF-8") from None


def read_toml(path: Path) -> dict[str, Any]:
    text = read_text(path, MAX_TOML_BYTES)
    try:
        return tomllib.loads(text)
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        # Escaped, so that a curly quote or a non-breaking space shows.
        lines = [
            text.split("\n")[int(number) - 1] for number in re.findall(r"\(at line (\d+), column \d+\)$", str(error))
        ]
        raise InputError(f"{path} is not valid TOML: {error}" + "".join(f": {line!a:.120}" for line in lines)) from None


def check(model: type[Checked], values: Any, origin: object) -> Checked:
    """Validate `values`, naming `origin` and the dotted key of whatever is wrong."""
    try:
        return model.model_validate(values)
    except ValidationError as error:
        problems = []
        for problem in error.errors()[:5]:
            key = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in problem["loc"])[1:]
            message = problem["msg"].removeprefix("Value error, ")
            if problem["type"] not in ("value_error", "missing"):
                message += f", not {problem['input']!r:.60}"
            problems.append(f"{key}: {message}" if key else message)
        raise InputError(f"{origin}: {'; '.join(problems)}") from None


def differences(before: Any, now: Any, key: str = "") -> list[str]:
    """One phrase for each dotted key whose value differs between two nests of plain data."""
    if isinstance(before, Mapping) and isinstance(now, Mapping):
        parts = [(before.get(name), now.get(name), f"{key}.{name}".lstrip(".")) for name in {**before, **now}]
    elif isinstance(before, list) and isinstance(now, list) and len(before) == len(now):
        parts = [(old, new, f"{key}[{i}]") for i, (old, new) in enumerate(zip(before, now, strict=True))]
    else:
        return [] if before == now else [f"{key} was {_brief(before)} and is now {_brief(now)}"]
    return [phrase for part in parts for phrase in differences(*part)]


def _brief(value: Any) -> str:
    text = "unset" if value is None else repr(value)
    return text if len(text) <= 60 else f"{text[:57]}..."
