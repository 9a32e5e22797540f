"""Images a second for every form of source and every shipped recipe, beside its OpenCV equivalent."""

import shutil
import tempfile
from functools import partial
from pathlib import Path

import inputs
import opencv_pipeline as opencv
import typer
from rich.console import Console
from rich.table import Table
from timing import rate, take_turns

import lrdata
from lrdata.workers import available_cores

FORMS = {
    "identity folders": inputs.as_folders,
    "zip": inputs.as_zip,
    "tars": inputs.as_tars,
    "gzipped tars": partial(inputs.as_tars, gzipped=True),
    "our shards": inputs.as_shards,
    "videos": inputs.as_videos,
}


def copies(photos, landmarks, times, folder):
    """Several copies of a folder of raw photos, and their landmark file."""
    lines = landmarks.read_text().splitlines()
    for copy in range(times):
        for person in photos.iterdir():
            shutil.copytree(person, folder / f"{copy}{person.name}")
    (folder / "landmarks.txt").write_text("".join(f"{copy}{line}\n" for copy in range(times) for line in lines))
    return folder, folder / "landmarks.txt"


def main(
    src: str = "toy",
    photos: Path | None = None,
    landmarks: Path | None = None,
    yunet: Path | None = None,
    images: int = 10_000,
    workers: int = available_cores(),
    rounds: int = 1,
):
    """The rows for raw photos need --photos and their --landmarks (a name and ten numbers a line), and --yunet."""
    table = Table("source", "recipe", "images", "OpenCV, images/s", "lrdata, images/s", "ratio")

    def compare(form, path, count, recipe="agd", **options):
        lrdata.make_shards(rec, scratch / "warm", limit=50, overwrite=True)  # Numba compiles once for each install.
        contenders = {
            "theirs": lambda out: opencv.run(opencv.Pipeline(recipe, **options), path, out, workers),
            "ours": lambda out: lrdata.make_shards(path, out, recipe=recipe, workers=workers, **options),
        }
        theirs, ours = (rate(count, times) for times in take_turns(contenders, scratch / "out", rounds).values())
        table.add_row(form, recipe, f"{count:,}", f"{theirs:,.0f}", f"{ours:,.0f}", f"{ours / theirs:.1f}x")

    with tempfile.TemporaryDirectory() as name:
        scratch, faces = Path(name), list(inputs.cycled(src, images))
        rec = inputs.as_recordio(faces, scratch)
        for recipe in ("agd", "camera", "cdl", "downsample", "none"):
            compare("RecordIO", rec, images, recipe)
        for form, write in FORMS.items():
            compare(form, write(faces, Path(tempfile.mkdtemp(dir=scratch))), images)
        if photos and landmarks:
            count = len(lrdata.open_source(photos))
            times = max(images // count, 1)
            folder, file = copies(photos, landmarks, times, scratch / "photos")
            compare("photos + landmarks", folder, count * times, landmarks=file)
            if yunet:
                compare("photos + YuNet", photos, count, detector=yunet)
                compare("photos + landmarks", photos, count, "cdl-dsa", landmarks=landmarks, detector=yunet)
    Console().print(table)


if __name__ == "__main__":
    typer.run(main)
