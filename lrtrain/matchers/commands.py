"""The commands that fit the classical matchers, and repeat the experiment on alignment."""

from pathlib import Path
from typing import Annotated

from rich.table import Column, Table
from typer import Argument, Option, Typer

import lrtrain
from lrdata.errors import InputError, printable
from lrdata.terminal import TerminalReporter, console, explains_failures
from lrtrain.arguments import Device

Shards = Annotated[Path, Option(help="The shards whose HR crops the matchers are fitted on.")]


@explains_failures
def fit(
    matcher: Annotated[str, Argument(help="pca, lbp, mixres, clpm or dsr.")],
    out: Annotated[Path, Option(help="The .safetensors to write.")],
    shards: Shards = Path("shards"),
    ipd: Annotated[list[float] | None, Option(help="Each resolution to fit for.", show_default="5 to 28")] = None,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace it if it exists.")] = False,
) -> None:
    """Fit one of the classical matchers, which `lrtrain eval` then takes as a model."""
    lrtrain.fit_matcher(matcher, shards, out, ipd, overwrite, reporter := TerminalReporter())
    reporter.say(f"Wrote {out}")


@explains_failures
def alignment(
    src: Annotated[str, Option(help="Photos of people who are not in the shards, with a folder for each.")],
    out: Annotated[Path, Option(help="The folder for the probes, the matchers, the table and the plot.")],
    shards: Shards = Path("shards"),
    model: Annotated[list[str] | None, Option(metavar="NAME=MODEL", help="A network to score as well.")] = None,
    ipd: Annotated[list[float] | None, Option(help="Each resolution.", show_default="5 to 20")] = None,
    landmarks: Annotated[Path | None, Option(help="Five landmarks for each photo.")] = None,
    detector: Annotated[str | None, Option(help="As for lrdata probes.", show_default="yunet")] = None,
    device: Device = "auto",
) -> None:
    """Compare aligning before down-sampling, after it, and by score, for each matcher (Peng et al., 2019)."""

    named = {text.partition("=")[0]: text.partition("=")[2] or text for text in model or []}
    if len(named) < len(model or []):
        raise InputError("two models have the same name")
    models, reporter = {name: lrtrain.load_model(path, device) for name, path in named.items()}, TerminalReporter()
    found = lrtrain.compare_alignments(src, shards, out, models, ipd, reporter, landmarks=landmarks, detector=detector)
    headings, *rows = found.rows()
    columns = (Column(heading, no_wrap=place == 1, overflow="fold") for place, heading in enumerate(headings))
    table = Table(*columns, title="Verification rate at FAR 0.1, %")
    for row in rows:
        table.add_row(*map(printable, row))
    console().print(table, soft_wrap=False)
    reporter.say(f"Wrote {out / 'table.csv'} and {out / 'plot.png'}")


def add_to(app: Typer) -> None:
    app.command()(fit)
    app.command()(alignment)
