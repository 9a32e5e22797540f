"""A run's settings. The defaults are the thesis's scheme 1."""

import math
import os
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from lrdata.errors import unknown
from lrdata.files import user_path
from lrdata.settings import Settings
from lrtrain.models.architectures import BACKBONES
from lrtrain.plugins import is_import_path

#: Each head's usual margin.
MARGINS = {"softmax": 0.0, "cosface": 0.35, "arcface": 0.5, "curricularface": 0.5, "adaface": 0.4}
#: The keys of a schedule that may change between a run and its resumption, besides its limits.
FREE_KEYS = {"precision", "compile", "checkpoint_every", "log_every", "log_gradients"}
TERMS = ("classification", "feature", "attention", "kl", "feature_contrastive", "class_contrastive")


def _one_of(kind: str, choices: Any, or_import_path: bool = False) -> AfterValidator:
    def known(name: str) -> str:
        if name not in choices and not (or_import_path and is_import_path(name)):
            raise ValueError(unknown(kind, name, choices) + ", or your own as module:Class" * or_import_path)
        return name

    return AfterValidator(known)


BackboneName = Annotated[str, _one_of("backbone", BACKBONES, or_import_path=True)]
UserPath = Annotated[Path, AfterValidator(user_path)]
#: A path, or a name that is looked up.
Name = Annotated[str, BeforeValidator(lambda name: os.path.expanduser(name) if isinstance(name, str | Path) else name)]  # noqa: PTH111
Weight = Annotated[float, Field(ge=0)]
Seed = Annotated[int, Field(ge=0, lt=2**63)]


class DataConfig(Settings):
    shards: UserPath = Path("shards")
    #: Decoding processes for each rank. Unset, there are none on the CPU, where they would take the network's cores.
    workers: int | None = Field(None, ge=0)
    #: The share of the student's images that are left undegraded.
    hr_share: float = Field(1 / 3, ge=0, le=1)
    views: Annotated[str, _one_of("source of views", ("stored", "online"))] = "stored"
    #: For online views. Unset, it is the one that the shards were made with.
    recipe: Name | None = None
    #: What makes online views. By default it is torch on a GPU, if the recipe has no stage that needs the host.
    executor: Literal["auto", "numba", "torch"] = "auto"
    #: By default it is DALI on a GPU, if that is installed and Numba makes no views.
    decoder: Literal["auto", "workers", "dali"] = "auto"

    @model_validator(mode="before")
    @classmethod
    def _recipe_means_online(cls, values: Any) -> Any:
        return {"views": "online", **values} if isinstance(values, dict) and values.get("recipe") else values

    @model_validator(mode="after")
    def _recipe_is_used(self) -> Self:
        if self.recipe and self.views != "online":
            raise ValueError('recipe only applies with views = "online"')
        return self


class Schedule(Settings):
    #: The images in a step, over all ranks and passes. BatchNorm needs two.
    batch_size: int = Field(32, ge=2)
    #: The passes that a step is made in, to save memory.
    accumulate: int = Field(1, ge=1)
    epochs: int = Field(35, ge=1)
    #: Stops early, without changing the learning rates.
    max_steps: int | None = Field(None, ge=1)
    lr: float = Field(0.1, gt=0)
    #: The batch size that `lr` is meant for. If set, the rate is scaled by the square root of the ratio.
    lr_batch_size: int | None = Field(None, ge=1)
    lr_schedule: Annotated[str, _one_of("schedule", ("step", "cosine"))] = "step"
    #: On the step schedule, the learning rate is divided by ten after each of these numbers of epochs.
    lr_drops: list[Annotated[int, Field(ge=1)]] = Field([17, 27])
    warmup_epochs: float = Field(0.0, ge=0)
    momentum: float = Field(0.9, ge=0, lt=1)
    weight_decay: float = Field(5e-4, ge=0)
    clip_norm: float | None = Field(None, gt=0)
    #: The decay of the weights' moving average. If set, the average is what is validated and saved.
    ema: float | None = Field(None, gt=0, lt=1)
    sync_batch_norm: bool = False
    #: By default it is bfloat16 on a GPU, float16 on one that lacks that, and float32 on the CPU.
    precision: Literal["auto", "float32", "bfloat16", "float16"] = "auto"
    #: Unset, long runs on a GPU are compiled.
    compile: bool | None = None
    checkpoint_every: int = Field(1000, ge=1)
    log_every: int = Field(10, ge=1)
    #: Log each term's gradient norm, at the cost of a backward pass for each.
    log_gradients: bool = False

    @property
    def peak_lr(self) -> float:
        return self.lr * math.sqrt(self.batch_size / (self.lr_batch_size or self.batch_size))

    @model_validator(mode="after")
    def _whole_passes(self) -> Self:
        if self.batch_size % self.accumulate:
            raise ValueError(f"batch_size ({self.batch_size}) must be a multiple of accumulate ({self.accumulate})")
        return self


class TeacherSchedule(Schedule):
    batch_size: int = Field(64, ge=2)
    epochs: int = Field(30, ge=1)


