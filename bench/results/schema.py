"""The schema of `results.json`, format 1. Field names are the stored keys."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

import pandas as pd
from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    TypeAdapter,
    field_validator,
    model_validator,
)

from bench.errors import format_unknown_name
from bench.metrics.registry import METRICS
from bench.results.audit_schema import Audit
from bench.suite.schema import AXES
from bench.suite.task_registry import DEFAULT_TASK, TASK_AXES, TASKS, TaskSpec

RESULTS_FORMAT_VERSION = 1
# The columns of every task's predictions. Intervals resample by `recording`.
COMMON_PREDICTION_COLUMNS = {"row": str, "seed": int, "fold": str, "clip": str, "recording": int}

_FiniteNumber = Annotated[float, Field(strict=True, allow_inf_nan=False)]
_METRIC_VALUES = TypeAdapter(dict[str, _FiniteNumber | None])
_INTERVALS = TypeAdapter(dict[str, tuple[_FiniteNumber, _FiniteNumber] | None])
_AXIS_VALUES = TypeAdapter(dict[str, str | int | float | None])


class StoredRecord(BaseModel):
    # Unknown keys are preserved, so that rewriting a file is lossless.
    model_config = ConfigDict(extra="allow", allow_inf_nan=False)


class MetricRecord(StoredRecord):
    """A record whose metrics are stored flat, as extra keys, and are readable as attributes."""

    @property
    def extra_values(self) -> dict[str, Any]:
        return self.__pydantic_extra__ or {}

    @property
    def metrics(self) -> dict[str, float]:
        """The measured value of each registered metric."""
        return {
            name: value
            for name, value in (self.__dict__ | self.extra_values).items()
            # `precision` is also an axis, whose values are strings.
            if name in METRICS and isinstance(value, int | float)
        }

    @model_validator(mode="after")
    def _validate_metric_values(self) -> Self:
        values = self.extra_values
        _METRIC_VALUES.validate_python(
            {key: values[key] for key in values if key.removesuffix("_std") in METRICS}
        )
        return self

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...


class Row(MetricRecord):
    """A result row. `axes` and `metrics` are mappings over its flat keys.

    A metric `name` that has a `compute` function may also have `name_ci`, its 95% interval, and
    `name_std`, its standard deviation over seeds. The attribute of an unset one is None.
    """

    id: str
    dataset: str
    split: str
    model: str
    audio_length: float
    init: str | None = None
    recipe: str | None = None
    frontend: str | None = None
    head: str | None = None
    pooling: str = "mean"
    precision: str | None = None
    task: str = DEFAULT_TASK
    encoder: str | None = None
    teacher: str | None = None
    augmentation: str | None = None

    # A stale row finished in an earlier run, and its inputs have changed since.
    status: Literal["ok", "failed", "pending", "stale"]
    error: str | None = None
    # The suite's `metric`.
    ranking_metric: str | None = None
    folds: int | None = None
    seeds: int | None = None

    # In a study: whether the encoder was trained with the labels of other clips.
    saw_labels: bool | None = None
    # For each federated round, means over folds and seeds.
    history: list[dict[str, float]] | None = None

    params: int | None = None
    trainable_params: int | None = None
    mmacs: float | None = None
    frontend_mmacs: float | None = None
    windows_per_clip: float | None = None
    weight_bytes: int | None = None
    size_bytes: int | None = None
    peak_activation_bytes: int | None = None
    uncounted_operators: list[str] = Field(default_factory=list)
    counted_whole: bool = False
    dcase: bool | None = None
    latency_ms: float | None = None
    latency_p95_ms: float | None = None
    latency_noise_ms: float | None = None
    host: str | None = None
    train_seconds: float | None = None
    # Whether the model is a finished file, which was not trained in this run.
    foreign: bool = False
    # For a finished file that records its training clips: the test clips among them, all excluded.
    trained_test_clips: int | None = None
    # The part of `size_bytes` that records the training clips.
    fingerprint_bytes: int | None = None
    tflite: str | None = None
    # In merged results, the command of the run that the row came from.
    command: str | None = None
    # The index of the row's suite in `ResultsFile.suites`, if there are several.
    suite_index: int = 0

    # Digests of the clips and folds, of the suite's settings, and of all inputs of the row.
    data: str
    settings: str
    key: str

    @property
    def axes(self) -> dict[str, Any]:
        values = self.__dict__ | self.extra_values
        return {"id": self.cell_id} | {axis: values.get(axis) for axis in AXES}

    @property
    def cell_id(self) -> str:
        """`id` without the suffix, such as `~2`, that makes it unique in merged results."""
        return re.sub(r"~\d+$", "", self.id)

    @property
    def has_finished(self) -> bool:
        return self.status in ("ok", "stale")

    @property
    def has_unknown_training(self) -> bool:
        return self.foreign and self.trained_test_clips is None

    @property
    def task_spec(self) -> TaskSpec:
        return TASKS[self.task]

    @field_validator("task")
    @classmethod
    def _validate_task(cls, task: str) -> str:
        if task not in TASKS:
            raise ValueError(format_unknown_name("task", task, TASKS))
        return task

    @model_validator(mode="after")
    def _complete_task_keys(self) -> Self:
        """Validate the task's axes and intervals, and store None for each of its unset keys."""
        keys = [key for key in list_task_keys(self.task_spec) if key not in Row.model_fields]
        values = dict.fromkeys(keys) | self.extra_values
        _AXIS_VALUES.validate_python({axis: values.get(axis) for axis in TASK_AXES})
        intervals = {key: values[key] for key in keys if key.endswith("_ci")}
        self.__pydantic_extra__ = values | _INTERVALS.validate_python(intervals)
        return self

    def __getattr__(self, name: str) -> Any:
        if name in TASK_AXES or name.removesuffix("_ci").removesuffix("_std") in METRICS:
            return self.extra_values.get(name)
        return super().__getattr__(name)


