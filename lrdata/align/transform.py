"""Alignment as a transform, for one photo at a time."""

from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from lrdata.align.groups import Aligner
from lrdata.align.landmarks import forms_faces
from lrdata.align.photo import Photo
from lrdata.align.template import TEMPLATE, Points
from lrdata.errors import InputError, UnreadableImageError
from lrdata.in_memory import as_pixels, like

Picture = TypeVar("Picture")


class Align:
    """Gives the 112x112 crop of a PIL image or RGB uint8 array, as the same kind. It serves one thread."""

    def __init__(self, detector: str | Path = "yunet") -> None:
        self._weights, self._aligner = detector, Aligner(detector=detector)

    def __reduce__(self) -> tuple[Any, ...]:
        return Align, (self._weights,)

    def __call__(self, photo: Picture, landmarks: ArrayLike | None = None) -> Picture:
        """By its five (x, y) `landmarks`, else by those that the detector finds for the large face near the middle."""
        pixels = as_pixels(photo)
        points = self._aligner.detector.subject(pixels) if landmarks is None else _points(landmarks)
        if points is None:
            raise InputError("the detector finds no face in the photo")
        try:
            crop: Picture = like(photo, Photo.with_landmarks(pixels, points).crop())
        except UnreadableImageError as error:
            raise InputError(f"the photo {error}") from None
        return crop


def _points(landmarks: ArrayLike) -> Points:
    with suppress(ValueError, TypeError):
        if (points := np.asarray(landmarks, np.float64)).shape == TEMPLATE.shape and forms_faces(points[None]):
            return points
    raise InputError(
        "expected landmarks of shape (5, 2): x and y of the image-left eye, the other eye, the nose, the image-left "
        "mouth corner and the other"
    )
