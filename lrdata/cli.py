"""The `lrdata` command."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from rich.table import Table
from typer import Argument, Context, Option

import lrdata
from lrdata.errors import InputError
from lrdata.terminal import TerminalReporter, console, explains_failures, new_app

if TYPE_CHECKING:
    from lrdata.shards.manifest import Skipped

main = new_app("Degrade face datasets into WebDataset shards.")

Src = Annotated[str, Option(help="toy, a dataset under $LRDATA_ROOT (casia, ms1m, scface-train, ...), or a path.")]
RecipeName = Annotated[str, Option(help="A TOML file, or a shipped one: agd, camera, cdl, wide, none, ...")]
Seed = Annotated[int, Option(help="Fixes the order and every drawn value.")]
Landmarks = Annotated[Path | None, Option(help="Five landmarks for each raw photo.")]
DETECTORS = "yunet, a YuNet .onnx or a RetinaFace .pth"
DETECTOR_HELP = f"For raw photos: {DETECTORS}."
DetectorName = Annotated[str | None, Option(help=DETECTOR_HELP, show_default="yunet, if needed")]
Aligned = Annotated[bool, Option("--aligned", help="The images are aligned crops, though not 112x112.")]
ExcludeIds = Annotated[Path | None, Option(help="People to leave out, one on each line.")]
OnlyIds = Annotated[Path | None, Option(help="The only people to take, one on each line.")]
Swap = Annotated[bool, Option("--swap-red-blue", help="The source's red and blue are exchanged.")]
Fps = Annotated[float, Option(help="Frames a second to take from videos.")]
Limit = Annotated[int | None, Option(help="Use only the source's first N faces.")]
Workers = Annotated[
    int | None, Option(min=1, help="Processes; they never change the result.", show_default="all cores")
]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace what an earlier run wrote.")]
Shards = Annotated[Path, Argument(help="A folder of shards.")]
SHOWN = 5


def _options(context: Context, *others: str) -> dict[str, Any]:
    """A command's options under their Python names, which are the same."""
    return {name: value for name, value in context.params.items() if name not in others}


@main.command()
@explains_failures
def degrade(
    context: Context,
    src: Src,
    out: Annotated[Path, Option(help="The folder for the shards.")] = Path("shards"),
    recipe: RecipeName = "agd",
    views: Annotated[int, Option(help="Degraded views stored with each face.")] = 1,
    seed: Seed = 0,
    landmarks: Landmarks = None,
    detector: DetectorName = None,
    aligned: Aligned = False,
    exclude_ids: ExcludeIds = None,
    only_ids: OnlyIds = None,
    swap_red_blue: Swap = False,
    fps: Fps = 1.0,
    limit: Limit = None,
    max_skipped: Annotated[float | None, Option(help="The share that may be unusable.", show_default="0.01")] = None,
    shard_size: Annotated[
        int | None, Option(help="Most samples in a shard.", show_default="1/128 of the set, up to 10,000")
    ] = None,
    device: Annotated[str, Option(help="cpu, cuda, or auto, which is the CPU. A set never mixes the two.")] = "auto",
    part: Annotated[
        str | None, Option(metavar="I/N", help="Write only part I of N, from 0. The parts may run at once.")
    ] = None,
    workers: Workers = None,
    overwrite: Overwrite = False,
) -> None:
    """Write each face and its degraded views into shuffled shards. Run it again to finish an interrupted set."""
    reporter = TerminalReporter()
    manifest = lrdata.make_shards(reporter=reporter, **_options(context))
    if manifest is None:
        return
    megabytes, skipped = sum(shard.bytes for shard in manifest.shards) / 1e6, manifest.skipped
    reporter.say(
        f"{out}: {manifest.samples:,} samples, {manifest.classes:,} classes, views: {manifest.views}, "
        f"shards: {len(manifest.shards):,} ({megabytes:,.1f} MB), skipped: {len(skipped):,}"
    )
    _say_skipped(skipped, out / "manifest.json")


def _say_skipped(skipped: "Sequence[Skipped]", record: Path) -> None:
    for image in skipped[:SHOWN]:
        TerminalReporter().say(f"  skipped {image.source}, which {image.cause}")
    if len(skipped) > SHOWN:
        TerminalReporter().say(f"  and others, all listed in {record}")


