"""The image being degraded, kept in whichever form the last step left it."""

import numpy as np

from lrdata.degrade.banded import SIDE, Band, Floats, filter_planes, fold, new_planes, resize_band
from lrdata.degrade.pixels import Packed, pack, unpack, warp
from lrdata.images import Pixels


def _packed(pixels: Pixels) -> Packed:
    return pixels.view(np.uint32)[..., 0]


class Canvas:
    """Holds one image at a time. Separable filters pile up, folded, until something needs their result."""

    def __init__(self) -> None:
        self._planes, self._scratch = new_planes(3), new_planes(1)[0]
        self._pixels: Pixels | None = None
        self._x: Band | None = None
        self._y: Band | None = None
        self._stored_size = SIDE
        #: The side of the image, pending filters included.
        self.size = SIDE

    def load(self, pixels: Pixels) -> None:
        """Start from these pixels, which are left unchanged."""
        self._pixels, self._x, self._y = pixels, None, None
        self.size = self._stored_size = len(pixels)

    def warp(self, matrix: list[float]) -> None:
        """Resample the image's 8-bit pixels into a whole crop."""
        warp(_packed(self.pixels()), *matrix, self._planes)  # type: ignore[arg-type,call-arg]
        self._pixels = None
        self.size = self._stored_size = SIDE

    def filter(self, x: Band | None, y: Band | None) -> None:
        """Queue a filter along either axis or both."""
        same = x is y and self._x is self._y
        if x is not None:
            self._x = fold(self._x, x)
            self.size = len(x.spans)
        if y is not None:
            self._y = self._x if same else fold(self._y, y)

    def planes(self) -> Floats:
        """Red, green and blue planes to change in place. The image is their top-left `size` pixels square."""
        if self._pixels is not None:
            unpack(_packed(self._pixels), self._planes)
            self._pixels = None
        if self._x is not None or self._y is not None:
            x, y = (band or resize_band(self.size, self.size, False) for band in (self._x, self._y))
            filter_planes(self._planes, self._stored_size, *x, *y, self._scratch)
            self._x, self._y, self._stored_size = None, None, self.size
        return self._planes

    def pixels(self) -> Pixels:
        """The image, rounded and clipped to 8 bits."""
        if self._pixels is not None and self._x is None and self._y is None:
            return self._pixels
        pixels = np.empty((self.size, self.size, 4), np.uint8)
        pack(self.planes(), _packed(pixels))
        return pixels
