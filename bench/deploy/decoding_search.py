"""Chooses each class's threshold and post-processing on the scores of validation recordings.

A class has few validation events, so its choices are shrunk towards those that suit all classes,
and its curves are smoothed over neighbouring thresholds.
"""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from bench.deploy.event_decoding import ClassDecoding, find_candidates, smooth_scores
from bench.deploy.timeline import Timeline
from bench.metrics import detection
from bench.metrics.detection import Float64Array, Intervals, Tolerances
from bench.metrics.multilabel import compute_f1, divide_or_zero

# Evenly spaced in log odds, from 0.018 to 0.9991.
THRESHOLDS = (1 / (1 + np.exp(-np.linspace(-4, 7, 56)))).round(4)
DISABLED_THRESHOLD = 1.01
BOUNDARY_THRESHOLDS = (0.5, 0.3, 0.15, 0.05)
# In hops. The first value of each list wins a tie.
SMOOTHING_HOPS, MAX_GAP_HOPS, MIN_DURATION_HOPS = (0, 2, 4), (0, 1, 3, 8), (0, 2, 4)
# The mean over all classes has the weight of this many events of a class.
PRIOR_EVENT_COUNT = 50
_THRESHOLD_KERNEL = np.array([1, 2, 3, 2, 1]) / 9


@dataclass(frozen=True)
class ThresholdSweep:
    """Counts with shape `[..., thresholds]`, at each of `THRESHOLDS`."""

    found: Float64Array
    false_alarms: Float64Array
    # With shape `[..., 1]`.
    references: Float64Array

    @property
    def f1_scores(self) -> Float64Array:
        return compute_f1(self.found, self.false_alarms, self.references)


@dataclass(frozen=True)
class DecodingSearch:
    """The best post-processing of each class, and its counts with shape `[classes, thresholds]`."""

    decodings: list[ClassDecoding]
    sweep: ThresholdSweep
    hours: float

    def limit_false_alarms(self, max_per_hour: float) -> list[ClassDecoding]:
        """Return the thresholds with the best mean recall at `max_per_hour` over all classes."""
        sweep = self.sweep
        recalls = shrink_curves(divide_or_zero(sweep.found, sweep.references), sweep.references)
        false_alarms = shrink_curves(sweep.false_alarms, sweep.references)
        boundaries = np.array([[decoding.boundary_threshold] for decoding in self.decodings])
        recalls[boundaries > THRESHOLDS] = -np.inf
        # Each class maximises its recall less a price for each false alarm. The last column of
        # `gains` disables the class.
        for price in np.geomspace(1e-7, 1e3, 400):
            gains = np.pad(recalls - price * false_alarms, ((0, 0), (0, 1)))
            indices = gains.argmax(axis=1)[:, None]
            # The counts at the chosen thresholds are optimistic, and the shrunk ones less so.
            totals = [
                np.take_along_axis(np.pad(counts, ((0, 0), (0, 1))), indices, 1).sum()
                for counts in (sweep.false_alarms, false_alarms)
            ]
            if max(totals) <= max_per_hour * self.hours:
                break
        thresholds = np.append(THRESHOLDS, DISABLED_THRESHOLD)[indices[:, 0]].tolist()
        pairs = zip(self.decodings, thresholds, strict=True)
        return [replace(decoding, threshold=threshold) for decoding, threshold in pairs]


def count_at_thresholds(scores: NDArray[np.floating]) -> Float64Array:
    """Return the number of `scores` that reach each of `THRESHOLDS`."""
    return np.asarray(len(scores) - np.searchsorted(np.sort(scores), THRESHOLDS, "left"), float)


