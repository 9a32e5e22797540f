import csv
import json
from pathlib import Path

import numpy as np
import pytest
from helpers import invoke
from runs import train
from scipy import stats

import lrdata
import lrtrain
from lrdata import InputError
from lrdata.sources.toy import ToyFaces
from lrtrain.cli import main
from lrtrain.evaluate.differences import paired_difference
from lrtrain.evaluate.results import Figure
from lrtrain.sweep.summary import Cell, Summary

SWEEP = """
config = "tiny"
seeds = [0, 1]
bench.small = "probes"
figures."IPD 10" = ["small", "IPD 10 (VLR) rank-1"]

[set]
device = "cpu"
teacher.seed = 0
teacher.train = { batch_size = 8, max_steps = 2 }
"train.batch_size" = 12
train.max_steps = 2

[rows.plain]

[rows."=a_b"]
seeds = [1]
vary.loss.feature = [0.5]
"""


@pytest.fixture
def home(tmp_path, monkeypatch, toy_shards):
    monkeypatch.chdir(tmp_path)
    Path("shards").symlink_to(toy_shards)
    lrdata.make_probes(ToyFaces(range(100, 108), 3), "probes", [10], detector="none", workers=1)
    Path("mine.toml").write_text(SWEEP)
    return tmp_path


def test_a_sweep_shares_its_teacher_summarises_and_resumes(home):
    assert "3 runs, of which 0 are done" in invoke(main, "sweep", "mine.toml", "--jobs", 2)
    runs = [Path("runs/mine", name) for name in ("plain/seed0", "plain/seed1", "_a_b-0.5/seed1")]
    assert sum("Copied the teacher" in (run / "sweep.log").read_text() for run in runs) == 2
    assert (
        "feature = 0.5" in (runs[2] / "config.toml").read_text() and "seed = 1" in (runs[2] / "config.toml").read_text()
    )
    figures = [json.loads((run / "scores.json").read_text())["benchmarks"]["small"]["figures"] for run in runs]
    values = [100 * each["IPD 10 (VLR) rank-1"]["value"] for each in figures]
    plain, other = csv.DictReader(Path("runs/mine/summary.csv").read_text().splitlines())
    assert [float(plain["mean"]), float(plain["sd"])] == pytest.approx(
        [np.mean(values[:2]), np.std(values[:2], ddof=1)], abs=1e-3
    )
    assert (other["row"], other["against"], other["over"]) == ("'=a_b-0.5", "plain", "people")
    assert float(other["difference"]) == pytest.approx(values[2] - values[1], abs=1e-3)
    assert r"=a\_b-0.5 & 1 &" in Path("runs/mine/summary.tex").read_text()

    assert "of which 3 are done" in invoke(main, "sweep", "mine.toml")
    next(Path("probes/ipd10").glob("*/*")).touch()
    assert "of which 0 are done" in invoke(main, "sweep", "mine.toml", "--dry-run")
    output = invoke(main, "sweep", "mine.toml", "--row", "=a_b-0.5", "--set", "train.lr=0.5", status=2)
    assert "train.lr was 0.1 and is now 0.5" in output


def test_on_slurm_it_is_an_array_and_a_summary(home):
    array, summary = invoke(main, "sweep", "mine.toml", "--partition", "gpu", "--dry-run").splitlines()[1:]
    assert "--array=0-2" in array and "--gres=gpu:1" in array and "--dependency=afterok:sweep" in summary


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("vary.loss.feature", "vary.loss.feture", "row =a_b-0.5.*Did you mean 'feature'"),
        ("[0.5]", "0.5", "must be a list"),
        ("[0.5]", str(list(range(1000))), "over 1,000 runs"),
        ("seeds = [1]", 'against = "plan"', "Did you mean 'plain'"),
        ("seeds = [1]", "set.seed = 4", "use seeds"),
        ("[rows.plain]", "[rows.plain]\n[rows.Plain]", "share the folder"),
        ('["small",', '["smal",', "unknown benchmark"),
        ('= "probes"', '= "absent"', "there is no absent"),
        ('= "probes"', '= "probes"\neval.restore = "mine.toml"', "not an ONNX model"),
    ],
)
def test_a_slip_is_found_before_anything_is_trained(home, old, new, message):
    Path("mine.toml").write_text(SWEEP.replace(old, new))
    with pytest.raises(InputError, match=message):
        lrtrain.run_sweep(lrtrain.load_sweep("mine.toml"))
    assert not Path("runs").exists()


def test_the_study_loads_with_its_recipes():
    study = lrtrain.load_sweep("study")
    for task in study.tasks:
        assert "fitted" in task.row or lrdata.load_recipe(task.config.data.recipe or "agd").stages
    assert {task.config.student.backbone for task in study.tasks} == {"tiny", "ridn_tiny"}


def as_figure(hits):
    return Figure(float(hits.mean()), outcomes=" ".join("".join(map(str, person)) for person in hits.astype(int)))


def test_the_interval_is_student_s_where_there_is_one_source_of_error():
    first, second = np.random.default_rng(0).random((2, 30, 3)) < 0.5
    found = paired_difference([as_figure(first)], [as_figure(second)])
    assert found.interval == pytest.approx(stats.ttest_rel(first.mean(1), second.mean(1)).confidence_interval())
    found = paired_difference(*([Figure(value) for value in side.mean(1)] for side in (first, second)))
    assert found.interval == pytest.approx(stats.ttest_rel(first.mean(1), second.mean(1)).confidence_interval())
    assert found.over == "seeds" and paired_difference([Figure(0.5)], [Figure(0.25)]) == (0.25, None, "")


def test_the_interval_covers_the_truth_when_seeds_and_people_both_vary():
    random, covered = np.random.default_rng(0), []
    for _ in range(200):
        chances = 0.5 + random.uniform(-0.25, 0.25, (2, 1, 60, 1)) + random.normal(0, 0.03, (2, 3, 1, 1))
        hits = random.random((2, 3, 60, 4)) < chances
        low, high = paired_difference(*(list(map(as_figure, side)) for side in hits)).interval
        covered.append(low < 0 < high)
    assert 0.93 < np.mean(covered) < 1


def test_names_stay_text_in_latex():
    latex = Summary({r"[\input{a}%": {"a&b": Cell([0.5, 0.7], None)}}, {r"[\input{a}%": ""}, 0).as_latex()
    assert r"{[}\textbackslash{}input\{a\}\% & 2 & 60.0 $\pm$ 14.1 \\" in latex and r"a\&b" in latex


def test_the_report_looks_inside_a_run(settings, home):
    run = train(settings, "head.kind=arcface", "head.sub_centers=2", "teacher.recipe=mild", "train.max_steps=2").parent
    invoke(main, "eval", run, "--bench", "probes", "--json", "a.json")
    invoke(main, "report", "a.json", "--run", run)
    assert Path("report.html").read_text().count('<img src="data:image/png') == 2
    with pytest.raises(InputError, match=r"teacher.views was"):
        train(settings, "head.kind=arcface", "head.sub_centers=2", "train.max_steps=2")
