"""The commands that embed, score and report."""

import os
from itertools import compress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option, Typer

import lrdata
import lrtrain
from lrdata.errors import InputError, printable, some
from lrdata.files import atomic_path, existing_parent, user_path
from lrdata.terminal import TerminalReporter, console, explains_failures
from lrtrain.arguments import Device, Model, OwnBackbone, spare_other_files

if TYPE_CHECKING:
    from lrtrain.evaluate.results import ModelRecord
    from lrtrain.evaluate.sets.find import Place
    from lrtrain.models.recogniser import Recogniser

Mirror = Annotated[bool, Option(help="Add each mirror image's embedding.")]
BENCH_HELP = (
    "scface, cox, tinyface, tinyface-aligned, survface, ijbb, ijbc or lfw, and its folder. Or any name and a .bin, "
    "a list of pairs, a folder with gallery/ and probes/, or one from lrdata probes. Or just a folder to search, "
    "toy-hr or toy-lr."
)
Align = Annotated[
    str, Option(help="auto: by landmarks, else a detector; 112x112 crops as given. detect: always. resize: never.")
]
Detector = Annotated[
    str | None, Option(help="yunet, a YuNet .onnx or a RetinaFace .pth.", show_default="yunet, if needed")
]


@explains_failures
def embed(
    model: Model,
    images: Annotated[Path, Argument(help="A folder of aligned crops or of photos, at any depth, or one image.")],
    out: Annotated[Path, Option(help="The .npz to write, with the arrays `names`, `embeddings` and `missed`.")],
    mirror: Mirror = True,
    align: Align = "auto",
    detector: Detector = None,
    landmarks: Annotated[Path | None, Option(help="Five landmarks for each photo.")] = None,
    device: Device = "auto",
    backbone: OwnBackbone = None,
) -> None:
    """Write a unit embedding for each image."""
    import numpy as np

    spare_other_files(out, ".npz")
    reporter, network = TerminalReporter(), _load(model, device, backbone)[0]
    with atomic_path(out) as partial, partial.open("wb") as file:
        found = lrtrain.embed_photos(
            network, images, mirror, reporter, align=align, detector=detector, landmarks=landmarks
        )
        np.savez(file, **found._asdict())
    reporter.say(f"Wrote {len(found.names):,} embeddings to {out}")
    if missed := list(compress(found.names, found.missed)):
        reporter.say(printable(f"Embedded whole, with no face found, and marked in `missed`: {some(missed)}"))


@explains_failures
def evaluate(
    model: Model,
    bench: Annotated[list[str] | None, Option(metavar="NAME=PATH", help=BENCH_HELP)] = None,
    gallery: Annotated[Path | None, Option(help="Your own gallery: a folder for each person.")] = None,
    probes: Annotated[Path | None, Option(help="The probes for --gallery, likewise.")] = None,
    json_file: Annotated[Path | None, Option("--json", help="Also write the results here.")] = None,
    protocol: Annotated[str, Option(help="whole (all subjects), test (test subjects only) or fine-tuned.")] = "whole",
    partition: Annotated[int | None, Option(help="The COX partition that the model was fine-tuned on.")] = None,
    mirror: Mirror = True,
    align: Align = "auto",
    detector: Detector = None,
    landmarks: Annotated[
        list[str] | None, Option(metavar="NAME=FILE", help="Five landmarks for each of a benchmark's images.")
    ] = None,
    registration: Annotated[
        int | None,
        Option("--register", metavar="3|5", help="Try each probe's eyes on a grid, and keep the best score."),
    ] = None,
    restore: Annotated[Path | None, Option(help="An ONNX super-resolution model to pass the probes through.")] = None,
    restore_range: Annotated[str | None, Option(help="The values that it takes: 0,1 or -1,1 or 0,255.")] = None,
    cache: Annotated[bool, Option(help="Keep embeddings, and reuse them.")] = True,
    cache_dir: Annotated[Path | None, Option(help="Where to keep them.", show_default="~/.cache/lrface")] = None,
    check: Annotated[bool, Option("--check", help="Only check the benchmarks and options, not the model.")] = False,
    device: Device = "auto",
    backbone: OwnBackbone = None,
) -> None:
    """Score a model on benchmarks, and give the CEM when all its inputs are among them."""
    from lrtrain.evaluate import wording
    from lrtrain.evaluate.cache import default_folder
    from lrtrain.evaluate.results import Scores, write_scores

    places = _places(bench or [], gallery, probes)
    if json_file:
        spare_other_files(json_file, ".json")
        if not os.access(existing_parent(json_file.parent), os.W_OK):
            raise InputError(f"cannot write {json_file}: its folder is read-only")
    from lrtrain.evaluate.benchmarks import check_scoring, score_each

    options: dict[str, Any] = {
        "protocol": protocol,
        "partition": partition,
        "mirror": mirror,
        "align": align,
        "detector": detector,
    }
    options |= {"registration": registration, "restore": restore and str(restore), "restore_range": restore_range}
    options["cache"] = str(cache_dir or default_folder()) if cache else None
    options["landmarks"] = _landmark_files(landmarks or [], list(places))
    if check:
        check_scoring(places, options)
        TerminalReporter().say(printable(f"Ready to score {', '.join(places)}."))
        return
    (network, record), results = _load(model, device, backbone), {}
    for name, result in score_each(network, places, TerminalReporter(), **options):
        results[printable(name)] = result
        console().print(wording.as_table(name, result))
    cem = lrtrain.cem(results)
    if any(result.benchmark for result in results.values()):
        console().print("", *wording.cem_lines(cem), sep="\n")
    if json_file:
        write_scores(json_file, Scores(lrface=lrdata.__version__, model=record, benchmarks=results, cem=cem))


