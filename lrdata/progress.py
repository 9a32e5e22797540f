"""How long-running functions tell their caller where they are, without knowing how it is shown."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Protocol


class Update(Protocol):
    def __call__(self, done: int, detail: str = "") -> None:
        """Say that `done` of the task's things are finished."""


class Reporter:
    """Says nothing. `lrdata.terminal.TerminalReporter` is the one that the commands use."""

    def say(self, message: str) -> None:
        """Give the user a line of text."""

    @contextmanager
    def task(self, title: str, total: int, done: int = 0, unit: str = "images") -> Iterator[Update]:
        """Follow work on `total` things, of which `done` were finished earlier."""
        yield lambda done, detail="": None


SILENT = Reporter()
#: Each is called whenever Numba starts on a kernel that it has not cached.
compiling: list[Callable[[], None]] = []


def after(update: Update, before: int, done: int) -> None:
    """For a part of a task that counts from 0."""
    update(before + done)


def duration(seconds: float) -> str:
    """A length of time in the unit that suits it."""
    for unit, size in (("days", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * size:
            return f"{seconds / size:.1f} {unit}"
    return f"{seconds:.1f} s"
