"""The one wrapper through which every Numba kernel is compiled."""

import inspect
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import xxhash
from numba.core import event

from lrdata.progress import compiling

Function = TypeVar("Function", bound=Callable[..., Any])


class _Announcer(event.Listener):  # type: ignore[misc]
    def on_start(self, _: object) -> None:
        for tell in compiling:
            tell()

    def on_end(self, _: object) -> None:
        pass


event.register("numba:run_pass", _Announcer())


@cache
def _source_digest(folder: Path) -> str:
    return xxhash.xxh32_hexdigest(b"".join(path.read_bytes() for path in sorted(folder.glob("*.py"))))


def kernel(function: Function, **options: Any) -> Function:
    """Compile `function` on first use. Kernels are serial: Numba's thread pool does not survive a fork."""
    # Numba's cache misses a change to a kernel that is called from another file, but it does go by name.
    function.__qualname__ += f"_{_source_digest(Path(inspect.getfile(function)).parent)}"
    options = {"nogil": True, "error_model": "numpy", "fastmath": {"contract", "nnan", "ninf", "nsz"}} | options
    try:
        return cast(Function, numba.njit(cache=True, **options)(function))
    except RuntimeError:  # No cache folder is writable, as in most cluster containers.
        return cast(Function, numba.njit(**options)(function))


def inlined(function: Function) -> Function:
    """A kernel that always becomes part of its caller, for use in an innermost loop."""
    return kernel(function, forceinline=True)