@main.command()
@explains_failures
def align(
    context: Context,
    src: Src,
    out: Annotated[Path, Option(help="The landmark file to write.")],
    detector: Annotated[str, Option(help=DETECTOR_HELP)] = "yunet",
    swap_red_blue: Swap = False,
    fps: Fps = 1.0,
    limit: Limit = None,
    workers: Workers = None,
    overwrite: Overwrite = False,
) -> None:
    """Write a file of each raw photo's landmarks, for --landmarks to reuse. It writes no images."""
    reporter = TerminalReporter()
    missed = lrdata.find_landmarks(reporter=reporter, **_options(context))
    reporter.say(f"Wrote the landmarks to {out}. Images with no face, or unreadable: {len(missed):,}")
    for name in missed[:SHOWN]:
        reporter.say(f"  {name}")


@main.command()
@explains_failures
def preview(
    context: Context,
    src: Src,
    out: Annotated[Path, Option(help="The .png to write.")],
    recipe: RecipeName = "agd",
    rows: Annotated[int, Option(help="How many faces.")] = 6,
    seed: Seed = 0,
    landmarks: Landmarks = None,
    detector: DetectorName = None,
    aligned: Aligned = False,
    exclude_ids: ExcludeIds = None,
    swap_red_blue: Swap = False,
    fps: Fps = 1.0,
    limit: Limit = None,
) -> None:
    """Draw a sheet of a few faces after each stage of a recipe."""
    from lrdata.pictures import check_picture_path, save_picture

    check_picture_path(out)
    save_picture(lrdata.draw_preview(**_options(context, "out")), out)
    TerminalReporter().say(f"Wrote {out}")


@main.command()
@explains_failures
def probes(
    context: Context,
    src: Src,
    out: Annotated[Path, Option(help="The folder for the benchmark.")],
    ipd: Annotated[list[float], Option(help="Pixels between the eyes. Give it once for each resolution.")],
    mode: Annotated[str, Option(help="dsa: down-sample, then align. ads: the reverse, which flatters.")] = "dsa",
    recipe: Annotated[str | None, Option(help="A recipe that the probes go through before they are aligned.")] = None,
    seed: Seed = 0,
    landmarks: Landmarks = None,
    detector: Annotated[
        str | None, Option(help=f"{DETECTORS}, or none to draw DSA's errors from a model.", show_default="yunet")
    ] = None,
    aligned: Aligned = False,
    exclude_ids: ExcludeIds = None,
    only_ids: OnlyIds = None,
    swap_red_blue: Swap = False,
    fps: Fps = 1.0,
    limit: Limit = None,
    workers: Workers = None,
    overwrite: Overwrite = False,
) -> None:
    """Make a low-resolution benchmark for `lrtrain eval`: each person's first photo, and the others made small."""
    reporter = TerminalReporter()
    made = lrdata.make_probes(reporter=reporter, **_options(context))
    reporter.say(f"{out}: a gallery of {made.people:,}, and {made.probes:,} probes at each IPD; {made.method}")
    table = Table("IPD", "class", "no face found", "already smaller")
    for level in made.levels:
        missed = f"{len(level.fallbacks):,}" if made.settings["small_detector"] else "no detector"
        table.add_row(f"{level.ipd:g}", level.label, missed, f"{level.already_smaller:,}")
    console().print(table)
    _say_skipped(made.skipped, out / "probes.json")


@main.command()
@explains_failures
def landmark_error(
    context: Context,
    src: Src,
    out: Annotated[Path, Option(help="The plot to write, as .png.")],
    ipd: Annotated[list[float] | None, Option(help="Pixels between the eyes.", show_default="4 to 30")] = None,
    detector: Annotated[str, Option(help=f"{DETECTORS}.")] = "yunet",
    landmarks: Annotated[Path | None, Option(help="Says which face in each photo is meant.")] = None,
    limit: Limit = 2000,
    workers: Workers = None,
) -> None:
    """Measure how far a detector's landmarks stray as photos shrink, and fit the landmark_error stage to that."""
    from lrdata.pictures import check_picture_path, save_picture

    check_picture_path(out)
    reporter = TerminalReporter()
    errors = lrdata.measure_landmark_error(reporter=reporter, **_options(context, "out"))
    table = Table("IPD", "class", "faces", "found", "mean distance", "alignment error", "fitted")
    for level in errors.levels:
        figures = (f"{each:.2f}" for each in (level.distance, level.displacement, errors.fitted(level.ipd)))
        table.add_row(f"{level.ipd:g}", level.label, f"{level.faces:,}", f"{level.found:,}", *figures)
    console().print(table, "Errors are in pixels of the 112x112 crop. For a recipe:", errors.as_stage(), sep="\n")
    save_picture(errors.plot(), out)
    reporter.say(f"Wrote {out}")


