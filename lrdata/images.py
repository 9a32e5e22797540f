"""Encoded images to pixels and back. Pixels are BGRX: uint8 of shape (height, width, 4), the last byte unused."""

import io
import re
import warnings
from functools import cache
from itertools import groupby
from typing import TYPE_CHECKING, Final

import cv2
import numpy as np
import simplejpeg
from numpy.typing import NDArray

from lrdata.align.template import CROP_SIZE
from lrdata.errors import UnreadableImageError

if TYPE_CHECKING:
    from PIL import Image

Pixels = NDArray[np.uint8]

MAX_IMAGE_BYTES: Final = 64 << 20
MAX_IMAGE_PIXELS: Final = 50_000_000
HIGH_QUALITY: Final = 95
# Pillow's other formats include some that it opens by running a program.
PILLOW_FORMATS: Final = ("JPEG", "PNG", "BMP", "WEBP", "TIFF", "PPM", "GIF")
EXIF_ORIENTATION: Final = 0x0112
RESTART_SEGMENT_BYTES: Final = 6
_RESTART, _END = re.compile(rb"\xff[\xd0-\xd7]"), b"\xff\xd9"


def encode_jpeg(pixels: Pixels, quality: int = HIGH_QUALITY) -> bytes:
    """A baseline 4:2:0 JPEG, byte for byte libjpeg's default. simplejpeg's encoder would take the inexact DCT."""
    return cv2.imencode(".jpg", pixels, (cv2.IMWRITE_JPEG_QUALITY, quality))[1].tobytes()


