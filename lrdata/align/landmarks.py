"""Landmark files: a name and five points on each line, in CASIA's, LFW's, VGGFace2's or our own style."""

import csv
import re
import unicodedata
from array import array
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from lrdata.align.groups import ImageGroup
from lrdata.align.template import EYE_DISTANCE, TEMPLATE, Points, fit_similarity, transform
from lrdata.errors import InputError
from lrdata.files import atomic_path
from lrdata.sources.base import Source
from lrdata.sources.naming import IMAGE_SUFFIXES
from lrdata.tables import read_rows

HEADINGS = ["name", *(f"{axis}{point}" for point in range(1, 6) for axis in "xy")]
NAME_HEADINGS = re.compile(r"^((image|img|file)[ _]?(name|path)?|path)$")
NUMBERED_HEADINGS = [[str(number) for number in range(first, first + 5)] for first in (5, 6, 7)]


def read_landmarks(path: Path, source: Source) -> Points:
    """The (5, 2) landmarks of each of the source's faces, or NaN where the file has none."""
    names, points = parse_landmarks(path)
    rows = _index(path, list(map(_key, names)), points)
    found = np.array([_row_of(_key(source.name(position)), rows) for position in range(len(source))])
    if (found < 0).all():
        raise InputError(f"{path} names none of the source's images: it has {names[0]}, the source {source.name(0)}")
    return np.where(found[:, None, None] < 0, np.nan, points[found])


def with_landmarks(
    groups: Mapping[str, ImageGroup], path: Path, names: list[str], points: Points
) -> dict[str, ImageGroup]:
    """The groups of whose images a file names any take its landmarks; the others stay as they were."""
    placed = [replace(group, root=group.root.absolute()) for group in groups.values()]
    images = [group.path(number) for group in placed for number in range(len(group))]
    parts = np.split(_match(path, names, points, images), np.cumsum(list(map(len, groups.values()))))
    return {
        name: group if np.isnan(own).all() else replace(group, landmarks=own)
        for (name, group), own in zip(groups.items(), parts, strict=False)
    }


def _match(path: Path, names: list[str], points: Points, images: Sequence[str]) -> Points:
    """The landmarks of each image's path, or NaN: those of the row that names the most of that path's end."""
    rows = _index(path, list(map(_plain, names)), points)
    found = np.full(len(images), -1)
    owners: dict[int, str] = {}
    for number, image in enumerate(images):
        parts = _plain(image).split("/")
        ends = ("/".join(parts[first:]) for first in range(len(parts)))
        found[number] = row = next((row for end in ends if (row := _row_of(end, rows)) >= 0), -1)
        if row >= 0 and owners.setdefault(row, image) != image:
            raise InputError(f"{path}: {names[row]} could be {owners[row]} or {image}; give more of each path")
    if not owners:
        raise InputError(f"{path} names none of the images: it has {names[0]}, and they are like {images[0]}")
    return np.where(found[:, None, None] < 0, np.nan, points[found])


def parse_few_landmarks(path: Path, count: int) -> tuple[list[str], Points]:
    """The names and points in a set's own file of `count` points, such as SCface's four or COX's two."""
    names: list[str] = []
    numbers = []
    for line, row in read_rows(path, " "):
        cells = list(filter(None, row))
        if not names and not any(map(_is_number, cells[1:])):
            continue
        if len(cells) != 1 + 2 * count or not all(map(_is_number, cells[1:])):
            raise InputError(f"{path}, line {line}: expected a name and {2 * count} numbers, not {' '.join(row):.120}")
        names.append(cells[0])
        numbers.append([float(cell.replace(",", ".")) for cell in cells[1:]])
    if not names:
        raise InputError(f"{path} holds no landmarks")
    return names, np.reshape(numbers, (-1, count, 2))


