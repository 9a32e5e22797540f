"""The difference between two models or two rows of a sweep, with its 95% confidence interval."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np

from lrtrain.evaluate.results import Figure


class Difference(NamedTuple):
    value: float
    interval: tuple[float, float] | None
    #: What the interval allows for.
    over: Literal["seeds and people", "people", "seeds", ""]

    def __str__(self) -> str:
        """In points."""
        bounds = ", ".join(f"{100 * bound:+.1f}" for bound in self.interval or ())
        return f"{100 * self.value:+.1f}" + f" ({bounds})" * bool(bounds)

    @property
    def verdict(self) -> str:
        low, high = self.interval or (0, 0)
        return "better" if low > 0 else "worse" if high < 0 else "not clear"


class Standing(NamedTuple):
    """One model's figure."""

    benchmark: str
    name: str
    model: str
    figure: Figure
    #: Over the benchmark's first model, where the two can be paired.
    gain: Difference | None


def paired_difference(ours: Sequence[Figure], theirs: Sequence[Figure]) -> Difference:
    """The figures are of the same seeds, in order, on the same probes.

    The squared errors over seeds and over people add, with Welch's degrees of freedom. That counts their interaction
    twice, so it errs on the wide side.
    """
    from scipy.special import stdtrit

    gaps = np.array([a.value - b.value for a, b in zip(ours, theirs, strict=True)])
    errors = {"seeds": (gaps.var(ddof=1) / len(gaps), len(gaps) - 1)} if len(gaps) > 1 else {}
    if all(figure.outcomes and " " in figure.outcomes for figure in (*ours, *theirs)):
        sizes = np.array(list(map(len, str(ours[0].outcomes).split())))
        residuals = _hits(ours) - _hits(theirs) - gaps.mean() * sizes
        errors["people"] = residuals.var(ddof=1) * len(sizes) / sizes.sum() ** 2, len(sizes) - 1
    value, variance = float(gaps.mean()), sum(square for square, _ in errors.values())
    if not errors:
        return Difference(value, None, "")
    freedom = variance**2 / sum(square**2 / count for square, count in errors.values()) if variance > 1e-20 else 1
    reach = float(stdtrit(freedom, 0.975) * np.sqrt(variance))
    over = "seeds and people" if len(errors) == 2 else "seeds" if "seeds" in errors else "people"
    return Difference(value, (value - reach, value + reach), over)  # type: ignore[arg-type]


def _hits(figures: Sequence[Figure]) -> np.ndarray:
    """Each person's, averaged over the seeds."""
    return np.mean([[person.count("1") for person in str(figure.outcomes).split()] for figure in figures], axis=0)
