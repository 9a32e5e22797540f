"""What a model takes each class to be: the mean of its embeddings, or the rows of the head that it was trained with."""

from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from lrdata.errors import InputError
from lrdata.files import atomic_path
from lrdata.progress import after
from lrdata.settings import check
from lrtrain import tensor_files
from lrtrain.data.training_set import TrainingSet, hr_checksum, whole_checksum
from lrtrain.losses.head import Head
from lrtrain.models.recogniser import Recogniser
from lrtrain.ranks import Ranks
from lrtrain.site import Site
from lrtrain.teacher.cache import FLOAT_BYTES, OutputCache, compute
from lrtrain.train.config import HeadConfig
from lrtrain.train.records import CHECKPOINT_FILE, read_record


def class_centers(model: Recogniser, faces: TrainingSet, site: Site) -> Tensor:
    """For this rank's classes, the mean unit embedding of their HR crops and mirror images, renormalised."""
    outputs, everyone = OutputCache(model, faces, site.cache, False), faces.reader.manifest.classes
    path, size = outputs.folder / "centers.float32", everyone * model.embedding_size * FLOAT_BYTES

    def is_kept() -> bool:
        return path.is_file() and path.stat().st_size == size

    def keep(centers: Tensor) -> None:
        with atomic_path(path) as file:
            file.write_bytes(centers.numpy().data)

    if not site.ranks.by_leader(is_kept):
        with site.in_turn(outputs.folder, "embedding the same faces"):
            if not site.ranks.by_leader(is_kept):
                centers = _measure(model, faces, outputs, site)
                site.ranks.by_leader(lambda: keep(centers))
    ours = np.setdiff1d(np.arange(everyone), faces.held_out)[site.ranks.share(faces.classes)]
    return torch.from_numpy(np.memmap(path, np.float32, "r").reshape(everyone, -1)[ours])


def _measure(model: Recogniser, faces: TrainingSet, outputs: OutputCache, site: Site) -> Tensor:
    sums = torch.zeros(faces.reader.manifest.classes, model.embedding_size)
    with site.reporter.task("Finding the class centers", outputs.samples, unit="faces") as update:
        for part in outputs.parts[site.ranks.rank :: site.ranks.count]:
            samples = outputs.samples_of(part)
            cached, tell = outputs.holds("embeddings", part), partial(after, update, samples.start)
            raw = outputs.embeddings(part) if cached else compute(model, faces, samples, False, tell)["embeddings"]
            units = functional.normalize(torch.from_numpy(raw).double(), dim=2).sum(dim=1).float()
            sums.index_add_(0, torch.from_numpy(faces.people[samples.start : samples.stop]), units)
            update(samples.stop)
    sums = site.ranks.sum(sums)
    # A class whose every image was unreadable still needs a direction.
    empty = ~sums.any(dim=1)
    sums[empty] = torch.randn(int(empty.sum()), sums.shape[1], generator=torch.Generator().manual_seed(0))
    return functional.normalize(sums)


def head_of_centers(centers: Tensor, classes: int, ranks: Ranks) -> Head:
    head = Head(HeadConfig(kind="arcface"), centers.shape[1], classes, ranks).requires_grad_(False)
    head.weight.copy_(centers[:, None])
    return head


def own_head(teacher: Recogniser, faces: TrainingSet, ranks: Ranks) -> Head:
    """From the checkpoint beside the teacher, if its classes are provably ours."""
    assert teacher.origin
    file, path = teacher.origin.file, teacher.origin.file.with_name(CHECKPOINT_FILE)
    config = _head_config(file, path, faces)
    if config is None:
        raise InputError(
            f'loss.centers = "head" needs a teacher that lrtrain trained on these shards, with the same people held '
            f'out and with its checkpoint beside it. {file} is not one; use "means"'
        )
    head = Head(config, teacher.embedding_size, faces.classes, ranks).requires_grad_(False)
    names = {f"objective.head.{name}": parameter for name, parameter in head.named_parameters()}
    for name, rows in tensor_files.read_tensors(
        path, lambda n, whole: whole[head.owned] if n in names else None
    ).items():
        names[name].copy_(rows)
    return head


def _head_config(model: Path, checkpoint: Path, faces: TrainingSet) -> HeadConfig | None:
    if not checkpoint.exists() or not tensor_files.is_safetensors(model) or not tensor_files.is_ours(model):
        return None
    trained, saved = read_record(model, "model"), read_record(checkpoint, "checkpoint")
    if not trained or not saved or (trained.step, trained.settings) != (saved.step, saved.settings):
        return None
    settings = saved.settings
    same_faces = settings["data"]["shards"]["checksum"] in (hr_checksum(faces.reader), whole_checksum(faces.reader))
    if not same_faces or settings["validation"]["people"] != len(faces.held_out):
        return None
    return check(HeadConfig, settings.get("head") or settings["teacher"]["head"], checkpoint)
