"""A frozen teacher's outputs for every HR crop and its mirror image, on disk."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray

from lrdata.device.transfer import upload
from lrdata.errors import InputError
from lrdata.files import OpenFiles, Stretch, atomic_path
from lrdata.progress import after
from lrdata.randomness import Integers
from lrtrain.data.training_set import TrainingSet, digest, hr_checksum
from lrtrain.losses.distillation import Lesson
from lrtrain.models.recogniser import Features, Recogniser, to_input
from lrtrain.site import Site

#: Part of the key, so that a change to the files' layout or meaning leaves the old ones unread.
VERSION = 1
#: The unit of work, and of resuming.
SAMPLES_PER_PART = 1024
#: A CPU is fastest while a batch's activations stay in its cache.
CROPS_AT_ONCE = {"cpu": 8, "cuda": 256}
FLOAT_BYTES = 4

#: For each kind of output, float32 of shape (samples, 2, width). The second of each two is the mirror image's.
Outputs = dict[str, NDArray[np.float32]]


class OutputCache:
    """Keyed on the weights and the HR crops alone, so runs and recipes share it. It may be empty."""

    def __init__(self, teacher: Recogniser, faces: TrainingSet, root: Path, with_attention: bool) -> None:
        self.folder = root / "outputs" / digest(VERSION, teacher.fingerprint(), hr_checksum(faces.reader))
        self.samples, self.parts = len(faces.reader), range(-(-len(faces.reader) // SAMPLES_PER_PART))
        self._attention_sizes = [height * width for height, width in teacher.map_sizes if with_attention]
        self._widths = {"embeddings": teacher.embedding_size}
        if with_attention:
            self._widths["attention"] = sum(self._attention_sizes)
        self._prefix, self._files = f"{self.folder.absolute()}/", OpenFiles()

    def samples_of(self, part: int) -> range:
        return range(part * SAMPLES_PER_PART, min((part + 1) * SAMPLES_PER_PART, self.samples))

    def missing(self) -> list[int]:
        return [part for part in self.parts if not all(self.holds(kind, part) for kind in self._widths)]

    def holds(self, kind: str, part: int) -> bool:
        path = Path(self._path(kind, part))
        return path.is_file() and path.stat().st_size == len(self.samples_of(part)) * self._sample_bytes(kind)

    def count(self, parts: list[int]) -> int:
        return sum(len(self.samples_of(part)) for part in parts)

    def size(self, parts: list[int]) -> int:
        return self.count(parts) * sum(map(self._sample_bytes, self._widths))

    def fill(self, teacher: Recogniser, faces: TrainingSet, site: Site) -> None:
        """Compute the parts that are missing, shared among the ranks."""
        if not site.ranks.by_leader(self.missing):
            return
        with site.in_turn(self.folder, "caching the same teacher"):
            missing = site.ranks.by_leader(self.missing)
            done = self.samples - self.count(missing)
            with site.reporter.task("Caching the teacher", self.samples, done, "faces") as update:
                for first in range(0, len(missing), site.ranks.count):
                    parts = missing[first : first + site.ranks.count]
                    for part in parts[site.ranks.rank :][:1]:
                        samples, tell = self.samples_of(part), partial(after, update, done)
                        self._write(part, compute(teacher, faces, samples, "attention" in self._widths, tell))
                    site.ranks.wait()
                    update(done := done + self.count(parts))

    def read(self, samples: Integers, flips: NDArray[np.bool_]) -> Lesson:
        parts, rows = np.divmod(samples, SAMPLES_PER_PART)
        places, found = list(zip(parts.tolist(), (2 * rows + flips).tolist(), strict=True)), {}
        for kind, width in self._widths.items():
            size = width * FLOAT_BYTES
            data = bytearray().join(
                [self._files.read(self._path(kind, part), row * size, size) for part, row in places]
            )
            found[kind] = torch.frombuffer(data, dtype=torch.float32).view(-1, width)
        attention = found["attention"].split(self._attention_sizes, dim=1) if self._attention_sizes else ()
        # Only a contiguous tensor goes straight from pinned memory to a GPU.
        return Lesson(Features(found["embeddings"], []), [each.contiguous() for each in attention])

    def embeddings(self, part: int) -> NDArray[np.float32]:
        return np.fromfile(self._path("embeddings", part), np.float32).reshape(-1, 2, self._widths["embeddings"])

    def stretches(self, first: int, last: int) -> list[Stretch]:
        """The bytes that hold the samples from `first` to `last`."""
        stretches = []
        for part in range(first // SAMPLES_PER_PART, last // SAMPLES_PER_PART + 1):
            held = self.samples_of(part)
            start, stop = max(first, held.start) - held.start, min(last + 1, held.stop) - held.start
            for kind in self._widths:
                size = self._sample_bytes(kind)
                stretches.append(Stretch(self._path(kind, part), start * size, (stop - start) * size))
        return stretches

    def _write(self, part: int, outputs: Outputs) -> None:
        for kind, values in outputs.items():
            if not self.holds(kind, part):  # A run that needs only the embeddings may be reading them.
                with atomic_path(Path(self._path(kind, part))) as file:
                    file.write_bytes(values.data)

    def _path(self, kind: str, part: int) -> str:
        return f"{self._prefix}{kind}-{part:06d}.float32"

    def _sample_bytes(self, kind: str) -> int:
        return 2 * self._widths[kind] * FLOAT_BYTES


@torch.no_grad()
def compute(
    teacher: Recogniser,
    faces: TrainingSet,
    samples: range,
    with_attention: bool,
    tell: Callable[[int], None],
) -> Outputs:
    """The outputs stay on the device until the end, so that a GPU works while the next crops are decoded."""
    device, embeddings, attention = teacher.device, [], []
    for first in range(0, len(samples), CROPS_AT_ONCE[device.type]):
        tell(first)
        crops = faces.decode_all(np.array(samples[first : first + CROPS_AT_ONCE[device.type]]))
        images = to_input(upload(crops, device), device)
        lesson = Lesson.of(teacher.features(torch.cat([images, images.flip(3)])), with_attention)
        embeddings.append(torch.stack(lesson.features.embedding.float().chunk(2), dim=1))
        if with_attention:
            attention.append(torch.stack(torch.cat(list(lesson.attention), dim=1).chunk(2), dim=1))
    kinds = {"embeddings": embeddings, "attention": attention}
    outputs = {kind: torch.cat(values).cpu().contiguous().numpy() for kind, values in kinds.items() if values}
    if not all(np.isfinite(values).all() for values in outputs.values()):
        raise InputError(f"the model {teacher.name} gives outputs that are not finite")
    return outputs
