"""Row selection and per-axis effects. All compared rows must share their dataset and folds."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cache, cached_property

import numpy as np

from bench.metrics.registry import METRICS
from bench.metrics.spec import MetricSpec
from bench.metrics.weighted_table import FloatArray
from bench.results.budgets import EPSILON, check_budgets
from bench.results.results import Results
from bench.results.schema import Row
from bench.results.statistics import (
    Interval,
    bootstrap_metric,
    build_difference_interval,
    compute_confidence_interval,
    compute_majority_score,
    have_same_recordings,
    is_computable,
)
from bench.suite.schema import AXES
from bench.suite.settings import format_setting_value

# The axes whose values depend on the key axis: a model determines its init, front end and head.
_DEPENDENT_AXES = {
    "model": ("init", "frontend", "head", "encoder", "teacher"),
    "init": ("teacher", "encoder"),
    "recipe": ("head",),
    "encoder": ("head",),
}


def compute_clip_cost(row: Row, key: str) -> float | None:
    """Return the cost `key` of predicting one whole clip, or None if it was not measured.

    `mmacs` and `latency_ms` are multiplied by `windows_per_clip`. Storage costs are not.
    """
    cost: float | None = getattr(row, key)
    is_per_inference = key in ("mmacs", "latency_ms")
    return cost * (row.windows_per_clip or 1) if cost is not None and is_per_inference else cost


def _get_cost_sort_key(row: Row) -> tuple[float, float]:
    return round(compute_clip_cost(row, "mmacs") or 0, 1), row.size_bytes or 0


@dataclass(frozen=True)
class RowDifference:
    row: Row
    metric_difference: float
    interval: Interval | None


@dataclass
class RowSelection:
    best: Row | None = None
    # The cheapest row whose paired interval shows it to be within the margin of `best`.
    cheapest_equivalent: RowDifference | None = None
    # Even cheaper rows, for which the data neither shows nor excludes equivalence.
    undecided: list[RowDifference] = field(default_factory=list)
    # Rows within budget that are no better than always predicting the largest class, by rank.
    trivial_rows: list[Row] = field(default_factory=list)


@dataclass(frozen=True)
class AxisEffect:
    axis: str
    value: str
    reference_value: str
    pair_count: int
    metric_difference: float
    interval: Interval | None
    mmacs_ratio: float
    size_ratio: float


class RowComparison:
    def __init__(self, results: Results, rows: list[Row]) -> None:
        self.results, self.metric = results, results.metric
        self.task, self.dataset = rows[0].task_spec, results.provenance.data[rows[0].data]
        # `rows` holds the finished ones of `all_rows`.
        self.all_rows = rows
        self.rows = [row for row in rows if row.status == "ok"]
        self.ranked_rows = sorted(
            self.rows, key=lambda row: (-self._get_signed_score(row), _get_cost_sort_key(row))
        )
        self.over_budget_ids = {
            check.row_id for check in check_budgets(results) if check.verdict == "breach"
        }
        self.get_bootstrap_samples: Callable[[str], FloatArray] = cache(
            lambda row_id: bootstrap_metric(results.predictions[row_id], results.metric)
        )

    def get_score(self, row: Row) -> float:
        """Return the row's value of the ranking metric, or NaN if it was not measured."""
        return row.metrics.get(self.metric.name, np.nan)

    def _get_signed_score(self, row: Row) -> float:
        """Return a score for which higher is better. An unmeasured one is the lowest."""
        score = self.get_score(row)
        return -np.inf if np.isnan(score) else self.metric.sign * score

    def can_resample(self, row: Row) -> bool:
        return self.metric.name in row.metrics and is_computable(
            self.results.predictions.get(row.id), self.metric
        )

    def get_score_interval(self, row: Row) -> Interval | None:
        """Return the stored interval of the ranking metric, or else compute it if possible."""
        interval: Interval | None = getattr(row, f"{self.metric.name}_ci")
        if interval is None and self.can_resample(row):
            return compute_confidence_interval(self.results.predictions[row.id], self.metric)
        return interval

    def compute_difference_interval(self, pairs: list[tuple[Row, Row]]) -> Interval | None:
        """Return the 95% interval of the first row's metric minus the second's.

        The difference is averaged over `pairs`. Returns None if any row cannot be resampled.
        """
        if not all(self.can_resample(row) for pair in pairs for row in pair):
            return None
        tables = [self.results.predictions[row.id] for pair in pairs for row in pair]
        if not have_same_recordings(*tables):
            return None
        differences = [
            self.get_bootstrap_samples(row.id) - self.get_bootstrap_samples(reference.id)
            for row, reference in pairs
        ]
        return build_difference_interval(
            self.compute_mean_difference(pairs),
            np.mean(differences, axis=0),
            tables[0],
            self.metric,
        )

    def compute_mean_difference(self, pairs: list[tuple[Row, Row]]) -> float:
        return float(np.mean([self.get_score(row) - self.get_score(other) for row, other in pairs]))

    @cached_property
    def majority_scores(self) -> dict[MetricSpec, float]:
        """The values that a row must exceed: those of always predicting the largest class."""
        if self.task.target_type != "class" or not self.rows:
            return {}
        details = self.results.details.get(self.rows[0].id)
        class_scores = details.classes if details else {}
        clip_counts = {
            label: score.metrics["clips"]
            for label, score in class_scores.items()
            if "clips" in score.metrics
        }
        return {
            metric: compute_majority_score(clip_counts or self.dataset.audit.classes, metric)
            for metric in (self.metric, METRICS["balanced_accuracy"])
            if metric.is_success_rate
        }

    def find_trivial_metric(self, row: Row) -> MetricSpec | None:
        """Return a metric in which `row` is no better than always predicting the largest class."""
        return next(
            (
                metric
                for metric, score in self.majority_scores.items()
                if row.metrics.get(metric.name, np.inf) <= score + EPSILON
            ),
            None,
        )

    def select_rows(self, margin: float) -> RowSelection:
        """Select the best row within budget, and the cheapest row within `margin` of it."""
        eligible_rows = [
            row
            for row in self.ranked_rows
            if row.id not in self.over_budget_ids and self.metric.name in row.metrics
        ]
        selection = RowSelection(trivial_rows=list(filter(self.find_trivial_metric, eligible_rows)))
        eligible_rows = [row for row in eligible_rows if not self.find_trivial_metric(row)]
        if not eligible_rows:
            return selection
        best = selection.best = eligible_rows[0]
        margin = self.metric.scale_tolerance(margin, self.get_score(best))
        for row in sorted(eligible_rows, key=_get_cost_sort_key):
            if _get_cost_sort_key(row) >= _get_cost_sort_key(best):
                break
            interval = self.compute_difference_interval([(row, best)])
            difference = RowDifference(row, self.get_score(row) - self.get_score(best), interval)
            gains = [self.metric.sign * bound for bound in interval or ()]
            if gains and min(gains) >= -margin:
                selection.cheapest_equivalent = difference
                break
            if not gains or max(gains) >= -margin:
                selection.undecided.append(difference)
        return selection

    def compute_pareto_front(self, key: str) -> list[Row]:
        """Return the rows that are not dominated in the metric and cost `key`, cheapest first."""
        front: list[Row] = []
        measured_rows = [row for row in self.ranked_rows if compute_clip_cost(row, key) is not None]
        for row in sorted(measured_rows, key=lambda row: compute_clip_cost(row, key) or 0):
            if self._get_signed_score(row) > (
                self._get_signed_score(front[-1]) if front else -np.inf
            ):
                front.append(row)
        return front

    def compute_axis_effects(self) -> Iterator[AxisEffect]:
        """Compare each axis value with the first earlier value that it can be paired with.

        Paired rows differ only in that axis and in its `_DEPENDENT_AXES`.
        """
        rows_with_axes = [(row, row.axes) for row in self.rows if self.metric.name in row.metrics]
        for axis in AXES:
            dependent_axes = _DEPENDENT_AXES.get(axis, ())
            rows_by_value: dict[str, dict[tuple[object, ...], Row]] = {}
            for row, axes in rows_with_axes:
                if axes[axis] is not None:
                    pairing_key = tuple(
                        axes[other] for other in AXES if other not in (axis, *dependent_axes)
                    )
                    label = (
                        format_model_name(row)
                        if axis == "model"
                        else format_setting_value(axes[axis])
                    )
                    rows_by_value.setdefault(label, {}).setdefault(pairing_key, row)
            values = list(rows_by_value)
            for index, value in enumerate(values):
                for reference_value in values[:index]:
                    reference_rows = rows_by_value[reference_value]
                    pairs = [
                        (row, reference_rows[pairing_key])
                        for pairing_key, row in rows_by_value[value].items()
                        if pairing_key in reference_rows
                    ]
                    if pairs:
                        yield self._compute_effect(axis, value, reference_value, pairs)
                        break

    def _compute_effect(
        self, axis: str, value: str, reference_value: str, pairs: list[tuple[Row, Row]]
    ) -> AxisEffect:
        def compute_cost_ratio(key: str) -> float:
            log_costs = np.log(
                [[compute_clip_cost(row, key) or 1e-9 for row in pair] for pair in pairs]
            )
            return float(np.exp(np.mean(log_costs[:, 0] - log_costs[:, 1])))

        metric_difference = self.compute_mean_difference(pairs)
        interval = self.compute_difference_interval(pairs)
        return AxisEffect(
            axis,
            value,
            reference_value,
            len(pairs),
            metric_difference,
            interval,
            compute_cost_ratio("mmacs"),
            compute_cost_ratio("size_bytes"),
        )


def format_model_name(row: Row) -> str:
    return f"{row.model} ({row.init})" if row.init else row.model
