"""A run's settings: defaults, then TOML, then dotted overrides. The defaults are the thesis's scheme 1."""

import tomllib
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from lrdata.errors import InputError, unknown
from lrdata.files import user_path
from lrdata.settings import PIPELINES, Settings, check, find_toml, read_toml
from lrtrain.models.architectures import BACKBONES


def _known_backbone(name: str) -> str:
    if name not in BACKBONES:
        raise ValueError(unknown("backbone", name, BACKBONES))
    return name


BackboneName = Annotated[str, AfterValidator(_known_backbone)]
UserPath = Annotated[Path, AfterValidator(user_path)]


class DataConfig(Settings):
    shards: UserPath = Path("shards")
    #: Decoding processes. Unset, there are none on the CPU, where they would only take cores from the network.
    workers: int | None = Field(None, ge=0)
    #: The share of the student's images that are left undegraded.
    hr_share: float = Field(1 / 3, ge=0, le=1)


class Schedule(Settings):
    #: BatchNorm needs two images.
    batch_size: int = Field(32, ge=2)
    epochs: int = Field(35, ge=1)
    #: Stops early, without changing the learning rates.
    max_steps: int | None = Field(None, ge=1)
    lr: float = Field(0.1, gt=0)
    #: The learning rate is divided by ten after each of these numbers of epochs.
    lr_drops: list[Annotated[int, Field(ge=1)]] = Field([17, 27])
    momentum: float = Field(0.9, ge=0, lt=1)
    weight_decay: float = Field(5e-4, ge=0)
    checkpoint_every: int = Field(1000, ge=1)
    log_every: int = Field(10, ge=1)


class TeacherSchedule(Schedule):
    batch_size: int = Field(64, ge=2)
    epochs: int = Field(30, ge=1)


class TeacherConfig(Settings):
    backbone: BackboneName = "ir_se50"
    #: A trained model. Without one, the run trains its teacher first.
    weights: UserPath | None = None
    train: TeacherSchedule = TeacherSchedule()


class StudentConfig(Settings):
    backbone: BackboneName = "ir_se34"


class LossConfig(Settings):
    classification: float = Field(1.0, ge=0)
    feature: float = Field(0.1, ge=0)
    attention: float = Field(0.01, ge=0)
    #: How the feature and attention terms are reduced within a sample.
    reduction: Literal["sum", "mean"] = "sum"

    @property
    def needs_teacher(self) -> bool:
        return bool(self.feature or self.attention)

    @model_validator(mode="after")
    def _some_term(self) -> Self:
        if not self.classification and not self.needs_teacher:
            raise ValueError("every weight is 0, so there is nothing to learn")
        return self


class RunConfig(Settings):
    out: UserPath
    seed: int = Field(0, ge=0, lt=2**63)
    device: Literal["auto", "cpu", "cuda"] = "auto"
    data: DataConfig = DataConfig()
    teacher: TeacherConfig = TeacherConfig()
    student: StudentConfig = StudentConfig()
    loss: LossConfig = LossConfig()
    train: Schedule = Schedule()


def load_config(name: str | Path, overrides: Iterable[str] = ()) -> RunConfig:
    """The config in a TOML file, else the shipped one of that name, with each `dotted.key=value` applied."""
    path = find_toml(name, PIPELINES, "config")
    values, overrides = read_toml(path), list(overrides)
    for override in overrides:
        _apply(override, values)
    return check(RunConfig, {"out": f"runs/{path.stem}", **values}, f"{name} with --set" if overrides else name)


def _apply(override: str, values: dict[str, Any]) -> None:
    key, _, text = (part.strip() for part in override.partition("="))
    if not key or not text:
        raise InputError(f"--set {override}: write dotted.key=value, or dotted.key=none for its default")
    *groups, last = key.split(".")
    for group in groups:
        values = values.setdefault(group, {})
        if not isinstance(values, dict):
            raise InputError(f"--set {override}: {group} is a value, with no keys under it")
    # Bare words stay text until the key's type is known, so that out=007 names a folder.
    values[last] = text
    if text.lower() == "none":
        del values[last]
    elif text[0] in "[\"'":
        try:
            values[last] = tomllib.loads(f"value = {text}")["value"]
        except tomllib.TOMLDecodeError:
            raise InputError(f"--set {override}: {text} is not a TOML list or string") from None
