"""The CPU executor: applies plans, and decides nothing."""

from collections.abc import Callable

from lrdata.degrade.banded import convolution_band, resize_band
from lrdata.degrade.canvas import Canvas
from lrdata.degrade.noise import add_noise
from lrdata.degrade.pixels import convolve
from lrdata.degrade.plan import Plan
from lrdata.degrade.stages import Step
from lrdata.degrade.taps import gaussian_taps, motion_taps
from lrdata.images import Pixels, decode, encode_jpeg, require_crop


def _misalign(canvas: Canvas, step: Step) -> None:
    canvas.warp(step["matrix"])


def _gaussian_blur(canvas: Canvas, step: Step) -> None:
    sigma_x, sigma_y = step["sigma"]
    x = convolution_band(gaussian_taps(step["size"], float(sigma_x)), canvas.size)
    y = x if sigma_y == sigma_x else convolution_band(gaussian_taps(step["size"], float(sigma_y)), canvas.size)
    canvas.filter(x, y)


def _motion_blur(canvas: Canvas, step: Step) -> None:
    taps = motion_taps(step["length"], step["angle"])
    if step["angle"] % 180 == 0:
        canvas.filter(convolution_band(taps[len(taps) // 2], canvas.size), None)
    elif step["angle"] % 180 == 90:
        canvas.filter(None, convolution_band(taps[:, len(taps) // 2].copy(), canvas.size))
    else:
        convolve(canvas.planes(), canvas.size, taps)


def _resize(canvas: Canvas, step: Step) -> None:
    if step["size"] != canvas.size:
        band = resize_band(canvas.size, step["size"], step.get("antialias", False))
        canvas.filter(band, band)


def _noise(canvas: Canvas, step: Step) -> None:
    add_noise(canvas.planes(), canvas.size, float(step["sigma"]), step["seed"])


def _jpeg(canvas: Canvas, step: Step) -> None:
    canvas.load(decode(encode_jpeg(canvas.pixels(), step["quality"])))


APPLY: dict[str, Callable[[Canvas, Step], None]] = {
    "misalign": _misalign,
    "gaussian_blur": _gaussian_blur,
    "motion_blur": _motion_blur,
    "resize": _resize,
    "noise": _noise,
    "jpeg": _jpeg,
}


class Executor:
    """Applies plans to aligned crops. It reuses its buffers, so each thread needs its own."""

    def __init__(self) -> None:
        self._canvas = Canvas()

    def apply(self, crop: Pixels, steps: Plan) -> Canvas:
        """Do every step, and give the canvas, which is valid until the next call."""
        require_crop(crop)
        self._canvas.load(crop)
        for step in steps:
            APPLY[step["stage"]](self._canvas, step)
        return self._canvas

    def make_view(self, crop: Pixels, plan: Plan) -> bytes:
        """The view as it is stored: the very bytes of the plan's closing JPEG step."""
        return encode_jpeg(self.apply(crop, plan[:-1]).pixels(), plan[-1]["quality"])