def parse_landmarks(path: Path) -> tuple[list[str], Points]:
    """The names and points in a file. One more number, a class before the ten or a score after them, is ignored."""
    names: list[str] = []
    numbers, width, columns = array("d"), 0, None
    for line, row in read_rows(path, " "):
        cells = list(filter(None, ["".join(row[column : column + 1]) for column in columns] if columns else row))
        # A title, a count, or the headings, which pandas numbers if they have no names.
        if not names and (sum(map(_is_number, cells)) < 5 or cells[-5:] in NUMBERED_HEADINGS):
            columns = columns or _headed_columns(row, path, line)
            continue
        # A name with spaces, in a file that is split at spaces, takes up several cells.
        name_cells = len(cells) - width if width else _leading_text(cells)
        try:
            values = [float(cell.replace(",", ".")) for cell in cells[name_cells:]]
            if name_cells < 1 or len(values) not in (10, 11) or not all(abs(value) < 1e9 for value in values):
                raise ValueError
            if name_cells > 1 and _leading_text(cells) != name_cells:
                raise ValueError
        except ValueError:
            wanted = f"a name and {width or 10} numbers"
            raise InputError(f"{path}, line {line}: expected {wanted}, not {' '.join(cells):.120}") from None
        width = len(values)
        names.append(" ".join(cells[:name_cells]))
        numbers.extend(values)
    if not names:
        raise InputError(f"{path} holds no landmarks: each line needs an image's name and five x y pairs")
    return names, _as_points(np.reshape(numbers, (-1, width)), path)


def write_landmarks(path: Path, rows: Iterable[tuple[str, Points]]) -> None:
    with atomic_path(path) as partial, partial.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, delimiter="\t", lineterminator="\n")
        writer.writerow(HEADINGS)
        # With ./ in front, a spreadsheet takes no name for a formula, nor this reader one for a comment.
        writer.writerows(
            [name if name[0].isalnum() else f"./{name}", *points.ravel().tolist()] for name, points in rows
        )


def _headed_columns(row: list[str], path: Path, line: int) -> list[int] | None:
    """Where the name and the ten numbers are, if our own headings stand in another order or among others."""
    headings = [NAME_HEADINGS.sub("name", cell.lower()) for cell in row]
    if any(headings.count(heading) != 1 for heading in HEADINGS) or headings == HEADINGS:
        return None
    # In a file that is split at spaces, a name or a heading may take up several cells.
    if any(len(cells) != len(row) for number, cells in read_rows(path, " ") if number > line):
        return None
    return list(map(headings.index, HEADINGS))


def _leading_text(cells: list[str]) -> int:
    """How many cells come before the run of numbers that ends the row. The first is always the name's."""
    return next((count for count in range(len(cells), 1, -1) if not _is_number(cells[count - 1])), 1)


def _is_number(cell: str) -> bool:
    try:
        float(cell.replace(",", "."))
    except ValueError:
        return False
    return True


def _as_points(table: Points, path: Path) -> Points:
    """Of the ways to read ten columns as five points, only the right one gives faces."""
    tens = [table[:, first : first + 10] for first in range(table.shape[1] - 9)]
    layouts = [points for ten in tens for points in (ten.reshape(-1, 5, 2), ten.reshape(-1, 2, 5).transpose(0, 2, 1))]
    best = min(layouts, key=_misfit)
    if not forms_faces(best):
        raise InputError(
            f"the points in {path} do not form faces. They must be x and y of the image-left eye, the other eye, "
            "the nose, the image-left mouth corner and the other"
        )
    return best


def forms_faces(points: Points) -> bool:
    return _misfit(points) <= 0.35 * EYE_DISTANCE


def _misfit(points: Points) -> float:
    """The typical distance from the template after alignment, in crop pixels."""
    sample = points[:: len(points) // 1000 + 1]
    with np.errstate(all="ignore"):
        errors = np.linalg.norm(transform(sample, fit_similarity(sample)) - TEMPLATE, axis=2).mean(axis=1)
    return float(np.median(np.nan_to_num(errors, nan=EYE_DISTANCE, posinf=EYE_DISTANCE)))


def _index(path: Path, keys: list[str], points: Points) -> dict[str, int]:
    rows: dict[str, int] = {}
    for row, key in enumerate(keys):
        if rows.setdefault(key, row) != row and not np.array_equal(points[rows[key]], points[row]):
            raise InputError(f"{path} gives two different sets of landmarks for {key}")
    return rows


def _key(name: str) -> str:
    """`PERSON/IMAGE`, whatever folders wrap it."""
    return "/".join(_plain(name).split("/")[-2:])


def _plain(name: str) -> str:
    """With forward slashes, and its suffix in lower case."""
    name = unicodedata.normalize("NFC", name).replace("\\", "/").removeprefix("./")
    stem, dot, suffix = name.rpartition(".")
    return stem + dot + suffix.lower() if dot else name


def _row_of(key: str, rows: dict[str, int]) -> int:
    """VGGFace2's names have no suffix."""
    return rows.get(key, rows.get(key.rpartition(".")[0], -1) if key.endswith(IMAGE_SUFFIXES) else -1)
