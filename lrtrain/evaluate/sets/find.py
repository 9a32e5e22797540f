"""From a name and a path to the reader for them, and from a folder to the benchmarks that are in it."""

import os
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

from lrdata.errors import InputError, unknown
from lrdata.files import user_path
from lrdata.layouts.cox import COX
from lrdata.layouts.scface import SCFACE
from lrdata.layouts.search import Layout, first_existing, levels
from lrdata.layouts.tight_crops import ALIGNED_FOLDER, ALIGNED_TINYFACE, SURVFACE, TINYFACE
from lrdata.sources.find import data_root
from lrtrain.evaluate.bin_files import read_bin
from lrtrain.evaluate.names import HR_SETS, TITLES, standard_name
from lrtrain.evaluate.sets import cox, folders, ijb, pairs, probes, scface, survface, tinyface
from lrtrain.evaluate.sets.base import Benchmark, ScoreOptions

#: A file or a folder; a gallery folder and a probe folder; or nothing, to look under `$LRDATA_ROOT`.
Place = str | Path | tuple[str | Path, str | Path] | None

#: Generated, so they need no path. The value says whether the probes are LR.
TOY_BENCHMARKS = {"toy-hr": False, "toy-lr": True}
SETS: dict[str, tuple[Layout, Callable[[Path, ScoreOptions], Benchmark]]] = {
    "scface": (SCFACE, scface.read),
    "cox": (COX, cox.read),
    "tinyface": (TINYFACE, tinyface.read),
    "tinyface-aligned": (ALIGNED_TINYFACE, tinyface.read_aligned),
    "survface": (SURVFACE, survface.read),
    **{name: (layout, partial(ijb.read, name)) for name, layout in ijb.LAYOUTS.items()},
}


def find_benchmarks(root: str | Path, required: bool = True) -> dict[str, Path]:
    """The published benchmarks in a folder, to three levels down. Of two copies, the shallower or earlier is taken."""
    root = user_path(root)
    found: dict[str, Path] = {}
    lfw_folders = []
    for level in levels(root):
        for folder in level:
            for name, (layout, _) in SETS.items():
                if name not in found and layout.is_at(folder):
                    found[name] = folder
            for name in HR_SETS:
                if name not in found and os.path.isfile(folder / f"{name}.bin"):  # noqa: PTH113 (as in Layout)
                    found[name] = folder / f"{name}.bin"
            if pairs.LFW.is_at(folder) and _is_lfw(folder):
                lfw_folders.append(folder)
    if lfw_folders:
        found.setdefault("lfw", lfw_folders[0])
    if required and not found:
        example = next(root.glob("*.bin"), "PATH")
        raise InputError(
            f"no published benchmark is in {root}. Expected files such as lfw.bin, or the folders of "
            f"{', '.join(layout.title for layout, _ in SETS.values())}. Give one of your own as NAME={example}; "
            "from a folder for each person, `lrdata probes` makes one"
        )
    return {name: found[name] for name in TITLES if name in found}


def read_benchmark(name: str, place: Place, options: ScoreOptions) -> tuple[str | None, Benchmark]:
    """Which published benchmark it is, if any, and the benchmark."""
    if isinstance(place, tuple):
        return None, folders.from_folders(*map(user_path, place))
    if not place and name in TOY_BENCHMARKS:
        from lrtrain.evaluate.toy import toy_pairs  # Only these need Numba.

        return None, pairs.from_encoded(toy_pairs(TOY_BENCHMARKS[name]), Path(name))
    standard = standard_name(name)
    if not place and not standard:
        choices = unknown("benchmark", name, [*TITLES, *TOY_BENCHMARKS])
        raise InputError(f"give the benchmark {name} as NAME=PATH, or name a folder of benchmarks; {choices}")
    path = user_path(place) if place else data_root()
    if not path.exists():
        raise InputError(f"there is no {path}, for the benchmark {name}" + "; give it as NAME=PATH" * (not place))
    if not path.is_dir():
        return _read_pairs(standard, path)
    if probes.PROBES.is_at(path):
        return None, probes.read(path, options)
    if standard in HR_SETS:
        return _read_pairs(standard, *_pairs_file(standard, path))
    if path.name == ALIGNED_FOLDER:
        standard = "tinyface-aligned"
    if not standard:
        if folders.OWN.is_at(path):
            return None, folders.read(path)
        if pairs.LFW.is_at(path):
            return _read_pairs(None, path / "pairs.txt")
        standard = _only_set(name, path)
    return standard, SETS[standard][1](path, options)


def _read_pairs(standard: str | None, path: Path, images: Path | None = None) -> tuple[str | None, Benchmark]:
    if path.suffix.lower() in pairs.LIST_SUFFIXES:
        benchmark = pairs.from_list(path, images)
    else:
        benchmark = replace(pairs.from_encoded(read_bin(path), path), files=[path])
    if standard not in HR_SETS:
        return None, benchmark
    return standard, replace(benchmark, official={"pairs": pairs.OFFICIAL_PAIRS[standard]})


def _pairs_file(name: str, folder: Path) -> tuple[Path, Path]:
    """The `.bin` or the list, and the folder of the list's images."""
    layout = Layout(TITLES[name], (f"{name}.bin", "pairs.txt") if name == "lfw" else (f"{name}.bin",))
    beside = folder.absolute().parent / "pairs.txt"  # It is a download of its own.
    if name == "lfw" and not layout.is_at(folder) and beside.exists():
        return beside, folder
    if name == "lfw" and not layout.is_at(folder):  # Another set's pairs.txt may lie below.
        found = find_benchmarks(folder, required=False).get(name)
        if not found:
            raise InputError(f"LFW is not in {folder}: expected lfw.bin there, or pairs.txt beside a folder lfw")
        return (found / "pairs.txt", found) if found.is_dir() else (found, found.parent)
    home = layout.find(folder)
    return layout.expect(*(home / sign for sign in layout.signs)), home


def _is_lfw(folder: Path) -> bool:
    """Other sets have a `pairs.txt` too."""
    return "lfw" in folder.absolute().name.lower().replace("-", "_").split("_") or bool(
        first_existing(*(folder / name for name in pairs.LFW_FOLDERS[1:]))
    )


def _only_set(name: str, path: Path) -> str:
    found = [standard for standard, (layout, _) in SETS.items() if layout.places(path)]
    if len(found) > 1:
        raise InputError(f"{path} holds {' and '.join(found)}; use one of those as the name, or give only the folder")
    if not found:
        raise InputError(
            f"cannot tell what the benchmark {name} is: expected gallery/ and probes/ in {path}, or pairs.txt, "
            f"or the folders of {', '.join(SETS)}. From a folder for each person, `lrdata probes` makes a benchmark"
        )
    return found[0]
