"""A sweep's finished runs as one table, for the terminal, a spreadsheet and a paper."""

import csv
import io
import statistics
from dataclasses import dataclass

from rich.table import Column, Table

from lrdata.errors import InputError, printable, unknown
from lrdata.files import write_bytes
from lrtrain.cluster.chains import SCORES
from lrtrain.evaluate.differences import Difference, paired_difference
from lrtrain.evaluate.results import Figure, Result, read_scores
from lrtrain.evaluate.wording import as_cell
from lrtrain.sweep.plan import Sweep
from lrtrain.sweep.tasks import finished

CSV_FILE, LATEX_FILE = "summary.csv", "summary.tex"
LEGEND = (
    "In percent: the mean, ± the standard deviation over seeds. Beneath, the paired difference and its 95% interval, "
    "from the seeds that both rows have. With one seed, it allows only for the choice of people."
)
_LATEX = str.maketrans(
    {letter: f"\\{letter}" for letter in "&%$#_{}"}
    | {letter: f"{{{letter}}}" for letter in "[*"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "±": r"$\pm$"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}"}
)

Runs = dict[int, dict[str, Result]]


@dataclass(frozen=True)
class Cell:
    #: For each seed.
    values: list[float]
    difference: Difference | None

    @property
    def mean(self) -> float:
        return statistics.fmean(self.values)

    @property
    def spread(self) -> float | None:
        return statistics.stdev(self.values) if len(self.values) > 1 else None

    def lines(self) -> tuple[str, str]:
        spread = "" if self.spread is None else f" ± {100 * self.spread:.1f}"
        return f"{100 * self.mean:.1f}{spread}", str(self.difference or "")


@dataclass(frozen=True)
class Summary:
    #: For each row that has a finished run, a cell under each heading.
    cells: dict[str, dict[str, Cell]]
    against: dict[str, str]
    unfinished: int

    def as_table(self) -> Table:
        headings, *rows = self._rows()
        table = Table(
            *(Column(printable(each), overflow="fold") for each in headings), caption=LEGEND, caption_justify="left"
        )
        for first, second in zip(rows[::2], rows[1::2], strict=True):
            table.add_row(*(f"{printable(a)}\n{printable(b)}".strip() for a, b in zip(first, second, strict=True)))
        return table

    def as_csv(self) -> str:
        writer = csv.writer(text := io.StringIO())
        writer.writerow(["row", "figure", "seeds", "mean", "sd", "against", "difference", "low", "high", "over"])
        for row, cells in self.cells.items():
            for heading, cell in cells.items():
                gap = cell.difference
                numbers = [cell.mean, cell.spread, gap and gap.value, *((gap and gap.interval) or (None, None))]
                mean, sd, *gaps = ("" if each is None else round(100 * each, 3) for each in numbers)
                other, over = (as_cell(self.against[row]), gap.over) if gap else ("", "")
                writer.writerow([as_cell(row), as_cell(heading), len(cell.values), mean, sd, other, *gaps, over])
        return text.getvalue()

    def as_latex(self) -> str:
        rows = [row for row in self._rows() if any(row)]
        headings, *body = (" & ".join(printable(text).translate(_LATEX) for text in row) + r" \\" for row in rows)
        opening = [f"% Needs booktabs. {LEGEND}", rf"\begin{{tabular}}{{l{'r' * (len(rows[0]) - 1)}}}", r"\toprule"]
        return "\n".join([*opening, headings, r"\midrule", *body, r"\bottomrule", r"\end{tabular}", ""])

    def _rows(self) -> list[list[str]]:
        """The headings, then two lines for each row."""
        rows = [["row", "seeds", *next(iter(self.cells.values()), ())]]
        for row, cells in self.cells.items():
            values, gaps = zip(*(cell.lines() for cell in cells.values()), strict=True)
            rows.append([row, str(len(next(iter(cells.values())).values)), *values])
            rows.append([f"vs {self.against[row]}" * any(gaps), "", *gaps])
        return rows


def summarise(plan: Sweep) -> Summary:
    """Write `summary.csv` and `summary.tex` from the runs that are done."""
    runs: dict[str, Runs] = {}
    for task in finished(plan.tasks):
        runs.setdefault(task.row, {})[task.config.seed] = read_scores(task.config.out / SCORES).benchmarks
    some = next((results for seeds in runs.values() for results in seeds.values()), {})
    columns = plan.figures or {
        f"{name} {figure}": (name, figure) for name, result in some.items() for figure in list(result.figures)[:1]
    }
    cells = {
        row: {
            heading: _cell(seeds, {} if plan.against[row] == row else runs.get(plan.against[row], {}), *column)
            for heading, column in columns.items()
        }
        for row, seeds in runs.items()
    }
    summary = Summary(cells, plan.against, len(plan.tasks) - sum(map(len, runs.values())))
    if cells:
        write_bytes(plan.out / CSV_FILE, summary.as_csv().encode())
        write_bytes(plan.out / LATEX_FILE, summary.as_latex().encode())
    return summary


def _cell(ours: Runs, theirs: Runs, benchmark: str, name: str) -> Cell:
    def figures(runs: Runs, seeds: list[int]) -> list[Figure]:
        results = [runs[seed][benchmark] for seed in seeds]
        for result in (result for result in results if name not in result.figures):
            raise InputError(f"figures, for {benchmark}: {unknown('figure', name, result.figures)}")
        return [result.figures[name] for result in results]

    if len({repr(results[benchmark].images) for results in (*ours.values(), *theirs.values())}) > 1:
        raise InputError(f"the images of {benchmark} changed between runs; delete their {SCORES} to score them again")
    shared = [seed for seed in ours if seed in theirs]
    difference = paired_difference(figures(ours, shared), figures(theirs, shared)) if shared else None
    return Cell([figure.value for figure in figures(ours, list(ours))], difference)
