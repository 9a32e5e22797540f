"""Faces in, shards out."""

from typing import TYPE_CHECKING

from lrdata.errors import InputError as InputError
from lrdata.errors import RunError as RunError
from lrdata.lazy import lazy_names

__version__ = "0.3.0"

if TYPE_CHECKING:
    from lrdata.align.annotate import find_landmarks as find_landmarks
    from lrdata.align.transform import Align as Align
    from lrdata.calibrate.fit import fit_recipe as fit_recipe
    from lrdata.degrade.host import register_stage as register_stage
    from lrdata.degrade.recipe import load_recipe as load_recipe
    from lrdata.degrade.transform import Degrade as Degrade
    from lrdata.preview import draw_preview as draw_preview
    from lrdata.probes.build import make_probes as make_probes
    from lrdata.probes.landmark_error import measure_landmark_error as measure_landmark_error
    from lrdata.shards.build import make_shards as make_shards
    from lrdata.shards.pipeline import as_webdataset as as_webdataset
    from lrdata.shards.reader import ShardReader as ShardReader
    from lrdata.shards.summary import inspect as inspect
    from lrdata.shards.verify import verify as verify
    from lrdata.sources.find import open_source as open_source

__getattr__ = lazy_names(
    __name__,
    {
        "Align": "lrdata.align.transform",
        "Degrade": "lrdata.degrade.transform",
        "ShardReader": "lrdata.shards.reader",
        "as_webdataset": "lrdata.shards.pipeline",
        "draw_preview": "lrdata.preview",
        "find_landmarks": "lrdata.align.annotate",
        "fit_recipe": "lrdata.calibrate.fit",
        "inspect": "lrdata.shards.summary",
        "load_recipe": "lrdata.degrade.recipe",
        "make_probes": "lrdata.probes.build",
        "make_shards": "lrdata.shards.build",
        "measure_landmark_error": "lrdata.probes.landmark_error",
        "open_source": "lrdata.sources.find",
        "register_stage": "lrdata.degrade.host",
        "verify": "lrdata.shards.verify",
    },
)
