"""Images to unit embeddings."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch.nn import functional

from lrdata.align.template import CROP_SIZE
from lrdata.errors import InputError, UnreadableImageError
from lrdata.images import Pixels, decode_crop, new_crops
from lrdata.in_memory import as_pixels
from lrdata.progress import SILENT, Reporter
from lrdata.sources.folders import read_image_file
from lrtrain.devices import reusing_memory
from lrtrain.models.recogniser import Recogniser, to_input

Embeddings = NDArray[np.float32]
Fill = Callable[[int, Pixels], None]
Crop = str | os.PathLike[str] | Image.Image | NDArray[Any]

#: A CPU is fastest while a batch's activations stay in its cache.
BATCH_SIZES = {"cpu": 16, "cuda": 256}
#: Enough to win back the cost of giving the memory up afterwards.
MANY = 64


def embed(model: Recogniser, count: int, fill: Fill, mirror: bool = True, reporter: Reporter = SILENT) -> Embeddings:
    """Embed `count` crops, each written by `fill(number, out)`. The mirror's raw embedding is added before scaling."""
    with reporter.task("Embedding", count) as update:
        return embed_with_lengths(model, count, fill, mirror, update)[0]


def embed_crops(model: Recogniser, crops: Pixels | list[Pixels], mirror: bool) -> Embeddings:
    return embed(model, len(crops), lambda number, out: np.copyto(out, crops[number]), mirror)


def embed_with_lengths(
    model: Recogniser, count: int, fill: Fill, mirror: bool, progress: Callable[[int], None]
) -> tuple[Embeddings, NDArray[np.float64]]:
    """`embed`, and the length that each embedding had before scaling."""
    device = model.device
    embeddings, lengths = np.empty((count, model.embedding_size), np.float32), np.empty(count)
    crops = new_crops(BATCH_SIZES[device.type])
    with torch.inference_mode(), _evaluating(model), reusing_memory(device) if count > MANY else nullcontext():
        for start in range(0, count, len(crops)):
            stop = min(start + len(crops), count)
            for number in range(start, stop):
                fill(number, crops[number - start])
            images = to_input(torch.from_numpy(crops[: stop - start]), device)
            # In double, as a barely trained model's raw embeddings can overflow float32 when squared.
            raw = (model(images) + model(images.flip(3)) if mirror else model(images)).double().cpu()
            embeddings[start:stop], lengths[start:stop] = functional.normalize(raw).numpy(), raw.norm(dim=1).numpy()
            if not np.isfinite(lengths[start:stop]).all():
                raise InputError("the model gives embeddings that are not finite")
            progress(stop)
    return embeddings, lengths


@contextmanager
def _evaluating(model: Recogniser) -> Iterator[None]:
    """In training mode, BatchNorm would mix the images of a batch, and learn from them."""
    training = [module for module in model.modules() if module.training]
    model.eval()
    try:
        yield
    finally:
        for module in training:
            module.training = True


def embed_images(
    model: Recogniser, images: Sequence[Crop] | NDArray[np.uint8], mirror: bool = True, reporter: Reporter = SILENT
) -> Embeddings:
    """The unit embeddings of aligned 112x112 crops: paths, PIL images or RGB uint8 arrays."""
    if isinstance(images, str | os.PathLike | Image.Image) or (isinstance(images, np.ndarray) and images.ndim != 4):
        raise InputError("give a sequence of images; for one, write [image]")

    def fill(number: int, out: Pixels) -> None:
        image = images[number]
        try:
            if isinstance(image, str | os.PathLike):
                decode_crop(read_image_file(os.fspath(image)), out)
            else:
                out[:] = _pixels(image)
        except UnreadableImageError as error:
            raise InputError(
                f"{image if isinstance(image, str | os.PathLike) else f'image {number}:'} {error}"
            ) from None

    return embed(model, len(images), fill, mirror, reporter)


def _pixels(image: Image.Image | NDArray[Any]) -> Pixels:
    pixels = as_pixels(image)
    height, width = pixels.shape[:2]
    if not height == width == CROP_SIZE:
        raise UnreadableImageError(f"is {width}x{height}, not an aligned {CROP_SIZE}x{CROP_SIZE} crop")
    return pixels
