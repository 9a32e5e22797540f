"""The `lrdata` command."""

from pathlib import Path
from typing import Annotated

from typer import Option

import lrdata
from lrdata.terminal import TerminalReporter, explains_failures, new_app

main = new_app("Degrade face datasets into WebDataset shards.")


@main.command()
@explains_failures
def degrade(
    src: Annotated[str, Option(help="toy, a dataset under $LRDATA_ROOT (casia, ms1m, webface4m, ...), or a path.")],
    out: Annotated[Path, Option(help="The folder for the shards.")] = Path("shards"),
    recipe: Annotated[str, Option(help="A TOML file, or a shipped recipe's name.")] = "agd",
    views: Annotated[int, Option(help="Degraded views stored with each face.")] = 1,
    seed: Annotated[int, Option(help="Fixes the order and every drawn value.")] = 0,
    workers: Annotated[
        int | None, Option(help="Processes; they never change the bytes.", show_default="all cores")
    ] = None,
    shard_size: Annotated[int | None, Option(help="Most samples in a shard.", show_default="500 to 10,000")] = None,
    limit: Annotated[int | None, Option(help="Use only the source's first N faces.")] = None,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace the shard set that is in the folder.")] = False,
) -> None:
    """Write each face and its degraded views into shuffled shards. Run it again to finish an interrupted set."""
    reporter = TerminalReporter()
    manifest = lrdata.make_shards(
        src,
        out,
        recipe=recipe,
        views=views,
        seed=seed,
        workers=workers,
        shard_size=shard_size,
        limit=limit,
        overwrite=overwrite,
        reporter=reporter,
    )
    megabytes = sum(shard.bytes for shard in manifest.shards) / 1e6
    reporter.say(
        f"{out}: {manifest.samples:,} samples, {manifest.classes:,} classes, views: {manifest.views}, "
        f"shards: {len(manifest.shards):,} ({megabytes:,.1f} MB), skipped: {len(manifest.skipped):,}"
    )
    for image in manifest.skipped[:5]:
        reporter.say(f"  skipped {image.source}, which {image.cause}")
    if len(manifest.skipped) > 5:
        reporter.say(f"  and others, all listed in {out / 'manifest.json'}")
