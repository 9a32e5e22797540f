"""Results as text, for the terminal and the report."""

from rich.console import Group
from rich.table import Column, Table

from lrdata.errors import printable
from lrtrain.evaluate.differences import Standing
from lrtrain.evaluate.results import Cem, Figure, Result

GAINS = (
    "A gain is in points over the first model, paired by person. Its 95% interval allows for the choice of people, "
    "not for the luck of training."
)


def as_cell(text: str) -> str:
    """So that a spreadsheet takes no name for a formula."""
    return f"'{printable(text)}" if text.lstrip().startswith(("=", "+", "-", "@")) else printable(text)


def percent(figure: Figure) -> str:
    return f"{100 * figure.value:.2f}" + ("" if figure.std is None else f" ± {100 * figure.std:.2f}")


def interval(figure: Figure) -> str:
    return "{:.2f} to {:.2f}".format(*(100 * bound for bound in figure.interval)) if figure.interval else ""


def conditions(result: Result) -> str:
    """What must be equal for two results to be compared, besides the images."""
    methods = " and ".join(dict.fromkeys(images.alignment for images in result.images.values()))
    parts = f"protocol {result.protocol}", result.rule, methods and f"alignment: {methods}"
    registered = f"registered on {result.registration}x{result.registration}" if result.registration else ""
    restored = f"restored by {result.restoration}" if result.restoration else ""
    return "; ".join([*filter(None, [*parts, registered, restored]), "mirrored" if result.mirror else "not mirrored"])


def as_table(name: str, result: Result) -> Group:
    table = Table("figure", "%", "95% interval")
    for title, figure in result.figures.items():
        table.add_row(title, percent(figure), interval(figure))
    counts = ", ".join(f"{part} {count:,}" for part, count in result.counts.items())
    heading = [f"{name}: {counts}", conditions(result)]
    return Group("", *map(printable, heading), table, *(printable(f"Note: {note}") for note in result.notes))


def standings_table(standings: list[Standing]) -> Table:
    paired = any(standing.gain for standing in standings)
    headings = ["figure", "model", "%", "gain" if paired else "95% interval"]
    columns = (Column(heading, overflow="fold") for heading in headings)
    table, previous = Table(*columns, caption=GAINS * paired, caption_justify="left"), ""
    for benchmark, name, model, figure, gain in standings:
        title, last = f"{benchmark} {name}", f"{gain}: {gain.verdict}" if gain else "" if paired else interval(figure)
        table.add_row(printable(title) * (title != previous), printable(model), percent(figure), last)
        previous = title
    return table


def cem_lines(cem: Cem) -> list[str]:
    if cem.value is None:
        return [f"No CEM: it lacks {', '.join(cem.missing)}."]
    inputs = ", ".join(f"{name} {100 * value:.2f}" for name, value in cem.inputs.items())
    return [f"CEM {100 * cem.value:.2f}, from {inputs}", *(printable(f"Note: {note}") for note in cem.notes)]
