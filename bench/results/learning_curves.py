"""Learning curves over rows that differ only in `clips_per_class`."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from bench.results.comparison import RowComparison
from bench.results.schema import Row
from bench.results.statistics import Interval, compute_percentile_interval

# A sample size can start a plateau only if the largest size is at least this multiple of it.
MIN_PLATEAU_SIZE_RATIO = 1.5


def find_plateau_index(sample_sizes: list[int], scores: list[float], margin: float) -> int | None:
    """Return the index of the first size whose score no larger size exceeds by over `margin`."""
    for index, sample_size in enumerate(sample_sizes):
        if (
            sample_sizes[-1] >= MIN_PLATEAU_SIZE_RATIO * sample_size
            and max(scores[index:]) - scores[index] <= margin + 1e-9
        ):
            return index
    return None


def estimate_doubling_gain(
    sample_sizes: list[int], scores: NDArray[np.floating]
) -> NDArray[np.floating]:
    """Extrapolate the score gain from doubling the largest size, assuming a power-law error.

    The power law is fitted to the larger half of `sample_sizes`, and to at least three sizes if
    available. `scores` has shape `[size_count]` or `[size_count, resample_count]`.
    """
    fit_count = max(3, (len(sample_sizes) + 1) // 2)
    errors = np.maximum(1 - scores[-fit_count:], 1e-3)
    slope, intercept = np.polyfit(
        np.log(np.array(sample_sizes[-fit_count:]) / sample_sizes[-1]), np.log(errors), 1
    )
    return np.asarray(np.exp(intercept) * (1 - 2**slope))


@dataclass(frozen=True)
class LearningCurve:
    rows: list[Row]
    plateau_row: Row | None
    doubling_gain: float | None
    doubling_gain_interval: Interval | None


def build_learning_curve(comparison: RowComparison, rows: list[Row]) -> LearningCurve:
    rows = sorted(rows, key=lambda row: row.clips_per_class or 0)
    sample_sizes = [row.clips_per_class or 0 for row in rows]
    # If lower is better, the metric is the error, and the score is its complement.
    offset, sign = not comparison.metric.higher_is_better, comparison.metric.sign
    scores = [offset + sign * comparison.get_score(row) for row in rows]
    plateau_index = find_plateau_index(sample_sizes, scores, comparison.results.margin)
    plateau_row = None if plateau_index is None else rows[plateau_index]
    if len(set(sample_sizes)) < 2:
        return LearningCurve(rows, None, None, None)
    doubling_gain_interval = None
    if all(map(comparison.can_resample, rows)):
        bootstrap_scores = np.stack([comparison.get_bootstrap_samples(row.id) for row in rows])
        doubling_gain_interval = compute_percentile_interval(
            sign * estimate_doubling_gain(sample_sizes, offset + sign * bootstrap_scores)
        )
    return LearningCurve(
        rows,
        plateau_row,
        sign * float(estimate_doubling_gain(sample_sizes, np.array(scores))),
        doubling_gain_interval,
    )
