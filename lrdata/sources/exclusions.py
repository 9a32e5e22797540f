"""The list of people to leave out."""

import re
import unicodedata
from collections.abc import Container, Sequence
from pathlib import Path

from lrdata.errors import InputError
from lrdata.tables import read_rows

HEADINGS = re.compile(r"((class|person|subject|name)[ _]?)?ids?|identit(y|ies)|names?|class|person|people|label|folder")


def read_exclusions(path: Path, identities: Sequence[str]) -> list[int]:
    """The places in `identities` of the people that the file names, one on each line.

    A name that matches nobody is an error: a typing slip would otherwise leave that person in.
    """
    exact = {name: [place] for place, name in enumerate(identities)}
    alike: dict[str, list[int]] = {}
    for place, name in enumerate(identities):
        alike.setdefault(_plain(name), []).append(place)
    rows = list(read_rows(path, ","))
    first, column = _headings(rows, alike)
    heading = rows[first - 1][1] if first else []
    places, strangers = set(), []
    for line, cells in rows[first:]:
        others = cells[1:] if column is None else cells[len(heading) :]
        if any(_plain(cell) in alike for cell in others):
            raise InputError(f"{path}, line {line}: put one person on each line, or a heading over each column")
        name = "".join(cells[column or 0 :][:1])
        matches = exact.get(name) or alike.get(_plain(name), [])
        if len(matches) > 1:
            raise InputError(f"{path}, line {line}: {name} could be {' or '.join(identities[m] for m in matches)}")
        places.update(matches)
        strangers += [] if matches else [f"{name:.40} (line {line})"]
    if strangers:
        raise InputError(
            f"{path} names {len(strangers):,} who are not in the source: {', '.join(strangers[:10])}. "
            f"Its people have names like {identities[0]}. Correct those lines, or start them with #"
        )
    if not places:
        raise InputError(f"{path} names nobody")
    return sorted(places)


def _headings(rows: list[tuple[int, list[str]]], people: Container[str]) -> tuple[int, int | None]:
    """The first row under the headings, and the people's column. Only a table of several may have a title above it."""
    for number, (_, cells) in enumerate(rows):
        if any(_plain(cell) in people for cell in cells):
            break
        columns = [column for column, cell in enumerate(cells) if HEADINGS.fullmatch(cell.lower())]
        if columns and (not number or len(list(filter(None, cells))) > 1):
            return number + 1, columns[0]
    return 0, None


def _plain(name: str) -> str:
    """What is left of a name after a spreadsheet or a file system has had it."""
    name = unicodedata.normalize("NFKC", name).casefold().rstrip("/\\")
    return re.sub(r"^0*([0-9]+)([.,]0+)?$", r"\1", name)
