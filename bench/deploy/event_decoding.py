"""Decodes the window scores of a recording to events. Scoring and `bench detect` both use it.

A window's score applies to its frame: the time that is nearer to its centre than to another's.
For each class, the scores are smoothed, the frames that reach the boundary threshold are joined
into candidates, and a candidate is an event if it is long enough and its peak reaches the
threshold. Raising the threshold therefore removes whole events, and never splits one.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, fields
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bench.data.targets import Event
from bench.metrics.detection import TIME_EPSILON_SECONDS, Float64Array, Intervals


@dataclass(frozen=True)
class ClassDecoding:
    """The settings of one class. Raises `ValueError` unless each is a non-negative number."""

    # An event's peak score must reach this. A value above 1 disables the class.
    threshold: float = 0.5
    # An event lasts while the score reaches the lower of this and `threshold`.
    boundary_threshold: float = 1.0
    # The width of a moving average over the windows' centres.
    smoothing_seconds: float = 0.0
    max_gap_seconds: float = 0.0
    min_duration_seconds: float = 0.0

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if not (isinstance(value, int | float) and 0 <= value < math.inf):
                raise ValueError(f"{name} must be a non-negative number, got {value!r}")


@dataclass(frozen=True)
class DecodingSettings:
    # The time between the starts of consecutive windows.
    hop_seconds: float
    # By label. A label without an entry has no events.
    classes: Mapping[str, ClassDecoding]

    def to_json(self) -> dict[str, Any]:
        classes = {label: asdict(decoding) for label, decoding in self.classes.items()}
        return {"hop_seconds": self.hop_seconds, "classes": classes}

    @classmethod
    def from_json(cls, content: Mapping[str, Any]) -> DecodingSettings:
        """Unknown keys are ignored. Raises `ValueError` if `content` is malformed."""
        known_keys = {field.name for field in fields(ClassDecoding)}
        try:
            hop_seconds = float(content["hop_seconds"])
            classes = {
                label: ClassDecoding(**{key: values[key] for key in known_keys & set(values)})
                for label, values in content["classes"].items()
            }
        except (KeyError, TypeError, AttributeError) as error:
            raise ValueError(f"malformed event decoding settings: {error!r}") from error
        if not 0 < hop_seconds < math.inf:
            raise ValueError(f"hop_seconds must be a positive number, got {hop_seconds}")
        return cls(hop_seconds, classes)


@dataclass(frozen=True, order=True)
class Detection(Event):
    # The peak of the smoothed scores.
    score: float


def compute_frames(window_starts: Float64Array, window_seconds: float, end: float) -> Intervals:
    """Return `[windows, 2]` adjacent frames from the first of `window_starts` to `end` (s)."""
    midpoints = (window_starts[:-1] + window_starts[1:] + window_seconds) / 2
    edges = np.concatenate([window_starts[:1], midpoints, [end]]).clip(max=end)
    return np.column_stack([edges[:-1], edges[1:]])


def smooth_scores(
    scores: NDArray[np.floating], window_starts: Float64Array, smoothing_seconds: float
) -> Float64Array:
    """Average each of `scores` with those of the windows within half of `smoothing_seconds`."""
    if not smoothing_seconds:
        return scores.astype(np.float64)
    radius = smoothing_seconds / 2 + 1e-4
    first = np.searchsorted(window_starts, window_starts - radius, "left")
    stop = np.searchsorted(window_starts, window_starts + radius, "right")
    totals = np.concatenate([[0], np.cumsum(scores, dtype=np.float64)])
    # Rounding makes the mean independent of the scores before it.
    return np.asarray((totals[stop] - totals[first]) / (stop - first)).round(8)


def find_candidates(
    frames: Intervals, smoothed_scores: Float64Array, decoding: ClassDecoding
) -> tuple[Intervals, Float64Array]:
    """Return the intervals and peak scores of one class's events, before `decoding.threshold`."""
    is_active = smoothed_scores >= min(decoding.boundary_threshold, decoding.threshold)
    frames, scores = frames[is_active], smoothed_scores[is_active]
    if not len(frames):
        return frames, scores
    is_split = frames[1:, 0] - frames[:-1, 1] > decoding.max_gap_seconds + TIME_EPSILON_SECONDS
    first = np.flatnonzero(np.append(True, is_split))
    intervals = np.column_stack([frames[first, 0], frames[np.append(is_split, True), 1]])
    is_long = np.diff(intervals)[:, 0] >= decoding.min_duration_seconds - TIME_EPSILON_SECONDS
    return intervals[is_long], np.maximum.reduceat(scores, first)[is_long]


def decode_events(
    scores: NDArray[np.floating],
    labels: Sequence[str],
    settings: DecodingSettings,
    *,
    window_starts: Float64Array,
    window_seconds: float,
    end_seconds: float,
) -> list[Detection]:
    """Return the events in `scores`, which has shape `[windows, labels]`, sorted by onset.

    `window_starts` is ascending, in seconds. `end_seconds` is the end of the recording.
    """
    if not len(scores):
        return []
    frames = compute_frames(window_starts, window_seconds, end_seconds)
    detections = []
    for label, label_scores in zip(labels, scores.T, strict=True):
        if decoding := settings.classes.get(label):
            smoothed_scores = smooth_scores(label_scores, window_starts, decoding.smoothing_seconds)
            intervals, peaks = find_candidates(frames, smoothed_scores, decoding)
            detections += [
                Detection(onset, offset, label, peak)
                for (onset, offset), peak in zip(intervals.tolist(), peaks.tolist(), strict=True)
                if peak >= decoding.threshold
            ]
    return sorted(detections)
