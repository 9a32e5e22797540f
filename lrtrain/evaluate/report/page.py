"""`write_report`: files of scores in, one page out. It has no script and loads nothing."""

from collections.abc import Iterator, Sequence
from pathlib import Path, PurePath
from typing import NamedTuple

import jinja2

from lrdata import __version__
from lrdata.errors import InputError, printable
from lrdata.files import write_bytes
from lrtrain.arguments import spare_other_files
from lrtrain.evaluate import wording
from lrtrain.evaluate.cem import INPUTS, cem
from lrtrain.evaluate.differences import Standing, paired_difference
from lrtrain.evaluate.names import TITLES
from lrtrain.evaluate.report import charts
from lrtrain.evaluate.report.published import Published, published
from lrtrain.evaluate.results import Curve, Figure, Result, read_scores

MOST_MODELS = 64
#: Fewer people could all gain alike by chance, and so give an interval of no width.
FEWEST_PAIRED = 10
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
    standings: list[Standing]


def write_report(
    scores: Sequence[str | Path],
    out: str | Path = "report.html",
    with_published: bool = True,
    runs: Sequence[str | Path] = (),
) -> list[Standing]:
    """Compare the models in files that `lrtrain eval --json` wrote, and look inside the students in `runs`.

    Gives their main figures, with each one's gain in rank-1 over the first, if the two were scored in the same way.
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
        finalize=lambda value: printable(value) if type(value) is str else value,
    )
    sections = [_section(known, title, same, with_published) for (known, title), same in entries.items()]
    standings = [standing for section in sections for standing in section.standings]
    models = [(label, file.model, cem(file.benchmarks)) for label, file in zip(labels, files, strict=True)]
    has_cem = any(combined.inputs for *_, combined in models)
    page = environment.get_template("page.html").render(
        version=__version__,
        models=models,
        cem_inputs=INPUTS if has_cem else {},
        published_cem=published("cem", ["whole"]) if with_published and has_cem else [],
        any_published=with_published and (has_cem or any(section.published for section in sections)),
        sections=sections,
        gains=[standing for standing in standings if standing.gain],
        drawings=_drawings(runs),
        wording=wording,
        frame=charts,
    )
    write_bytes(Path(out), page.encode())
    return standings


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
    charted, standings = list(_charts(entries)), list(_standings(title, entries))
    return Section(title, entries, figures, theirs, _differences(results), charted, standings)


def _differences(results: list[Result]) -> list[str]:
    return [what for what, read in COMPARED.items() if len(set(map(repr, filter(None, map(read, results))))) > 1]


def _standings(title: str, entries: list[Entry]) -> Iterator[Standing]:
    """Of the headline, and of each figure that can be paired."""
    first = entries[0].result
    for place, (name, baseline) in enumerate(first.figures.items()):
        people = _people(baseline)
        for _, label, result in entries if place == 0 or people else ():
            if figure := result.figures.get(name):
                # The same images may have been filed under other people.
                pairs = result is not first and len(people) >= FEWEST_PAIRED and _people(figure) == people
                gain = paired_difference([figure], [baseline]) if pairs and not _differences([first, result]) else None
                yield Standing(title, name, label, figure, gain)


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
