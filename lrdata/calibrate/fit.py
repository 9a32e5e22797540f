"""`fit_recipe`: crops from a camera and HR faces in, a recipe and a sheet out."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import tomli_w
from PIL import Image, ImageDraw

from lrdata.align.detectors import Detector, yunet_if_available
from lrdata.align.faces import FaceOptions, Faces
from lrdata.align.fitting import resized
from lrdata.align.photo import Photo
from lrdata.align.template import CROP_SIZE, EYE_DISTANCE
from lrdata.calibrate.camera import LARGEST_IPD, SMALLEST_IPD, Fitted, Form, as_recipe
from lrdata.calibrate.framing import ALIGNED, Box, usual_box
from lrdata.calibrate.search import search, views
from lrdata.calibrate.traits import Gap, gap, traits
from lrdata.degrade.executor import Executor
from lrdata.degrade.plan import draw_plans
from lrdata.degrade.recipe import Recipe, load_recipe
from lrdata.errors import InputError, UnreadableImageError
from lrdata.images import Pixels, decode, to_rgb
from lrdata.layouts.search import image_names
from lrdata.progress import SILENT, Reporter
from lrdata.randomness import shuffled
from lrdata.settings import check
from lrdata.sources.base import Source
from lrdata.sources.folders import read_image_file
from lrdata.workers import single_threaded_opencv

FEWEST, MOST_REAL, FITTED_ON = 30, 1000, 300
QUANTILES = 16
SHEET_ROWS, SHEET_COLUMNS, GAP, HEADING = 4, 4, 16, 36


@dataclass(frozen=True)
class Calibration:
    recipe: Recipe
    fitted: Fitted
    #: The crops that were used, and those that could not be read.
    crops: int
    unreadable: list[str]
    #: From the real crops to this recipe's views, and to agd's, on other HR faces than it was fitted with.
    gap: Gap
    agd_gap: Gap
    #: Real crops beside synthetic ones.
    sheet: Image.Image

    def as_toml(self) -> str:
        lines = [f"Fitted by lrdata calibrate to {self.crops:,} crops.", "landmark_error is assumed, not fitted."]
        values = self.recipe.model_dump(exclude_defaults=True, exclude_none=True)
        stages = (f"[[stages]]\n{_inline(stage)}" for stage in values.pop("stages"))
        return "\n".join([f"# {' '.join(lines)}\n", _inline(values), *stages])


@single_threaded_opencv()
def fit_recipe(
    src: str | Path, reference: str | Path | Source = "shards", *, reporter: Reporter = SILENT, **options: Any
) -> Calibration:
    """Fit size, blur, noise, compression, exposure and colour to the face crops under `src`.

    `reference` is any source of HR faces, best the set that will be trained on. `options` are its `FaceOptions`, and
    their detector also finds how crops that are not 112x112 are framed.
    """
    images, unreadable = _read_crops(Path(src))
    face_options = check(FaceOptions, options, "options")
    faces = Faces(reference, face_options, bool(face_options.detector), reporter=reporter)
    hr, box = _read_reference(faces), _framing(images, faces.detector, reporter)
    part = box.within_the_crop()
    crops = box.cut(part, np.stack(list(map(resized, images))))
    if np.median(crops[..., :3].std(axis=(1, 2)).max(axis=1)) < 1:
        raise InputError(f"most of the images in {src} are blank")
    real = traits(crops)
    # An even sample of their brightnesses. Half at least are kept back, so that the gap is measured on other faces.
    chosen = np.argsort(traits(hr)[:, 0])[1 :: max(len(hr) // FITTED_ON, 2)]
    first, others = hr[chosen], np.delete(hr, chosen, axis=0)
    fitted, form = search(real, first, part, _known(images, box), reporter)
    if form.ipds:
        middle = float(np.median(form.ipds))
        fitted = fitted._replace(ipd=middle, ipd_spread=float(np.ptp(form.ipds)) / 2 / middle)
    recipe = as_recipe(fitted, form, for_training=True)
    synthetic = ALIGNED.cut(part, views(others, as_recipe(fitted, form), seed=1))
    agd = Executor().make_views(others, draw_plans(load_recipe("agd"), 1, range(len(others))))
    gaps = gap(real, traits(synthetic)), gap(real, traits(ALIGNED.cut(part, np.stack(list(map(decode, agd))))))
    return Calibration(recipe, fitted, len(crops), unreadable, *gaps, _sheet(crops, synthetic, gaps[0]))


def _read_crops(folder: Path) -> tuple[list[Pixels], list[str]]:
    names, images, unreadable = image_names(folder), [], []
    for number in shuffled(np.arange(len(names)), "calibrate")[:MOST_REAL].tolist():
        try:
            image = decode(read_image_file(f"{folder}/{names[number]}"))
            images.append(Photo.of_crop(image).at_most(2 * CROP_SIZE).pixels)
        except UnreadableImageError as error:
            unreadable.append(f"{names[number]} {error}")
    if len(images) < FEWEST:
        raise InputError(
            f"{folder} holds {len(images)} readable images, and a fit needs {FEWEST}; some hundreds are best"
        )
    shape = float(np.median([image.shape[1] / image.shape[0] for image in images]))
    if not 0.6 < shape < 1.25:
        raise InputError(
            f"the images in {folder} are {shape:.1f} times as wide as high; give crops of faces, not frames"
        )
    return images, unreadable


def _read_reference(faces: Faces) -> Pixels:
    crops = []
    for position in shuffled(faces.positions, "calibrate")[: 4 * FITTED_ON].tolist():
        with suppress(UnreadableImageError):
            crops.append(faces.photo(position).crop())
    if len(crops) < 2 * FEWEST:
        raise InputError(f"{faces.source.path} has {len(crops)} usable faces, and the reference needs {2 * FEWEST}")
    return np.stack(crops)


def _framing(images: list[Pixels], detector: Detector | None, reporter: Reporter) -> Box:
    if 2 * sum(image.shape[:2] == (CROP_SIZE, CROP_SIZE) for image in images) > len(images):
        return ALIGNED
    detector = detector or yunet_if_available()
    box = usual_box(images, detector) if detector else None
    if box is None:
        cause = "The detector finds too few faces" if detector else "YuNet cannot be downloaded (or give --detector)"
        reporter.say(f"{cause}, so the crops are taken to be framed as aligned ones are.")
    return box or ALIGNED


def _known(images: list[Pixels], box: Box) -> Form:
    """Crops that all have one size may have been resized to it, so their IPD is fitted."""
    widths = np.array([image.shape[1] for image in images])
    ipds = np.quantile(widths, (np.arange(QUANTILES) + 0.5) / QUANTILES) * EYE_DISTANCE / (box.right - box.left)
    is_own_size = np.median(ipds) < EYE_DISTANCE and (np.ptp(widths) > 0 or widths[0] <= CROP_SIZE // 2)
    grey = float(np.mean([np.ptp(image[..., :3], axis=2).mean() < 1 for image in images]))
    ipds = ipds.clip(SMALLEST_IPD, LARGEST_IPD).round(1)[: None if np.ptp(widths) else 1]
    return Form(ipds.tolist() if is_own_size else None, grey)


def _inline(values: dict[str, Any]) -> str:
    """As the shipped recipes are written, with each distribution on one line."""
    return "".join(
        f"{key} = {{ {' = '.join(map(str, *value.items()))} }}\n"
        if isinstance(value, dict)
        else tomli_w.dumps({key: value})
        for key, value in values.items()
    )


def _sheet(real: Pixels, synthetic: Pixels, apart: Gap) -> Image.Image:
    width = SHEET_COLUMNS * CROP_SIZE
    sheet = Image.new("RGB", (2 * width + GAP, HEADING + SHEET_ROWS * CROP_SIZE), "white")
    titles = (
        "Real",
        f"Synthetic: {apart.distance:.2f} standard deviations away, told apart {apart.told_apart:.0%} of the time",
    )
    for left, title, crops in zip((0, width + GAP), titles, (real, synthetic), strict=True):
        ImageDraw.Draw(sheet).text((left + 4, HEADING // 3), title, "black", font_size=12)
        for number, crop in enumerate(crops[: SHEET_ROWS * SHEET_COLUMNS]):
            row, column = divmod(number, SHEET_COLUMNS)
            sheet.paste(Image.fromarray(to_rgb(crop)), (left + column * CROP_SIZE, HEADING + row * CROP_SIZE))
    return sheet