@main.command()
@explains_failures
def calibrate(
    src: Annotated[Path, Option(help="A folder of face crops from your camera, at any depth. No labels are needed.")],
    out: Annotated[Path, Option(help="The recipe to write, as .toml. A sheet goes beside it, as .png.")],
    reference: Annotated[str, Option(help="HR faces to degrade: shards, or any other --src.")] = "shards",
    landmarks: Annotated[Path | None, Option(help="For a reference of raw photos.")] = None,
    detector: Annotated[
        str | None, Option(help=f"Finds how the crops are framed: {DETECTORS}.", show_default="yunet, if needed")
    ] = None,
    overwrite: Overwrite = False,
) -> None:
    """Fit a recipe to a camera: size, blur, noise, compression, exposure and colour."""
    from lrdata.files import check_output, write_bytes
    from lrdata.pictures import check_picture_path, save_picture

    if out.suffix != ".toml":
        raise InputError(f"{out} should end in .toml")
    check_output(out, overwrite)
    check_picture_path(sheet := out.with_suffix(".png"))
    reporter = TerminalReporter()
    found = lrdata.fit_recipe(src, reference, reporter=reporter, landmarks=landmarks, detector=detector)
    write_bytes(out, found.as_toml().encode())
    save_picture(found.sheet, sheet)
    for fault in found.unreadable[:SHOWN]:
        reporter.say(f"Skipped: {fault}")
    reporter.say(f"From {found.crops:,} crops: {_listed(found.fitted._asdict(), '.3g')}")
    for name, gap in (("this recipe", found.gap), ("agd", found.agd_gap)):
        reporter.say(
            f"  {name}: {gap.distance:.2f} standard deviations away, told apart {gap.told_apart:.0%} of the time"
        )
    reporter.say(f"Wrote {out} and {sheet}")


@main.command()
@explains_failures
def inspect(folder: Shards, as_json: Annotated[bool, Option("--json", help="Print JSON.")] = False) -> None:
    """Summarise a shard set: its counts, its resolutions, and the values that were drawn."""
    summary = lrdata.inspect(folder)
    if as_json:
        print(json.dumps(summary, indent=2))
        return
    facts = Table.grid(padding=(0, 2))
    facts.add_row("source", f"{summary['source']['name']} ({summary['source']['kind']})")
    for name in ("samples", "classes", "views", "shards", "bytes", "skipped"):
        facts.add_row(name, f"{summary[name]:,}")
    facts.add_row("images per class", _listed(summary["images_per_class"], "g"))
    facts.add_row("resolution", _listed(summary["resolution"], ".1%"))
    stages = Table("stage", "share", "values", title=f"The views of {summary['samples_summarised']:,} samples")
    for name, stage in summary["stages"].items():
        lines = [
            f"{key}: {_listed(spread['shares'], '.1%', '{} ({})') if 'shares' in spread else _listed(spread, '.4g')}"
            for key, spread in stage["values"].items()
        ]
        stages.add_row(name, f"{stage['share']:.1%}", "\n".join(lines))
    console().print(facts, *[stages] * bool(summary["views"]))


def _listed(numbers: dict[str, float], form: str, layout: str = "{} {}") -> str:
    return ", ".join(layout.format(name, format(number, form)) for name, number in numbers.items())


@main.command()
@explains_failures
def verify(folder: Shards, workers: Workers = None) -> None:
    """Read a whole shard set, and check every checksum, index and image."""
    reporter = TerminalReporter()
    faults = lrdata.verify(folder, workers, reporter)
    if faults:
        advice = "Delete those files, and run the same `lrdata degrade` again."
        raise InputError("\n".join([f"{folder} is damaged:", *(f"  {fault}" for fault in faults), advice]))
    reporter.say(f"{folder} is whole.")


@main.command()
@explains_failures
def doctor() -> None:
    """Say what is installed, and which paths are active."""
    from lrdata.doctor import diagnose

    for subject, finding in diagnose().items():
        TerminalReporter().say(f"{subject:14}{finding}")
