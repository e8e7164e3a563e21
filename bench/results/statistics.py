"""Registered metrics and their confidence intervals, computed from prediction tables.

Intervals are 95% percentile bootstraps that resample source recordings, because the errors on
clips of one recording are correlated. Differences use the bootstrap's variance.
"""

from collections.abc import Mapping
from functools import lru_cache

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bench.metrics.spec import MetricSpec
from bench.metrics.weighted_table import FloatArray, WeightedTable
from bench.results.schema import ClassScore
from bench.suite.task_registry import TaskSpec

RESAMPLE_COUNT = 1000
# With fewer correct or fewer incorrect recordings than this, the bootstrap interval is too narrow.
MIN_OUTCOME_COUNT = 10
NORMAL_QUANTILE = 1.96
type Interval = tuple[float, float]


def _has_required_columns(table: pd.DataFrame, metric: MetricSpec) -> bool:
    return all(column in table for column in metric.required_columns)


def is_computable(table: pd.DataFrame | None, metric: MetricSpec) -> bool:
    return table is not None and bool(metric.compute) and _has_required_columns(table, metric)


def compute_metrics(table: pd.DataFrame, task: TaskSpec) -> dict[str, float]:
    """Return each metric of `task` that can be computed from `table` and is defined on it."""
    data = WeightedTable(table)
    values = {
        spec.name: float(spec.compute(data)[0])
        for spec in task.metrics
        if spec.compute and _has_required_columns(table, spec)
    }
    return {name: value for name, value in values.items() if np.isfinite(value)}


def compute_class_scores(table: pd.DataFrame, task: TaskSpec) -> dict[str, ClassScore]:
    data, values_by_label = WeightedTable(table), dict[str, dict[str, float | None]]()
    for spec in task.metrics:
        if spec.compute_by_class and _has_required_columns(table, spec):
            for label, value in spec.compute_by_class(data).items():
                values_by_label.setdefault(label, {})[spec.name] = (
                    value if np.isfinite(value) else None
                )
    return {label: ClassScore(**values) for label, values in values_by_label.items()}


@lru_cache(maxsize=2)
def _draw_bootstrap_weights(recording_count: int) -> NDArray[np.float32]:
    """Return the count of each recording per resample: `[RESAMPLE_COUNT, recording_count]`."""
    rng = np.random.default_rng(0)
    weights = np.empty((RESAMPLE_COUNT, recording_count), np.float32)
    for resample_weights in weights:
        resample_weights[:] = np.bincount(
            rng.integers(recording_count, size=recording_count), minlength=recording_count
        )
    return weights


def bootstrap_metric(table: pd.DataFrame, metric: MetricSpec) -> FloatArray:
    """Return `metric` in each resample, with shape `[RESAMPLE_COUNT]`.

    Tables of the same clips use the same resamples, so their results are paired.
    """
    assert metric.compute
    weights = _draw_bootstrap_weights(table["recording"].nunique())
    return metric.compute(WeightedTable(table, weights))


def compute_percentile_interval(values: FloatArray) -> Interval:
    """Return the 2.5th and 97.5th percentiles of the finite `values`, rounded to 6 decimals."""
    low, high = np.percentile(values[np.isfinite(values)], [2.5, 97.5])
    return round(float(low), 6), round(float(high), 6)


def compute_confidence_interval(table: pd.DataFrame, metric: MetricSpec) -> Interval | None:
    """Return the 95% bootstrap interval of `metric`, or None if the resamples do not vary.

    A success rate always has one: near 0 or 1 it is widened to cover the Wilson interval, because
    every resample of an error-free table is error-free.
    """
    samples = bootstrap_metric(table, metric)
    if not metric.is_success_rate:
        return compute_percentile_interval(samples) if _compute_variance(samples) else None
    low, high = compute_percentile_interval(samples)
    score, recording_count = _compute_value(table, metric), table["recording"].nunique()
    if recording_count * min(score, 1 - score) >= MIN_OUTCOME_COUNT:
        return low, high
    wilson_low, wilson_high = _compute_wilson_interval(score, recording_count)
    return round(min(low, wilson_low), 6), round(max(high, wilson_high), 6)


def _compute_value(table: pd.DataFrame, metric: MetricSpec) -> float:
    assert metric.compute
    return float(metric.compute(WeightedTable(table))[0])


