"""What scoring gives, and its JSON."""

import json
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field

from lrdata.errors import InputError, printable, refuse_later
from lrdata.files import write_bytes
from lrdata.settings import check, read_text
from lrtrain.evaluate.names import HR_SETS, standard_name

if TYPE_CHECKING:
    from lrtrain.models.recogniser import Recogniser

#: Files with no version hold only `accuracy`, `accuracy_std`, `pairs` and `sha256` for each benchmark.
FORMAT_VERSION = 1
MAX_SCORES_BYTES = 64 << 20

Share = Annotated[float, Field(ge=0, le=1.000001)]
CurveKind = Literal["roc", "cmc", "open-set", "resolution"]
Protocol = Literal["whole", "test", "fine-tuned"]


@dataclass(frozen=True)
class Figure:
    value: Share
    #: At 95% confidence.
    interval: tuple[Share, Share] | None = None
    #: The population standard deviation, where `value` is a mean over folds or partitions.
    std: Share | None = None
    #: The false accept rate of the point that was taken.
    far: Share | None = None
    #: For rank-1, a 1 or a 0 for each probe, with a space between people, so that models can be compared in pairs.
    outcomes: Annotated[str, Field(pattern="^[01]+( [01]+)*$")] | None = None


@dataclass(frozen=True)
class Curve:
    kind: CurveKind
    name: str
    points: list[tuple[Annotated[float, Field(ge=1e-15, le=1e9)], Share]]


@dataclass(frozen=True)
class Images:
    """One group of a benchmark's images."""

    count: int
    #: Of their bytes, in order.
    xxh128: str
    #: "as given", "resized", "landmarks" or "detector".
    alignment: str
    #: The hash of the landmarks or of the detector.
    aligned_by: str | None
    #: Faces that could not be aligned, and were resized whole.
    missed: int


@dataclass(frozen=True)
class Result:
    #: Where pairs are verified in ten folds: the mean, from 0 to 1, and the population standard deviation.
    accuracy: Share | None = None
    accuracy_std: Share | None = None
    pairs: int | None = None
    #: Of the `.bin` or the list of pairs: files of one name differ between downloads.
    sha256: str | None = None
    #: Which published benchmark this is, if any.
    benchmark: str | None = None
    protocol: Protocol = "whole"
    #: Who was scored, and how.
    rule: str = ""
    mirror: bool = True
    #: The side of each eye's grid, if probes were registered by score.
    registration: int | None = None
    #: The model that probes were restored by, if any.
    restoration: str | None = None
    #: The first is the benchmark's headline.
    figures: dict[str, Figure] = field(default_factory=dict)
    curves: list[Curve] = field(default_factory=list)
    images: dict[str, Images] = field(default_factory=dict)
    #: The SHA-256 of each annotation file.
    files: dict[str, str] = field(default_factory=dict)
    counts: dict[str, int] = field(default_factory=dict)
    #: Counts that are not the official ones, missed faces, and parts that were absent.
    notes: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Cem:
    #: None unless all seven inputs are there.
    value: Share | None
    inputs: dict[str, Share]
    missing: list[str]
    notes: list[str]


@dataclass(frozen=True)
class ModelRecord:
    path: str
    sha256: str
    summary: str = ""

    @classmethod
    def of(cls, model: "Recogniser") -> "ModelRecord":
        if not model.origin:
            raise InputError("give models as `load_model` does")
        return cls(printable(str(model.origin.file)), model.origin.sha256, printable(model.origin.summary))


class Scores(BaseModel):
    """The file that `lrtrain eval --json` writes."""

    model_config = ConfigDict(allow_inf_nan=False, defer_build=True)

    format_version: int = FORMAT_VERSION
    lrface: str = ""
    model: ModelRecord
    benchmarks: dict[str, Result]
    cem: Cem | None = None


def write_scores(path: Path, scores: Scores) -> None:
    write_bytes(path, (json.dumps(scores.model_dump(), indent=2) + "\n").encode())


def read_scores(path: Path) -> Scores:
    try:
        values = json.loads(read_text(path, MAX_SCORES_BYTES))
        refuse_later(path, values.get("format_version"), FORMAT_VERSION)
    except (ValueError, AttributeError, TypeError, RecursionError):
        raise InputError(f"{path} is not a file that `lrtrain eval --json` wrote") from None
    scores = check(Scores, values, f"{path} is not a file that `lrtrain eval --json` wrote")
    for name, result in scores.benchmarks.items():
        if not result.figures and result.accuracy is not None:
            figures = {"accuracy": Figure(result.accuracy, std=result.accuracy_std)}
            scores.benchmarks[name] = replace(result, figures=figures, benchmark=standard_name(name, HR_SETS))
    return scores