@explains_failures
def report(
    scores: Annotated[list[Path], Argument(help="Files that `lrtrain eval --json` wrote, one for each model.")],
    out: Annotated[Path, Option(help="The page to write.")] = Path("report.html"),
    published: Annotated[bool, Option(help="Show the thesis's published figures beside yours.")] = True,
    run: Annotated[
        list[Path] | None, Option(help="A run whose attention maps and embeddings to draw. The page then shows faces.")
    ] = None,
) -> None:
    """Compare models on one self-contained HTML page, and say what each gains over the first."""
    from lrtrain.evaluate import wording

    console().print(wording.standings_table(lrtrain.write_report(scores, out, published, run or ())), soft_wrap=False)
    TerminalReporter().say(f"Wrote {out}")


def _load(model: str, device: str, backbone: str | None) -> tuple["Recogniser", "ModelRecord"]:
    from lrtrain.evaluate.results import ModelRecord

    network = lrtrain.load_model(model, device, backbone)
    record = ModelRecord.of(network)
    TerminalReporter().say(f"{record.path}: {record.summary}")
    return network, record


def _places(benches: list[str], gallery: Path | None, probes: Path | None) -> dict[str, "Place"]:
    """What is named takes the place of what a search finds."""
    from lrtrain.evaluate.names import standard_name
    from lrtrain.evaluate.sets.find import TOY_BENCHMARKS
    from lrtrain.evaluate.sets.probes import PROBES

    if bool(gallery) != bool(probes):
        raise InputError("give --gallery and --probes together")
    named: list[tuple[str, Place]] = [("own", (gallery, probes))] if gallery and probes else []
    found: dict[str, Path] = {}
    for bench in benches:
        name, equals, path = bench.partition("=")
        if equals or name in TOY_BENCHMARKS or not os.path.exists(user_path(name)):  # noqa: PTH110 (it may be too long)
            named.append((name, path or None))
        elif PROBES.is_at(user_path(name)):
            named.append((user_path(name).resolve().name, name))
        elif standard_name(name) or not user_path(name).is_dir():
            named.append((Path(name).stem, name))
        else:
            found = lrtrain.find_benchmarks(name) | found
    places = dict(named)
    if len(places) < len(named):
        raise InputError("two benchmarks have the same name")
    taken = set(map(standard_name, places))
    for name in [name for name in found if name not in taken]:
        places[name] = found[name]
        TerminalReporter().say(printable(f"Found {name} at {found[name]}"))
    if not places:
        raise InputError("give --bench, or --gallery and --probes")
    return places


def _landmark_files(typed: list[str], names: list[str]) -> dict[str, str]:
    files = {}
    for text in typed:
        name, equals, path = text.partition("=")
        if not equals and len(names) > 1:
            raise InputError(f"say which benchmark {text} is for, as --landmarks NAME=FILE")
        files[name if equals else names[0]] = path if equals else text
    return files


def add_to(app: Typer) -> None:
    app.command()(embed)
    app.command("eval")(evaluate)
    app.command()(report)
