"""InsightFace's verification `.bin`: a pickle of (images, same), read without running anything from it."""

import io
import pickle
import re
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from lrdata.errors import InputError
from lrdata.settings import checked_size

MAX_BIN_BYTES = 4 << 30


class Pairs(NamedTuple):
    #: Encoded. Pair i is images 2i and 2i + 1.
    images: list[bytes]
    same: NDArray[np.bool_]


class _Dtype:
    """Stands in for NumPy's own, whose unpickling trusts its input."""

    def __init__(self, code: str | bytes, *_: Any) -> None:
        self.code = code.decode() if isinstance(code, bytes) else code
        if not re.fullmatch(r"[biuf][1248]", self.code):
            raise ValueError(f"it holds an array of type {self.code:.20}")

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.code = (">" if state[1] in (">", b">") else "<") + self.code


class _Array:
    """Stands in for an array or a NumPy scalar, keeping its values flat."""

    def __init__(self, *_: Any) -> None:
        self.values: NDArray[Any] = np.empty(0)

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.values = np.frombuffer(state[-1], state[-3].code)

    @classmethod
    def from_buffer(cls, data: bytes, dtype: _Dtype, *_: Any) -> "_Array":
        array = cls()
        array.__setstate__((dtype, False, data))
        return array


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        match module.replace("._core", ".core"), name:
            case ("numpy", "ndarray") | ("numpy.core.multiarray", "_reconstruct"):
                return lambda *_: _Array()
            case ("numpy", "dtype"):
                return lambda *arguments: _Dtype(*arguments)
            case ("numpy.core.numeric", "_frombuffer"):
                return lambda *arguments: _Array.from_buffer(*arguments)
            case ("numpy.core.multiarray", "scalar"):
                return lambda dtype, data: _Array.from_buffer(data, dtype)
            case ("_codecs", "encode"):
                return lambda text, _: text.encode("latin-1")
        raise ValueError(f"it asks to run {module:.40}.{name:.40}")


def read_bin(path: Path) -> Pairs:
    """The pairs in any of the variants, from Python 2 or 3."""
    checked_size(path, MAX_BIN_BYTES)
    data = io.BytesIO(path.read_bytes())
    try:
        images, labels = _Unpickler(data, encoding="bytes").load()
        images = [image.values.tobytes() if isinstance(image, _Array) else image for image in images]
        labels = labels.values.tolist() if isinstance(labels, _Array) else labels
        labels = [label.values.item() if isinstance(label, _Array) else label for label in labels]
        if not all(isinstance(image, bytes | bytearray) for image in images):
            raise ValueError("its first item is not a list of encoded images")
        if not all(label in (0, 1) for label in labels):
            raise ValueError("its second item is not a list of true and false")
        if len(images) != 2 * len(labels):
            raise ValueError(f"it has {len(images):,} images for {len(labels):,} pairs")
    except Exception as error:  # A damaged pickle can raise any kind.
        raise InputError(f"{path} is not a verification .bin: {error or type(error).__name__}") from None
    return Pairs(list(map(bytes, images)), np.array(labels, bool))
