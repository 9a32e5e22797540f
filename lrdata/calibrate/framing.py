"""How a camera's crops are framed, so that real and synthetic faces are compared over the same part of the face."""

from typing import NamedTuple

import cv2
import numpy as np

from lrdata.align.detectors import Detector
from lrdata.align.template import CROP_SIZE, fit_similarity, transform
from lrdata.images import Pixels

MOST_TRIED, FEWEST_FOUND = 200, 10


class Box(NamedTuple):
    """The edges of an image, in pixels of its face's aligned crop."""

    left: float = 0
    top: float = 0
    right: float = CROP_SIZE
    bottom: float = CROP_SIZE

    def within_the_crop(self) -> "Box":
        return Box(*np.clip(self, 0, CROP_SIZE).tolist())

    def cut(self, part: "Box", images: Pixels) -> Pixels:
        """Stretch `part` over the whole of each of the 112x112 images that have this box."""
        if part == self:
            return images
        corner, size = np.array(part[:2]) - self[:2], np.array(self[2:]) - self[:2]
        gain = (np.array(part[2:]) - part[:2]) / size
        back = np.c_[np.diag(gain), corner * CROP_SIZE / size + (gain - 1) / 2]
        flags, sides = cv2.INTER_CUBIC | cv2.WARP_INVERSE_MAP, (CROP_SIZE, CROP_SIZE)
        return np.stack([cv2.warpAffine(each, back, sides, None, flags, cv2.BORDER_REPLICATE) for each in images])


ALIGNED = Box()


def usual_box(images: list[Pixels], detector: Detector) -> Box | None:
    """The median over the faces that the detector finds, which is far steadier than its landmarks on any one."""
    boxes = []
    for image in images[:MOST_TRIED]:
        if (landmarks := detector.subject(image)) is not None:
            alignment, sides = fit_similarity(landmarks), np.array(image.shape[1::-1])
            middle = transform((sides[None] - 1) / 2, alignment)[0] + 0.5
            reach = np.hypot(*alignment[0, :2]) * sides / 2
            boxes.append([*(middle - reach), *(middle + reach)])
    return Box(*np.median(boxes, axis=0).tolist()) if len(boxes) >= FEWEST_FOUND else None
