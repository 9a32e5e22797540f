"""What a student has learned, as the thesis draws it: attention maps, and embeddings by sub-center."""

import base64
import io
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional

from lrdata.align.photo import Photo
from lrdata.align.template import CROP_SIZE, size_at
from lrdata.errors import InputError
from lrdata.images import Pixels, to_rgb
from lrdata.pictures import as_picture, new_figure
from lrdata.randomness import Integers
from lrdata.settings import check, read_toml
from lrdata.shards.reader import ShardReader
from lrtrain import tensor_files
from lrtrain.data.training_set import TrainingSet, hr_checksum, whole_checksum
from lrtrain.evaluate.embed import embed_crops
from lrtrain.losses.distillation import attention_map
from lrtrain.models.locate import MODEL_FILE
from lrtrain.models.recogniser import Recogniser, to_input
from lrtrain.models.store import load_model
from lrtrain.train.config import RunConfig
from lrtrain.train.records import CHECKPOINT_FILE, read_record
from lrtrain.train.run import CONFIG_FILE

IPD, FACES, PEOPLE, FACES_EACH = 7, 3, 8, 30
LEVELS, MARKERS = ("low", "mid", "high"), "os^DvPX*<>ph8Hd1"


def draw_run(folder: Path) -> list[tuple[str, str, str]]:
    """Each picture's title and caption, and its PNG in base 64."""
    student = load_model(folder, "cpu")
    config, record = (
        check(RunConfig, read_toml(folder / CONFIG_FILE), folder),
        read_record(folder / MODEL_FILE, "model"),
    )
    reader, settings = ShardReader(config.data.shards), record.settings if record else {}
    if settings.get("data", {}).get("shards", {}).get("checksum") not in (hr_checksum(reader), whole_checksum(reader)):
        raise InputError(f"{folder} was not trained on the shards that are now in {reader.folder}")
    faces = TrainingSet(reader, reader.labels(), settings["validation"]["people"])
    models = {"student": student}
    if config.needs_teacher:
        models = {"teacher": load_model(config.teacher.weights or folder / "teacher", "cpu"), **models}
    pictures = []
    if mapped := {name: model for name, model in models.items() if len(model.map_sizes) == len(LEVELS)}:
        caption = f"Where the squared activations lie, for training faces as they are and at IPD {IPD}. Red is most."
        pictures.append(("Attention", caption, _attention(mapped, faces.decode_all(faces.samples[:FACES]))))
    caption = (
        f"The student's embeddings of the people with most training faces: filled as they are, hollow at IPD {IPD}."
    )
    pictures.append(("t-SNE", caption, _embeddings(student, faces, _sub_centers(folder, config))))
    return [(title, caption, _encoded(picture)) for title, caption, picture in pictures]


def _shrunk(crops: Pixels) -> Pixels:
    return np.stack([Photo.of_crop(crop).scaled(int(size_at(IPD)) / CROP_SIZE).aligned() for crop in crops])


def _attention(models: dict[str, Recogniser], hr: Pixels) -> Image.Image:
    crops = np.stack([hr, _shrunk(hr)], axis=1).reshape(-1, *hr.shape[1:])
    columns: dict[str, Tensor | None] = {"face": None}
    for name, model in models.items():
        with torch.inference_mode():
            maps = model.features(to_input(torch.from_numpy(crops), model.device)).maps
        for level, each in zip(LEVELS, maps, strict=True):
            columns[f"{name}, {level}"] = attention_map(each).view(-1, *each.shape[2:])
    figure = new_figure(1.25 * len(columns) + 0.3, 1.25 * len(crops) + 0.2)
    panels, frame = figure.subplots(len(crops), len(columns)), (0, 1, 1, 0)
    for row, crop in enumerate(crops):
        panels[row, 0].set_ylabel("LR" if row % 2 else "HR")
        for axes, (title, heat) in zip(panels[row], columns.items(), strict=True):
            axes.imshow(to_rgb(crop), extent=frame)
            if heat is not None:
                axes.imshow(heat[row].numpy(), "turbo", alpha=0.55, extent=frame, interpolation="bilinear")
            axes.set(xticks=[], yticks=[])
            axes.set_title("" if row else title, fontsize=9)
    return as_picture(figure)


def _sub_centers(folder: Path, config: RunConfig) -> Tensor | None:
    if config.head.sub_centers == 1:
        return None
    if not (folder / CHECKPOINT_FILE).exists():
        raise InputError(f"the sub-centers are in {folder / CHECKPOINT_FILE}, which is not there")
    name = "objective.head.weight"
    return tensor_files.read_tensors(folder / CHECKPOINT_FILE, lambda key, all: all if key == name else None)[name]


def _embeddings(model: Recogniser, faces: TrainingSet, centers: Tensor | None) -> Image.Image:
    from sklearn.manifold import TSNE

    largest = np.argsort(-np.bincount(faces.labels[faces.samples]), kind="stable")[:PEOPLE]
    samples = np.concatenate([np.flatnonzero(faces.labels == label)[:FACES_EACH] for label in largest])
    hr, labels = faces.decode_all(samples), np.tile(faces.labels[samples], 2)
    crops, is_hr = np.concatenate([hr, _shrunk(hr)]), np.arange(len(labels)) < len(samples)
    vectors = embed_crops(model, crops, mirror=False)
    nearest = nearest_sub_centers(torch.from_numpy(vectors), labels, centers)
    places = TSNE(perplexity=min(30, len(vectors) / 4), metric="cosine", random_state=0).fit_transform(vectors)
    figure = new_figure(7.5, 5.5)
    axes = figure.subplots()
    for number, label in enumerate(largest):
        for center in np.unique(nearest):
            chosen, colour = (labels == label) & (nearest == center), f"C{number}"
            fills = [colour if each else "none" for each in is_hr[chosen]]
            axes.scatter(
                places[chosen, 0],
                places[chosen, 1],
                30,
                marker=MARKERS[center],
                edgecolors=colour,
                facecolors=fills or "none",
            )
    for center in range(0 if centers is None else centers.shape[1]):
        shares = (f"{np.mean(nearest[side] == center):.0%}" for side in (is_hr, ~is_hr))
        axes.plot([], [], f"k{MARKERS[center]}", label="sub-center {}: {} of HR, {} of LR".format(center + 1, *shares))
    if centers is not None:
        figure.legend(loc="outside lower center", ncols=2, frameon=False)
    axes.set(xticks=[], yticks=[], title="A colour for each person")
    return as_picture(figure)


def nearest_sub_centers(vectors: Tensor, labels: Integers, centers: Tensor | None) -> Integers:
    """For each face, which of its own person's is nearest, counting from the one that most of their faces take."""
    if centers is None:
        return np.zeros(len(labels), np.int64)
    nearest = (functional.normalize(centers[labels], dim=2) @ vectors[..., None])[..., 0].argmax(dim=1).numpy()
    for label in np.unique(labels):
        counts = np.bincount(nearest[labels == label], minlength=centers.shape[1])
        nearest[labels == label] = np.argsort(np.argsort(-counts, kind="stable"))[nearest[labels == label]]
    return nearest


def _encoded(picture: Image.Image) -> str:
    picture.save(file := io.BytesIO(), "PNG")
    return base64.b64encode(file.getvalue()).decode()
