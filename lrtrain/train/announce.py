"""Telling the user what a run is about to do, and how long that should take."""

from lrdata.progress import duration
from lrtrain.data.training_set import TrainingSet
from lrtrain.devices import describe
from lrtrain.models.recogniser import Recogniser
from lrtrain.site import Site
from lrtrain.teacher.cache import OutputCache
from lrtrain.train.estimate import seconds_to_embed, seconds_to_learn
from lrtrain.train.folder import PhaseFolder
from lrtrain.train.phase import Phase


def announce_data(faces: TrainingSet, site: Site) -> None:
    held_out = f", with {len(faces.held_out):,} more held out for validation" if len(faces.held_out) else ""
    site.reporter.say(
        f"Shards: {faces.reader.folder}, {len(faces.samples):,} faces of {faces.classes:,} people{held_out}"
    )
    site.reporter.say(f"Device: {describe(site.device)}" + f", {site.ranks.count} ranks" * (site.ranks.count > 1))


def announce_phase(
    phase: Phase, folder: PhaseFolder, start: Recogniser | None, teacher: Recogniser | None, site: Site
) -> float:
    """Gives the seconds that it should take."""
    title, order = f"{phase.name.capitalize()}: {phase.backbone}", phase.stream.order
    if folder.finished:
        site.reporter.say(f"{title}, already trained")
        return 0
    seconds = (phase.steps - folder.step) * order.batch_size * seconds_to_learn(phase, start, teacher, site)
    terms = " + ".join(f"{weight:g} {name}" for name, weight in phase.loss.weights.items())
    resuming = f", resuming after step {folder.step:,}" if folder.step else ""
    site.reporter.say(
        f"{title}, {phase.steps:,} steps of {order.batch_size} ({phase.steps / order.steps_per_epoch:.3g} epochs)"
        f"{resuming}, lr {phase.schedule.peak_lr:.3g}, {order.hr_share:.0%} HR, {phase.head.kind} head, loss {terms}: "
        f"about {duration(seconds)}"
    )
    return seconds


def announce_teaching(
    teacher: Recogniser, phase: Phase, folder: PhaseFolder, cache: OutputCache | None, reason: str, site: Site
) -> float:
    """Gives the seconds that the teacher's passes should take."""
    if cache:
        images, how = 2 * cache.count(site.ranks.by_leader(cache.missing)), f"cached in {site.cache}"
    else:
        images, how = (phase.steps - folder.step) * phase.schedule.batch_size, "computed in each step"
    seconds = images and images * seconds_to_embed(teacher, phase, site)
    site.reporter.say(f"Teacher's outputs: {how} ({reason})" + f": about {duration(seconds)}" * bool(seconds))
    return seconds


def announce_centers(start: Recogniser, phase: Phase, site: Site) -> float:
    """Gives the seconds that it should take to find the class centers, from which the head starts."""
    seconds = 2 * len(phase.stream.faces.reader) * seconds_to_embed(start, phase, site)
    site.reporter.say(f"Class centers: a pass over every face and its mirror image: at most {duration(seconds)}")
    return seconds
