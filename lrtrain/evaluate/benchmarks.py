"""`score`: a model and named benchmarks in, their results out."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from itertools import compress, count
from typing import TYPE_CHECKING, Any

import numpy as np

from lrdata.align.groups import Aligner, Cropper
from lrdata.align.photo import Photo
from lrdata.align.template import Points
from lrdata.errors import InputError, some, unknown
from lrdata.files import sha256, user_path
from lrdata.progress import SILENT, Reporter
from lrdata.settings import check
from lrtrain.evaluate.cache import Cache
from lrtrain.evaluate.comparing import Comparison, Group
from lrtrain.evaluate.embedder import Embedder, Seen, locate_all, marked
from lrtrain.evaluate.figures import Measured
from lrtrain.evaluate.registration import ByEmbeddings
from lrtrain.evaluate.results import Result
from lrtrain.evaluate.sets.base import GALLERIES, Benchmark, Embedded, ScoreOptions
from lrtrain.evaluate.sets.find import SETS, Place, read_benchmark
from lrtrain.models.recogniser import Recogniser
from lrtrain.models.store import new_model

if TYPE_CHECKING:
    from lrtrain.evaluate.restoration import Restorer


def score(
    model: Recogniser, benchmarks: Mapping[str, Place], reporter: Reporter = SILENT, **options: Any
) -> dict[str, Result]:
    """Score each benchmark: a name, and its file, its folder, (gallery, probes), or None for `toy-hr` and `toy-lr`.

    `options` are those of `ScoreOptions`. Nothing is written unless `cache` names a folder.
    """
    return dict(score_each(model, benchmarks, reporter, **options))


def score_each(
    model: Recogniser, benchmarks: Mapping[str, Place], reporter: Reporter = SILENT, **options: Any
) -> Iterator[tuple[str, Result]]:
    """`score`, giving each result as soon as it is known."""
    chosen, ready, restorer = _prepare(model, benchmarks, options)
    cache = Cache(user_path(chosen.cache) if chosen.cache else None, reporter)
    scorer = _Scorer(model, chosen, cache, restorer, reporter)
    measure = scorer.embed if model.embedding_size and not chosen.registration else scorer.compare
    for name, standard, benchmark, croppers in ready:
        yield name, _result(standard, benchmark, *measure(name, benchmark, croppers), chosen, restorer)
    cache.trim()


def check_scoring(benchmarks: Mapping[str, Place], options: Mapping[str, Any]) -> None:
    """Raise whatever `score` would before it starts on a network that is yet to be trained."""
    _prepare(new_model("tiny"), benchmarks, options)


def _prepare(
    model: Recogniser, benchmarks: Mapping[str, Place], options: Mapping[str, Any]
) -> tuple[ScoreOptions, list[tuple[str, str | None, Benchmark, dict[str, Cropper]]], "Restorer | None"]:
    """All are read first, so that a wrong path or detector does not wait for the others' scores."""
    chosen = check(ScoreOptions, {"trained_on": model.origin.trained_on if model.origin else (), **options}, "options")
    if chosen.partition and chosen.protocol == "whole":
        raise InputError("--partition needs --protocol test or fine-tuned")
    for name in chosen.landmarks.keys() - benchmarks.keys():
        raise InputError(f"--landmarks: {unknown('benchmark', name, benchmarks)}")
    compares = bool(chosen.registration) or not model.embedding_size
    mirror = chosen.mirror and bool(model.embedding_size)
    chosen = chosen.model_copy(update={"unaligned": compares or bool(chosen.restore), "mirror": mirror})
    aligner, ready = Aligner(chosen.align, chosen.detector), []
    for name, place in benchmarks.items():
        standard, benchmark = read_benchmark(name, place, chosen)
        split = f"{str(standard).removesuffix('-aligned')}-train"
        if chosen.protocol != "fine-tuned" and any(kind.startswith(split) for kind in chosen.trained_on):
            raise InputError(f"the model was trained on {split}, so score {name} with --protocol fine-tuned")
        if compares and benchmark.pools:
            what = "--register" if chosen.registration else model.name
            raise InputError(f"{name}'s rule pools embeddings into templates, which {what} does not give")
        if name in chosen.landmarks:
            file = user_path(chosen.landmarks[name])
            groups = marked(benchmark.groups, file, chosen.align)
            benchmark = replace(benchmark, groups=groups, files=[*benchmark.files, file])
        croppers = {part: aligner.cropper(group) for part, group in benchmark.groups.items()}
        ready.append((name, standard, benchmark, croppers))
    return chosen, ready, _restorer(chosen, model)


