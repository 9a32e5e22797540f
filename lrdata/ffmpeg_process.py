"""Running ffmpeg. ffmpeg-python builds the arguments; its own runner has no timeout and can deadlock."""

import shutil
import subprocess
from functools import cache
from typing import Any

from lrdata.errors import InputError, RunError


def run_ffmpeg(output: Any, data: bytes = b"", seconds: float = 600) -> "subprocess.CompletedProcess[bytes]":
    """Run an ffmpeg-python output node with `data` as its standard input. It prints nothing but errors."""
    return _run(["-nostdin", "-v", "error", *output.get_args()], data, seconds)


@cache
def ffmpeg_version() -> str:
    return _run(["-version"]).stdout.decode(errors="replace").split()[2]


@cache
def has_encoder(name: str) -> bool:
    return name.encode() in _run(["-encoders"]).stdout.split()


def _run(arguments: list[str], data: bytes = b"", seconds: float = 60) -> "subprocess.CompletedProcess[bytes]":
    program = shutil.which("ffmpeg")
    if program is None:
        raise InputError("videos and the h264 and h265 stages need ffmpeg on the PATH, and it is not there")
    try:
        result = subprocess.run([program, *arguments], input=data, capture_output=True, timeout=seconds, check=False)
    except subprocess.TimeoutExpired:
        raise RunError(f"ffmpeg did not finish in {seconds:.0f} s") from None
    # These say nothing about the input, so they must not pass for a damaged video.
    if result.returncode < 0 or result.returncode == 255:
        raise RunError("ffmpeg was killed")
    for trouble in (b"No space left on device", b"Disk quota exceeded", b"Input/output error", b"Permission denied"):
        if trouble in result.stderr:
            raise RunError(f"ffmpeg failed: {result.stderr.decode(errors='replace').strip()[-300:]}")
    return result
