"""The survey's jobs for `lrtrain`. The network is `tiny`, the fastest, so that all else shows."""

import pickle
import warnings
from functools import partial

import numpy as np
import safetensors.torch
import torch
from sklearn.decomposition import PCA
from survey_jobs import Sides, job, pixels
from torch.nn import functional

import lrtrain
from lrdata.images import new_crops
from lrtrain.evaluate.embed import BATCH_SIZES
from lrtrain.evaluate.results import ModelRecord, Scores, write_scores
from lrtrain.models.recogniser import to_input
from lrtrain.models.store import new_model, save_model

JOBS = []
job = partial(job, JOBS)
BATCH = 64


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


@job("load_model, IR-SE-50", "reading its tensors")
def loading(data, size, folder):
    path, _ = stored(folder, "ir_se50")
    return Sides(lambda out: lrtrain.load_model(path), yardstick=lambda out: safetensors.torch.load(path.read_bytes()))


def embedding(data, size, folder, suffix):
    (path, model), crops = stored(folder), data.crops(size, folder, suffix)
    return Sides(
        lambda out: lrtrain.embed_files(model, crops),
        lambda out: ["lrtrain", "embed", path, crops, "--out", out / "a.npz"],
        partial(model_alone, model, size),
    )


job("embed, JPEG", "the network alone", 1000)(partial(embedding, suffix=".jpg"))
job("embed, PNG", "the network alone", 1000)(partial(embedding, suffix=".png"))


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


def bare_steps(steps, classes, out=None):
    model, head = new_model("tiny").to(memory_format=torch.channels_last), torch.nn.Linear(512, classes)
    optimiser = torch.optim.SGD([*model.parameters(), *head.parameters()], 0.01, 0.9, weight_decay=5e-4)
    images, labels = torch.randn(BATCH, 112, 112, 3).permute(0, 3, 1, 2), torch.randint(classes, [BATCH])
    for _ in range(steps):
        optimiser.zero_grad()
        functional.cross_entropy(head(model(images)), labels).backward()
        optimiser.step()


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


@job("sweep, two runs", "bare steps on one batch", 30)
def sweep(data, size, folder):
    settings = plain_settings(data.shards(5000, folder, each=10), size)
    file, own = folder / "sweep.toml", gallery_and_probes(data, 100, folder / "own")
    file.write_text(f'config = "tiny"\nseeds = [0, 1]\nbench.own = "{own}"\neval.cache = "{folder}"\n[rows.only]')
    return Sides(
        command=lambda out: ["lrtrain", "sweep", file, "--out", out, *(f"--set={each}" for each in settings)],
        yardstick=partial(bare_steps, 2 * size, 500),
    )
