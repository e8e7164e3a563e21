"""Summarises an `EventEvaluationJob` for the report: curve, levels, timeline and worst errors."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bench.planning.partitioned_dataset import Segment

MAX_LISTED_ERRORS = 10
TIMELINE_SECONDS, MAX_TIMELINE_EVENTS = 600, 150
# The edges of the bins of an event's level over the background, in dB.
LEVEL_EDGES_DB = (5, 10, 15, 20, 30, 40)
MIN_OVERLAP_FRACTION = 0.25


@dataclass(frozen=True)
class EvaluatedSegment:
    segment: Segment
    # The fields of each `EventOutcome` and `DetectionOutcome`.
    events: list[dict[str, Any]]
    detections: list[dict[str, Any]]

    def mark_overlapped_events(self) -> NDArray[np.bool_]:
        """Return whether other known sounds last for `MIN_OVERLAP_FRACTION` of each event."""
        sounds = self.segment.sounds or self.segment.events
        onsets = np.array([event["onset_seconds"] for event in self.events])
        offsets = np.array([event["offset_seconds"] for event in self.events])
        overlaps = np.zeros(len(onsets))
        for edges, sign in (
            ([s.onset_seconds for s in sounds], 1),
            ([s.offset_seconds for s in sounds], -1),
        ):
            overlaps += sign * (
                _sum_elapsed_seconds(edges, offsets) - _sum_elapsed_seconds(edges, onsets)
            )
        # The sum includes the event's own sound.
        return np.asarray(overlaps >= (1 + MIN_OVERLAP_FRACTION) * (offsets - onsets))

    def describe_item(self, item: dict[str, Any]) -> dict[str, Any]:
        """Time an event or a detection within its recording, and name what else sounds then."""
        onset, offset, start = (
            item["onset_seconds"],
            item["offset_seconds"],
            self.segment.start_seconds,
        )
        other_sounds = self.segment.sounds or [
            e for e in self.segment.events if e.label != item["label"]
        ]
        names = (
            e.label for e in other_sounds if e.onset_seconds < offset and e.offset_seconds > onset
        )
        return {
            "recording": self.segment.name,
            "start": round(start + onset, 2),
            "end": round(start + offset, 2),
            "label": item["label"],
            "score": round(item["score"], 3),
            "sounds": list(dict.fromkeys(names))[:3],
        }


def _sum_elapsed_seconds(edges: Sequence[float], times: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return, for each of `times`, the sum of the seconds since each earlier one of `edges`."""
    sorted_edges = np.sort(edges)
    counts = np.searchsorted(sorted_edges, times)
    return np.asarray(counts * times - np.append(0, np.cumsum(sorted_edges))[counts])


def build_detection_details(
    segments: Sequence[EvaluatedSegment],
    curve_counts: list[list[list[int]]],
    class_names: Sequence[str],
    targets: Sequence[float] | None,
) -> dict[str, Any]:
    """`curve_counts` holds the found events and the false alarms of each point and class.

    `targets` are the false alarm rates that the points were chosen for, if they were.
    """
    events = [(item, event) for item in segments for event in item.events]
    misses = sorted(
        ((item, event) for item, event in events if not event["is_found"]),
        key=lambda pair: -pair[1]["rise_db"],
    )
    false_alarms = sorted(
        (
            (item, found)
            for item in segments
            for found in item.detections
            if found["is_false_alarm"]
        ),
        key=lambda pair: -pair[1]["score"],
    )
    bin_count = len(LEVEL_EDGES_DB) + 2
    bins = np.digitize([event["rise_db"] for _, event in events], LEVEL_EDGES_DB)
    # The level during an overlap is not that of the event, so these events form a last bin.
    bins[np.concatenate([item.mark_overlapped_events() for item in segments])] = bin_count - 1
    is_found = np.array([event["is_found"] for _, event in events])
    return {
        "curve": _build_curve(segments, np.array(curve_counts), class_names, targets),
        "levels": {
            "edges_db": LEVEL_EDGES_DB,
            "events": np.bincount(bins, minlength=bin_count).tolist(),
            "found": np.bincount(bins[is_found], minlength=bin_count).tolist(),
        },
        "timeline": _build_timeline(segments),
        "misses": [
            item.describe_item(event) | {"rise_db": round(event["rise_db"], 1)}
            for item, event in misses[:MAX_LISTED_ERRORS]
        ],
        "false_alarms": [
            item.describe_item(found) for item, found in false_alarms[:MAX_LISTED_ERRORS]
        ],
    }


def _build_curve(
    segments: Sequence[EvaluatedSegment],
    counts: np.ndarray,
    class_names: Sequence[str],
    targets: Sequence[float] | None,
) -> dict[str, Any]:
    labels = [event["label"] for item in segments for event in item.events]
    event_counts = np.array([labels.count(name) for name in class_names])
    recalls = counts[..., 0] / np.maximum(event_counts, 1)
    rates = counts[..., 1] * 3600 / sum(item.segment.duration_seconds for item in segments)
    return {
        "targets": targets,
        "recalls": recalls[:, event_counts > 0].mean(axis=1).round(4).tolist(),
        "false_alarms_per_hour": rates.sum(axis=1).round(3).tolist(),
        "classes": {
            name: {
                "recalls": recalls[:, index].round(4).tolist(),
                "false_alarms_per_hour": rates[:, index].round(3).tolist(),
            }
            for index, name in enumerate(class_names)
            if event_counts[index]
        },
    }


def _build_timeline(segments: Sequence[EvaluatedSegment]) -> dict[str, Any]:
    """Select the excerpt by the annotations alone, so that every row shows the same one."""
    item = max(segments, key=lambda item: len(item.events))
    onsets = sorted(event["onset_seconds"] for event in item.events)
    first = max(0.0, min(onsets[0] - 10, item.segment.duration_seconds - TIMELINE_SECONDS))
    last = min(
        first + TIMELINE_SECONDS, item.segment.duration_seconds, *onsets[MAX_TIMELINE_EVENTS:]
    )
    start = item.segment.start_seconds

    def list_bars(outcomes: list[dict[str, Any]], flag: str) -> list[list[Any]]:
        return [
            [
                round(start + x["onset_seconds"], 2),
                round(start + x["offset_seconds"], 2),
                x["label"],
                x[flag],
            ]
            for x in outcomes
            if x["onset_seconds"] < last and x["offset_seconds"] > first
        ]

    return {
        "recording": item.segment.name,
        "span": [round(start + first, 2), round(start + last, 2)],
        "events": list_bars(item.events, "is_found"),
        "detections": list_bars(item.detections, "is_false_alarm"),
    }
