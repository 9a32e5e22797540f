"""Encoded images to pixels and back. Pixels are RGBX: uint8 of shape (height, width, 4), the last byte unused."""

import io
import warnings
from typing import Final

import numpy as np
import simplejpeg
from numpy.typing import NDArray

from lrdata.align.template import CROP_SIZE
from lrdata.errors import UnreadableImageError

Pixels = NDArray[np.uint8]

MAX_IMAGE_BYTES: Final = 64 << 20
MAX_IMAGE_PIXELS: Final = 50_000_000
HIGH_QUALITY: Final = 95
# Pillow's other formats include some that it opens by running a program.
PILLOW_FORMATS: Final = ("JPEG", "PNG", "BMP", "WEBP", "TIFF", "PPM", "GIF")
EXIF_ORIENTATION: Final = 0x0112


def encode_jpeg(pixels: Pixels, quality: int = HIGH_QUALITY) -> bytes:
    """A baseline 4:2:0 JPEG, the same as libjpeg's default."""
    return bytes(simplejpeg.encode_jpeg(pixels, quality, "RGBX", "420"))


def decode(data: bytes) -> Pixels:
    """Any common image, upright and as 8-bit colour."""
    pixels = _decode_plain_jpeg(data)
    return _decode_with_pillow(data) if pixels is None else pixels


def decode_crop(data: bytes) -> tuple[Pixels, bytes]:
    """An aligned crop's pixels, and the JPEG that stands for it: its own bytes, where every decoder agrees on them."""
    plain = _decode_plain_jpeg(data)
    pixels = _decode_with_pillow(data) if plain is None else plain
    require_crop(pixels)
    return pixels, encode_jpeg(pixels) if plain is None else data


def require_crop(pixels: Pixels) -> None:
    """Refuse what is not an aligned crop: squeezing a photo to size would give a wrong result without a sign."""
    height, width = pixels.shape[:2]
    if height != CROP_SIZE or width != CROP_SIZE:
        raise UnreadableImageError(f"is {width}x{height}, not an aligned {CROP_SIZE}x{CROP_SIZE} crop")


def from_rgb(rgb: NDArray[np.uint8]) -> Pixels:
    """RGBX pixels from an array of shape (height, width, 3)."""
    pixels = np.zeros((*rgb.shape[:2], 4), np.uint8)
    pixels[..., :3] = rgb
    return pixels


def _check_size(width: int, height: int) -> None:
    if width * height > MAX_IMAGE_PIXELS:
        raise UnreadableImageError(f"is {width}x{height}, over the limit of {MAX_IMAGE_PIXELS // 10**6} megapixels")


def _decode_plain_jpeg(data: bytes) -> Pixels | None:
    """None for whatever needs Pillow: other formats, CMYK, a rotation tag, stray bytes between segments."""
    if not data.startswith(b"\xff\xd8") or _is_rotated(data):
        return None
    try:
        height, width, colours, _ = simplejpeg.decode_jpeg_header(data)
        _check_size(width, height)
        return None if colours in ("CMYK", "YCCK") else simplejpeg.decode_jpeg(data, "RGBX")
    except (ValueError, KeyError) as error:
        # Pillow would fill the damaged part with grey and say nothing.
        if "Corrupt" in str(error) and "extraneous" not in str(error):
            raise UnreadableImageError(f"is a damaged JPEG ({error})") from None
        return None


def _is_rotated(data: bytes) -> bool:
    marker = data.find(b"\xe1", 0, data.find(b"\xff\xdb"))  # A quick way past the many files with no APP1 segment.
    if marker < 0 or b"Exif\0" not in data:
        return False
    from PIL import Image

    try:
        with warnings.catch_warnings(action="ignore"):
            return Image.open(io.BytesIO(data), formats=["JPEG"]).getexif().get(EXIF_ORIENTATION, 1) != 1
    except Exception:
        return True  # The full decoding will name the fault.


def _decode_with_pillow(data: bytes) -> Pixels:
    from PIL import Image, ImageOps

    try:
        with warnings.catch_warnings(action="ignore"):
            image: Image.Image = Image.open(io.BytesIO(data), formats=PILLOW_FORMATS)
            _check_size(*image.size)
            ImageOps.exif_transpose(image, in_place=True)
            if image.mode == "F":
                raise UnreadableImageError("has floating-point pixels, whose range is unknown")
            if image.mode.startswith("I"):  # Pillow's own conversion clips 16-bit grey where it should scale.
                image = Image.fromarray(np.rint(np.asarray(image) / 257).clip(0, 255).astype(np.uint8))
            return np.array(image.convert("RGB").convert("RGBX"))
    except UnreadableImageError:
        raise
    except Image.UnidentifiedImageError:
        raise UnreadableImageError("is not an image in a known format" if data else "is empty") from None
    except Exception as error:  # Pillow's decoders raise many kinds.
        raise UnreadableImageError(f"cannot be decoded ({error})") from None
