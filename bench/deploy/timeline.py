"""Joins the scores of several recordings on one timeline, so that they are processed at once."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from bench.arrays import Float32Array
from bench.deploy.recording_scores import RecordingScores
from bench.metrics.detection import SEGMENT_SECONDS, Float64Array, Intervals, count_segments

# No smoothing or gap merging reaches across the gap between two recordings.
GAP_WINDOWS = 10


@dataclass(frozen=True)
class Timeline:
    # `[windows, labels]`, with each window's start and frame.
    scores: Float32Array
    window_starts: Float64Array
    frames: Intervals
    # The time at which each recording starts, which is the start of a segment.
    recording_starts: Float64Array
    # Without the gaps.
    hours: float

    @classmethod
    def from_recordings(cls, recordings: Sequence[RecordingScores]) -> Timeline:
        lengths = [
            math.ceil((item.duration_seconds + GAP_WINDOWS * item.window_seconds) / SEGMENT_SECONDS)
            for item in recordings
        ]
        starts = (np.cumsum(lengths) - lengths) * SEGMENT_SECONDS
        pairs = list(zip(recordings, starts, strict=True))
        return cls(
            np.concatenate([item.scores for item in recordings]),
            np.concatenate([item.window_starts + start for item, start in pairs]),
            np.concatenate([item.frames + start for item, start in pairs]),
            starts,
            sum(item.duration_seconds for item in recordings) / 3600,
        )

    @property
    def segment_count(self) -> int:
        return count_segments(self.frames[-1, 1])

    def join_intervals(self, intervals_by_recording: Sequence[Intervals]) -> Intervals:
        pairs = zip(intervals_by_recording, self.recording_starts, strict=True)
        return np.concatenate([intervals + start for intervals, start in pairs])
