"""`write_report`: files of scores in, one page out. It has no script and loads nothing."""

from collections.abc import Iterator, Sequence
from pathlib import Path, PurePath
from typing import NamedTuple

import jinja2

from lrdata import __version__
from lrdata.errors import InputError
from lrdata.files import write_bytes
from lrtrain.arguments import spare_other_files
from lrtrain.evaluate import wording
from lrtrain.evaluate.cem import INPUTS, cem
from lrtrain.evaluate.differences import Gain, paired_difference
from lrtrain.evaluate.names import TITLES
from lrtrain.evaluate.report import charts
from lrtrain.evaluate.report.published import Published, published
from lrtrain.evaluate.results import Curve, Figure, Result, read_scores

MOST_MODELS = 64
#: What may differ between two results of one benchmark, and how to read it from each.
COMPARED = {
    "protocol": lambda result: result.images and (result.protocol, result.rule),
    "mirroring": lambda result: (result.mirror,),
    "alignment": lambda result: [(images.alignment, images.aligned_by) for images in result.images.values()],
    "images": lambda result: [images.xxh128 for images in result.images.values()],
    "annotation files": lambda result: sorted(result.files.values()) or list(filter(None, [result.sha256])),
}


class Entry(NamedTuple):
    style: int
    label: str
    result: Result


class Section(NamedTuple):
    title: str
    entries: list[Entry]
    figures: list[str]
    published: list[Published]
    differences: list[str]
    charts: list[charts.Chart]
    gains: list[Gain]


def write_report(
    scores: Sequence[str | Path],
    out: str | Path = "report.html",
    with_published: bool = True,
    runs: Sequence[str | Path] = (),
) -> list[Gain]:
    """Compare the models in files that `lrtrain eval --json` wrote, and look inside the students in `runs`.

    Gives each one's gain in rank-1 over the first, where the two were scored in the same way.
    """
    if not 1 <= len(scores) <= MOST_MODELS:
        raise InputError(f"a report takes 1 to {MOST_MODELS} files of scores, not {len(scores):,}")
    if Path(out).suffix != ".html":
        raise InputError(f"{out} must end in .html")
    spare_other_files(Path(out), ".html")
    paths = list(map(Path, scores))
    files = list(map(read_scores, paths))
    labels = _labels([file.model.path for file in files], paths)
    entries: dict[tuple[str | None, str], list[Entry]] = {}
    for style, (label, file) in enumerate(zip(labels, files, strict=True)):
        for name, result in file.benchmarks.items():
            known = result.benchmark if result.benchmark in TITLES else None
            same = entries.setdefault((known, TITLES[known] if known else name), [])
            again = any(entry.style == style for entry in same)
            same.append(Entry(style, f"{label} ({name})" if again else label, result))
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("lrtrain.evaluate", "report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: wording.printable(value) if type(value) is str else value,
    )
    sections = [_section(known, title, same, with_published) for (known, title), same in entries.items()]
    gains, is_standard = [gain for section in sections for gain in section.gains], any(known for known, _ in entries)
    page = environment.get_template("page.html").render(
        version=__version__,
        models=[(label, file.model, cem(file.benchmarks)) for label, file in zip(labels, files, strict=True)],
        cem_inputs=INPUTS if is_standard else {},
        published_cem=published("cem", ["whole"]) if with_published and is_standard else [],
        sections=sections,
        gains=gains,
        drawings=_drawings(runs),
        wording=wording,
        frame=charts,
    )
    write_bytes(Path(out), page.encode())
    return gains


def _drawings(runs: Sequence[str | Path]) -> list[tuple[str, list[tuple[str, str, str]]]]:
    if not runs:
        return []
    from lrtrain.evaluate.report.drawings import draw_run  # It imports torch.

    return [(str(run), draw_run(Path(run))) for run in runs]


def _labels(models: list[str], files: list[Path]) -> list[str]:
    """The shortest names that tell the models apart."""
    runs = [path.parent.name if path.stem == "model" else path.stem for path in map(PurePath, models)]
    swept = ["/".join(PurePath(model).parts[-3:-1]) for model in models]
    for names in (runs, [file.stem for file in files], swept, list(map(str, files))):
        if len(set(names)) == len(names) and all(names):
            return names
    raise InputError("the same file of scores was given twice")


def _section(benchmark: str | None, title: str, entries: list[Entry], with_published: bool) -> Section:
    results = [entry.result for entry in entries]
    figures = list(dict.fromkeys(figure for result in results for figure in result.figures))
    theirs = published(benchmark, {result.protocol for result in results}) if with_published else []
    charted, gains = list(_charts(entries)), list(_gains(title, entries))
    return Section(title, entries, figures, theirs, _differences(results), charted, gains)


def _differences(results: list[Result]) -> list[str]:
    return [what for what, read in COMPARED.items() if len(set(map(repr, filter(None, map(read, results))))) > 1]


def _gains(title: str, entries: list[Entry]) -> Iterator[Gain]:
    (_, against, first), *others = entries
    for _, label, result in (entry for entry in others if not _differences([first, entry.result])):
        for name, figure in result.figures.items():
            # The same images may have been filed under other people.
            if name in first.figures and len(_people(figure)) > 1 and _people(figure) == _people(first.figures[name]):
                yield Gain(title, name, label, against, paired_difference([figure], [first.figures[name]]))


def _people(figure: Figure) -> list[int]:
    """How many probes each has."""
    return list(map(len, (figure.outcomes or "").split()))


def _charts(entries: list[Entry]) -> Iterator[charts.Chart]:
    curves: dict[tuple[str, str], list[tuple[int, str, Curve]]] = {}
    for style, label, result in entries:
        for curve in result.curves:
            if curve.points:
                curves.setdefault((curve.kind, curve.name), []).append((style, label, curve))
    for kind in charts.KINDS:
        yield from (charts.chart(lines) for (found, _), lines in curves.items() if found == kind)