def encode_crops(crops: Pixels, qualities: list[int]) -> list[bytes]:
    """`encode_jpeg` of each, to the byte. Neighbours of one quality share a call, whose set-up is a fifth of the cost.

    They go in as one tall image with a restart marker after each crop, which leaves each crop's data just as it would
    be alone.
    """
    jpegs: list[bytes] = []
    # A JPEG is at most 65,500 pixels tall.
    for (_, quality), same in groupby((row // 512, quality) for row, quality in enumerate(qualities)):
        tall = crops[len(jpegs) : len(jpegs) + len(list(same))].reshape(-1, CROP_SIZE, 4)
        settings = cv2.IMWRITE_JPEG_QUALITY, quality, cv2.IMWRITE_JPEG_RST_INTERVAL, (CROP_SIZE // 16) ** 2
        data, header = cv2.imencode(".jpg", tall, settings)[1].tobytes(), _crop_header(quality)
        scans = _RESTART.split(data[len(header) + RESTART_SEGMENT_BYTES : -len(_END)])
        jpegs += [b"".join((header, scan, _END)) for scan in scans]
    return jpegs


@cache
def _crop_header(quality: int) -> bytes:
    """All that comes before a crop's coded data."""
    jpeg = encode_jpeg(new_crops(1)[0], quality)
    scan = jpeg.rindex(b"\xff\xda") + 2
    return jpeg[: scan + int.from_bytes(jpeg[scan : scan + 2])]


def decode(data: bytes) -> Pixels:
    """Any common image, upright and as 8-bit colour."""
    pixels = _decode_plain_jpeg(data)
    return _decode_with_pillow(data) if pixels is None else pixels


def decode_crop(data: bytes, out: Pixels) -> bytes:
    """Fill `out` with an aligned crop, and give the JPEG that stands for it: `data`, where decoders agree on that."""
    plain = _decode_plain_jpeg(data, out)
    pixels = _decode_with_pillow(data) if plain is None else plain
    if pixels.shape != out.shape:
        # Squeezing a photo to size would give a wrong result without a sign.
        height, width = pixels.shape[:2]
        raise UnreadableImageError(f"is {width}x{height}, not an aligned {CROP_SIZE}x{CROP_SIZE} crop")
    if plain is not None:
        return data
    out[:] = pixels
    return encode_jpeg(pixels)


def has_crop_header(data: bytes) -> bool:
    try:
        return bool(simplejpeg.decode_jpeg_header(data)[:2] == (CROP_SIZE, CROP_SIZE))
    except (ValueError, KeyError):
        return False


def is_plain_crop(data: bytes) -> bool:
    """Whether it is a whole 112x112 JPEG that every decoder takes alike. Only its entropy coding is undone in full."""
    try:
        if simplejpeg.decode_jpeg_header(data)[:3] != (CROP_SIZE, CROP_SIZE, "YCbCr") or b"Exif\0" in data:
            return False
        simplejpeg.decode_jpeg(data, "GRAY", min_height=1, min_width=1)
    except (ValueError, KeyError):
        return False
    return True


def new_crops(count: int) -> Pixels:
    """Room for a batch of crops, placed off a 32-byte boundary.

    On that boundary libjpeg-turbo writes past the cache, which makes decoding a third slower.
    """
    size = count * CROP_SIZE * CROP_SIZE * 4
    memory = np.zeros(size + 32, np.uint8)
    start = (16 - memory.ctypes.data) % 32
    return memory[start : start + size].reshape(count, CROP_SIZE, CROP_SIZE, 4)


def from_rgb(rgb: NDArray[np.uint8]) -> Pixels:
    """BGRX pixels from an array of shape (height, width, 3)."""
    return np.asarray(cv2.cvtColor(rgb, cv2.COLOR_RGB2BGRA))


def from_pillow(image: "Image.Image") -> Pixels:
    """BGRX pixels from a PIL image in any mode, upright."""
    from PIL import Image, ImageOps

    image.load()  # A TIFF turns itself upright as it loads.
    if image.getexif().get(EXIF_ORIENTATION, 1) != 1:
        image = ImageOps.exif_transpose(image)
    if image.mode == "F":
        raise UnreadableImageError("has floating-point pixels, whose range is unknown")
    if image.mode.startswith("I"):  # Pillow's own conversion clips 16-bit grey where it should scale.
        image = Image.fromarray(np.rint(np.asarray(image) / 257).clip(0, 255).astype(np.uint8))
    return as_it_lies(image)


def as_it_lies(image: "Image.Image") -> Pixels:
    """BGRX pixels by Pillow's own conversion, with no regard to a rotation tag."""
    colours = image if image.mode == "RGB" else image.convert("RGB")
    return np.frombuffer(bytearray(colours.tobytes("raw", "BGRX")), np.uint8).reshape(image.height, image.width, 4)


def to_rgb(pixels: Pixels) -> NDArray[np.uint8]:
    """The reverse of `from_rgb`."""
    return np.asarray(cv2.cvtColor(pixels, cv2.COLOR_BGRA2RGB))


def _check_size(width: int, height: int) -> None:
    if width * height > MAX_IMAGE_PIXELS:
        raise UnreadableImageError(f"is {width}x{height}, over the limit of {MAX_IMAGE_PIXELS // 10**6} megapixels")


def _decode_plain_jpeg(data: bytes, out: Pixels | None = None) -> Pixels | None:
    """None for whatever needs Pillow: other formats, CMYK, a rotation tag, stray bytes between segments."""
    try:
        # Nearly every crop has a bare JFIF header, which leaves no room for a surprise, and `out` limits its size.
        if out is None or not data.startswith(b"\xff\xdb", 20) or not data.startswith(b"JFIF", 6):
            height, width, colours, _ = simplejpeg.decode_jpeg_header(data)
            _check_size(width, height)
            if colours in ("CMYK", "YCCK") or _is_rotated(data):
                return None
        pixels: Pixels = simplejpeg.decode_jpeg(data, "BGRX", buffer=out)
        return pixels
    except (ValueError, KeyError) as error:
        # Pillow would fill the damaged part with grey and say nothing.
        if "Corrupt" in str(error) and "extraneous" not in str(error):
            raise UnreadableImageError(f"is a damaged JPEG ({error})") from None
        return None


def _is_rotated(data: bytes) -> bool:
    if b"Exif\0" not in data:
        return False
    from PIL import Image

    try:
        with warnings.catch_warnings(action="ignore"):
            return Image.open(io.BytesIO(data), formats=["JPEG"]).getexif().get(EXIF_ORIENTATION, 1) != 1
    except Exception:
        return True  # The full decoding will name the fault.


def _decode_with_pillow(data: bytes) -> Pixels:
    from PIL import Image, UnidentifiedImageError

    try:
        with warnings.catch_warnings(action="ignore"):
            image: Image.Image = Image.open(io.BytesIO(data), formats=PILLOW_FORMATS)
            _check_size(*image.size)
            return from_pillow(image)
    except UnreadableImageError:
        raise
    except UnidentifiedImageError:
        raise UnreadableImageError("is not an image in a known format" if data else "is empty") from None
    except Exception as error:  # Pillow's decoders raise many kinds.
        raise UnreadableImageError(f"cannot be decoded ({error})") from None
