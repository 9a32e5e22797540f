"""Real H.264 and H.265 through ffmpeg, many images to a process.

Every image is a key frame of the same size at a fixed quantiser, so none depends on those it is encoded with.
"""

from itertools import pairwise
from typing import Any

import cv2
import ffmpeg
import numpy as np

from lrdata.align.template import CROP_SIZE
from lrdata.degrade.stages import Values
from lrdata.errors import InputError, RunError
from lrdata.ffmpeg_process import has_encoder, run_ffmpeg
from lrdata.images import Pixels

#: Each stage's encoder, stream format, option for the encoder's own settings, and those settings.
CODECS = {
    "h264": ("libx264", "h264", "x264-params", "qp={}:keyint=1:ipratio=1:threads=1"),
    "h265": (
        "libx265",
        "hevc",
        "x265-params",
        "qp={}:keyint=1:ipratio=1:pools=none:frame-threads=1:log-level=error:info=0",
    ),
}
_RAW = {"format": "rawvideo", "pix_fmt": "bgr0"}
_EXACT = "bicubic+accurate_rnd+full_chroma_int+bitexact"
_EVERY_FRAME = {"vsync": "passthrough", "threads": 1, "filter_complex_threads": 1}
#: Past the reach of the chroma filters, so that no image depends on the sizes of the others.
MARGIN = 10


def compress(codec: str, images: list[Pixels], values: Values) -> None:
    """Take each image through the codec, in place."""
    encoder, stream, option, settings = CODECS[codec]
    if not has_encoder(encoder):
        raise InputError(f"the {codec} stage needs an ffmpeg built with {encoder}")
    for qp in np.unique(values["qp"]).tolist():
        group = [images[row] for row in np.flatnonzero(values["qp"] == qp)]
        # Converting colours is half of the cost, so ffmpeg pads after that, and crops before converting back.
        side = min(max(8, *map(len, group)) // 2 * 2 + MARGIN, CROP_SIZE)
        frames = b"".join(_padded(image, side).data for image in group)
        source = (
            ffmpeg.input("pipe:", s=f"{side}x{side}", **_RAW).filter("scale", flags=_EXACT).filter("format", "yuv420p")
        )
        for before, after in pairwise(sorted({min(side << doublings, CROP_SIZE) for doublings in range(5)})):
            # It fills half of a frame at most.
            source = source.filter("pad", after, after).filter("fillborders", 0, after - before, 0, after - before)
        encoding = {"format": stream, "vcodec": encoder, option: settings.format(qp)}
        encoded = _pipe(source.output("pipe:", **encoding, **_EVERY_FRAME), frames)
        seen = ffmpeg.input("pipe:", format=stream, threads=1).crop(0, 0, side, side).filter("scale", flags=_EXACT)
        decoded = _pipe(seen.output("pipe:", **_RAW, **_EVERY_FRAME), encoded)
        if len(decoded) != len(frames):
            raise RunError(f"ffmpeg lost frames in the {codec} stage")
        for image, frame in zip(group, np.frombuffer(decoded, np.uint8).reshape(-1, side, side, 4), strict=True):
            image[:] = frame[: len(image), : len(image)]


def _padded(image: Pixels, side: int) -> Pixels:
    return np.asarray(cv2.copyMakeBorder(image, 0, side - len(image), 0, side - len(image), cv2.BORDER_REPLICATE))


def _pipe(output: Any, data: bytes) -> bytes:
    result = run_ffmpeg(output, data)
    if result.returncode:
        raise RunError(f"ffmpeg failed: {result.stderr.decode(errors='replace').strip()[-300:]}")
    return result.stdout
