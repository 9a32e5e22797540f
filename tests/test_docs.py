"""The manual is run as it is written, on small stand-ins for the files that it names."""

import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import cv2
import miniatures
import pytest
from helpers import invoke, record, write_recordio
from launching import ROOT, make

import lrdata
import lrdata.cli
import lrtrain
import lrtrain.cli
from lrdata.calibrate import search
from lrdata.degrade import host
from lrdata.degrade.stages import STAGES
from lrdata.sources.find import DATASETS
from lrtrain.train.config_files import load_config

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
COMMANDS = {"lrdata": lrdata.cli.main, "lrtrain": lrtrain.cli.main}
SMALL = ["teacher.backbone=tiny", "student.backbone=tiny"] + [
    f"{phase}.{limit}" for phase in ("train", "teacher.train") for limit in ("max_steps=2", "batch_size=8")
]
#: What starts other processes is only planned here, and is run in test_cluster.py and test_sweep.py.
ADDED = {"launch": ["--dry-run"], "sweep": ["--dry-run"], "alignment": ["--ipd=7"], "landmark-error": ["--limit=8"]}
OWN_ENVIRONMENT = ("env", "demo", "test", "gpu-check")


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)


def commands(page):
    """Absolute paths become relative."""
    lines = "".join(blocks(page, "sh")).replace("\\\n", "").splitlines()
    typed = (shlex.split(re.sub(r"(?<=[ =])/(data/|scratch/)", r"", line), comments=True) for line in lines)
    return list(filter(None, typed))


@pytest.fixture(scope="module")
def world(tmp_path_factory, real_data, faces):
    root, photos = tmp_path_factory.mktemp("world"), real_data / "lfw_heldout/images"
    people = [person for person in sorted(photos.iterdir()) if len(list(person.iterdir())) == 3]
    for person in people[:21]:
        shutil.copytree(person, root / "photos" / person.name)
    for person in people[21:37]:
        first, *others = sorted(person.iterdir())
        miniatures.write(root / "enrolled" / person.name / first.name, cv2.imread(first))
        for photo in others:
            box = cv2.resize(cv2.imread(photo)[55:195, 65:185], (30, 35), interpolation=cv2.INTER_AREA)
            miniatures.write(root / "camera" / person.name / photo.name, box)
    records = {key: record(label, jpeg) for key, (label, jpeg) in enumerate(faces)}
    write_recordio(root / "data/faces_webface_112x112/train.rec", records)
    miniatures.scface(root / "SCface_database", (1, 51))
    miniatures.cox(root / "COX")
    miniatures.restorer(root / "gfpgan.onnx", "any")
    for place in ("lfw.bin", "data/lfw.bin", "benchmarks/lfw.bin"):
        miniatures.verification_bin(root / place)
    model = lrtrain.run(load_config("tiny", [*SMALL, f"data.shards={_shards(root)}", f"out={root / 'made/run'}"]))
    invoke(lrtrain.cli.main, "eval", model, f"--bench={root / 'lfw.bin'}", "--no-cache", f"--json={root}/adaface.json")
    for name, original in {
        "crops": root / "camera",
        "CASIA-WebFace": root / "photos",
        "casia_landmark.txt": real_data / "lfw_heldout/landmarks.txt",
        "mobilenet0.25_Final.pth": next((real_data / "detectors").glob("*.pth")),
        "photo.jpg": next(people[0].iterdir()),
        "adaface_ir50_ms1mv2.ckpt": model,
    }.items():
        (root / name).symlink_to(original)
    return root


def _shards(root):
    lrdata.make_shards(root / "data/faces_webface_112x112", root / "made/shards")
    return root / "made/shards"


