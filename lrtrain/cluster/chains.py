"""From a target to its jobs, each listed after those it needs. A wrong config is found here, before any is queued."""

import re
import shlex
from dataclasses import dataclass, replace
from pathlib import Path

from lrdata.degrade.recipe import load_recipe
from lrdata.errors import InputError, unknown
from lrdata.files import user_path
from lrdata.settings import PIPELINES
from lrdata.shards.manifest import read_manifest
from lrtrain.cluster.jobs import Job
from lrtrain.train.config import RunConfig
from lrtrain.train.config_files import load_config

SCORES = "scores.json"
STAGES = ("shards", "teacher", "student", "eval")


@dataclass(frozen=True)
class Experiment:
    """What is to be made, wherever it runs."""

    src: str | None = None
    recipe: str | None = None
    shards: Path | None = None
    degrade_options: tuple[str, ...] = ()
    config: str | None = None
    preset: str | None = None
    overrides: tuple[str, ...] = ()
    out: Path | None = None
    #: Where the config leaves it open.
    device: str = "auto"
    bench: tuple[str, ...] = ()
    eval_options: tuple[str, ...] = ()
    #: To be scored in place of the student.
    model: str | None = None
    #: The thesis's tables or rows to reproduce. None means all.
    rows: tuple[str, ...] = ()
    #: Whether a job that is already queued will make the shards.
    shards_are_coming: bool = False

    def load(self) -> RunConfig:
        return load_config(self._name, self._settings(), self.preset)

    def run_arguments(self) -> list[str]:
        device = [f"device={self.device}"] * (self.load().device == "auto" != self.device)
        preset = [f"--preset={self.preset}"] * bool(self.preset)
        return ["run", self._name, *preset, *(f"--set={setting}" for setting in [*self._settings(), *device])]

    @property
    def _name(self) -> str:
        return self.config or "agd"

    def _settings(self) -> list[str]:
        paths = {"data.shards": self.shards, "out": self.out}
        return [*self.overrides, *(f"{key}={user_path(path).absolute()}" for key, path in paths.items() if path)]


def words(text: str | None, name: str) -> tuple[str, ...]:
    """Split as a shell would, expanding nothing."""
    try:
        return tuple(shlex.split(text or ""))
    except ValueError as error:
        raise InputError(f"{name}: {str(error).lower()} in {text}") from None


def up_to(stage: str, experiment: Experiment) -> list[Job]:
    """One of `STAGES`, and those before it. Whatever is already done ends at once."""
    if stage == "eval" and experiment.model:
        model = user_path(experiment.model)
        scores = model / SCORES if model.is_dir() else Path("runs", "scores", f"{_plain(experiment.model)}.json")
        return [_eval(experiment, _plain(model.name), experiment.model, scores, [])]
    if stage == "shards" and experiment.out and not experiment.shards:
        raise InputError("OUT is a run's folder; name that of the shards as SHARDS")
    config = experiment.load()
    label = _plain(config.out.name)
    jobs = _shards(experiment, config, required=stage == "shards")
    if stage == "teacher" or (stage != "shards" and _trains_teacher(config)):
        jobs.append(_train("teacher", label, experiment, jobs[-1:]))
    if stage in ("student", "eval"):
        jobs.append(_train("student", label, experiment, jobs[-1:]))
    if stage == "eval":
        jobs.append(_eval(experiment, label, str(config.out.absolute()), config.out / SCORES, jobs[-1:]))
    return jobs


def reproduce(experiment: Experiment) -> list[Job]:
    """The thesis's ablations: a shard set for each recipe, each teacher once, every row, and a page for each table."""
    if experiment.config or experiment.model:
        raise InputError("reproduce trains the thesis's own configs; choose among them with ROWS, not CONFIG or MODEL")
    root, shards = user_path(experiment.out or "runs/reproduce"), user_path(experiment.shards or "shards/reproduce")
    jobs: list[Job] = []
    sets: dict[str, list[Job]] = {}
    teachers: dict[str, Job] = {}
    tables: dict[str, dict[str, Job]] = {}
    for name in _rows(experiment.rows):
        row = replace(experiment, config=f"tables/{name}", out=root / name)
        recipe = _recipe(row, row.load())
        row = replace(row, shards=shards / Path(recipe).stem)
        config = row.load()
        if recipe not in sets:
            jobs += sets.setdefault(recipe, _shards(row, config, required=False))
        first = sets[recipe]
        if _trains_teacher(config):
            # The runs themselves decide what they share. This only keeps them from holding GPUs while they wait.
            key = config.model_dump_json(include={"teacher", "seed"})
            if key not in teachers:
                jobs.append(teachers.setdefault(key, _train("teacher", name, row, first)))
            first = [*first, teachers[key]]
        student = _train("student", name, row, first)
        jobs += [student, _eval(row, name, str(config.out), config.out / SCORES, [student])]
        tables.setdefault(name.partition("-")[0], {})[name] = jobs[-1]
    if "6.2" in tables and (proposed := tables.get("6.1", {}).get("6.1-proposed")):
        tables["6.2"]["6.1-proposed"] = proposed
    for table, rows in tables.items():
        page = [*(str((root / name / SCORES).absolute()) for name in rows), f"--out={root / f'table-{table}.html'}"]
        after = [job.name for job in rows.values()]
        jobs.append(Job(name=f"report-{table}", kind="report", arguments=["report", *page], after=after))
    return jobs


