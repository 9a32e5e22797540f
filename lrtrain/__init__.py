"""Shards in, a model and its scores out."""

from typing import TYPE_CHECKING

from lrdata.lazy import lazy_names

if TYPE_CHECKING:
    from lrtrain.evaluate.benchmarks import score as score
    from lrtrain.evaluate.cem import cem as cem
    from lrtrain.evaluate.embed import embed_images as embed_images
    from lrtrain.evaluate.embed_folder import embed_files as embed_files
    from lrtrain.evaluate.embed_folder import embed_photos as embed_photos
    from lrtrain.evaluate.report.page import write_report as write_report
    from lrtrain.evaluate.sets.find import find_benchmarks as find_benchmarks
    from lrtrain.matchers.experiment import compare_alignments as compare_alignments
    from lrtrain.matchers.fit import fit_matcher as fit_matcher
    from lrtrain.models.export import export_onnx as export_onnx
    from lrtrain.models.store import load_model as load_model
    from lrtrain.sweep.launch import run_sweep as run_sweep
    from lrtrain.sweep.plan import load_sweep as load_sweep
    from lrtrain.train.config_files import load_config as load_config
    from lrtrain.train.run import run as run

__getattr__ = lazy_names(
    __name__,
    {
        "cem": "lrtrain.evaluate.cem",
        "compare_alignments": "lrtrain.matchers.experiment",
        "embed_files": "lrtrain.evaluate.embed_folder",
        "embed_images": "lrtrain.evaluate.embed",
        "embed_photos": "lrtrain.evaluate.embed_folder",
        "export_onnx": "lrtrain.models.export",
        "find_benchmarks": "lrtrain.evaluate.sets.find",
        "fit_matcher": "lrtrain.matchers.fit",
        "load_config": "lrtrain.train.config_files",
        "load_model": "lrtrain.models.store",
        "load_sweep": "lrtrain.sweep.plan",
        "run": "lrtrain.train.run",
        "run_sweep": "lrtrain.sweep.launch",
        "score": "lrtrain.evaluate.benchmarks",
        "write_report": "lrtrain.evaluate.report.page",
    },
)
