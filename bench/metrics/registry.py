"""The registry of metrics. It drives ranking, intervals, budgets, the gate and table columns."""

from functools import partial
from typing import Any

from bench.metrics import classification, count_tables
from bench.metrics.count_tables import ClassMetric, CountFunction
from bench.metrics.spec import COST_GROUP
from bench.metrics.spec import MetricSpec as MetricSpec

# In the order of table columns.
METRICS: dict[str, MetricSpec] = {}


def register_metrics(*specs: MetricSpec) -> None:
    for spec in specs:
        if METRICS.setdefault(spec.name, spec) is not spec:
            raise ValueError(f"a metric with the name {spec.name!r} is already registered")


# The metrics of every task that predicts one class for each clip.
_single_label = partial(MetricSpec, group="single_label")
_class_mean = partial(_single_label, is_success_rate=True, balances_classes=True)
_per_class = partial(_single_label, per_row=False, per_class=True)
register_metrics(
    _single_label("accuracy", compute=classification.compute_accuracy, is_success_rate=True),
    _class_mean(
        "balanced_accuracy",
        compute=classification.compute_balanced_accuracy,
        column_name="Balanced",
    ),
    _class_mean("macro_f1", compute=classification.compute_macro_f1, display_name="macro F1"),
    _single_label("window_accuracy", is_diagnostic=True),
    # The accuracy of always predicting the largest class.
    _single_label("majority_accuracy", is_diagnostic=True, is_tabulated=False),
    _per_class(
        "clips",
        number_format=",.0f",
        is_fraction=False,
        is_diagnostic=True,
        compute_by_class=classification.count_class_clips,
    ),
    _per_class("recall", compute_by_class=classification.compute_class_recalls),
    _per_class("precision", compute_by_class=classification.compute_class_precisions),
    _per_class("f1", compute_by_class=classification.compute_class_f1_scores),
)

_classification = partial(MetricSpec, group="classification", is_gated=True)
_window_metric = partial(_classification, is_tabulated=False)
register_metrics(
    # The mean and the minimum over the suite's conditions.
    _classification("robust_accuracy", column_name="Robust"),
    _classification("worst_accuracy", column_name="Worst"),
    # On single windows, at the default threshold of each fold's file.
    _window_metric("calibration_error", higher_is_better=False, number_format=".3f"),
    _window_metric("known_accepted"),
    _window_metric("known_accepted_correct", column_name="Accepted and correct"),
    _window_metric("unknown_accepted", higher_is_better=False),
    _window_metric("default_threshold", number_format=".2f", is_diagnostic=True, is_gated=False),
)


def _create_class_metric(name: str, metric: ClassMetric, **options: Any) -> MetricSpec:
    return MetricSpec(
        name,
        compute=metric.compute_row,
        compute_by_class=metric.compute_by_class,
        per_class=True,
        **options,
    )


def _create_count_metric(name: str, count: CountFunction, **options: Any) -> MetricSpec:
    """`name` ends in the attribute of `Counts` that is the metric."""
    attribute = name.rpartition("_")[2]
    return _create_class_metric(
        name,
        ClassMetric(lambda data: getattr(count(data), attribute)),
        display_name=name.replace("_", " ").replace("f1", "F1"),
        **options,
    )


def _create_support_metric(name: str, count: CountFunction, group: str) -> MetricSpec:
    return MetricSpec(
        name,
        number_format=",.0f",
        group=group,
        is_fraction=False,
        is_diagnostic=True,
        per_row=False,
        per_class=True,
        compute_by_class=count_tables.count_references_per_seed(count).compute_by_class,
    )


