"""Metrics, as pure functions of distances and labels."""

import numpy as np
from numpy.typing import NDArray

FOLDS = 10
THRESHOLDS = np.arange(0, 4, 0.01)


def fold_accuracies(distances: NDArray[np.floating], same: NDArray[np.bool_]) -> NDArray[np.float64]:
    """InsightFace's protocol: each of ten contiguous folds, at the first threshold that is best on the other nine.

    `distances` are squared, between unit embeddings. A pair is accepted when strictly below the threshold.
    """
    folds = np.array_split(np.arange(len(same)), FOLDS)
    correct = np.array([_correct(distances[fold], same[fold]) for fold in folds])
    best = (correct.sum(axis=0) - correct).argmax(axis=1)
    return np.divide(correct[np.arange(FOLDS), best], [len(fold) for fold in folds])


def _correct(distances: NDArray[np.floating], same: NDArray[np.bool_]) -> NDArray[np.int64]:
    """The pairs judged rightly at each threshold."""
    genuine, impostors = (np.searchsorted(np.sort(distances[group]), THRESHOLDS) for group in (same, ~same))
    return genuine + np.count_nonzero(~same) - impostors
