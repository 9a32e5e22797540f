"""Pairs of images in ten folds: a `.bin`, LFW's `pairs.txt`, or a user's own list."""

import os
import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from itertools import takewhile
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from lrdata.align.groups import ImageGroup
from lrdata.align.landmarks import parse_landmarks, with_landmarks
from lrdata.errors import InputError
from lrdata.layouts.search import Layout, first_existing
from lrdata.randomness import Integers
from lrdata.sources.naming import IMAGE_SUFFIXES
from lrdata.tables import read_rows, whole_number
from lrtrain.evaluate.bin_files import Pairs
from lrtrain.evaluate.figures import Measured
from lrtrain.evaluate.matching import squared_distances, thresholds_for
from lrtrain.evaluate.metrics import FOLDS, roc
from lrtrain.evaluate.sets.base import Benchmark, Embeddings, numbered

LIST_SUFFIXES = (".txt", ".csv", ".tsv")
LFW = Layout("LFW", ("pairs.txt",))
#: Where the people's folders may be, beside `pairs.txt`. The landmark file fits only the first two.
LFW_FOLDERS = (".", "lfw", "lfw_funneled", "lfw-deepfunneled")
OFFICIAL_PAIRS = {"lfw": 6000, "cfp_fp": 7000, "agedb_30": 6000, "calfw": 6000, "cplfw": 6000}
LABELS = {
    **dict.fromkeys(("1", "true", "yes", "y", "same", "genuine", "match"), True),
    **dict.fromkeys(("0", "-1", "false", "no", "n", "different", "impostor", "mismatch"), False),
}
IS_PROBE = {"first": False, "gallery": False, "second": True, "probe": True}
LABEL_HEADINGS = re.compile(r"(is[ _]?)?(same|match|genuine)([ _]?person)?|label|target", re.IGNORECASE)


def from_encoded(pairs: Pairs, origin: Path) -> Benchmark:
    firsts: dict[bytes, int] = {}  # Many pairs share an image.
    numbers = [firsts.setdefault(image, number) for number, image in enumerate(pairs.images)]
    group = ImageGroup(origin, [f"image {number}" for number in firsts.values()], "aligned", encoded=list(firsts))
    return _benchmark(group, np.unique(numbers, return_inverse=True)[1], pairs.same, origin)


def from_list(path: Path, folder: Path | None = None) -> Benchmark:
    """Rows of two images and whether they show one person, or LFW's rows. Images are in `folder`, or beside it."""
    rows = list(read_rows(path, " "))
    own = any(_is_image(cell) for _, cells in rows[:50] for cell in cells)
    headings = _headings(cells for _, cells in rows) if own else []
    read_row, swap = partial(_own_row, _label_column(headings)) if own else _lfw_row, _probe_comes_first(headings)
    names: list[str] = []
    same = []
    for line, cells in rows:
        if pair := read_row(cells):
            names += pair[1::-1] if swap else pair[:2]
            same.append(pair[2])
        elif same or any(map(_is_image, cells)):  # Titles, headings and counts come before the first pair.
            wanted = (
                "two images and 1 or 0 (in a column headed `same`, if there are others)"
                if own
                else "`name i j` or `name i name j`"
            )
            raise InputError(f"{path}, line {line}: expected {wanted}, not {' '.join(cells):.120}")
    if not same:
        raise InputError(f"{path} lists no pairs: each line needs two images' file names, and 1 or 0")
    distinct = list(dict.fromkeys(names))
    folder = folder or path.parent
    group, files = (
        (ImageGroup(folder, [_on_disk(folder, name) for name in distinct]), [])
        if own
        else _lfw_images(folder, distinct)
    )
    if absent := [number for number in range(len(group)) if not os.path.isfile(group.path(number))]:  # noqa: PTH113
        raise InputError(f"{path}: expected {group.path(absent[0])}; absent: {len(absent):,} of {len(group):,}")
    return replace(_benchmark(group, numbered(names)[0], np.array(same), path), files=[path, *files])