def preflight(experiment: Experiment, folder: Path) -> list[Job]:
    """The whole chain on drawn faces, for a few steps, with a requeue. It writes only in `folder`."""
    steps = ("teacher.train.max_steps=4", "train.max_steps=30", "train.log_every=1", "validation.people=0")
    trial = replace(experiment, config=experiment.config or "tiny", overrides=(*experiment.overrides, *steps))
    config = trial.load()
    faces = max(4 * config.train.batch_size, 4 * config.teacher.train.batch_size, 1000)
    toy = replace(trial, src="toy", degrade_options=(f"--limit={faces}",), shards=folder / "shards", out=folder / "run")
    jobs = up_to("eval", replace(toy, bench=("toy-lr",), eval_options=("--no-cache",), model=None))
    jobs = [job.model_copy(update={"rehearse": job.name.startswith("student")}) for job in jobs]
    if experiment.src:
        own = replace(trial, degrade_options=(*trial.degrade_options, "--limit=200"), shards=folder / "source")
        jobs.insert(0, *_shards(own, own.load(), required=True))
        jobs[-1] = jobs[-1].model_copy(update={"after": [*jobs[-1].after, jobs[0].name]})
    return jobs


def _shards(experiment: Experiment, config: RunConfig, required: bool) -> list[Job]:
    folder = config.data.shards
    if not experiment.src:
        if required or experiment.degrade_options:
            raise InputError("name the dataset, as SRC=casia, SRC=toy or SRC=PATH")
        if not experiment.shards_are_coming:
            try:
                made_with = read_manifest(folder).recipe
            except InputError as error:
                raise InputError(f"{error}. Or name the dataset as SRC, to make them first") from None
            if experiment.recipe and made_with != load_recipe(experiment.recipe).resolved():
                raise InputError(f"{folder} was not made with the recipe {experiment.recipe}; give SRC and new SHARDS")
        return []
    recipe = _recipe(experiment, config)
    load_recipe(recipe)
    options = [f"--src={user_path(experiment.src)}", f"--out={folder}", f"--recipe={recipe}"]
    arguments = ["degrade", *options, *experiment.degrade_options]
    return [Job(name=f"shards-{_plain(folder.name)}", kind="shards", arguments=arguments, out=folder)]


def _recipe(experiment: Experiment, config: RunConfig) -> str:
    """Unless it is given, that of the thesis's scheme which the config follows."""
    second_scheme = config.student.from_teacher and config.head.kind != "softmax"
    return str(user_path(experiment.recipe or ("cdl" if second_scheme else "agd")))


def _trains_teacher(config: RunConfig) -> bool:
    return config.needs_teacher and not config.teacher.weights


def _train(phase: str, label: str, experiment: Experiment, after: list[Job]) -> Job:
    config = experiment.load()
    return Job(
        name=f"{phase}-{label}",
        kind="train",
        arguments=experiment.run_arguments() + ["--teacher-only"] * (phase == "teacher"),
        after=[job.name for job in after],
        out=config.out,
        shards=config.data.shards,
    )


def _eval(experiment: Experiment, label: str, model: str, scores: Path, after: list[Job]) -> Job:
    if not experiment.bench and not experiment.eval_options:
        raise InputError("name the benchmarks, as BENCH=FOLDER or BENCH='lfw=lfw.bin scface=SCface_database'")
    for bench in experiment.bench:
        path = bench.partition("=")[2] or bench
        if (path != bench or "/" in path) and not user_path(path).exists():
            raise InputError(f"there is no {path}, for the benchmark {bench}")
    options = [*(f"--bench={bench}" for bench in experiment.bench), f"--json={scores}", f"--device={experiment.device}"]
    arguments = ["eval", model, *options, *experiment.eval_options]
    return Job(name=f"eval-{label}", kind="eval", arguments=arguments, after=[job.name for job in after])


def _rows(wanted: tuple[str, ...]) -> list[str]:
    rows = sorted(path.stem for path in (PIPELINES / "tables").glob("*.toml"))
    tables = {row: row.partition("-")[0] for row in rows}
    for name in set(wanted) - {*rows, *tables.values()}:
        raise InputError(unknown("table or row", name, [*sorted(set(tables.values())), *rows]))
    if "6.2" in wanted:
        wanted = (*wanted, "6.1-proposed")
    return [row for row in rows if not wanted or row in wanted or tables[row] in wanted]


def _plain(name: str) -> str:
    """Fit for the name of a job, and so of its log."""
    return re.sub(r"[^A-Za-z0-9_.]+", "-", name).strip("-")
