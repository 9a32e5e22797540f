"""Finding the camera whose views of HR faces have the traits of the real crops."""

from collections.abc import Callable
from functools import partial
from itertools import product
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import linalg
from threadpoolctl import threadpool_limits

from lrdata.calibrate.camera import HIGHEST, LOWEST, Fitted, Form, as_recipe
from lrdata.calibrate.framing import ALIGNED, Box
from lrdata.calibrate.traits import Array, traits
from lrdata.degrade.executor import Executor
from lrdata.degrade.plan import draw_plans
from lrdata.degrade.recipe import Recipe
from lrdata.images import Pixels
from lrdata.progress import Reporter
from lrdata.workers import in_threads

#: Steps large enough to see past JPEG's roughness. That of the IPD is a share of it.
STEPS = np.array(Fitted(0.08, 0.1, 0.1, 1.5, 6, 0.15, 0.25, 0.02, 0.02))
#: Blur, noise and quality. Noise that is then compressed away looks much like neither, so each reading gets a start.
STARTS = ((0.4, 2, 90), (0.4, 8, 50), (0.4, 2, 100))
IPDS = (4, 5.5, 7.5, 10, 14, 19, 26, 33)
#: Every start gets the first rounds, and the best few get the rest.
FIRST_ROUNDS, FINALISTS, LAST_ROUNDS = 2, 2, 5
#: Keeps the fit from chasing differences that are tiny, but that vary even less between faces.
SHRINKAGE = 0.03
#: Exposure and colour must answer to brightness and colour, and not be bent to mend the spectra.
LIGHT_WEIGHT = 8
#: With this share of the crops grey, there is no colour to fit.
ALL = 0.95


def views(crops: Pixels, recipe: Recipe, seed: int = 0) -> Pixels:
    return Executor().apply(crops, draw_plans(recipe, seed, range(len(crops))))


class Trial(NamedTuple):
    form: Form
    values: Array
    residuals: Array

    def cost(self) -> float:
        return float(np.square(self.residuals).sum())


def search(real: Array, reference: Pixels, part: Box, known: Form, reporter: Reporter) -> tuple[Fitted, Form]:
    """Least squares on the means and spreads of the traits of `part`. Every trial uses the same faces and draws."""
    spread = np.sqrt(real.var(axis=0) + 1e-4)
    scaled = (real - real.mean(axis=0)) / spread
    root = linalg.cholesky(scaled.T @ scaled / len(real) + SHRINKAGE * np.eye(len(spread)), lower=True)

    def attempt(form: Form, values: ArrayLike) -> Trial:
        values = np.clip(values, LOWEST, HIGHEST)
        found = traits(ALIGNED.cut(part, views(reference, as_recipe(Fitted(*values.tolist()), form))))
        means, spreads = (found.mean(axis=0) - real.mean(axis=0)) / spread, np.sqrt(found.var(axis=0) + 1e-4) / spread
        light = LIGHT_WEIGHT * np.r_[means[:3], np.log(spreads[0])]
        return Trial(form, values, np.r_[linalg.solve_triangular(root, means, lower=True), np.log(spreads), light])

    def attempts(form: Form, candidates: list[Array]) -> list[Trial]:
        return list(in_threads(partial(attempt, form), candidates, None))

    green, blue, red = (real.mean(axis=0) - traits(ALIGNED.cut(part, reference)).mean(axis=0))[:3]
    light = 2 * green / np.log(2), 0.3, *(np.exp([red, blue]) if known.grey < ALL else (1, 1))
    sizes = [(min(known.ipds), 0.0)] if known.ipds else [(ipd, 0.1) for ipd in IPDS]
    starts = list(product(STARTS, [False] if known.ipds else [False, True]))
    trials: list[Trial] = []
    # The attempts already fill the cores.
    with threadpool_limits(1), reporter.task("Fitting", len(starts) + FINALISTS, unit="searches") as update:
        for start, bilinear in starts:
            form = known._replace(compressed=start[2] < 100, bilinear=bilinear)
            first = min(attempts(form, [np.array([*size, *start, *light]) for size in sizes]), key=Trial.cost)
            trials.append(_descend(attempts, first, FIRST_ROUNDS))
            update(len(trials))
        for finalist in sorted(trials, key=Trial.cost)[:FINALISTS]:
            trials.append(_descend(attempts, finalist, LAST_ROUNDS))
            update(len(trials))
    best = min(trials, key=Trial.cost)
    return Fitted(*best.values.tolist()), best.form


def _descend(attempts: Callable[[Form, list[Array]], list[Trial]], best: Trial, rounds: int) -> Trial:
    """Damped Gauss-Newton with wide differences, which SciPy's solvers do not offer together with bounds."""
    form, sized, coloured = best.form, not best.form.ipds, best.form.grey < ALL
    free = np.array(Fitted(sized, sized, 1, 1, form.compressed, 1, 1, coloured, coloured), bool)
    for done in range(rounds):
        _, values, residuals = best
        steps = STEPS * np.r_[values[0], np.ones(len(STEPS) - 1)] * (-1) ** done
        moves = np.diag(np.where((values + steps > HIGHEST) | (values + steps < LOWEST), -steps, steps))[free]
        slopes = np.array([trial.residuals - residuals for trial in attempts(form, list(values + moves))]).T
        normals = (slopes.T @ slopes + damping * np.eye(len(moves)) for damping in (0.003, 0.03, 0.3))
        candidates = [values - np.linalg.solve(normal, slopes.T @ residuals) @ moves for normal in normals]
        best = min(best, *attempts(form, candidates), key=Trial.cost)
    return best
