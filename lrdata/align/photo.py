"""A raw photo whose face is known, from which any crop is warped just once."""

from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray

from lrdata.align.template import CROP_SIZE, EYE_DISTANCE, TEMPLATE, fit_similarity, transform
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

    @classmethod
    def of_crop(cls, pixels: Pixels) -> "Photo":
        """An image that is its own crop, whatever its size."""
        return cls(pixels, scaling(CROP_SIZE / pixels.shape[1], CROP_SIZE / pixels.shape[0]))

    @property
    def crop_side(self) -> float:
        """In its own pixels."""
        return CROP_SIZE / float(np.hypot(*self.alignment[0, :2]))

    @property
    def eye_distance(self) -> float:
        """In its own pixels, as if the face were frontal."""
        return EYE_DISTANCE * self.crop_side / CROP_SIZE

    @property
    def landmarks(self) -> NDArray[np.float64]:
        """Those that give its alignment exactly."""
        return transform(TEMPLATE, inverse(self.alignment))

    def scaled(self, factor: float) -> "Photo":
        """By Pillow's bicubic, which is antialiased."""
        from PIL import Image

        sides = self.pixels.shape[1::-1]
        width, height = (max(round(side * factor), 1) for side in sides)
        if (width, height) == sides:
            return self
        image = Image.frombytes("RGBX", sides, self.pixels.tobytes()).resize((width, height), Image.Resampling.BICUBIC)
        return self.redrawn(np.asarray(image))

    def at_most(self, crop_side: float) -> "Photo":
        return self.scaled(min(crop_side / self.crop_side, 1))

    def redrawn(self, pixels: Pixels) -> "Photo":
        """The same scene in other pixels, of any size."""
        (height, width), (new_height, new_width) = self.pixels.shape[:2], pixels.shape[:2]
        return Photo(pixels, compose(scaling(width / new_width, height / new_height), self.alignment))

    def warped(self, matrix: Matrix, width: int, height: int) -> "Photo":
        """Bilinear, with a replicated border."""
        pixels = cv2.warpAffine(self.pixels, matrix, (width, height), borderMode=cv2.BORDER_REPLICATE)
        return Photo(np.asarray(pixels), compose(inverse(matrix), self.alignment))

    def around(self, side: int) -> "Photo":
        """A square of its own pixels, with the face in the middle."""
        middle = transform(np.full((1, 2), (CROP_SIZE - 1) / 2), inverse(self.alignment))[0]
        return self.warped(np.c_[np.eye(2), np.rint((side - 1) / 2 - middle)], side, side)

    def crop(self) -> Pixels:
        """The aligned crop as InsightFace makes it: bilinear, with a black border."""
        return np.asarray(cv2.warpAffine(self.pixels, self.alignment, (CROP_SIZE, CROP_SIZE)))

    def aligned(self, width: int = CROP_SIZE, height: int = CROP_SIZE) -> Pixels:
        """The crop at any size, with a replicated border."""
        return self.warped(
            compose(self.alignment, scaling(width / CROP_SIZE, height / CROP_SIZE)), width, height
        ).pixels

    def misaligned(self, matrix: Matrix) -> Pixels:
        """The crop carried by `matrix`, with a replicated border."""
        return self.warped(compose(self.alignment, matrix.reshape(2, 3)), CROP_SIZE, CROP_SIZE).pixels


def compose(first: Matrix, second: Matrix) -> Matrix:
    """The 2x3 matrix that does `first` and then `second`."""
    return second @ np.vstack([first, [0, 0, 1]])


def inverse(matrix: Matrix) -> Matrix:
    return np.asarray(cv2.invertAffineTransform(matrix), np.float64)


def scaling(across: float, down: float) -> Matrix:
    """What resizing does to coordinates, which count from the first pixel's centre."""
    return np.array([[across, 0, (across - 1) / 2], [0, down, (down - 1) / 2]])