def _compute_variance(samples: FloatArray) -> float:
    """Return the variance of the finite `samples`, or 0 if they differ only by rounding."""
    samples = samples[np.isfinite(samples)]
    return 0.0 if np.allclose(samples, samples[:1], atol=1e-6) else float(samples.var())


def _compute_wilson_interval(proportion: float, trial_count: int) -> Interval:
    correction = NORMAL_QUANTILE**2 / trial_count
    centre = proportion + correction / 2
    half_width = (correction * proportion * (1 - proportion) + correction**2 / 4) ** 0.5
    return (
        max(0.0, (centre - half_width) / (1 + correction)),
        min(1.0, (centre + half_width) / (1 + correction)),
    )


def have_same_recordings(*tables: pd.DataFrame) -> bool:
    """Whether the resamples of `tables` are paired."""
    first, *others = (np.sort(table["recording"].unique()) for table in tables)
    return all(np.array_equal(first, other) for other in others)


def compute_paired_interval(
    table: pd.DataFrame,
    reference_table: pd.DataFrame,
    metric: MetricSpec,
    difference: float | None = None,
) -> Interval | None:
    """Return the 95% interval of `metric` on `table` minus `metric` on `reference_table`.

    `difference` is the estimate, by default that of the pooled tables. Returns None if the tables
    have different recordings, or if `build_difference_interval` does.
    """
    if not have_same_recordings(table, reference_table):
        return None
    if difference is None:
        difference = _compute_value(table, metric) - _compute_value(reference_table, metric)
    samples = bootstrap_metric(table, metric) - bootstrap_metric(reference_table, metric)
    return build_difference_interval(difference, samples, table, metric)


def build_difference_interval(
    difference: float, samples: FloatArray, table: pd.DataFrame, metric: MetricSpec
) -> Interval | None:
    """Return the 95% interval around `difference`, whose paired resamples are `samples`.

    A success rate gets a score interval, which has a width even if the rows agree. Other metrics
    get Student's interval, or None if `samples` do not vary.
    """
    variance, recording_count = _compute_variance(samples), table["recording"].nunique()
    if metric.is_success_rate:
        step = _estimate_recording_step(table, metric)
        offsets = step * _solve_score_offsets(difference / step, variance / step**2)
    elif variance:
        from scipy.special import stdtrit

        degrees = recording_count - 1
        offsets = stdtrit(degrees, [0.025, 0.975]) * (variance * recording_count / degrees) ** 0.5
    else:
        return None
    bound = 1 if metric.is_fraction else np.inf
    low, high = np.clip(difference + offsets, -bound, bound).round(6)
    return float(low), float(high)


def _solve_score_offsets(net_count: float, variance: float) -> FloatArray:
    """Return the offsets of the score interval's bounds from `net_count`, gains minus losses.

    Each bound is 1.96 standard deviations away, by the variance that would hold at that bound.
    With Poisson gains and losses, the variance grows as their expected total does, which is
    estimated by maximum likelihood given the bound. It is never taken to be below `variance`.
    """
    total = max(variance, abs(net_count))
    directions = offsets = np.array([-1.0, 1.0])
    # This fixed-point iteration at least halves its error in each step near the solution.
    for _ in range(30):
        squared_total = np.maximum(total**2 + 4 * (net_count + offsets) * offsets, total**2)
        offsets = (
            directions * NORMAL_QUANTILE * np.sqrt(variance + (np.sqrt(squared_total) - total) / 2)
        )
    return offsets


def _estimate_recording_step(table: pd.DataFrame, metric: MetricSpec) -> float:
    """Return the change in `metric` if one recording turns from correct to incorrect.

    It is the mean over recordings, weighted by their contributions to the variance.
    """
    line_weights = np.ones(len(table))
    if metric.balances_classes:
        class_indices = table["label"].factorize()[0]
        line_weights /= np.bincount(class_indices)[class_indices]
    steps = np.bincount(table["recording"].factorize()[0], line_weights / line_weights.sum())
    return float(np.average(steps, weights=steps**2))


def compute_majority_score(clip_counts: Mapping[str, float], metric: MetricSpec) -> float:
    """Return the success rate `metric` of always predicting the largest class in `clip_counts`."""
    assert metric.compute
    largest_class = max(clip_counts, key=clip_counts.__getitem__)
    table = pd.DataFrame(
        {
            "label": list(clip_counts),
            "predicted": largest_class,
            "recording": range(len(clip_counts)),
        }
    )
    return float(
        metric.compute(WeightedTable(table, np.array([[*clip_counts.values()]], float)))[0]
    )
