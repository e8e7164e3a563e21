"""Chooses a fold's thresholds and post-processing on the scores of its held-out training parts."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from bench.arrays import Float32Array
from bench.data.events import select_intervals
from bench.data.targets import Event
from bench.deploy.decoding_search import search_decodings, select_label_thresholds
from bench.deploy.event_decoding import ClassDecoding, DecodingSettings
from bench.deploy.recording_scores import RecordingScores
from bench.deploy.timeline import Timeline
from bench.deploy.window_scores import WindowScores
from bench.metrics.detection import Float64Array, Tolerances
from bench.stages.job import Job, JobContext

DECODING_FILE, CURVE_FILE = "decoding.json", "curve.json"
# The operating points on the curve of recall against false alarms, in false alarms an hour.
CURVE_TARGETS = (0.25, 0.5, 1, 2, 3, 5, 7, 10, 15, 20, 30, 50, 100, 200, 500)


@dataclass(frozen=True)
class SegmentTruth:
    duration_seconds: float
    events: tuple[Event, ...]


def load_recording_scores(
    score_jobs: Sequence[Job],
    truths: Sequence[SegmentTruth],
    window_seconds: float,
    context: JobContext,
) -> list[RecordingScores]:
    """Split the `WindowScores` of `score_jobs` into those of each segment in `truths`."""
    segments: list[tuple[Float32Array, Float64Array]] = []
    for job in score_jobs:
        stored = WindowScores.load(context.get_directory(job))
        bounds = np.cumsum(stored.window_counts)[:-1]
        segments += zip(
            np.split(stored.scores, bounds), np.split(stored.start_seconds, bounds), strict=True
        )
    return [
        RecordingScores(scores, starts, window_seconds, truth.duration_seconds)
        for (scores, starts), truth in zip(segments, truths, strict=True)
    ]


def read_decoding_settings(job_directory: Path) -> DecodingSettings:
    return DecodingSettings.from_json(json.loads((job_directory / DECODING_FILE).read_text()))


@dataclass(frozen=True, eq=False)
class SearchJob(Job):
    """Writes `DECODING_FILE`. It never receives a score or a label of the fold's test audio."""

    score_jobs: tuple[Job, ...]
    class_names: tuple[str, ...]
    hop_seconds: float

    def serialise_decodings(self, decodings: Sequence[ClassDecoding]) -> object:
        classes = dict(zip(self.class_names, decodings, strict=True))
        return DecodingSettings(self.hop_seconds, classes).to_json()


@dataclass(frozen=True, eq=False)
class DecodingSearchJob(SearchJob):
    """Also writes `CURVE_FILE`: the settings for each of `CURVE_TARGETS`."""

    truths: tuple[SegmentTruth, ...]
    window_seconds: float
    tolerances: Tolerances
    target_false_alarms_per_hour: float | None
    maximises_segment_f1: bool

    def run(self, output_directory: Path, context: JobContext) -> None:
        timeline = Timeline.from_recordings(
            load_recording_scores(self.score_jobs, self.truths, self.window_seconds, context)
        )
        references = [
            timeline.join_intervals([select_intervals(truth.events, name) for truth in self.truths])
            for name in self.class_names
        ]
        search = search_decodings(
            timeline,
            references,
            hop_seconds=self.hop_seconds,
            tolerances=self.tolerances,
            maximises_segment_f1=self.maximises_segment_f1,
        )
        target = self.target_false_alarms_per_hour
        decodings = search.decodings if target is None else search.limit_false_alarms(target)
        curve = [self.serialise_decodings(search.limit_false_alarms(t)) for t in CURVE_TARGETS]
        (output_directory / DECODING_FILE).write_text(
            json.dumps(self.serialise_decodings(decodings))
        )
        (output_directory / CURVE_FILE).write_text(json.dumps(curve))


@dataclass(frozen=True, eq=False)
class ThresholdSearchJob(SearchJob):
    """Chooses each class's threshold on the pooled scores of multi-label clips."""

    # `[clips, classes]`
    targets: Float32Array
    pooling: str

    def run(self, output_directory: Path, context: JobContext) -> None:
        stored_scores = (WindowScores.load(context.get_directory(job)) for job in self.score_jobs)
        scores = np.concatenate([stored.pool_scores(self.pooling) for stored in stored_scores])
        decodings = list(map(ClassDecoding, select_label_thresholds(self.targets > 0, scores)))
        (output_directory / DECODING_FILE).write_text(
            json.dumps(self.serialise_decodings(decodings))
        )
