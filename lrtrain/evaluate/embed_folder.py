"""A folder of crops or photos to unit embeddings, aligned as a benchmark's images are."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from lrdata.align.groups import Aligner, Cropper, ImageGroup, Mode
from lrdata.errors import InputError
from lrdata.progress import SILENT, Reporter
from lrdata.settings import Settings, check
from lrdata.sources.folders import walk_images
from lrtrain.evaluate.cache import Cache
from lrtrain.evaluate.embed import Embeddings
from lrtrain.evaluate.embedder import Embedder, marked
from lrtrain.models.recogniser import Recogniser


class AlignOptions(Settings):
    align: Mode = "auto"
    detector: str | Path | None = None
    landmarks: Path | None = None


class EmbeddedPhotos(NamedTuple):
    #: Relative to the folder, and sorted.
    names: list[str]
    embeddings: Embeddings
    #: Whether each had no face to align by, and so was resized whole.
    missed: NDArray[np.bool_]


def embed_photos(
    model: Recogniser, images: str | Path, mirror: bool = True, reporter: Reporter = SILENT, **options: Any
) -> EmbeddedPhotos:
    """Align and embed the images under a folder, or one file. `options` are those of `AlignOptions`."""
    chosen, group = check(AlignOptions, options, "options"), _group(Path(images))
    if chosen.landmarks:
        group = marked({"": group}, chosen.landmarks, chosen.align)[""]
    cropper = Aligner(chosen.align, chosen.detector).cropper(group)
    reporter.say(f"Alignment: {cropper.method}")
    return _embed(model, cropper, mirror, reporter)


def embed_files(
    model: Recogniser, images: str | Path, mirror: bool = True, reporter: Reporter = SILENT
) -> tuple[list[str], Embeddings]:
    """The sorted relative names and the unit embeddings of the aligned crops under a folder, or of one file."""
    return _embed(model, Cropper(_group(Path(images)), "as given", None), mirror, reporter)[:2]


def _group(path: Path) -> ImageGroup:
    if path.is_file():
        return ImageGroup(path.parent, [path.name])
    if names := sorted(name for name, _ in walk_images(path)):
        return ImageGroup(path, names)
    raise InputError(f"{path} holds no image files")


def _embed(model: Recogniser, cropper: Cropper, mirror: bool, reporter: Reporter) -> EmbeddedPhotos:
    with reporter.task("Embedding", len(cropper.group)) as update:
        embedded, seen = Embedder(model, mirror, Cache(None, reporter))(cropper, None, update)
    return EmbeddedPhotos(list(cropper.group.names), embedded.vectors, seen.missed)
