"""Stages that Python runs on 8-bit images between the compiled ones: the codecs, and users' own."""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray
from pydantic import create_model

from lrdata.degrade.distributions import Distribution, within
from lrdata.degrade.stages import STAGES, Stage, Values
from lrdata.degrade.video_codecs import CODECS, compress
from lrdata.errors import InputError
from lrdata.images import Pixels, decode, encode_jpeg, from_rgb, to_rgb

#: Takes a square RGB image and its drawn values by name, and gives an image of the same shape.
StageFunction = Callable[..., NDArray[np.uint8]]


def _jpeg(images: list[Pixels], values: Values) -> None:
    for image, quality in zip(images, values["quality"].tolist(), strict=True):
        image[:] = decode(encode_jpeg(image, quality))


#: Each changes its images in place.
HOST_STAGES: dict[str, Callable[[list[Pixels], Values], None]] = {
    "jpeg": _jpeg,
    **{codec: partial(compress, codec) for codec in CODECS},
}
REGISTERED: dict[str, StageFunction] = {}


def register_stage(name: str, function: StageFunction) -> None:
    """Let recipes use `function(image, **values)` as the stage `name`.

    The image is RGB uint8, and so is the result. Each other parameter is a number that a recipe gives a distribution,
    except that one called `seed` gets a seed for whatever else is random.
    """
    parameters = dict(list(inspect.signature(function).parameters.items())[1:])
    if not name.isidentifier() or (name in STAGES and name not in REGISTERED):
        raise InputError(f"a stage cannot be called {name!r}: choose a Python name that no built-in stage has")
    if taken := parameters.keys() & {*Stage.model_fields, *dir(Stage)}:
        raise InputError(f"a stage's parameter cannot be called {min(taken)!r}")
    seeded = parameters.pop("seed", None) is not None
    fields: dict[str, Any] = {
        key: (
            Annotated[Distribution, within(-1e15, 1e15, whole=parameter.annotation in (int, "int"))],
            ... if parameter.default is parameter.empty else Distribution("choice", (parameter.default,)),
        )
        for key, parameter in parameters.items()
    }
    STAGES[name] = create_model(name, __base__=Stage, **fields)
    STAGES[name].seeded = seeded
    REGISTERED[name], HOST_STAGES[name] = function, partial(_call_for_each, name, function)


def _call_for_each(name: str, function: StageFunction, images: list[Pixels], values: Values) -> None:
    for row, image in enumerate(images):
        result = np.asarray(function(to_rgb(image), **{key: column[row].item() for key, column in values.items()}))
        if result.shape != (*image.shape[:2], 3) or result.dtype != np.uint8:
            raise InputError(f"the stage {name} must give uint8 of the shape it got, not {result.dtype} {result.shape}")
        image[:] = from_rgb(result)
