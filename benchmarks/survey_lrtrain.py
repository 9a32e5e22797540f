"""The survey's jobs for `lrtrain`. The network is `tiny`, the fastest, so that all else shows."""

import hashlib
import pickle
import subprocess
import sys
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import safetensors.torch
import torch
from bare_steps import bare_steps
from sklearn.decomposition import PCA
from survey_jobs import Sides, job, on_all_cores, pixels
from survey_lrdata import detecting

import lrtrain
from lrdata.images import new_crops
from lrtrain.evaluate.embed import BATCH_SIZES
from lrtrain.evaluate.results import ModelRecord, Scores, write_scores
from lrtrain.models.recogniser import to_input
from lrtrain.models.store import new_model, save_model

JOBS = []
job = partial(job, JOBS)


def stored(folder, backbone="tiny"):
    save_model(path := folder / "model.safetensors", new_model(backbone), {})
    return path, lrtrain.load_model(path)


def model_alone(model, images, out=None):
    batch = to_input(torch.from_numpy(new_crops(BATCH_SIZES[model.device.type])), model.device)
    with torch.inference_mode():
        for _ in range(0, images, len(batch)):
            (model(batch) + model(batch)).cpu()


@job("lrtrain --help")
def lrtrain_help(data, size, folder):
    return Sides(command=lambda out: ["lrtrain", "--help"])


@job("Python importing torch")
def importing(data, size, folder):
    return Sides(command=lambda out: ["python", "-c", "import torch"])


@job("load_model, IR-SE-50", "reading and hashing it")
def loading(data, size, folder):
    def read(out):
        content = path.read_bytes()
        return safetensors.torch.load(content), hashlib.sha256(content)

    path, _ = stored(folder, "ir_se50")
    return Sides(lambda out: lrtrain.load_model(path), yardstick=read)


def embedding(data, size, folder, suffix):
    (path, model), crops = stored(folder), data.crops(size, folder, suffix)
    return Sides(
        lambda out: lrtrain.embed_files(model, crops),
        lambda out: ["lrtrain", "embed", path, crops, "--out", out / "a.npz"],
        partial(model_alone, model, size),
    )


job("embed, JPEG", "the network alone", 1000)(partial(embedding, suffix=".jpg"))
job("embed, PNG", "the network alone", 1000)(partial(embedding, suffix=".png"))


@job("embed, photos", "YuNet and the network alone", 100, detects=True)
def photos(data, size, folder):
    (path, model), (images, _) = stored(folder), data.photos(size, folder)
    return Sides(
        lambda out: lrtrain.embed_photos(model, images, detector=data.yunet),
        lambda out: ["lrtrain", "embed", path, images, "--detector", data.yunet, "--out", out / "a.npz"],
        lambda out: on_all_cores(detecting(data), list(images.glob("*/*"))) or model_alone(model, size),
    )


@job("embed_images, arrays", "the network alone", 1000)
def arrays(data, size, folder):
    (_, model), crops = stored(folder), np.stack([pixels(jpeg) for _, jpeg in data.faces(size)])
    return Sides(lambda out: lrtrain.embed_images(model, crops), yardstick=partial(model_alone, model, size))


def scoring(folder, place, images, **options):
    path, model = stored(folder)
    words = ["lrtrain", "eval", path, f"--bench=own={place}", *["--register=3"] * bool(options)]
    return Sides(
        lambda out: lrtrain.score(model, {"own": place}, **options),
        lambda out: [*words, "--cache-dir", out],
        partial(model_alone, model, images),
    )