class HeadConfig(Settings):
    kind: Annotated[str, _one_of("head", MARGINS)] = "softmax"
    scale: float = Field(64.0, gt=0)
    #: Unset, it is the kind's usual one.
    margin: float | None = Field(None, ge=0, le=1.5)
    sub_centers: int = Field(1, ge=1, le=16)
    #: Partial FC: the share of the classes that a step looks at.
    sample_rate: float = Field(1.0, gt=0, le=1)

    @property
    def resolved_margin(self) -> float:
        return MARGINS[self.kind] if self.margin is None else self.margin

    @model_validator(mode="after")
    def _softmax_is_plain(self) -> Self:
        if self.kind == "softmax" and (self.margin or self.sub_centers > 1):
            raise ValueError("softmax has no margin or sub-centers; choose another kind, or set those to none")
        return self


class TeacherConfig(Settings):
    backbone: BackboneName = "ir_se50"
    #: A trained model. Without one, the run trains its teacher first.
    weights: Name | None = None
    #: Whether its outputs are computed once and kept. Unset, they are where that pays and fits.
    cache: bool | None = None
    #: Unset, it is the run's.
    seed: Seed | None = None
    #: If set, it trains on online views by this recipe, but for `hr_share` of its images. It always teaches from HR.
    recipe: Name | None = None
    hr_share: float = Field(0.25, ge=0, le=1)
    head: HeadConfig = HeadConfig()
    train: TeacherSchedule = TeacherSchedule()


class StudentConfig(Settings):
    #: Unset, it is ir_se34, or that of the model which it starts from.
    backbone: BackboneName | None = None
    weights: Name | None = None
    from_teacher: bool = False
    #: Unset, it is the backbone's own.
    dropout: float | None = Field(None, ge=0, lt=1)
    freeze_batch_norm: bool = False

    @model_validator(mode="after")
    def _one_start(self) -> Self:
        if self.weights and self.from_teacher:
            raise ValueError(
                "this config starts the student from its teacher, so name the model in teacher.weights, "
                "or set student.from_teacher=false"
            )
        return self


class OwnTerm(Settings):
    #: A torch module, called with the student's `Features`, the teacher's or None, and the labels.
    module: Annotated[str, _one_of("term", (), or_import_path=True)]
    weight: Weight = 1.0
    needs: Literal["nothing", "embedding", "maps"] = "embedding"
    #: The class's arguments.
    options: dict[str, Any] = Field({})


class LossConfig(Settings):
    classification: Weight = 1.0
    feature: Weight = 0.1
    attention: Weight = 0.01
    kl: Weight = 0.0
    feature_contrastive: Weight = 0.0
    class_contrastive: Weight = 0.0
    #: How the feature and attention terms are reduced within a sample.
    reduction: Literal["sum", "mean"] = "sum"
    temperature: float = Field(1.0, gt=0)
    contrastive_scale: float = Field(128.0, gt=0)
    contrastive_margin: float = Field(0.3, ge=0, le=1.5)
    #: The teacher's classes: the means of its embeddings, or the rows of its own head.
    centers: Literal["means", "head"] = "means"
    own: dict[Annotated[str, Field(pattern=r"^[a-z][a-z0-9_]*$")], OwnTerm] = Field({})

    @property
    def weights(self) -> dict[str, float]:
        """Of the terms that are in use."""
        weights = {name: getattr(self, name) for name in TERMS} | {name: own.weight for name, own in self.own.items()}
        return {name: weight for name, weight in weights.items() if weight}

    @property
    def needs_teacher(self) -> bool:
        alone = {"classification", *(name for name, own in self.own.items() if own.needs == "nothing")}
        return bool(self.weights.keys() - alone)

    @property
    def needs_centers(self) -> bool:
        return bool(self.kl or self.class_contrastive)

    @property
    def needs_maps(self) -> bool:
        """The teacher's whole feature maps, which are too large to keep."""
        return any(own.weight and own.needs == "maps" for own in self.own.values())

    @model_validator(mode="after")
    def _terms_make_sense(self) -> Self:
        if taken := self.own.keys() & {*TERMS, "loss", "step", "lr", "images_per_s", "data_wait"}:
            raise ValueError(f"the name {taken.pop()} is taken; call your own term something else")
        if not self.weights:
            raise ValueError("every weight is 0, so there is nothing to learn")
        return self


class ValidationConfig(Settings):
    #: People held out of training. Unset, it is one in twenty, 200 at most, and none in a set of under 200.
    people: int | None = Field(None, ge=0)
    #: In steps. Unset, it is after each epoch.
    every: int | None = Field(None, ge=1)
    recipe: Name = "camera"
    #: Verification `.bin` files to score as well, by name.
    benchmarks: dict[str, UserPath] = Field({})


class RunConfig(Settings):
    out: UserPath
    #: For what runs share. Unset, it is `lrtrain-cache` beside `out`.
    cache: UserPath | None = None
    seed: Seed = 0
    device: Literal["auto", "cpu", "cuda"] = "auto"
    data: DataConfig = DataConfig()
    teacher: TeacherConfig = TeacherConfig()
    student: StudentConfig = StudentConfig()
    head: HeadConfig = HeadConfig()
    loss: LossConfig = LossConfig()
    train: Schedule = Schedule()
    validation: ValidationConfig = ValidationConfig()

    @property
    def needs_teacher(self) -> bool:
        return self.loss.needs_teacher or self.student.from_teacher
