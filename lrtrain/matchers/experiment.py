"""`compare_alignments`: Peng et al.'s experiment, on any labelled photos."""

import csv
import io
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from PIL import Image

import lrdata
from lrdata.errors import InputError
from lrdata.files import sha256, write_bytes
from lrdata.pictures import against_ipd, as_picture, check_picture_path, new_figure, save_picture
from lrdata.probes.manifest import MANIFEST
from lrdata.progress import SILENT, Reporter
from lrdata.settings import check
from lrtrain.evaluate.benchmarks import score
from lrtrain.evaluate.results import Figure, ModelRecord, Result, Scores, read_scores, write_scores
from lrtrain.evaluate.sets.probes import level_name
from lrtrain.evaluate.wording import as_cell
from lrtrain.matchers.fit import Fitter
from lrtrain.matchers.matcher import TITLES, Description
from lrtrain.models.recogniser import Recogniser
from lrtrain.models.store import load_model

IPDS = (5, 7, 10, 14, 20)
FIGURE = "TAR@FAR=0.1"
#: Each setting's set of probes, and whether they are registered.
SETTINGS = {"ADS": ("ads", False), "DSA": ("dsa", False), "DSA, registered": ("dsa", True)}
PANELS_ACROSS = 4


@dataclass(frozen=True)
class Alignments:
    ipds: list[float]
    #: For each method and setting, the verification rate at FAR 0.1 at each IPD.
    rates: dict[str, dict[str, list[Figure]]]

    def rows(self) -> list[list[str]]:
        """In percent, under a row of headings."""
        return [["method", "setting", *map(level_name, self.ipds)]] + [
            [method, setting, *(f"{100 * figure.value:.1f}" for figure in figures)]
            for method, settings in self.rates.items()
            for setting, figures in settings.items()
        ]

    def plot(self) -> Image.Image:
        down = len(self.rates) // PANELS_ACROSS + 1
        figure = new_figure(3 * PANELS_ACROSS, 2.8 * down)
        panels = figure.subplots(down, PANELS_ACROSS, sharey=True, squeeze=False).ravel()
        for axes, (method, settings) in zip(panels, self.rates.items(), strict=False):
            for (setting, figures), style in zip(settings.items(), ("o--", "s-", "^-"), strict=True):
                axes.plot(self.ipds, [100 * each.value for each in figures], style, label=setting)
                bounds = zip(*(each.interval or (each.value,) * 2 for each in figures), strict=True)
                axes.fill_between(self.ipds, *([100 * bound for bound in side] for side in bounds), alpha=0.12)
            axes.set_title(method, parse_math=False)
            against_ipd(axes, self.ipds)
        for axes in panels[len(self.rates) :]:
            axes.set_axis_off()
        panels[-1].legend(*panels[0].get_legend_handles_labels(), loc="center", title="with 95% intervals")
        figure.supylabel("verification rate at FAR 0.1, %")
        return as_picture(figure)


def compare_alignments(
    src: str | Path,
    shards: str | Path,
    out: str | Path,
    models: Mapping[str, Recogniser] | None = None,
    ipd: Sequence[float] | None = None,
    reporter: Reporter = SILENT,
    **options: Any,
) -> Alignments:
    """Fit the five matchers on `shards`, and score them and `models` on probes made from `src`, in each setting.

    `options` go to `lrdata.make_probes`. Run it again to finish an interrupted experiment.
    """
    out, models = Path(out), models or {}
    ipds = check(Description, {"kind": "pca", "ipds": sorted({round(each, 2) for each in ipd or IPDS})}, "--ipd").ipds
    if taken := models.keys() & TITLES.values():
        raise InputError(f"the name {taken.pop()} is a matcher's; call the model something else")
    check_picture_path(out / "plot.png")
    fitter, methods = Fitter(shards, reporter), {}
    for mode in ("ads", "dsa"):
        lrdata.make_probes(src, out / mode, ipds, mode=mode, reporter=reporter, **options)
    for kind, title in TITLES.items():
        fitter.write(Description(kind=kind, ipds=ipds), file := out / "matchers" / f"{kind}.safetensors")
        methods[title] = load_model(file)
    rates: dict[str, dict[str, list[Figure]]] = {}
    for method, model in {**methods, **models}.items():
        for setting, (mode, registered) in SETTINGS.items():
            # The paper, too, spares its network the larger grid.
            result = _scored(model, out, mode, (3 if model.embedding_size else 5) if registered else None, reporter)
            figures = [result.figures.get(f"{level_name(each)} {FIGURE}") for each in ipds]
            if not all(figures):
                raise InputError(f"{src} has too few photos to measure a false accept rate of 0.1")
            rates.setdefault(method, {})[setting] = list(filter(None, figures))
    alignments, table = Alignments(ipds, rates), io.StringIO()
    csv.writer(table).writerows(map(as_cell, row) for row in alignments.rows())
    write_bytes(out / "table.csv", table.getvalue().encode())
    save_picture(alignments.plot(), out / "plot.png")
    return alignments


def _scored(model: Recogniser, out: Path, mode: str, grid: int | None, reporter: Reporter) -> Result:
    record = ModelRecord.of(model)
    assert model.origin
    file = out / "scores" / f"{record.sha256[:12]}-{model.origin.colour}-{mode}-{grid or 1}.json"
    with suppress(OSError, InputError, KeyError):
        if (before := read_scores(file).benchmarks[mode]).files[MANIFEST] == sha256(out / mode / MANIFEST):
            return before
    reporter.say(f"{record.summary}: {mode.upper()}" + f", registered on {grid}x{grid}" * bool(grid))
    results = score(model, {mode: out / mode}, reporter, registration=grid)
    write_scores(file, Scores(lrface=lrdata.__version__, model=record, benchmarks=results))
    return results[mode]
