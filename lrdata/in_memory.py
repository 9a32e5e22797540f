"""The images that users hand to the Python API, as pixels and back."""

from typing import Any

import numpy as np
from PIL import Image

from lrdata.errors import UnreadableImageError
from lrdata.images import Pixels, as_it_lies, from_pillow, from_rgb, to_rgb


def as_pixels(image: Any, upright: bool = True) -> Pixels:
    """From a PIL image in any mode, or from an RGB array."""
    if isinstance(image, Image.Image):
        return from_pillow(image) if upright else as_it_lies(image)
    if isinstance(image, np.ndarray) and image.dtype == np.uint8 and image.shape[2:] == (3,) and image.size:
        return from_rgb(image)
    found = f"{image.dtype} of shape {image.shape}" if isinstance(image, np.ndarray) else type(image).__name__
    raise UnreadableImageError(f"expected a PIL image, or a uint8 array of shape (height, width, 3), not {found}")


def like(image: Any, pixels: Pixels) -> Any:
    """`pixels` as the same kind of thing as `image`."""
    if isinstance(image, Image.Image):
        return Image.frombytes("RGB", pixels.shape[1::-1], pixels.tobytes(), "raw", "BGRX")
    return to_rgb(pixels)
