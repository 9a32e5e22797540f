"""The `lrtrain` command."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from rich.table import Table
from typer import Argument, Option

import lrtrain
from lrdata.errors import InputError
from lrdata.files import atomic_path, sha256, user_path
from lrdata.terminal import TerminalReporter, console, explains_failures, new_app

main = new_app("Distil low-resolution face recognisers from shards, and score them.")

Model = Annotated[Path, Argument(help="A model.safetensors, or the folder of the run that wrote it.")]
Device = Annotated[str, Option(help="auto, cpu or cuda.")]


@main.command()
@explains_failures
def run(
    config: Annotated[str, Argument(help="A TOML file, or a shipped config: agd.toml, tiny.toml or demo.toml.")],
    overrides: Annotated[
        list[str] | None, Option("--set", metavar="DOTTED.KEY=VALUE", help="Change a setting.")
    ] = None,
) -> None:
    """Train a student, and first its teacher unless teacher.weights names one. Run it again to resume."""
    reporter, settings = TerminalReporter(), lrtrain.load_config(config, overrides or ())
    reporter.say(f"The student is in {lrtrain.run(settings, reporter)}")


@main.command()
@explains_failures
def embed(
    model: Model,
    images: Annotated[Path, Argument(help="A folder of aligned 112x112 crops, at any depth, or one such image.")],
    out: Annotated[Path, Option(help="The .npz to write, with the arrays `names` and `embeddings`.")],
    mirror: Annotated[bool, Option(help="Add each mirror image's embedding.")] = True,
    device: Device = "auto",
) -> None:
    """Write a unit embedding for each image."""
    import numpy as np

    reporter, network = TerminalReporter(), lrtrain.load_model(model, device)
    _spare_other_files(out, ".npz")
    with atomic_path(out) as partial, partial.open("wb") as file:
        names, embeddings = lrtrain.embed_files(network, images, mirror, reporter)
        np.savez(file, names=names, embeddings=embeddings)
    reporter.say(f"Wrote {len(names):,} embeddings to {out}")


@main.command("eval")
@explains_failures
def evaluate(
    model: Model,
    bench: Annotated[list[str], Option(metavar="NAME=PATH", help="A verification .bin; or just toy-hr or toy-lr.")],
    json_file: Annotated[Path | None, Option("--json", help="Also write the results here.")] = None,
    device: Device = "auto",
) -> None:
    """Score a model on verification benchmarks."""
    from lrtrain.models.store import model_file

    # A shell expands no ~ after the equals sign.
    paths = {name: user_path(path) if path else None for name, _, path in (b.partition("=") for b in bench)}
    if len(paths) < len(bench):
        raise InputError("two benchmarks have the same name")
    file = model_file(model)
    if json_file:
        _spare_other_files(json_file, ".json")
    results = lrtrain.score(lrtrain.load_model(file, device), paths, TerminalReporter())
    table = Table("benchmark", "pairs", "accuracy, %")
    for name, result in results.items():
        table.add_row(name, f"{result.pairs:,}", f"{100 * result.accuracy:.2f} ± {100 * result.accuracy_std:.2f}")
    console().print(str(file), table, sep="\n")
    if json_file:
        scores = {name: asdict(result) for name, result in results.items()}
        report = {"model": {"path": str(file), "sha256": sha256(file)}, "benchmarks": scores}
        with atomic_path(json_file) as partial:
            partial.write_text(json.dumps(report, indent=2) + "\n")


def _spare_other_files(out: Path, suffix: str) -> None:
    """An earlier result may be replaced, but not a model, an input or a run's own file."""
    if out.exists() and (out.is_dir() or out.suffix != suffix or out.name in ("manifest.json", "classes.json")):
        raise InputError(f"{out} exists and is not an earlier result; write to another file")