def list_task_keys(task: TaskSpec) -> list[str]:
    """Return the row keys of the axes and metrics of `task`."""
    return [
        *task.axes,
        *(
            spec.name + suffix
            for spec in task.metrics
            if spec.per_row
            for suffix in (("", "_ci", "_std") if spec.compute else ("",))
        ),
    ]


def list_row_keys(tasks: Iterable[TaskSpec]) -> list[str]:
    """Return the keys of the rows of `tasks` in column order: axes, status, metrics, the rest."""
    task_keys = [key for task in tasks for key in list_task_keys(task)]
    axes = [axis for axis in AXES if axis in (*Row.model_fields, *task_keys)]
    return list(
        dict.fromkeys(["id", *axes, "task", "status", "error", *task_keys, *Row.model_fields])
    )


class FoldScore(MetricRecord):
    seed: int
    fold: str
    clips: int


class ClassScore(MetricRecord):
    """The per-class metrics of one class."""


class RowDetails(StoredRecord):
    folds: list[FoldScore]
    classes: dict[str, ClassScore]
    # For each fold and seed, the loss and accuracy by epoch.
    curves: list[dict[str, list[float]]] = Field(default_factory=list)
    schedule: dict[str, Any] = Field(default_factory=dict)
    # The source data of a study's plots and tables.
    study: dict[str, Any] = Field(default_factory=dict)


class DatasetRecord(StoredRecord):
    """A dataset with its folds. Rows are compared only if they have the same record."""

    name: str
    fingerprint: str
    rule: str
    comparable: bool
    folds: list[str]
    classes: list[str]
    test_clips: int
    # Test clips that duplicate training clips, and so are not in `test_clips`.
    excluded_test_clips: int = 0
    # By model name: the test clips that a finished file was trained on. No row scores them.
    trained_test_clips: dict[str, int] = Field(default_factory=dict)
    recordings: int
    # For detection, where `test_clips` counts recordings or their blocks.
    test_events: int | None = None
    test_hours: float | None = None
    majority_accuracy: float
    synthetic: bool
    official: bool | None
    licence: str
    citation: str
    audit: Audit
    # By clip name: a digest of the audio and labels of each scored item, and of each excluded one.
    test_items: dict[str, str] = Field(default_factory=dict)
    excluded_items: dict[str, str] = Field(default_factory=dict)

    def describe_test_set(self) -> str:
        if self.test_hours is None:
            return f"{self.test_clips:,} test clips in {len(self.classes)} classes"
        classes = f"{len(self.classes)} class{'es' * (len(self.classes) != 1)}"
        return f"{self.test_events:,} test events of {classes} in {self.test_hours:.3g} hours"

    def describe_leaks(self) -> str:
        """Return what crosses the folds and how it was scored, or "" if nothing does."""
        leak_count = sum(group.same_label for group in self.audit.groups_across_folds)
        noun = "clips" if self.test_hours is None else "clips or recordings"
        sentences = [
            f"{name} was trained on {count:,} of the test {noun}, which no row scores."
            for name, count in self.trained_test_clips.items()
            if count
        ]
        if self.excluded_test_clips:
            sentences.append(
                f"{self.excluded_test_clips:,} test clips duplicate training clips, "
                "and are not scored."
            )
        else:
            leak_count += len(self.audit.duplicates_across_folds)
        if leak_count:
            sentences.append(f"{leak_count:,} groups or sets of duplicates cross a fold.")
        return " ".join(sentences)


class WeightsRecord(StoredRecord):
    sha256: str
    official: bool | None
    licence: str


class RunProvenance(StoredRecord):
    command: str
    versions: dict[str, str]
    machine: dict[str, Any]
    data: dict[str, DatasetRecord]
    weights: dict[str, WeightsRecord]


def _validate_cell(cell: dict[str, Any]) -> dict[str, Any]:
    if not isinstance(cell.get("id"), str):
        raise ValueError("a cell needs an `id`")
    return cell


# The id and the non-null axis values of one of a suite's cells, whether or not it has a row.
CellAxes = Annotated[dict[str, Any], AfterValidator(_validate_cell)]


class SuiteRecord(StoredRecord):
    """One of the suites of merged results."""

    suite: dict[str, Any]
    provenance: RunProvenance
    cells: list[CellAxes]


class ResultsFile(StoredRecord):
    format: int = RESULTS_FORMAT_VERSION
    suite: dict[str, Any]
    provenance: RunProvenance
    cells: list[CellAxes] = Field(default_factory=list)
    # If results of several suites were merged, each suite. `suite` then holds only a name.
    suites: list[SuiteRecord] = Field(default_factory=list)
    rows: list[Row]
    details: dict[str, RowDetails] = Field(default_factory=dict)
    # The digest of the predictions.csv that belongs to these rows.
    predictions_digest: str | None = None


@dataclass(frozen=True)
class RowResult:
    """A row with its details and per-clip predictions."""

    row: Row
    details: RowDetails | None = None
    predictions: pd.DataFrame | None = None
