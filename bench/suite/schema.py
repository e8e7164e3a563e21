"""The schema of a suite file, after every setting has been moved into its matrix."""

from collections import ChainMap
from collections.abc import Mapping
from functools import cache
from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import (
    AfterValidator,
    Field,
    ValidationInfo,
    create_model,
    field_validator,
    model_validator,
)

from bench.errors import format_unknown_name
from bench.metrics.registry import METRICS
from bench.metrics.spec import MetricSpec
from bench.suite.conditions import Conditions
from bench.suite.detection import MixingSetting, ToleranceSetting
from bench.suite.settings import (
    AudioLength,
    AugmentationSetting,
    DatasetSetting,
    EncoderMode,
    FrontendSetting,
    Head,
    Lowercased,
    ModelSetting,
    Name,
    Names,
    OneOrMany,
    Pooling,
    Precision,
    RecipeSetting,
    SplitSetting,
    StrictModel,
    format_setting_value,
)
from bench.suite.task_registry import (
    DEFAULT_TASK,
    TASK_AXES,
    TASK_KEYS,
    TASKS,
    Fraction,
    NonNegativeFloat,
)

T = TypeVar("T")


def _validate_unique_values[T](values: list[T]) -> list[T]:
    seen_labels: set[str] = set()
    for label in map(format_setting_value, values):
        if label in seen_labels:
            raise ValueError(f'"{label}" is listed twice')
        seen_labels.add(label)
    return values


AxisValues = Annotated[
    list[T], OneOrMany, Field(min_length=1), AfterValidator(_validate_unique_values)
]


class Matrix(StrictModel):
    """The axes of every task. `get_suite_model` adds the task-specific ones."""

    dataset: AxisValues[DatasetSetting]
    split: AxisValues[SplitSetting] = Field(default_factory=lambda: [SplitSetting()])
    model: AxisValues[ModelSetting]
    audio_length: AxisValues[AudioLength] = Field(default_factory=lambda: [5.0])
    init: AxisValues[Name] | None = None
    recipe: AxisValues[RecipeSetting] = Field(default_factory=lambda: [RecipeSetting()])
    frontend: AxisValues[FrontendSetting] | None = None
    head: AxisValues[Head] | None = None
    pooling: AxisValues[Pooling] = Field(default_factory=lambda: ["mean"])  # type: ignore[arg-type]
    precision: AxisValues[Precision] = Field(default_factory=lambda: ["float32"])  # type: ignore[arg-type]
    encoder: AxisValues[EncoderMode] | None = None
    teacher: AxisValues[ModelSetting] | None = None
    augmentation: AxisValues[AugmentationSetting] | None = None


COMMON_AXES = tuple(Matrix.model_fields)
# A live view whose keys are the common axes, followed by those of the registered tasks.
AXES: Mapping[str, object] = ChainMap(TASK_AXES, dict.fromkeys(COMMON_AXES))


def _validate_axis_names(axis_filter: dict[str, list[str]]) -> dict[str, list[str]]:
    for axis in axis_filter:
        if axis not in (*AXES, "id"):
            raise ValueError(format_unknown_name("axis", axis, (*AXES, "id")))
    return axis_filter


AxisFilter = Annotated[dict[str, Names], AfterValidator(_validate_axis_names)]


def matches_axis_value(axis: str, query: str, value: object) -> bool:
    """Match `query` against `value`, ignoring case. `fast` also matches `fast+epochs=5`."""
    if isinstance(value, float):
        try:
            return float(query) == value
        except ValueError:
            return False
    label = "" if value is None else format_setting_value(value).casefold()
    return query.casefold() in (label, label if axis == "id" else label.partition("+")[0])


def matches_filter(axis_filter: Mapping[str, list[str]], axes: Mapping[str, object]) -> bool:
    return all(
        any(query and matches_axis_value(axis, query, axes.get(axis)) for query in queries)
        for axis, queries in axis_filter.items()
    )


class Budget(StrictModel):
    """`get_budget_model` adds a `min_` or `max_` field for each registered metric."""

    where: AxisFilter = Field(default_factory=dict)
    label: str | None = Field(default=None, alias="class")

    @property
    def limits(self) -> dict[MetricSpec, float]:
        values = self.model_dump(exclude={"where", "label"}, exclude_none=True)
        return {METRICS[key.partition("_")[2]]: limit for key, limit in values.items()}

    @model_validator(mode="after")
    def _validate_limits(self) -> Self:
        if not self.limits:
            raise ValueError("a budget needs a limit, such as `min_accuracy`")
        if self.label is not None and not any(spec.per_class for spec in self.limits):
            raise ValueError("`class` needs a per-class limit, such as `min_recall`")
        for spec in self.limits:
            if self.label is None and not spec.per_row:
                raise ValueError(f"`{spec.budget_key}` needs `class`")
        return self