@pytest.fixture
def desk(world, real_data, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("LRDATA_ROOT", raising=False)
    monkeypatch.setattr("huggingface_hub.hf_hub_download", lambda *_: next((real_data / "detectors").glob("*.onnx")))
    monkeypatch.setattr(lrtrain, "load_config", lambda name, more, preset: load_config(name, [*more, *SMALL], preset))
    monkeypatch.setattr(search, "FIRST_ROUNDS", 0)
    monkeypatch.setattr(search, "LAST_ROUNDS", 1)
    for table in (host.STAGES, host.HOST_STAGES, host.REGISTERED):
        monkeypatch.setitem(table, "posterise", None)  # So that it is removed afterwards.
    for path in world.iterdir():
        Path(path.name).symlink_to(path)


def bring_what_other_pages_make(page):
    text = " ".join(map(" ".join, commands(page))) + " "
    if not re.search(r"lrdata degrade|SRC=|--src data", text):
        shutil.copytree("made/shards", "shards")
    for run in set(re.findall(r"(?<!out=)(?<!out )runs/(agd|cdl-large|cdl/teacher|cdl|tuned)\b", text)):
        if f"lrtrain run {run}.toml " not in text:
            shutil.copytree("made/run", f"runs/{run}", dirs_exist_ok=True)
            shutil.copy("adaface.json", f"runs/{run}/scores.json")
    if page.name == "sweeps.md":
        Path("mine.toml").write_text(blocks(page, "toml")[0])
        lrdata.make_probes("data/faces_webface_112x112", "probes", [7], detector="none")


def run(program, *arguments):
    if program == "torchrun":
        program, *arguments = arguments[arguments.index("-m") + 1 :]
    if program in COMMANDS:
        invoke(COMMANDS[program], *arguments, *ADDED.get(arguments[0], []))
    elif program == "make":
        only_show = ["-n"] if arguments[0] in OWN_ENVIRONMENT else ["DRY_RUN=1"]
        subprocess.run([*make(arguments[0]), *arguments[1:], *only_show], check=True)
    else:
        assert program in ("pip", ".")


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "(?:sh|python)")], ids=lambda page: page.name)
def test_a_page_runs(desk, page):
    bring_what_other_pages_make(page)
    for words in commands(page):
        run(*words)
    exec("\n".join(blocks(page, "python")), {"__name__": __name__})


def test_the_light_install_names_all_that_degrading_imports(tmp_path):
    listed = {name.replace("-python", "").replace("-headless", "") for name in commands("own-trainer.md")[1][2:]}
    needed = re.findall(r'^    "([\w-]+)>', (ROOT / "pyproject.toml").read_text().partition("[project.opt")[0], re.M)
    modules = {"pyyaml": "yaml", "scikit-image": "skimage", "scikit-learn": "sklearn"}
    others = {name.replace("-python", "").replace("-headless", "") for name in needed} - listed - {"numpy"}
    absent = [modules.get(name, name.replace("-", "_")) for name in others]
    program = f"""
import sys
sys.modules.update(dict.fromkeys({absent}))
import numpy, lrdata.cli
lrdata.Degrade()(lrdata.Align()(numpy.zeros((99, 99, 3), "uint8"), lrdata.align.template.TEMPLATE))
lrdata.cli.main(["degrade", "--src=toy", "--limit=20"])"""
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, check=True)
    assert "torch" in absent and lrdata.verify(tmp_path / "shards") == []


def test_the_example_recipe_loads(tmp_path):
    (tmp_path / "a.toml").write_text(blocks("recipes.md", "toml")[0])
    assert lrdata.load_recipe(tmp_path / "a.toml").stage_names == {"resize", "h264", "jpeg"}


@pytest.mark.parametrize(("page", "names"), [("recipes.md", list(STAGES)), ("datasets.md", list(DATASETS))])
def test_every_name_is_documented(page, names):
    assert [name for name in names if f"`{name}`" not in (ROOT / "docs" / page).read_text()] == []


def test_every_link_leads_somewhere_and_every_page_is_listed():
    for page in PAGES:
        for file, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / file if file else page
            headings = re.findall("^#+ (.*)", target.read_text(), re.MULTILINE) if anchor else []
            anchors = [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
            assert target.exists() and anchor in ("", *anchors), (page.name, file, anchor)
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in PAGES[0].read_text()] == []