def _restorer(options: ScoreOptions, model: Recogniser) -> "Restorer | None":
    if not options.restore:
        if options.restore_range:
            raise InputError("--restore-range needs --restore")
        return None
    from lrtrain.evaluate.restoration import Restorer  # It imports ONNX's runtime.

    return Restorer(user_path(options.restore), options.restore_range, model.device)


@dataclass(frozen=True)
class _Scorer:
    model: Recogniser
    options: ScoreOptions
    cache: Cache
    restorer: "Restorer | None"
    reporter: Reporter

    def embed(self, name: str, benchmark: Benchmark, croppers: dict[str, Cropper]) -> tuple[Measured, dict[str, Seen]]:
        embedder = Embedder(self.model, self.options.mirror, self.cache)
        embedded: dict[str, Embedded] = {}
        images: dict[str, Seen] = {}
        with self.reporter.task(f"Embedding {name}", sum(map(len, benchmark.groups.values()))) as update:
            for part, cropper in croppers.items():
                embedded[part], images[part] = embedder(
                    cropper,
                    None if part in GALLERIES else self.restorer,
                    lambda done: update(done + sum(seen.record.count for seen in images.values())),
                )
        return benchmark.measure(embedded), images

    def compare(
        self, name: str, benchmark: Benchmark, croppers: dict[str, Cropper]
    ) -> tuple[Measured, dict[str, Seen]]:
        network, groups, distances, images = ByEmbeddings(self.model, self.options.mirror), [], {}, {}
        for part, cropper in croppers.items():
            landmarks, distances[part], images[part] = locate_all(cropper, self.cache)
            is_gallery, ipd = part in GALLERIES, float(np.median(distances[part]))
            photos = partial(self._photos, cropper, landmarks, is_gallery)
            groups.append(Group(len(landmarks), photos, is_gallery, self.model.comparer(ipd) or network))
        probes, done = sum(group.size for group in groups if not group.is_gallery), count(1)
        with self.reporter.task(f"Comparing {name}", probes, unit="probes") as update:
            grid, is_cosine = self.options.registration or 1, bool(self.model.embedding_size)
            faces = Comparison(groups, grid, is_cosine, lambda: update(min(next(done), probes - 1))).faces()
            parts = zip(croppers, faces, strict=True)
            measured = benchmark.measure(
                {part: Embedded(own, np.ones(len(own)), distances[part]) for part, own in parts}
            )
            update(probes)
        return measured, images

    def _photos(self, cropper: Cropper, landmarks: list[Points], is_gallery: bool, number: int) -> tuple[Photo, Photo]:
        photo, placed = cropper.photo(number, landmarks[number])
        if self.restorer and not is_gallery:
            return photo, self.restorer(photo)
        # A network sees an image with no landmarks resized as it is without registration.
        resized = not placed and self.model.embedding_size
        return photo, Photo.of_crop(cropper.crop(number, landmarks[number])[0]) if resized else photo


def _result(
    standard: str | None,
    benchmark: Benchmark,
    measured: Measured,
    seen: dict[str, Seen],
    options: ScoreOptions,
    restorer: "Restorer | None",
) -> Result:
    images = {part: each.record for part, each in seen.items()}
    counts = {part: record.count for part, record in images.items()} | benchmark.counts
    notes = list(benchmark.notes)
    odd = [
        f"{part} {counts.get(part, 0):,}, not {official:,}"
        for part, official in benchmark.official.items()
        if counts.get(part) != official
    ]
    if odd:
        notes.append(f"the counts are not the official ones: {'; '.join(odd)}")
    missed = [name for part, each in seen.items() for name in compress(benchmark.groups[part].names, each.missed)]
    if missed:
        total = sum(record.count for record in images.values())
        notes.append(
            f"{len(missed):,} of {total:,} faces were missed in alignment, and scored as whole images: {some(missed)}"
        )
    digests = [sha256(path) for path in benchmark.files]
    accuracy = measured.figures.get("accuracy")
    return Result(
        accuracy=accuracy.value if accuracy else None,
        accuracy_std=accuracy.std if accuracy else None,
        pairs=counts.get("pairs"),
        sha256=digests[0] if digests and "pairs" in counts and standard not in SETS else None,
        benchmark=standard,
        protocol=options.protocol,
        rule=benchmark.rule,
        mirror=options.mirror,
        registration=options.registration,
        restoration=restorer.description if restorer else None,
        figures=measured.figures,
        curves=measured.curves,
        images=images,
        files={path.name: digest for path, digest in zip(benchmark.files, digests, strict=True)},
        counts=counts,
        notes=notes,
    )