class Reference(StrictModel):
    where: AxisFilter
    accuracy: Fraction
    source: str
    protocol: str
    # The row metric that `accuracy` is compared with.
    measure: Annotated[Literal["accuracy", "window_accuracy"], Lowercased] = "accuracy"


class Suite(StrictModel):
    name: str = Field(min_length=1, max_length=100)
    task: str = DEFAULT_TASK
    matrix: Matrix
    exclude: Annotated[list[AxisFilter], OneOrMany] = Field(default_factory=list)
    seeds: Annotated[AxisValues[Annotated[int, Field(ge=0, lt=2**31)]], Field(max_length=100)] = (
        Field(default_factory=lambda: [0])
    )
    # Defaults to the task's `default_metric`.
    metric: str = ""
    # The largest loss in `metric` at which a cheaper row is still equivalent to the best. It is
    # relative to the best row's value if the metric is not a fraction.
    margin: Fraction = 0.02
    conditions: Conditions = Field(default_factory=list)
    # The classes that mean no event, and a dataset of sounds that belong to no class.
    background: Names | None = None
    distractors: DatasetSetting | None = None
    mixing: MixingSetting | None = None
    tolerance: ToleranceSetting | None = None
    budgets: Annotated[list[Budget], OneOrMany] = Field(default_factory=list)
    references: Annotated[list[Reference], OneOrMany] = Field(default_factory=list)

    @model_validator(mode="before")
    @classmethod
    def _apply_default_metric(cls, tree: dict[str, Any]) -> dict[str, Any]:
        task = TASKS.get(str(tree.get("task")).lower(), TASKS[DEFAULT_TASK])
        return {"metric": task.default_metric} | tree

    @field_validator("conditions")
    @classmethod
    def _validate_task_conditions(cls, conditions: Conditions, info: ValidationInfo) -> Conditions:
        task = TASKS[info.data.get("task", DEFAULT_TASK)]
        if conditions and not task.supports_conditions:
            raise ValueError(f"`task: {task.name}` has no test conditions")
        return conditions

    @field_validator(*TASK_KEYS)
    @classmethod
    def _validate_task_key(cls, value: object, info: ValidationInfo) -> object:
        task_names = [name for name, task in TASKS.items() if info.field_name in task.suite_keys]
        if info.data.get("task", DEFAULT_TASK) not in task_names:
            raise ValueError(f"`{info.field_name}` is for `task: {' or '.join(task_names)}`")
        return value

    @field_validator("metric")
    @classmethod
    def _validate_task_metric(cls, metric: str, info: ValidationInfo) -> str:
        task = TASKS[info.data.get("task", DEFAULT_TASK)]
        names = [spec.name for spec in task.metrics if spec.can_rank]
        if metric not in names:
            raise ValueError(
                f"`task: {task.name}` has no {metric}. Choose from: {', '.join(names)}."
            )
        return metric


def get_budget_model() -> type[Budget]:
    """Return `Budget` with the limits of the currently registered metrics."""
    return _create_budget_model(*METRICS.values())


def get_suite_model() -> type[Suite]:
    """Return `Suite` with the currently registered tasks, axes and metrics."""
    return _create_suite_model(get_budget_model(), *TASKS)


@cache
def _create_budget_model(*specs: MetricSpec) -> type[Budget]:
    fields: dict[str, Any] = {
        spec.budget_key: ((Fraction if spec.is_fraction else NonNegativeFloat) | None, None)
        for spec in specs
        if not spec.is_diagnostic
    }
    return create_model("Budget", __base__=Budget, **fields)


@cache
def _create_suite_model(budget_model: type[Budget], *task_names: str) -> type[Suite]:
    axis_fields: dict[str, Any] = {
        axis: (AxisValues[value_type] | None, None)  # type: ignore[valid-type]
        for axis, value_type in TASK_AXES.items()
    }
    metric_names = [spec.name for spec in METRICS.values() if spec.can_rank]
    fields: dict[str, Any] = {
        "task": (Annotated[Literal[*task_names], Lowercased], DEFAULT_TASK),
        "matrix": (create_model("Matrix", __base__=Matrix, **axis_fields), ...),
        "metric": (Annotated[Literal[*metric_names], Lowercased], Field(default_factory=str)),
        "budgets": (Annotated[list[budget_model], OneOrMany], Field(default_factory=list)),  # type: ignore[valid-type]
    }
    return create_model("Suite", __base__=Suite, **fields)
