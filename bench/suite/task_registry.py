"""The registry of tasks: their axes, metrics, targets, plans and report sections."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Annotated, Any, Literal

from pydantic import Field

from bench.metrics.count_tables import DETECTION_COLUMNS, MULTILABEL_COLUMNS
from bench.metrics.registry import METRICS
from bench.metrics.spec import COST_GROUP, MetricSpec
from bench.suite.settings import Lowercased, Name, UnknownSetting

DEFAULT_TASK = "classification"
# The keys at the top of a suite that only some tasks have.
TASK_KEYS = ("background", "distractors", "mixing", "tolerance")
Fraction = Annotated[float, Field(ge=0, le=1)]
PositiveInt = Annotated[int, Field(ge=1)]
PositiveFloat = Annotated[float, Field(gt=0)]
NonNegativeFloat = Annotated[float, Field(ge=0)]


@dataclass(frozen=True)
class AxisSpec:
    """A task-specific axis of the matrix. Its value in a cell is `Cell.study[name]`."""

    name: str
    # The pydantic annotation of one value. Tasks that share an axis name must share its type.
    value_type: Any
    # If empty, the axis is required. A value of None means unset, or derived from the data.
    defaults: Sequence[Any] = ()
    _: KW_ONLY
    # Whether row ids include the axis even if it has a single value.
    is_in_id: bool = False
    # Every valid value, or empty if `value_type` is the only restriction.
    choices: Sequence[Any] = ()
    # `(other_axis, values)`: the axis applies only if `other_axis` has one of `values`.
    condition: tuple[str, tuple[str, ...]] | None = None


@dataclass(frozen=True, kw_only=True)
class TaskSpec:
    name: str
    # Lazily imported `module:name` paths of the plan factory and of the `ReportSection`.
    plan: str
    report: str
    # The path of a function from a `DatasetRequest` to the task's dataset, if that is not one of
    # clips with one label each.
    prepare: str | None = None
    # Those of `TASK_KEYS` that the task accepts.
    suite_keys: tuple[str, ...] = ()
    # What a row's costs are compared for. `windows_per_clip` is its number of windows.
    cost_unit: str = "a clip"
    target_type: Literal["class", "class_set", "events"] = "class"
    axis_specs: Sequence[AxisSpec] = ()
    # In addition to the group with the task's name. See `MetricSpec.group`.
    metric_groups: tuple[str, ...] = ("single_label",)
    # Every finished row has this metric, with its interval.
    default_metric: str = "accuracy"
    # The columns of predictions.csv, in addition to row, seed, fold, clip and recording.
    prediction_columns: Mapping[str, type] = field(
        default_factory=lambda: {"label": str, "predicted": str, "confidence": float}
    )
    # A study needs an encoder, and its plan factory takes a `StudyPlanner`. Other tasks accept
    # external files, measure the costs of every row, and support `bench export`.
    is_study: bool = False
    # Whether rows are models of waveforms, which have a precision, a pooling and costs.
    exports_models: bool = True
    # False for federated tasks, where a teacher would have to be trained on all clients' clips.
    supports_distillation: bool = True
    supports_lr_find: bool = False
    supports_conditions: bool = False

    @property
    def axes(self) -> dict[str, list[Any]]:
        """The default values of each task-specific axis."""
        return {axis.name: list(axis.defaults) for axis in self.axis_specs}

    @property
    def metrics(self) -> list[MetricSpec]:
        """The task's row and class metrics in registry order, with the costs last."""
        groups = (self.name, *self.metric_groups, *[COST_GROUP] * self.exports_models)
        specs = [spec for spec in METRICS.values() if spec.group in groups]
        return sorted(specs, key=lambda spec: spec.group == COST_GROUP)


TASKS: dict[str, TaskSpec] = {}
# The value type of each task-specific axis.
TASK_AXES: dict[str, Any] = {}


def register_tasks(*specs: TaskSpec) -> None:
    for spec in specs:
        if TASKS.setdefault(spec.name, spec) is not spec:
            raise ValueError(f"a task with the name {spec.name!r} is already registered")
        TASK_AXES.update({axis.name: axis.value_type for axis in spec.axis_specs})


def _create_method_axis(*methods: str) -> AxisSpec:
    return AxisSpec("method", Name, methods, is_in_id=True, choices=methods)


def _create_choice_axis(name: str, choices: Any, default: str) -> AxisSpec:
    return AxisSpec(name, Annotated[choices, Lowercased], [default], is_in_id=True)


