"""Faces in, shards out."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"

if TYPE_CHECKING:
    from lrdata.degrade.recipe import load_recipe as load_recipe
    from lrdata.errors import InputError as InputError
    from lrdata.errors import RunError as RunError
    from lrdata.shards.build import make_shards as make_shards
    from lrdata.shards.reader import ShardReader as ShardReader
    from lrdata.sources.find import open_source as open_source

_HOMES = {
    "InputError": "errors",
    "RunError": "errors",
    "ShardReader": "shards.reader",
    "load_recipe": "degrade.recipe",
    "make_shards": "shards.build",
    "open_source": "sources.find",
}


def __getattr__(name: str) -> Any:
    """Import on first use, so that `--help` does not wait for Numba."""
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
