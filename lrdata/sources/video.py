"""Frames from a video file."""

import re
import tempfile
from collections.abc import Iterator
from pathlib import Path

import ffmpeg

from lrdata.errors import UnreadableImageError
from lrdata.ffmpeg_process import run_ffmpeg
from lrdata.images import MAX_IMAGE_PIXELS

# Real containers only: ffmpeg would also follow a playlist named .mp4 to other files or to the network.
CONTAINERS = "mov,matroska,avi,mpegts,mpeg,asf,flv"


def sample_frames(path: Path, fps: float, scratch: Path | None) -> Iterator[bytes]:
    """Up to `fps` frames a second from the first on, upright and with square pixels, as high-quality JPEG.

    A damaged video gives the frames that it can, and then raises.
    """
    if not path.is_file():
        raise UnreadableImageError("is not a file")
    limits = {"protocol_whitelist": "file", "format_whitelist": CONTAINERS, "max_pixels": MAX_IMAGE_PIXELS}
    # The fps filter would repeat frames of a slower video, and drop a clip shorter than half an interval.
    tick = f"floor(({{}}-start_t)*{fps:f}+0.001)"
    frames = (
        ffmpeg.input(f"file:{path.absolute()}", threads=1, **limits)["V:0"]
        .filter("select", f"isnan(prev_t)+gt({tick.format('t')},{tick.format('prev_t')})")
        .filter("scale", "round(iw*sar)", "ih", flags="bicubic+accurate_rnd+full_chroma_int")
        .filter("format", "rgb24")  # By way of RGB, since JPEG has one colour matrix and video several.
    )
    with tempfile.TemporaryDirectory(prefix=".frames-", dir=scratch) as folder:
        pattern = f"file:{folder.replace('%', '%%')}/%09d.jpg"
        output = frames.output(
            pattern, vsync="passthrough", pix_fmt="yuvj420p", qmin=1, huffman="default", threads=1, **{"q:v": 1}
        )
        result = run_ffmpeg(output, seconds=600 + path.stat().st_size / 20_000)
        files = sorted(Path(folder).iterdir())
        kept = [] if result.returncode else files
        for file in kept:
            yield file.read_bytes()
        if result.stderr or not kept:
            # Without addresses and paths, which would make the manifest differ between runs.
            complaints = re.sub(r"\[.*? @ .*?\] |file:.*: ", "", result.stderr.decode(errors="replace")).splitlines()
            raise UnreadableImageError(f"is not a whole video, and gave {len(kept)} frames ({''.join(complaints[:1])})")