register_tasks(
    TaskSpec(
        name=DEFAULT_TASK,
        plan="bench.tasks.classification:create_classification_plan",
        report="bench.reporting.classification:SECTION",
        axis_specs=[AxisSpec("unknown", UnknownSetting, [None])],
        supports_conditions=True,
        supports_lr_find=True,
    ),
    TaskSpec(
        name="multilabel",
        plan="bench.tasks.multilabel:create_multilabel_plan",
        report="bench.reporting.detection:MULTILABEL_SECTION",
        prepare="bench.planning.clip_parts:prepare_multilabel_clips",
        suite_keys=("background", "distractors"),
        target_type="class_set",
        metric_groups=("label_set",),
        default_metric="mean_average_precision",
        prediction_columns=MULTILABEL_COLUMNS,
        supports_conditions=True,
    ),
    TaskSpec(
        name="detection",
        plan="bench.tasks.detection:create_detection_plan",
        report="bench.reporting.detection:DETECTION_SECTION",
        prepare="bench.planning.recording_parts:prepare_recordings",
        suite_keys=TASK_KEYS,
        cost_unit="an hour of audio",
        target_type="events",
        axis_specs=[
            AxisSpec("method", Name, ["detector"], choices=("detector", "classifier")),
            AxisSpec(
                "hop",
                Annotated[float, Field(ge=0.05)],
                [None],
                condition=("method", ("detector",)),
            ),
            AxisSpec(
                "mixtures",
                Annotated[int, Field(ge=200, le=50_000)],
                [None],
                condition=("method", ("detector",)),
            ),
            AxisSpec(
                "target_false_alarms_per_hour",
                PositiveFloat,
                [None],
                condition=("method", ("detector",)),
            ),
        ],
        metric_groups=("label_set",),
        default_metric="event_f1",
        prediction_columns=DETECTION_COLUMNS,
        supports_conditions=True,
    ),
    TaskSpec(
        name="sample_size",
        plan="bench.tasks.sample_size:create_sample_size_plan",
        report="bench.reporting.studies.sample_size:SECTION",
        axis_specs=[AxisSpec("clips_per_class", PositiveInt, is_in_id=True)],
        is_study=True,
        supports_lr_find=True,
    ),
    TaskSpec(
        name="clustering",
        plan="bench.tasks.clustering:create_clustering_plan",
        report="bench.reporting.studies.clustering:SECTION",
        axis_specs=[
            _create_method_axis("scan", "kmeans", "spectral"),
            AxisSpec("clusters", PositiveInt, [None]),
            AxisSpec("neighbours", PositiveInt, [None]),
            AxisSpec("unknown", UnknownSetting, [UnknownSetting()]),
            AxisSpec("threshold", Fraction, [0.7]),
        ],
        is_study=True,
        exports_models=False,
    ),
    TaskSpec(
        name="labelling",
        plan="bench.tasks.labelling:create_labelling_plan",
        report="bench.reporting.studies.labelling:SECTION",
        axis_specs=[
            _create_method_axis("random", "centres"),
            AxisSpec("neighbours", PositiveInt, [5]),
            AxisSpec("questions", PositiveInt, [10]),
            AxisSpec("min_level", Annotated[float, Field(ge=-120, le=0)], [-60.0]),
        ],
        is_study=True,
        exports_models=False,
    ),
    TaskSpec(
        name="central_update",
        plan="bench.tasks.central_update:create_central_update_plan",
        report="bench.reporting.studies.central_update:SECTION",
        axis_specs=[AxisSpec("new_class", str), AxisSpec("clips_sent", PositiveInt, is_in_id=True)],
        is_study=True,
        exports_models=False,
    ),
    TaskSpec(
        name="federated",
        plan="bench.tasks.federated:create_federated_plan",
        report="bench.reporting.studies.federated:SECTION",
        axis_specs=[
            _create_choice_axis(
                "partition", Literal["iid", "quantity", "dirichlet", "group"], "iid"
            ),
            _create_choice_axis("balance", Literal["none", "public", "all_public"], "none"),
            _create_choice_axis("strategy", Literal["fedavg", "fedprox"], "fedavg"),
            AxisSpec(
                "clients",
                PositiveInt,
                [6],
                condition=("partition", ("iid", "quantity", "dirichlet")),
            ),
            AxisSpec("rounds", Annotated[int, Field(ge=1, le=10_000)], [20]),
            AxisSpec("local_epochs", Annotated[int, Field(ge=1, le=1000)], [5]),
            AxisSpec("client_share", Annotated[float, Field(gt=0, le=1)], [1.0]),
            AxisSpec("dropout", Annotated[float, Field(ge=0, lt=1)], [0.0]),
            AxisSpec("public_share", Annotated[float, Field(ge=0, lt=1)], [1 / 6]),
            AxisSpec("alpha", PositiveFloat, [0.3], condition=("partition", ("dirichlet",))),
            AxisSpec("beta", NonNegativeFloat, [0.5], condition=("balance", ("public",))),
            AxisSpec("mu", PositiveFloat, [0.01], condition=("strategy", ("fedprox",))),
        ],
        is_study=True,
        supports_distillation=False,
    ),
)
