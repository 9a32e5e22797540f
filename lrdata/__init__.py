"""Faces in, shards out."""

from typing import TYPE_CHECKING

from lrdata.errors import InputError as InputError
from lrdata.errors import RunError as RunError
from lrdata.lazy import lazy_names

__version__ = "0.1.0"

if TYPE_CHECKING:
    from lrdata.degrade.recipe import load_recipe as load_recipe
    from lrdata.shards.build import make_shards as make_shards
    from lrdata.shards.reader import ShardReader as ShardReader
    from lrdata.sources.find import open_source as open_source

__getattr__ = lazy_names(
    __name__,
    {
        "ShardReader": "lrdata.shards.reader",
        "load_recipe": "lrdata.degrade.recipe",
        "make_shards": "lrdata.shards.build",
        "open_source": "lrdata.sources.find",
    },
)
