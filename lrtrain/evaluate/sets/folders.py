"""A user's own gallery folder and probe folder: identification, closed and open, and verification."""

import unicodedata
from functools import partial
from pathlib import Path

import numpy as np
from xxhash import xxh3_128_digest

from lrdata.align.groups import ImageGroup
from lrdata.errors import InputError, UnreadableImageError, some
from lrdata.layouts.search import Layout, stem
from lrdata.randomness import Integers, shuffled
from lrtrain.evaluate import metrics
from lrtrain.evaluate.figures import FARS, Measured, measurable
from lrtrain.evaluate.matching import impostor_scores, person_blocks, rank_images, thresholds_for
from lrtrain.evaluate.metrics import FOLDS
from lrtrain.evaluate.ranking import TIE, person_ranks
from lrtrain.evaluate.results import Figure
from lrtrain.evaluate.sets.base import Benchmark, Embeddings, numbered

OWN = Layout("a benchmark of your own", ("gallery",))
RANKS, FPIRS = (1, 5, 10, 20), (0.3, 0.2, *FARS)
RULE = "each probe against each person's best gallery image"


def read(path: Path) -> Benchmark:
    return from_folders(path / "gallery", OWN.expect(path / "probes", path / "probe"))


def from_folders(gallery: Path, probes: Path) -> Benchmark:
    """Images are `PERSON/IMAGE`, or `PERSON.jpg`. Probes of people who are not in the gallery are unmated."""
    if gallery.resolve().is_relative_to(probes.resolve()) or probes.resolve().is_relative_to(gallery.resolve()):
        raise InputError(f"the gallery {gallery} and the probes {probes} overlap, so an image would match itself")
    groups = {
        "gallery": ImageGroup(gallery, OWN.images(gallery)),
        "probes": ImageGroup(probes, OWN.images(probes)),
    }
    names = [list(map(_person, group.names)) for group in groups.values()]
    # The gallery's people are numbered first, so a person's number is also their column.
    gallery_people, probe_people = numbered(*names)
    people = int(gallery_people.max()) + 1
    mated = int(np.count_nonzero(probe_people < people))
    if people < 2 or not mated:
        raise InputError(
            f"expected a folder for each person in {gallery}, at least two, and folders of the same names in {probes}; "
            f"their people have names like {names[0][0]} and {names[1][0]}"
        )
    strangers = sorted(set(names[1]) - set(names[0]))
    _refuse_near_misses(strangers, names[0], gallery, probes)
    counts = {"people": people, "mated probes": mated, "unmated probes": len(probe_people) - mated}
    notes = []
    if strangers:
        notes.append(f"probes of people who are not in the gallery ({some(strangers)}) count only as impostors")
    enrolled, probed = (map(xxh3_128_digest, map(group.read, range(len(group)))) for group in groups.values())
    try:
        copies = sum(map(set(enrolled).__contains__, probed))
    except UnreadableImageError:
        copies = 0  # Embedding it will name it.
    if copies:
        notes.append(f"{copies:,} of the probes are copies of gallery images, and so match themselves")
    return Benchmark(groups, partial(measure, gallery_people, probe_people), RULE, counts=counts, notes=notes)


def measure(gallery_people: Integers, probe_people: Integers, embedded: Embeddings) -> Measured:
    measured, gallery, probes = Measured(), embedded["gallery"].faces, embedded["probes"].faces
    people = int(gallery_people.max()) + 1
    mated = probe_people < people
    truth = np.where(mated, probe_people, 0)
    # Each probe is also paired with one other person, to give as many impostor pairs as genuine ones.
    others = (
        truth + 1 + shuffled(np.arange(max(len(probes), people)), "others")[: len(probes)] % (people - 1)
    ) % people
    ranks, (own, other, best) = np.empty(len(probes), np.int64), np.empty((3, len(probes)), np.float32)
    for rows, scores in person_blocks(probes, gallery, gallery_people):
        each = np.arange(len(scores))
        ranks[rows], best[rows] = person_ranks(scores, truth[rows]), scores.max(axis=1)
        own[rows], other[rows] = scores[each, truth[rows]], scores[each, others[rows]]

    measured.add_ranks("", ranks[mated], truth[mated], [rank for rank in RANKS if rank < people], people)
    precisions = rank_images(probes[mated], truth[mated], gallery, gallery_people)[1]
    measured.figures["mAP"] = Figure(float(precisions.mean()))
    measured.add_resolution("", ranks[mated] == 1, embedded["probes"].eye_distances[mated])
    if 2 * mated.sum() >= FOLDS:
        distances = 2 - 2 * np.stack([own[mated], other[mated]], axis=1).ravel()
        thresholds = thresholds_for(probes, distances)
        measured.add_accuracy(np.maximum(distances, thresholds[0]), np.tile([True, False], mated.sum()), thresholds)
    genuine = own - TIE
    impostors = impostor_scores(probes, probe_people, gallery, gallery_people)
    measured.add_verification(metrics.roc(genuine[mated], impostors))
    if not mated.all():
        curve = metrics.roc(np.where(ranks == 1, genuine, np.nan)[mated], [best[~mated]])
        measured.add_rates("TPIR1@FPIR", curve, measurable(FPIRS, curve), metrics.within)
        measured.figures["open-set AUC"] = Figure(metrics.auc(curve))
        measured.add_roc("open-set", curve)
    return measured


def _person(name: str) -> str:
    return unicodedata.normalize("NFC", name.partition("/")[0] if "/" in name else stem(name))


def _refuse_near_misses(strangers: list[str], known: list[str], gallery: Path, probes: Path) -> None:
    """A probe folder whose name only looks like a gallery's would silently become an impostor."""

    def plain(name: str) -> str:
        return name.strip().casefold().lstrip("0")

    alike = {plain(name): name for name in known}
    for name in strangers:
        if plain(name) in alike:
            raise InputError(
                f"is {name!r} in {probes} the same person as {alike[plain(name)]!r} in {gallery}? Rename one"
            )