def _benchmark(group: ImageGroup, rows: Integers, same: NDArray[np.bool_], origin: Path) -> Benchmark:
    if len(same) < FOLDS:
        raise InputError(f"{origin} has {len(same)} pairs, too few for {FOLDS} folds")
    both_kinds = same.any() and not same.all()

    def measure(embedded: Embeddings) -> Measured:
        measured, faces = Measured(), embedded["images"].faces
        distances = squared_distances(faces, rows.reshape(-1, 2))
        measured.add_accuracy(distances, same, thresholds_for(faces, distances))
        if both_kinds:
            measured.add_verification(roc(-distances[same], [-distances[~same]]))
        return measured

    counts = {"pairs": len(same), "genuine pairs": int(same.sum())}
    notes = [] if both_kinds else ["the pairs are all of one kind, so the accuracy says little and there is no ROC"]
    if copies := np.count_nonzero(rows[::2] == rows[1::2]):
        notes.append(f"{copies:,} of the pairs are an image and itself")
    return Benchmark({"images": group}, measure, "ten contiguous folds", counts=counts, notes=notes)


def _is_image(cell: str) -> bool:
    return cell.lower().endswith(IMAGE_SUFFIXES)


def _on_disk(folder: Path, name: str) -> str:
    """macOS and other systems spell an accented letter differently."""
    forms = (name, unicodedata.normalize("NFC", name), unicodedata.normalize("NFD", name))
    return next((form for form in forms if name.isascii() or os.path.isfile(folder / form)), name)  # noqa: PTH113


def _headings(rows: Iterable[list[str]]) -> list[str]:
    return (list(takewhile(lambda cells: not any(map(_is_image, cells)), rows)) or [[]])[-1]


def _label_column(headings: list[str]) -> int | None:
    """The column that the headings call the label, if just one is."""
    columns = [column for column, cell in enumerate(headings) if LABEL_HEADINGS.fullmatch(cell)]
    return columns[0] if len(columns) == 1 else None


def _probe_comes_first(headings: list[str]) -> bool:
    return [IS_PROBE[cell.lower()] for cell in headings if cell.lower() in IS_PROBE] == [True, False]


def _own_row(label_column: int | None, cells: Sequence[str]) -> tuple[str, str, bool] | None:
    """The label is the one cell besides the images. Among several, it needs a heading."""
    images = [cell.replace("\\", "/") for cell in cells if _is_image(cell)]
    others = [cell for cell in cells if cell and not _is_image(cell)]
    if label_column is not None and len(cells) > 3:
        others = list(cells[label_column:][:1])
    if len(images) != 2 or len(others) != 1:
        return None
    same = LABELS.get(others[0].lower(), LABELS.get(str(whole_number(others[0]))))
    return None if same is None else (images[0], images[1], same)


def _lfw_row(row: Sequence[str]) -> tuple[str, str, bool] | None:
    cells = list(filter(None, row))
    if len(cells) not in (3, 4):
        return None
    sides = [(cells[0], whole_number(cells[1])), (cells[0] if len(cells) == 3 else cells[2], whole_number(cells[-1]))]
    if not all(number for _, number in sides):
        return None
    first, second = (f"{name}/{name}_{number:04}.jpg" for name, number in sides)
    return first, second, len(cells) == 3


def _lfw_images(folder: Path, names: list[str]) -> tuple[ImageGroup, list[Path]]:
    person = names[0].partition("/")[0]
    root = LFW.expect(*(folder / inner / person for inner in LFW_FOLDERS)).parent
    marks = first_existing(root / "lfw_landmark.txt", root.absolute().parent / "lfw_landmark.txt")
    if not marks or "funneled" in root.absolute().name:
        return ImageGroup(root, names), []
    return with_landmarks({"": ImageGroup(root, names)}, marks, *parse_landmarks(marks))[""], [marks]