@job("eval, a .bin", "the network alone", 800)
def pairs(data, size, folder):
    images = [jpeg for _, jpeg in data.faces(size)]
    (folder / "own.bin").write_bytes(pickle.dumps((images, [True, False] * (size // 4))))
    return scoring(folder, folder / "own.bin", len(set(images)))


def gallery_and_probes(data, size, folder):
    for number, (_, jpeg) in enumerate(data.faces(size)):
        (person := folder / ("probes" if number % 2 else "gallery") / str(number // 2)).mkdir(parents=True)
        (person / "a.jpg").write_bytes(jpeg)
    return folder


@job("eval, a person for each probe", "the network alone", 2000)
def many_people(data, size, folder):
    return scoring(folder, gallery_and_probes(data, size, folder), size)


@job("eval --register 3", "the network alone", 20)
def registered(data, size, folder):
    return scoring(folder, gallery_and_probes(data, size, folder), size // 2 * 82, registration=3)


@job("report", "", 6)
def report(data, size, folder):
    results = lrtrain.score(stored(folder)[1], {"own": gallery_and_probes(data, 2000, folder)})
    files = [folder / f"{number}.json" for number in range(size)]
    for file in files:
        write_scores(file, Scores(model=ModelRecord(file.stem, "0"), benchmarks=results))
    return Sides(
        lambda out: lrtrain.write_report(files, out / "a.html"),
        lambda out: ["lrtrain", "report", *files, "--out", out / "a.html"],
    )


@job("export, IR-SE-34", "torch.onnx.export")
def export(data, size, folder):
    def plain(out):
        with warnings.catch_warnings(action="ignore"):
            shapes = ({0: "batch"},)
            torch.onnx.export(model, (torch.zeros(2, 3, 112, 112),), dynamic_shapes=shapes, verbose=False).save(file)

    (path, model), file = stored(folder, "ir_se34"), folder / "plain.onnx"
    return Sides(
        lambda out: lrtrain.export_onnx(model, out / "a.onnx"),
        lambda out: ["lrtrain", "export", path, "--out", out / "a.onnx"],
        plain,
    )


@job("fit mixres", "scikit-learn's PCA of the faces", 500)
def fitting(data, size, folder):
    def plain(out):
        grey = np.stack([pixels(jpeg)[21:111, 18:94, 1].ravel() for _, jpeg in faces]).astype(np.float32)
        for vectors in (grey, grey[:, ::25]):
            PCA(200, svd_solver="randomized").fit_transform(vectors)

    shards, faces = data.shards(size, folder, each=5), data.faces(size)
    return Sides(
        lambda out: lrtrain.fit_matcher("mixres", shards, out / "a.safetensors", [7]),
        lambda out: ["lrtrain", "fit", "mixres", "--shards", shards, "--ipd=7", "--out", out / "a.safetensors"],
        plain,
    )


def plain_settings(shards, steps):
    return [f"data.shards={shards}", f"train.max_steps={steps}", "loss.feature=0", "loss.attention=0"]


@job("run, 50,000 classes", "bare steps on one batch", 10)
def training(data, size, folder):
    settings = plain_settings(data.shards(50_000, folder, each=1), size)
    return Sides(
        lambda out: lrtrain.run(lrtrain.load_config("tiny", [*settings, f"out={out / 'run'}"])),
        lambda out: ["lrtrain", "run", "tiny", *(f"--set={each}" for each in [*settings, f"out={out / 'run'}"])],
        partial(bare_steps, size, 50_000),
    )


@job("sweep, two runs", "a script of bare steps, twice", 30)
def sweep(data, size, folder):
    settings = plain_settings(data.shards(5000, folder, each=10), size)
    script = [sys.executable, Path(__file__).with_name("bare_steps.py"), str(size), "500"]
    file, own = folder / "sweep.toml", gallery_and_probes(data, 100, folder / "own")
    file.write_text(f'config = "tiny"\nseeds = [0, 1]\nbench.own = "{own}"\neval.cache = "{folder}"\n[rows.only]')
    return Sides(
        command=lambda out: ["lrtrain", "sweep", file, "--out", out, *(f"--set={each}" for each in settings)],
        yardstick=lambda out: [subprocess.run(script, check=True) for _ in range(2)],
    )
