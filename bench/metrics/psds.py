"""The polyphonic sound detection score (Bilen et al. 2020), exact over every threshold.

Frames are sorted, disjoint intervals with one score each. At a threshold, a detection is a maximal
run of adjacent frames that reach it. Several recordings share one timeline, with gaps between them.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from bench.metrics.detection import (
    TIME_EPSILON_SECONDS,
    Float64Array,
    Intervals,
    Tolerances,
    compute_covered_seconds,
    is_covered,
    list_overlapping_pairs,
)

# Scenario 1 of DCASE task 4.
PSDS1_TOLERANCES = Tolerances(detection=0.7, reference=0.7)
PSDS1_MAX_FALSE_ALARMS_PER_HOUR = 100.0


@dataclass(frozen=True)
class RocCurve:
    """One class's best recall with at most each of the ascending `false_alarm_counts`."""

    false_alarm_counts: Float64Array
    recalls: Float64Array


def compute_roc_curve(
    reference: Intervals,
    frames: Intervals,
    scores: Float64Array,
    tolerances: Tolerances = PSDS1_TOLERANCES,
) -> RocCurve:
    """`reference` is sorted, disjoint and not empty."""
    runs, upper_scores, lower_scores = _list_runs(frames, scores)
    is_valid = is_covered(runs, compute_covered_seconds(runs, reference), tolerances.detection)
    # Lowering the threshold to a run's upper score adds it, and to its lower score removes it.
    thresholds = np.unique(scores)
    false_alarm_counts = _count_at_thresholds(
        upper_scores[~is_valid], thresholds
    ) - _count_at_thresholds(lower_scores[~is_valid], thresholds)

    event_indices, run_indices, seconds = list_overlapping_pairs(reference, runs[is_valid])
    change_scores = np.concatenate(
        [upper_scores[is_valid][run_indices], lower_scores[is_valid][run_indices]]
    )
    event_indices = np.tile(event_indices, 2)
    order = np.lexsort((-change_scores, event_indices))
    # The changes of each event sum to 0, so one cumulative sum serves all events.
    covered_seconds = np.cumsum(np.concatenate([seconds, -seconds])[order]).round(7)
    is_detected = is_covered(reference[event_indices[order]], covered_seconds, tolerances.reference)
    steps, change_scores = np.diff(is_detected.astype(int), prepend=0), change_scores[order]
    detected_counts = _count_at_thresholds(
        change_scores[steps > 0], thresholds
    ) - _count_at_thresholds(change_scores[steps < 0], thresholds)

    order = np.lexsort((detected_counts, false_alarm_counts))
    return RocCurve(
        np.append(0.0, false_alarm_counts[order]),
        np.append(0.0, np.maximum.accumulate(detected_counts[order]) / len(reference)),
    )


def compute_psds(
    curves: Sequence[RocCurve],
    hours: float,
    max_false_alarms_per_hour: float = PSDS1_MAX_FALSE_ALARMS_PER_HOUR,
) -> float:
    """Return the normalised area under the classes' mean recall less its standard deviation."""
    if not curves:
        return 0.0
    max_count = max_false_alarms_per_hour * hours
    counts = np.unique(np.concatenate([curve.false_alarm_counts for curve in curves]))
    counts = counts[counts < max_count]
    recalls = np.array(
        [
            curve.recalls[np.searchsorted(curve.false_alarm_counts, counts, "right") - 1]
            for curve in curves
        ]
    )
    effective_recalls = np.maximum(recalls.mean(axis=0) - recalls.std(axis=0), 0)
    return float(effective_recalls @ np.diff(counts, append=max_count) / max_count)


def _count_at_thresholds(values: Float64Array, thresholds: Float64Array) -> NDArray[np.intp]:
    return len(values) - np.searchsorted(np.sort(values), thresholds, "left")


def _list_runs(
    frames: Intervals, scores: Float64Array
) -> tuple[Intervals, Float64Array, Float64Array]:
    """Return every run that some threshold gives, with its upper and lower score.

    A run is a detection at the thresholds in (lower score, upper score].
    """
    # Separators with a score of -inf end the runs at each gap and at both ends.
    gap_indices = np.flatnonzero(frames[1:, 0] - frames[:-1, 1] > TIME_EPSILON_SECONDS) + 1
    separator_indices = np.concatenate([[0], gap_indices, [len(frames)]])
    scores = np.insert(scores.astype(np.float64), separator_indices, -np.inf)
    frames = np.insert(frames, separator_indices, 0, axis=0)
    values: list[float] = scores.tolist()
    stack, bounds = [0], []
    for stop in range(1, len(values)):
        value = values[stop]
        while values[stack[-1]] > value:
            lowest = stack.pop()
            if values[stack[-1]] < values[lowest]:
                bounds.append((stack[-1], lowest, stop))
        stack.append(stop)
    before, lowest_indices, after = np.array(bounds, np.intp).reshape(-1, 3).T
    runs = np.column_stack([frames[before + 1, 0], frames[after - 1, 1]])
    return runs, scores[lowest_indices], np.maximum(scores[before], scores[after])
