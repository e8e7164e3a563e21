"""Scores the detections in test recordings against their annotations."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bench.arrays import Float32Array
from bench.data.events import select_intervals
from bench.data.targets import Event
from bench.deploy.event_decoding import DecodingSettings, Detection, smooth_scores
from bench.deploy.recording_scores import RecordingScores
from bench.deploy.timeline import Timeline
from bench.metrics import detection
from bench.metrics.detection import Intervals, Tolerances
from bench.metrics.multilabel import compute_average_precision
from bench.metrics.psds import compute_psds, compute_roc_curve

# A recording's background level is this percentile of the levels of its frames.
BACKGROUND_PERCENTILE = 30


@dataclass(frozen=True)
class EventOutcome(Event):
    is_found: bool
    # The highest score of its class during the event.
    score: float
    # Its level over the recording's background, in dB.
    rise_db: float


@dataclass(frozen=True)
class DetectionOutcome(Detection):
    is_false_alarm: bool


@dataclass(frozen=True)
class ScoredRecording:
    """`scores` has a column for each of `labels`. The events of a class do not overlap."""

    scores: RecordingScores
    labels: Sequence[str]
    events: Sequence[Event]
    settings: DecodingSettings
    tolerances: Tolerances

    @cached_property
    def references(self) -> list[Intervals]:
        return [select_intervals(self.events, label) for label in self.labels]

    @cached_property
    def detections(self) -> list[Detection]:
        return self.scores.decode_events(self.labels, self.settings)

    @cached_property
    def detected_intervals(self) -> list[Intervals]:
        return [select_intervals(self.detections, label) for label in self.labels]

    @cached_property
    def matches(self) -> list[tuple[detection.Mask, detection.Mask]]:
        """For each class: whether each event is found, and whether each detection is valid."""
        pairs = zip(self.references, self.detected_intervals, strict=True)
        return [detection.match_intersections(*pair, self.tolerances) for pair in pairs]

    def count_outcomes(self) -> list[tuple[int, int]]:
        """Return the number of found events and of false alarms in each class."""
        return [
            (int(is_found.sum()), int((~is_valid).sum())) for is_found, is_valid in self.matches
        ]

    def count_by_block(self, block_count: int) -> Iterator[dict[str, Any]]:
        """Yield the `DETECTION_COLUMNS` and the `block` index of each class in each equal block."""
        duration = self.scores.duration_seconds
        segment_count = detection.count_segments(duration)

        def count_times(times: NDArray[np.floating]) -> list[int]:
            indices = np.minimum(times * block_count // duration, block_count - 1).astype(int)
            return list(map(int, np.bincount(indices, minlength=block_count)))

        for label, reference, detected, (is_found, is_valid) in zip(
            self.labels, self.references, self.detected_intervals, self.matches, strict=True
        ):
            is_active = detection.mark_active_segments(reference, segment_count)
            is_detected = detection.mark_active_segments(detected, segment_count)
            segment_times = np.arange(segment_count) * detection.SEGMENT_SECONDS
            times_by_column = {
                "events": reference[:, 0],
                "found": reference[is_found, 0],
                "detections": detected[:, 0],
                "false_alarms": detected[~is_valid, 0],
                "collar_matches": reference[detection.match_collars(reference, detected), 0],
                "segments": segment_times[is_active],
                "found_segments": segment_times[is_active & is_detected],
                "false_segments": segment_times[~is_active & is_detected],
            }
            counts = {name: count_times(times) for name, times in times_by_column.items()}
            for block in range(block_count):
                yield {
                    "block": block,
                    "label": label,
                    "seconds": round(duration / block_count, 4),
                } | {name: values[block] for name, values in counts.items()}

    def list_event_outcomes(
        self, frame_powers: Float32Array, frame_seconds: float
    ) -> Iterator[EventOutcome]:
        """`frame_powers` is the recording's mean square in each `frame_seconds`."""
        powers = frame_powers.astype(np.float64) + 1e-12
        background_power = np.percentile(powers, BACKGROUND_PERCENTILE)
        frame_ends = self.scores.frames[:, 1]
        for index, label in enumerate(self.labels):
            pairs = zip(
                self.references[index].tolist(), self.matches[index][0].tolist(), strict=True
            )
            for (onset, offset), is_found in pairs:
                first, last = np.searchsorted(frame_ends[:-1], [onset, offset])
                first_level = min(int(onset / frame_seconds), len(powers) - 1)
                stop_level = max(first_level + 1, math.ceil(offset / frame_seconds))
                rise_db = 10 * math.log10(powers[first_level:stop_level].mean() / background_power)
                score = float(self.scores.scores[first : last + 1, index].max())
                yield EventOutcome(onset, offset, label, is_found, score, rise_db)

    def list_detection_outcomes(self) -> list[DetectionOutcome]:
        validities = {
            label: iter(is_valid.tolist())
            for label, (_, is_valid) in zip(self.labels, self.matches, strict=True)
        }
        return [
            DetectionOutcome(**vars(item), is_false_alarm=not next(validities[item.label]))
            for item in self.detections
        ]

    def smooth_all_scores(self) -> RecordingScores:
        columns = [
            smooth_scores(
                column, self.scores.window_starts, self.settings.classes[label].smoothing_seconds
            )
            for label, column in zip(self.labels, self.scores.scores.T, strict=True)
        ]
        return replace(self.scores, scores=np.array(columns, np.float32).T)


def compute_ranking_metrics(
    recordings: Sequence[ScoredRecording],
) -> tuple[dict[str, float], float]:
    """Return the metrics that need no threshold, from the smoothed scores.

    They are each tested class's average precision over segments, and PSDS scenario 1.
    """
    timeline = Timeline.from_recordings([recording.smooth_all_scores() for recording in recordings])
    segment_count = timeline.segment_count
    is_recorded = detection.mark_active_segments(timeline.frames, segment_count)
    precisions, curves = {}, []
    for index, label in enumerate(recordings[0].labels):
        reference = timeline.join_intervals([item.references[index] for item in recordings])
        if len(reference):
            scores = timeline.scores[:, index].astype(np.float64)
            is_active = detection.mark_active_segments(reference, segment_count)
            segment_scores = detection.compute_segment_scores(
                timeline.frames, scores, segment_count
            )
            precisions[label] = float(
                compute_average_precision(is_active[is_recorded], segment_scores[is_recorded])
            )
            curves.append(compute_roc_curve(reference, timeline.frames, scores))
    return precisions, compute_psds(curves, timeline.hours)
