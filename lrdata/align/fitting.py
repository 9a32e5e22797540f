"""Aligned crops of another size or shape, such as 128x128 or 96x112, as 112x112 ones and back. None is squeezed."""

import cv2
import numpy as np

from lrdata.align.template import CROP_SIZE
from lrdata.images import Pixels


def fitted(crop: Pixels) -> Pixels:
    """Scaled to fit, in the middle of a replicated border."""
    if crop.shape[:2] == (CROP_SIZE, CROP_SIZE):
        return crop
    top, left, height, width = _place(*crop.shape[:2])
    border = top, CROP_SIZE - height - top, left, CROP_SIZE - width - left
    return np.asarray(cv2.copyMakeBorder(resized(crop, height, width), *border, cv2.BORDER_REPLICATE))


def unfitted(crop: Pixels, own_height: int, own_width: int) -> Pixels:
    if crop.shape[:2] == (own_height, own_width):
        return crop
    top, left, height, width = _place(own_height, own_width)
    return resized(crop[top : top + height, left : left + width], own_height, own_width)


def resized(pixels: Pixels, height: int = CROP_SIZE, width: int = CROP_SIZE) -> Pixels:
    """By area to shrink, else bicubic."""
    method = cv2.INTER_AREA if pixels.shape[0] > height and pixels.shape[1] > width else cv2.INTER_CUBIC
    return np.asarray(cv2.resize(pixels, (width, height), interpolation=method))


def _place(own_height: int, own_width: int) -> tuple[int, int, int, int]:
    height, width = (max(round(side * CROP_SIZE / max(own_height, own_width)), 1) for side in (own_height, own_width))
    return (CROP_SIZE - height) // 2, (CROP_SIZE - width) // 2, height, width
