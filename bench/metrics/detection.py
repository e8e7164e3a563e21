"""Sound event detection metrics, as pure functions on the intervals of one class.

Intervals are arrays `[events, 2]` of onsets and offsets in seconds, and the reference comes first.
The definitions are those of Mesaros et al. 2016 (segments, collars) and of Bilen et al. 2020
(the intersection criterion).
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

Float64Array = NDArray[np.float64]
Intervals = Float64Array
Mask = NDArray[np.bool_]

SEGMENT_SECONDS = 1.0
COLLAR_SECONDS, OFFSET_COLLAR_FRACTION = 0.2, 0.2
# Absorbs the rounding error of sums and differences of times.
TIME_EPSILON_SECONDS = 1e-7


@dataclass(frozen=True)
class Tolerances:
    # The fraction of a detection that reference events must cover, or it is a false alarm.
    detection: float = 0.1
    # The fraction of a reference event that valid detections must cover, or it is missed.
    reference: float = 0.1


DEFAULT_TOLERANCES = Tolerances()


def create_intervals(pairs: ArrayLike) -> Intervals:
    """Return `(onset, offset)` pairs as an array, sorted by onset."""
    intervals = np.asarray(pairs, np.float64).reshape(-1, 2)
    return intervals[np.argsort(intervals[:, 0], kind="stable")]


def compute_covered_seconds(intervals: Intervals, cover: Intervals) -> Float64Array:
    """Return the duration of each of `intervals` inside `cover`, which is sorted and disjoint."""
    if not len(cover):
        return np.zeros(len(intervals))
    totals = np.concatenate([[0], np.cumsum(cover[:, 1] - cover[:, 0])])
    covered_until = np.interp(intervals, cover.ravel(), np.repeat(totals, 2)[1:-1])
    return np.asarray(covered_until[:, 1] - covered_until[:, 0])


def is_covered(intervals: Intervals, covered_seconds: Float64Array, fraction: float) -> Mask:
    required_seconds = fraction * (intervals[:, 1] - intervals[:, 0])
    return (covered_seconds > 0) & (covered_seconds >= required_seconds - TIME_EPSILON_SECONDS)


def match_intersections(
    reference: Intervals, detected: Intervals, tolerances: Tolerances = DEFAULT_TOLERANCES
) -> tuple[Mask, Mask]:
    """Return whether each reference event is found, and whether each detection is valid.

    Each argument is sorted and disjoint. A detection that is not valid is a false alarm.
    """
    is_valid = is_covered(
        detected, compute_covered_seconds(detected, reference), tolerances.detection
    )
    covered_seconds = compute_covered_seconds(reference, detected[is_valid])
    return is_covered(reference, covered_seconds, tolerances.reference), is_valid


def list_overlapping_pairs(
    reference: Intervals, detected: Intervals
) -> tuple[NDArray[np.intp], NDArray[np.intp], Float64Array]:
    """Return the reference index, the detection index and the seconds of each overlap.

    `reference` is sorted and disjoint. `detected` may be in any order, and may overlap.
    """
    first = np.searchsorted(reference[:, 1], detected[:, 0], "right")
    stop = np.searchsorted(reference[:, 0], detected[:, 1], "left")
    detection_indices, reference_indices = _expand_ranges(first, stop)
    references, detections = reference[reference_indices], detected[detection_indices]
    seconds = np.minimum(references[:, 1], detections[:, 1]) - np.maximum(
        references[:, 0], detections[:, 0]
    )
    return reference_indices, detection_indices, seconds


def find_recall_thresholds(
    reference: Intervals,
    detected: Intervals,
    scores: Float64Array,
    tolerances: Tolerances = DEFAULT_TOLERANCES,
) -> tuple[Float64Array, Mask]:
    """Apply `match_intersections` at every threshold on the `scores` of the detections.

    Returns the highest threshold at which each reference event is found (-inf if there is none),
    and whether each detection is valid.
    """
    _, is_valid = match_intersections(reference, detected, tolerances)
    reference_indices, detection_indices, seconds = list_overlapping_pairs(
        reference, detected[is_valid]
    )
    pair_scores = scores[is_valid][detection_indices]
    order = np.lexsort((-pair_scores, reference_indices))
    reference_indices, pair_scores = reference_indices[order], pair_scores[order]
    totals = np.concatenate([[0], np.cumsum(seconds[order])])
    covered_seconds = totals[1:] - totals[np.searchsorted(reference_indices, reference_indices)]
    is_detected = is_covered(reference[reference_indices], covered_seconds, tolerances.reference)
    thresholds = np.full(len(reference), -np.inf)
    np.maximum.at(thresholds, reference_indices[is_detected], pair_scores[is_detected])
    return thresholds, is_valid


def match_collars(reference: Intervals, detected: Intervals) -> Mask:
    """Return whether each reference event has a detection of its own, in a maximum matching.

    The onsets must be within `COLLAR_SECONDS`, and the offsets within that or
    `OFFSET_COLLAR_FRACTION` of the event's duration. `detected` is sorted. Events may overlap.
    """
    collar = COLLAR_SECONDS + TIME_EPSILON_SECONDS
    rows, columns = _expand_ranges(
        np.searchsorted(detected[:, 0], reference[:, 0] - collar, "left"),
        np.searchsorted(detected[:, 0], reference[:, 0] + collar, "right"),
    )
    offset_collars = np.maximum(collar, OFFSET_COLLAR_FRACTION * np.diff(reference)[:, 0])
    is_close = np.abs(reference[rows, 1] - detected[columns, 1]) <= offset_collars[rows]
    rows, columns = rows[is_close], columns[is_close]
    if len(set(columns.tolist())) == len(columns):
        return np.isin(np.arange(len(reference)), rows)
    from scipy.sparse import csgraph, csr_array

    graph = csr_array((np.ones(len(rows)), (rows, columns)), (len(reference), len(detected)))
    return np.asarray(csgraph.maximum_bipartite_matching(graph, "column") >= 0)


def count_segments(duration_seconds: float) -> int:
    return int(np.ceil(duration_seconds / SEGMENT_SECONDS - TIME_EPSILON_SECONDS))


def find_segment_ranges(
    intervals: Intervals, segment_count: int
) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """Return the index of the first segment that each interval overlaps, and that past its last."""
    first = np.floor(intervals[:, 0] / SEGMENT_SECONDS).astype(np.intp)
    stop = np.ceil(intervals[:, 1] / SEGMENT_SECONDS).astype(np.intp)
    return first.clip(max=segment_count), stop.clip(max=segment_count)


def compute_segment_scores(
    intervals: Intervals, scores: ArrayLike, segment_count: int
) -> Float64Array:
    """Return the highest score of the `intervals` that overlap each segment, or 0 if none does."""
    first, stop = find_segment_ranges(intervals, segment_count)
    interval_indices, segment_indices = _expand_ranges(first, stop)
    segment_scores = np.zeros(segment_count)
    interval_scores = np.broadcast_to(np.asarray(scores, np.float64), len(intervals))
    np.maximum.at(segment_scores, segment_indices, interval_scores[interval_indices])
    return segment_scores


def mark_active_segments(intervals: Intervals, segment_count: int) -> Mask:
    return compute_segment_scores(intervals, 1, segment_count) > 0


def compute_segment_error_rate(reference: Mask, detected: Mask) -> float:
    """Return substitutions, deletions and insertions per active reference segment.

    Both arguments have shape `[segments, classes]`.
    """
    miss_counts, insertion_counts = (reference & ~detected).sum(1), (detected & ~reference).sum(1)
    return float(np.maximum(miss_counts, insertion_counts).sum() / max(reference.sum(), 1))


def _expand_ranges(
    first: NDArray[np.intp], stop: NDArray[np.intp]
) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """Return `(i, j)` for every `j` in `range(first[i], stop[i])`."""
    lengths = np.maximum(stop - first, 0)
    owners = np.repeat(np.arange(len(first)), lengths)
    return owners, np.arange(len(owners)) + (first - np.cumsum(lengths) + lengths)[owners]
