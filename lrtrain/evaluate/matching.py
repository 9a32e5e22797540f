"""Comparing embeddings, a block at a time. The metrics see only the scores that come from here."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from itertools import pairwise
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from lrdata.randomness import Integers
from lrtrain.evaluate.metrics import THRESHOLDS, Floats
from lrtrain.evaluate.ranking import average_precision, match_ranks, person_ranks

Vectors = NDArray[np.float32]
Blocks = Iterator[tuple[slice, Vectors]]

#: A matrix product needs some hundreds of rows to run at full speed.
BLOCK_SCORES, BLOCK_ROWS = 1 << 27, 2048


class Compared(ABC):
    """Faces that stand in for rows of embeddings, where a score is more than a dot product."""

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def __getitem__(self, rows: Any) -> Self: ...

    @property
    @abstractmethod
    def is_cosine(self) -> bool: ...

    @abstractmethod
    def joined(self, other: Any) -> Self: ...

    @abstractmethod
    def against(self, gallery: Any) -> Vectors:
        """A row of similarities for each."""

    @abstractmethod
    def paired(self, pairs: Integers) -> Vectors:
        """The similarity of each pair of rows. The second is the probe."""


Rows = Vectors | Compared


def joined(first: Rows, second: Rows) -> Rows:
    return first.joined(second) if isinstance(first, Compared) else np.concatenate([first, np.asarray(second)])


def score_blocks(probes: Rows, gallery: Rows) -> Blocks:
    """Some probes' rows, and their similarities to the whole gallery. Each block overwrites the last."""
    step = min(max(BLOCK_SCORES // len(gallery), 1), BLOCK_ROWS)
    scores = np.empty((min(step, len(probes)), len(gallery)), np.float32)
    for start in range(0, len(probes), step):
        rows = slice(start, min(start + step, len(probes)))
        if isinstance(probes, Compared):
            yield rows, probes[rows].against(gallery)
        else:
            yield rows, np.matmul(probes[rows], np.asarray(gallery).T, out=scores[: rows.stop - start])


def person_blocks(probes: Rows, gallery: Rows, people: Integers) -> Blocks:
    """`score_blocks` with a column for each person, in rising order, that holds their best image's score."""
    # The gallery goes in layers: everyone's first image, everyone's second, and so on. With the people who have most
    # images in front, each layer lines up with the start of the first.
    _, places, sizes = np.unique(people, return_inverse=True, return_counts=True)
    columns = np.argsort(np.argsort(-sizes, kind="stable"))
    by_person = np.argsort(places, kind="stable")
    layers = np.arange(len(people)) - np.repeat(sizes.cumsum() - sizes, sizes)
    order = by_person[np.lexsort((columns[places[by_person]], layers))]
    ends = np.bincount(layers).cumsum().tolist()
    for rows, scores in score_blocks(probes, gallery[order]):
        for start, stop in pairwise(ends):
            np.maximum(scores[:, : stop - start], scores[:, start:stop], out=scores[:, : stop - start])
        yield rows, scores if len(ends) == 1 else scores.take(columns, axis=1)


def impostor_scores(probes: Rows, probe_people: Integers, gallery: Rows, gallery_people: Integers) -> Iterator[Floats]:
    """Of each probe against every other person, a block at a time. The gallery's people are numbered from 0."""
    for rows, scores in person_blocks(probes, gallery, gallery_people):
        yield scores[np.arange(scores.shape[1]) != probe_people[rows, None]]


def rank_people(probes: Rows, probe_people: Integers, gallery: Rows, gallery_people: Integers) -> Integers:
    """The rank of each probe's person, who must be in the gallery."""
    truth = np.searchsorted(np.unique(gallery_people), probe_people)
    blocks = person_blocks(probes, gallery, gallery_people)
    return np.concatenate([person_ranks(scores, truth[rows]) for rows, scores in blocks])


def rank_images(
    probes: Rows, probe_people: Integers, gallery: Rows, gallery_people: Integers
) -> tuple[Integers, Floats]:
    """Each probe's first true match's rank, and its average precision. Images past `gallery_people` are distractors."""
    order = np.argsort(gallery_people, kind="stable")
    starts, stops = (np.searchsorted(gallery_people[order], probe_people, side) for side in ("left", "right"))
    firsts, precisions = np.empty(len(probes), np.int64), np.empty(len(probes))
    for rows, block in score_blocks(probes, gallery):
        for probe, scores in enumerate(block, rows.start):
            ranks = match_ranks(scores, order[starts[probe] : stops[probe]])
            firsts[probe], precisions[probe] = ranks[0], average_precision(ranks)
    return firsts, precisions


def thresholds_for(faces: Rows, distances: Floats) -> Floats:
    """The usual grid suits only the distances between unit embeddings."""
    if isinstance(faces, Compared) and not faces.is_cosine:
        return np.quantile(distances, np.linspace(0, 1, len(THRESHOLDS)))
    return THRESHOLDS


def squared_distances(vectors: Rows, pairs: Integers) -> NDArray[np.float64]:
    """Between the two rows that each pair names."""
    if isinstance(vectors, Compared):
        return 2 - 2 * vectors.paired(pairs).astype(np.float64)
    blocks = (pairs[start : start + BLOCK_ROWS] for start in range(0, len(pairs), BLOCK_ROWS))
    differences = (vectors[block[:, 0]] - vectors[block[:, 1]] for block in blocks)
    return np.concatenate([np.square(each).sum(axis=1, dtype=np.float64) for each in differences])


def pooled(vectors: Vectors, templates: Integers, weights: Floats) -> Vectors:
    """For each template, numbered from 0, the weighted sum of its vectors."""
    from scipy.sparse import csr_array

    return csr_array((weights.astype(np.float32), (templates, np.arange(len(templates))))) @ vectors
