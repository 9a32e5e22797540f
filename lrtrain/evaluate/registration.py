"""Matching score-based registration (Peng et al. 2019, eq. 1): the alignments that a probe is tried at."""

from collections.abc import Iterable
from functools import cache
from itertools import islice, product

import numpy as np
import torch

from lrdata.align.photo import Matrix, Photo
from lrdata.align.template import TEMPLATE, fit_similarity
from lrdata.images import Pixels
from lrtrain.evaluate.embed import embed, embed_crops
from lrtrain.evaluate.matching import Vectors
from lrtrain.models.recogniser import Recogniser

PHOTOS_AT_ONCE, GALLERY_AT_ONCE = 256, 1 << 16


def candidate_moves(photo: Photo, grid: int) -> Matrix:
    """(N, 2, 3) maps of the crop: each eye goes over `grid` x `grid` of the photo's own pixels."""
    eyes = TEMPLATE[:2] + _eye_steps(grid) @ photo.alignment[:, :2].T
    # In a face of four pixels, the eyes could meet or change places.
    return fit_similarity(eyes[eyes[:, 1, 0] - eyes[:, 0, 0] > (TEMPLATE[1, 0] - TEMPLATE[0, 0]) / 10])


@cache
def _eye_steps(grid: int) -> Matrix:
    return np.array(list(product(range(-(grid // 2), grid // 2 + 1), repeat=4)), np.float64).reshape(-1, 2, 2)


class ByEmbeddings:
    """A network as a `Comparer`."""

    def __init__(self, model: Recogniser, mirror: bool) -> None:
        self._model, self._mirror = model, mirror

    def enrol(self, photos: Iterable[Photo]) -> Vectors:
        crops, parts = map(Photo.crop, photos), []
        while some := list(islice(crops, PHOTOS_AT_ONCE)):
            parts.append(embed_crops(self._model, some, self._mirror))
        return np.concatenate(parts).T

    def best(self, photo: Photo, moves: Matrix, gallery: Vectors) -> Vectors:
        def fill(number: int, out: Pixels) -> None:
            out[:] = photo.misaligned(moves[number])

        candidates = embed(self._model, len(moves), fill, self._mirror)
        # NumPy's threads would go on spinning, and take the cores from the network.
        columns = torch.from_numpy(gallery).split(GALLERY_AT_ONCE, dim=1)
        return torch.cat([(torch.from_numpy(candidates) @ some).amax(dim=0) for some in columns]).numpy()
