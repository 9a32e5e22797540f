"""Real H.264 and H.265 through ffmpeg, many images to a process.

Every image is a key frame of the same size at a fixed quantiser, so none depends on those it is encoded with.
"""

from typing import Any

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
_EXACT = {"sws_flags": "bicubic+accurate_rnd+full_chroma_int+bitexact", "vsync": "passthrough", "threads": 1}


def compress(codec: str, images: list[Pixels], values: Values) -> None:
    """Take each image through the codec, in place."""
    encoder, stream, option, settings = CODECS[codec]
    if not has_encoder(encoder):
        raise InputError(f"the {codec} stage needs an ffmpeg built with {encoder}")
    for qp in np.unique(values["qp"]).tolist():
        group = [images[row] for row in np.flatnonzero(values["qp"] == qp)]
        frames = b"".join(np.pad(image, [*[(0, CROP_SIZE - len(image))] * 2, (0, 0)], "edge").data for image in group)
        source = ffmpeg.input("pipe:", s=f"{CROP_SIZE}x{CROP_SIZE}", **_RAW)
        encoding = {"format": stream, "vcodec": encoder, "pix_fmt": "yuv420p", option: settings.format(qp)}
        encoded = _pipe(source.output("pipe:", **encoding, **_EXACT), frames)
        decoded = _pipe(ffmpeg.input("pipe:", format=stream, threads=1).output("pipe:", **_RAW, **_EXACT), encoded)
        if len(decoded) != len(frames):
            raise RunError(f"ffmpeg lost frames in the {codec} stage")
        for image, frame in zip(
            group, np.frombuffer(decoded, np.uint8).reshape(-1, CROP_SIZE, CROP_SIZE, 4), strict=True
        ):
            image[:] = frame[: len(image), : len(image)]


def _pipe(output: Any, data: bytes) -> bytes:
    result = run_ffmpeg(output, data)
    if result.returncode:
        raise RunError(f"ffmpeg failed: {result.stderr.decode(errors='replace').strip()[-300:]}")
    return result.stdout
