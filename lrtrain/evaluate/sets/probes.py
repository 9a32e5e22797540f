"""What `lrdata probes` writes: one gallery, and the same probes at each resolution."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from lrdata.align.groups import ImageGroup
from lrdata.align.landmarks import parse_landmarks, with_landmarks
from lrdata.align.template import resolution_class
from lrdata.errors import InputError
from lrdata.layouts.search import Layout
from lrdata.probes.manifest import GALLERY, LANDMARKS, MANIFEST, ORIGINAL, UNALIGNED, level_folder, read_probe_set
from lrdata.randomness import Integers
from lrtrain.evaluate import metrics
from lrtrain.evaluate.figures import Measured, measurable
from lrtrain.evaluate.matching import Rows, impostor_scores, person_blocks
from lrtrain.evaluate.ranking import TIE, person_ranks
from lrtrain.evaluate.sets.base import Benchmark, Embeddings, ScoreOptions, numbered, require_mates

PROBES = Layout("the set of probes", (MANIFEST,))
FARS = (0.1, 0.01)


def level_name(ipd: float) -> str:
    return f"IPD {ipd:g} ({resolution_class(ipd)})"


def read(path: Path, options: ScoreOptions) -> Benchmark:
    made, files = read_probe_set(path), [path / MANIFEST]
    ipds = {level_name(level.ipd): level.ipd for level in made.levels}
    # Registration and restoration start from the small images themselves, as do matchers, which have their own grids.
    root = path / UNALIGNED if options.unaligned else path
    groups = {name: _group(root / level_folder(ipd), made.probes) for name, ipd in ipds.items()}
    if options.unaligned:
        files.append(PROBES.expect(root / LANDMARKS))
        unaligned = {name: replace(group, framing="marked") for name, group in groups.items()}
        groups = with_landmarks(unaligned, files[-1], *parse_landmarks(files[-1]))
    notes = [
        f"at IPD {level.ipd:g}, {count:,} of {made.probes:,} probes {what}"
        for level in made.levels
        for count, what in (
            (len(level.fallbacks), "showed the detector no face, and were aligned by the error model"),
            (level.already_smaller, "were smaller than that to begin with"),
        )
        if count
    ]
    if not options.registration and not options.restore:
        groups[ORIGINAL], ipds[ORIGINAL] = _group(path / ORIGINAL, made.probes), made.original_ipd
        notes.append(f"the originals have a median of {level_name(made.original_ipd)}")
    groups[GALLERY] = _group(path / GALLERY, made.people)
    names = ([name.partition("/")[0] for name in groups[part].names] for part in (GALLERY, *ipds))
    enrolled, *others = numbered(*names)
    people = dict(zip(ipds, others, strict=True))
    for part in ipds:
        require_mates(groups[part], people[part], enrolled, path / GALLERY)

    def measure(embedded: Embeddings) -> Measured:
        measured, gallery = Measured(), embedded[GALLERY].faces
        for part in ipds:
            _measure(measured, part, embedded[part].faces, people[part], gallery, enrolled)
        for figure in ("rank-1", f"TAR@FAR={FARS[0]}"):
            found = {ipd: measured.figures.get(f"{part} {figure}") for part, ipd in ipds.items()}
            points = sorted((ipd, each.value) for ipd, each in found.items() if each)
            measured.add_curve("resolution", figure, points)
        return measured

    fallbacks = {f"{level_name(level.ipd)} fallbacks": len(level.fallbacks) for level in made.levels if level.fallbacks}
    return Benchmark(groups, measure, made.method, files, fallbacks, notes=notes)


def _group(folder: Path, count: int) -> ImageGroup:
    names = PROBES.images(folder)
    if len(names) != count:
        raise InputError(f"{folder} holds {len(names):,} images, where `lrdata probes` wrote {count:,}")
    return ImageGroup(folder, names, "aligned")


def _measure(measured: Measured, part: str, probes: Rows, people: Integers, gallery: Rows, enrolled: Integers) -> None:
    """The gallery's people are numbered first, so a person's number is also their column."""
    ranks, own, count = np.empty(len(people), np.int64), np.empty(len(people)), int(enrolled.max()) + 1
    for rows, scores in person_blocks(probes, gallery, enrolled):
        ranks[rows], own[rows] = person_ranks(scores, people[rows]), scores[np.arange(len(scores)), people[rows]]

    curve = metrics.roc(own - TIE, impostor_scores(probes, people, gallery, enrolled))
    measured.add_ranks(part, ranks, people, [1], count)
    measured.add_rates(f"{part} TAR@FAR", curve, measurable(FARS, curve), metrics.within)