def shrink_curves(curves: Float64Array, reference_counts: Float64Array) -> Float64Array:
    """Smooth `[classes, ..., thresholds]` curves, and shrink them towards their mean."""
    padding = [(0, 0)] * (curves.ndim - 1) + [(len(_THRESHOLD_KERNEL) // 2,) * 2]
    windows = np.lib.stride_tricks.sliding_window_view(
        np.pad(curves, padding, "edge"), len(_THRESHOLD_KERNEL), axis=-1
    )
    smoothed = windows @ _THRESHOLD_KERNEL
    weights = reference_counts / (reference_counts + PRIOR_EVENT_COUNT)
    mean = divide_or_zero((weights * smoothed).sum(axis=0), weights.sum(axis=0))
    return np.asarray(weights * smoothed + (1 - weights) * mean)


def select_thresholds(f1_scores: Float64Array, reference_counts: Float64Array) -> list[float]:
    """Return each class's best threshold. Of tied ones, the middle one is the best."""
    curves = shrink_curves(f1_scores, reference_counts)
    tied_indices = [np.flatnonzero(curve >= curve.max() - 1e-9) for curve in curves]
    return [float(THRESHOLDS[indices[len(indices) // 2]]) for indices in tied_indices]


def select_label_thresholds(
    is_present: NDArray[np.bool_], scores: NDArray[np.floating]
) -> list[float]:
    """Return each class's threshold with the best F1. Both shapes are `[clips, classes]`."""
    class_pairs = list(zip(is_present.T, scores.T, strict=True))
    sweep = ThresholdSweep(
        np.array([count_at_thresholds(values[mask]) for mask, values in class_pairs]),
        np.array([count_at_thresholds(values[~mask]) for mask, values in class_pairs]),
        is_present.sum(axis=0, dtype=float)[:, None],
    )
    return select_thresholds(sweep.f1_scores, sweep.references)


def search_decodings(
    timeline: Timeline,
    references: Sequence[Intervals],
    *,
    hop_seconds: float,
    tolerances: Tolerances,
    maximises_segment_f1: bool = False,
) -> DecodingSearch:
    """Search for the settings of each class, whose `references` are on `timeline`.

    The intersection criterion rewards neither accurate boundaries nor one detection for each
    event. So the post-processing maximises the sum of the segment F1 and a one-to-one event F1.
    The threshold then maximises the event F1, or the segment F1 if `maximises_segment_f1`.
    """
    grid = [
        ClassDecoding(
            threshold=1.0,
            boundary_threshold=boundary_threshold,
            smoothing_seconds=smoothing * hop_seconds,
            max_gap_seconds=max_gap * hop_seconds,
            min_duration_seconds=min_duration * hop_seconds,
        )
        for smoothing, boundary_threshold, max_gap, min_duration in itertools.product(
            SMOOTHING_HOPS, BOUNDARY_THRESHOLDS, MAX_GAP_HOPS, MIN_DURATION_HOPS
        )
    ]
    # Each has shape `[classes, grid, thresholds]`.
    found, false_alarms, valid, segment_f1 = np.stack(
        [
            _sweep_class(timeline, class_index, reference, grid, tolerances)
            for class_index, reference in enumerate(references)
        ],
        axis=1,
    )
    reference_counts = np.array([[len(reference)] for reference in references], float)
    hits = np.minimum(found, valid)
    one_to_one_f1 = compute_f1(hits, valid + false_alarms - hits, reference_counts[..., None])
    is_allowed = np.array([[decoding.boundary_threshold] for decoding in grid]) <= THRESHOLDS
    objectives = shrink_curves(one_to_one_f1 + segment_f1, reference_counts[..., None]) * is_allowed
    grid_indices = objectives.max(axis=2).round(9).argmax(axis=1)
    selection = np.arange(len(references)), grid_indices
    sweep = ThresholdSweep(found[selection], false_alarms[selection], reference_counts)
    thresholds = select_thresholds(
        segment_f1[selection] if maximises_segment_f1 else sweep.f1_scores, reference_counts
    )
    decodings = [
        replace(grid[index], threshold=max(threshold, grid[index].boundary_threshold))
        for index, threshold in zip(grid_indices.tolist(), thresholds, strict=True)
    ]
    return DecodingSearch(decodings, sweep, timeline.hours)


def _sweep_class(
    timeline: Timeline,
    class_index: int,
    reference: Intervals,
    grid: Sequence[ClassDecoding],
    tolerances: Tolerances,
) -> Float64Array:
    """Return the found events, false alarms, valid detections and segment F1 of each of `grid`."""
    is_reference_segment = detection.mark_active_segments(reference, timeline.segment_count)
    reference_totals = np.concatenate([[0], np.cumsum(is_reference_segment)])
    sweeps = []
    for seconds, decodings in itertools.groupby(grid, lambda decoding: decoding.smoothing_seconds):
        scores = smooth_scores(timeline.scores[:, class_index], timeline.window_starts, seconds)
        is_candidate = scores >= min(BOUNDARY_THRESHOLDS)
        frames, scores = timeline.frames[is_candidate], scores[is_candidate]
        for decoding in decodings:
            intervals, peaks = find_candidates(frames, scores, decoding)
            recall_thresholds, is_valid = detection.find_recall_thresholds(
                reference, intervals, peaks, tolerances
            )
            # A segment that two detections share is counted for the later one.
            first, stop = detection.find_segment_ranges(intervals, timeline.segment_count)
            stop[:-1] = np.minimum(stop[:-1], first[1:])
            is_detected = peaks >= THRESHOLDS[:, None]
            segment_hits = is_detected @ (reference_totals[stop] - reference_totals[first])
            segment_false_alarms = is_detected @ (stop - first) - segment_hits
            sweeps.append(
                [
                    count_at_thresholds(recall_thresholds),
                    count_at_thresholds(peaks[~is_valid]),
                    count_at_thresholds(peaks[is_valid]),
                    compute_f1(segment_hits, segment_false_alarms, reference_totals[-1]),
                ]
            )
    return np.array(sweeps).transpose(1, 0, 2)
