"""Decodes the test scores of every fold to events, and compares them with the annotations."""

import json
from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import numpy as np

from bench.deploy.event_decoding import ClassDecoding, DecodingSettings
from bench.deploy.event_scoring import ScoredRecording, compute_ranking_metrics
from bench.deploy.window_scores import select_class_scores
from bench.features.ragged import read_ragged
from bench.metrics.detection import Tolerances
from bench.stages.decoding_search import (
    CURVE_FILE,
    SegmentTruth,
    load_recording_scores,
    read_decoding_settings,
)
from bench.stages.job import Job, JobContext
from bench.stages.recording_inference import POWER_FRAME_SECONDS

EVALUATION_FILE = "evaluation.json"
# The operating points on the curve of a model whose thresholds are not chosen here.
FIXED_CURVE_THRESHOLDS = (0.999, 0.995, 0.99, 0.98, 0.95, 0.9, 0.8, 0.7, 0.5, 0.3)


@dataclass(frozen=True)
class FoldScores:
    # `RecordingInferenceJob`s, whose segments are those of `truths`.
    inference_jobs: tuple[Job, ...]
    truths: tuple[SegmentTruth, ...]
    # For each segment, the number of blocks that its counts are divided into.
    block_counts: tuple[int, ...]
    # A `DecodingSearchJob`, or the settings themselves.
    decoding: Job | DecodingSettings


@dataclass(frozen=True, eq=False)
class EventEvaluationJob(Job):
    """Writes `EVALUATION_FILE`, with the counts, events and detections of each test segment.

    Its `curve` holds the found events and the false alarms of each class at each operating point.
    """

    libraries = ("scipy",)

    folds: tuple[FoldScores, ...]
    # The label of each score, and the classes that are evaluated.
    labels: tuple[str, ...]
    class_names: tuple[str, ...]
    window_seconds: float
    tolerances: Tolerances

    def run(self, output_directory: Path, context: JobContext) -> None:
        recordings, segments, curves = [], [], []
        for fold in self.folds:
            settings, curve_settings = self._load_settings(fold, context)
            powers = read_ragged(list(map(context.get_directory, fold.inference_jobs)))
            for index, recording in enumerate(self._load_recordings(fold, settings, context)):
                outcomes = recording.list_event_outcomes(powers[index], POWER_FRAME_SECONDS)
                recordings.append(recording)
                segments.append(
                    {
                        "counts": list(recording.count_by_block(fold.block_counts[index])),
                        "events": list(map(asdict, outcomes)),
                        "detections": list(map(asdict, recording.list_detection_outcomes())),
                    }
                )
                points = (replace(recording, settings=point) for point in curve_settings)
                curves.append([point.count_outcomes() for point in points])
        average_precisions, psds1 = compute_ranking_metrics(recordings)
        evaluation = {
            "segments": segments,
            "curve": np.sum(curves, axis=0).tolist(),
            "average_precisions": average_precisions,
            "psds1": psds1,
            "decoding": recordings[0].settings.to_json(),
        }
        (output_directory / EVALUATION_FILE).write_text(json.dumps(evaluation, allow_nan=False))

    def _load_settings(
        self, fold: FoldScores, context: JobContext
    ) -> tuple[DecodingSettings, list[DecodingSettings]]:
        """Return the settings of the operating point, and of each point on the curve."""
        if isinstance(fold.decoding, Job):
            directory = context.get_directory(fold.decoding)
            curve = json.loads((directory / CURVE_FILE).read_text())
            return read_decoding_settings(directory), list(map(DecodingSettings.from_json, curve))
        classes = {
            name: fold.decoding.classes.get(name, ClassDecoding()) for name in self.class_names
        }
        settings = replace(fold.decoding, classes=classes)
        return settings, [
            replace(settings, classes={n: replace(c, threshold=t) for n, c in classes.items()})
            for t in FIXED_CURVE_THRESHOLDS
        ]

    def _load_recordings(
        self, fold: FoldScores, settings: DecodingSettings, context: JobContext
    ) -> Iterator[ScoredRecording]:
        all_scores = load_recording_scores(
            fold.inference_jobs, fold.truths, self.window_seconds, context
        )
        for scores, truth in zip(all_scores, fold.truths, strict=True):
            class_scores = select_class_scores(scores.scores, self.labels, self.class_names)
            yield ScoredRecording(
                scores=replace(scores, scores=class_scores),
                labels=self.class_names,
                events=truth.events,
                settings=settings,
                tolerances=self.tolerances,
            )
