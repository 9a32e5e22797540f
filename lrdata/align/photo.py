"""A raw photo whose face is known, from which any crop is warped just once."""

from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray

from lrdata.align.template import CROP_SIZE, fit_similarity
from lrdata.errors import UnreadableImageError
from lrdata.images import Pixels

Matrix = NDArray[np.float64]


@dataclass(frozen=True)
class Photo:
    pixels: Pixels
    #: From the photo to its aligned crop.
    alignment: Matrix

    @classmethod
    def with_landmarks(cls, pixels: Pixels, landmarks: NDArray[np.float64]) -> "Photo":
        height, width = pixels.shape[:2]
        x, y = landmarks.mean(axis=0)
        if not (0 <= x < width and 0 <= y < height) or np.ptp(landmarks, axis=0).max() < 2:
            raise UnreadableImageError(f"has landmarks that are not a face inside its {width}x{height} pixels")
        return cls(pixels, fit_similarity(landmarks))

    def crop(self) -> Pixels:
        """The aligned crop as InsightFace makes it: bilinear, with a black border."""
        return np.asarray(cv2.warpAffine(self.pixels, self.alignment, (CROP_SIZE, CROP_SIZE)))

    def misaligned(self, matrix: Matrix) -> Pixels:
        """The crop carried by `matrix`, with a replicated border."""
        combined = compose(self.alignment, matrix.reshape(2, 3))
        return np.asarray(cv2.warpAffine(self.pixels, combined, (CROP_SIZE,) * 2, borderMode=cv2.BORDER_REPLICATE))


def compose(first: Matrix, second: Matrix) -> Matrix:
    """The 2x3 matrix that does `first` and then `second`."""
    return second @ np.vstack([first, [0, 0, 1]])
