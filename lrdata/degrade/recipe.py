"""Recipes: ordered stages, read from TOML and checked before any image is touched."""

from pathlib import Path
from typing import Annotated, Any, Self

import numpy as np
from pydantic import BeforeValidator, Field, SerializeAsAny, model_validator

from lrdata.align.template import CROP_SIZE, size_at
from lrdata.degrade.distributions import Distribution, Draws, within
from lrdata.degrade.stages import STAGES, ShrinkThenAlign, Stage, Values
from lrdata.errors import unknown
from lrdata.settings import PIPELINES, Settings, check, find_toml, read_toml

MAX_STAGES = 64


def _parse_stage(written: Any) -> Any:
    if not isinstance(written, dict):
        return written
    if "one_of" in written:
        return OneOf.model_validate(written)
    name = written.get("stage")
    if name is None:
        raise ValueError('needs stage = "NAME", or one_of')
    if not isinstance(name, str) or name not in STAGES:
        raise ValueError(unknown("stage", name, STAGES))
    return STAGES[name].model_validate(written)


AnyStage = Annotated[SerializeAsAny[Stage], BeforeValidator(_parse_stage)]


class OneOf(Stage):
    """Exactly one of several stages, chosen by their weights."""

    stage: str = Field("one_of", exclude=True)
    one_of: list[AnyStage] = Field(min_length=1, max_length=MAX_STAGES)

    @model_validator(mode="after")
    def _weights_not_probabilities(self) -> Self:
        if any(option.probability != 1 for option in self.one_of):
            raise ValueError("inside one_of, give each stage a weight, not a probability")
        return self

    def draw(self, draws: Draws) -> Values:
        edges = np.cumsum([option.weight for option in self.one_of])
        return {"option": np.searchsorted(edges[:-1], draws.fractions("option") * edges[-1], side="right")}

    def sizes_after(self, sizes: set[int], sensor_sizes: set[int]) -> set[int]:
        return {size for option in self.one_of for size in option.sizes_after(sizes, sensor_sizes)}


def _leaves(stages: list[Stage]) -> list[Stage]:
    return [leaf for stage in stages for leaf in (_leaves(stage.one_of) if isinstance(stage, OneOf) else [stage])]


class Recipe(Settings):
    """How views are made from an aligned crop. With no stages, there are no views."""

    #: The distance between the eyes on the sensor, for the stages that depend on it.
    ipd: Annotated[Distribution, within(1, 35)] | None = None
    stages: list[AnyStage] = Field(max_length=MAX_STAGES)

    @model_validator(mode="after")
    def _stages_fit(self) -> Self:
        if any(stage.needs_ipd for stage in _leaves(self.stages)) != (self.ipd is not None):
            raise ValueError('ipd, at the top of the file, goes with sensor, landmark_error or unit = "sensor"')
        if any(isinstance(stage, ShrinkThenAlign) for stage in _leaves(self.stages[1:])):
            raise ValueError("shrink_then_align works on the photo itself, so it must be the first stage")
        sizes, sensor_sizes = {CROP_SIZE}, set(size_at(self.ipd.values if self.ipd else []).tolist())
        for stage in self.stages:
            if stage.weight != 1:
                raise ValueError(f"{stage.stage} is not inside a one_of, so give it a probability, not a weight")
            sizes = stage.sizes_after(sizes, sensor_sizes) | (sizes if stage.probability < 1 else set())
        if sizes != {CROP_SIZE}:
            raise ValueError(f"a view could end at size {min(sizes)}; add a resize to {CROP_SIZE}")
        return self

    @property
    def stage_names(self) -> set[str]:
        return {stage.stage for stage in _leaves(self.stages)}

    @property
    def needs_detector(self) -> bool:
        return "shrink_then_align" in self.stage_names

    def resolved(self) -> dict[str, Any]:
        """Plain data with every default filled in, which loads as the same recipe."""
        return self.model_dump(exclude_none=True)


def load_recipe(name: str | Path | Recipe | dict[str, Any]) -> Recipe:
    """The recipe in a TOML file, else the shipped one of that name. A dict stands for the file's content."""
    if isinstance(name, Recipe):
        return name
    if isinstance(name, dict):
        return check(Recipe, name, "the recipe")
    path = find_toml(name, PIPELINES / "recipes", "recipe")
    return check(Recipe, read_toml(path), path)
