"""The failures that are told to the user in a sentence, with no traceback, and the phrases for them."""

import difflib
from collections.abc import Iterable, Sequence


class InputError(Exception):
    """The user's input or settings are wrong. The commands exit with status 2."""


class UnreadableImageError(InputError):
    """One image cannot be used. The message gives the cause; the caller knows the name."""


class RunError(Exception):
    """Work that was rightly asked for could not be finished. The commands exit with status 1."""


def unknown(kind: str, name: object, choices: Iterable[str]) -> str:
    """A message for a name that is not among `choices`, with the nearest one that is."""
    choices = list(choices)
    nearest = difflib.get_close_matches(str(name).lower(), choices, n=1)
    hint = f" Did you mean {nearest[0]!r}?" if nearest else ""
    return f"unknown {kind} {name!r}.{hint} Choices: {', '.join(choices)}"


def some(names: Sequence[str], most: int = 3) -> str:
    """The first few, for a message."""
    return ", ".join([*names[:most], *["..."] * (len(names) > most)])


def refuse_later(path: object, version: object, ours: int) -> None:
    if isinstance(version, int) and version > ours:
        raise InputError(f"{path} has format version {version}, from a later release; upgrade to read it")


def damaged_shards(folder: object) -> InputError:
    return InputError(f"the shards in {folder} are damaged; `lrdata verify` says which")


def printable(text: str) -> str:
    """A user's name may hold a terminal's control codes, or bytes that are not text."""
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)