_detection = partial(_create_count_metric, group="detection")
_error_rate = partial(
    _create_class_metric, group="detection", higher_is_better=False, is_fraction=False
)
_multilabel = partial(_create_count_metric, count=count_tables.count_labels, group="multilabel")
register_metrics(
    _create_support_metric("events", count_tables.count_events, "detection"),
    _detection("event_f1", count_tables.count_events),
    _detection("event_recall", count_tables.count_events, column_name="Recall", is_gated=True),
    _detection("event_precision", count_tables.count_events, column_name="Precision"),
    _error_rate(
        "false_alarms_per_hour",
        ClassMetric(count_tables.compute_false_alarm_rates, is_additive=True),
        number_format=".1f",
        display_name="false alarms an hour",
        column_name="False alarms/h",
        is_gated=True,
    ),
    _detection("segment_f1", count_tables.count_segments),
    _detection("collar_f1", count_tables.count_collar_matches, is_tabulated=False),
    _error_rate("count_error", ClassMetric(count_tables.compute_count_errors)),
    MetricSpec("psds1", number_format=".3f", group="detection", display_name="PSDS1"),
    _create_support_metric("labelled_clips", count_tables.count_labels, "multilabel"),
    # A detector's table has no scores, so its plan supplies the value.
    _create_class_metric(
        "mean_average_precision",
        ClassMetric(count_tables.compute_average_precisions),
        group="label_set",
        required_columns=("score",),
        column_name="mAP",
    ),
    _multilabel("label_f1", is_gated=True),
    _multilabel("label_recall"),
    _multilabel("label_precision"),
    MetricSpec(
        "exact_match",
        compute=count_tables.compute_exact_match,
        group="multilabel",
        is_success_rate=True,
    ),
)

# The mean and the minimum of the task's default metric over the suite's conditions.
register_metrics(
    *(
        MetricSpec(f"{summary}_{name}", group=group, column_name=summary.title(), is_gated=True)
        for group, name in (("detection", "event_f1"), ("multilabel", "mean_average_precision"))
        for summary in ("robust", "worst")
    )
)

_clustering = partial(MetricSpec, group="clustering")
register_metrics(
    _clustering("matched_accuracy"),
    _clustering("purity", is_gated=True),
    _clustering("nmi", number_format=".3f", display_name="NMI", is_gated=True),
    _clustering(
        "matched_accuracy_with_new", column_name="Matched, with the new sounds", is_diagnostic=True
    ),
    # The AUROC of detecting unknown sounds by distance, and by low confidence.
    _clustering("unknown_auroc", number_format=".3f", display_name="unknown AUROC", is_gated=True),
    _clustering("confidence_auroc", number_format=".3f", is_diagnostic=True),
    # The fractions of unknown and of known clips whose confidence reaches the threshold.
    _clustering("unknown_let_through", higher_is_better=False, is_diagnostic=True),
    _clustering("known_let_through", is_diagnostic=True),
)

# Means over folds and seeds, excluding the queried clips.
_labelling = partial(MetricSpec, group="labelling", number_format=".1f", is_fraction=False)
register_metrics(
    _labelling("labels_gained", is_diagnostic=True),
    _labelling("labels_right", display_name="correct labels", column_name="Correct"),
    _labelling("classes_found", is_diagnostic=True),
)

_update = partial(MetricSpec, group="central_update")
register_metrics(
    _update("old_class_accuracy_before", column_name="Old, before", is_diagnostic=True),
    _update("old_class_accuracy", column_name="Old, after", is_gated=True),
    _update("new_class_accuracy_before", column_name="New, before", is_diagnostic=True),
    _update("new_class_accuracy", column_name="New, after", is_gated=True),
    # The fraction of the updates that validation accepted.
    _update("accepted", number_format=".0%", is_diagnostic=True),
)

_federated = partial(MetricSpec, group="federated")
_count = partial(MetricSpec, higher_is_better=False, number_format=",.0f", is_fraction=False)
register_metrics(
    _federated("centralised_accuracy", column_name="Centralised", is_diagnostic=True),
    _federated("alone_accuracy", column_name="Alone", is_diagnostic=True),
    _federated("worst_client_accuracy", column_name="Worst client", is_gated=True),
    _count("rounds_to_95", group="federated", is_diagnostic=True),
    _count("bytes_sent", group="federated"),
    # The number of times that a client dropped out of a round or returned NaN.
    _count("left_out", group="federated", is_diagnostic=True),
)

_cost = partial(_count, group=COST_GROUP)
register_metrics(
    _cost("params"),
    _cost("trainable_params", column_name="Trainable", is_diagnostic=True),
    _cost("mmacs", number_format=",.1f", display_name="MMACs", is_gated=True),
    _cost("size_bytes", column_name="Size, kB", column_divisor=1000, is_gated=True),
    _cost("weight_bytes", is_tabulated=False),
    _cost("latency_ms", number_format=",.2f", column_name="Latency, ms"),
)
