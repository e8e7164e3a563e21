"""Scores each window of some clips, with a `.tflite` on waveforms or a head on embeddings."""

import json
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from bench.arrays import Float32Array
from bench.deploy.classifier import ScoreOptions, WaveformClassifier
from bench.deploy.window_scores import WindowScores
from bench.features.ragged import read_ragged
from bench.features.windows import extract_windows
from bench.litert.complexity import compute_complexity
from bench.litert.metadata import encode_fingerprints
from bench.litert.model_file import TfliteFile
from bench.litert.static_graph import resolve_shapes
from bench.models.heads import compute_head_probabilities, pool_embeddings
from bench.stages.conditions import ConditionJob, convert_to_float
from bench.stages.decoding import DecodeJob
from bench.stages.features import WINDOW_STARTS_FILE
from bench.stages.job import HashedFile, Job, JobContext
from bench.training.trained_weights import TrainedWeights

# A finished file's clips are divided into jobs of about this duration, to keep all workers busy.
PART_SECONDS = 0.5


@dataclass(frozen=True)
class FinishedFile(HashedFile):
    """A `.tflite` file that is not trained here, with the way to read it."""

    options: ScoreOptions = field(default_factory=ScoreOptions)
    # The shape of one window, if the input length is dynamic.
    input_shape: tuple[int, ...] | None = None


def get_model_path(model: Job | HashedFile, get_directory: Callable[[Job], Path]) -> Path:
    return model.path if isinstance(model, HashedFile) else get_directory(model) / "model.tflite"


def load_classifier(
    model: Job | HashedFile, labels: tuple[str, ...], sample_rate: int, context: JobContext
) -> WaveformClassifier:
    if isinstance(model, FinishedFile):
        return _load_finished_classifier(model, labels, sample_rate, context.thread_count)
    file = TfliteFile.read(get_model_path(model, context.get_directory))
    return WaveformClassifier(file, labels, sample_rate, context.thread_count)


@lru_cache(maxsize=1)
def _load_finished_classifier(
    model: FinishedFile, labels: tuple[str, ...], sample_rate: int, thread_count: int
) -> WaveformClassifier:
    """Cached, because a worker runs many short jobs on one file."""
    file = TfliteFile.read(model.path)
    return WaveformClassifier(file, labels, sample_rate, thread_count, model.options)


def write_model_description(classifier: WaveformClassifier, output_directory: Path) -> None:
    """Write `model.json`, with the row keys that describe the file and one window's cost."""
    file = classifier.file
    if classifier.has_dynamic_length:
        file = resolve_shapes(file, classifier.sample_count)
    description = compute_complexity(file) | {
        "default_threshold": classifier.threshold,
        "fingerprint_bytes": len(encode_fingerprints(file.metadata.training_fingerprints or ())),
    }
    del description["layers"]
    (output_directory / "model.json").write_text(json.dumps(description))


@dataclass(frozen=True, eq=False)
class ClipScoresJob(Job):
    libraries = ("ai-edge-litert",)

    model: Job | HashedFile
    labels: tuple[str, ...]
    sample_rate: int
    audio_jobs: tuple[Job, ...]
    clip_indices: NDArray[np.int_]
    keep_silent: bool

    def run(self, output_directory: Path, context: JobContext) -> None:
        classifier = load_classifier(self.model, self.labels, self.sample_rate, context)
        self.compute_scores(classifier, context).save(output_directory)

    def compute_scores(self, classifier: WaveformClassifier, context: JobContext) -> WindowScores:
        waveforms = read_ragged([context.get_directory(job) for job in self.audio_jobs])

        def score_clip(clip_index: int) -> tuple[NDArray[np.float64], Float32Array]:
            waveform, length = convert_to_float(waveforms[clip_index]), classifier.sample_count
            if classifier.has_dynamic_length:
                length = min(length, len(waveform))
            windows = extract_windows(waveform, length, self.keep_silent)
            scores = np.stack(list(map(classifier, windows.values())))
            return np.array(list(windows)) / self.sample_rate, scores

        return WindowScores.from_clips(map(score_clip, self.clip_indices))


@dataclass(frozen=True, eq=False)
class InferenceJob(ClipScoresJob):
    """Also describes the model."""

    def run(self, output_directory: Path, context: JobContext) -> None:
        classifier = load_classifier(self.model, self.labels, self.sample_rate, context)
        self.compute_scores(classifier, context).save(output_directory)
        write_model_description(classifier, output_directory)


@dataclass(frozen=True, eq=False)
class ParallelInferenceJob(InferenceJob):
    """Joins the scores of its `inputs`, which each score some clips of one shard.

    `clip_indices` must be ascending.
    """

    @cached_property
    def inputs(self) -> list[Job]:
        seconds_per_clip = self.estimated_seconds / len(self.clip_indices)
        parts: list[Job] = []
        first_index = 0
        for audio_job in self.audio_jobs:
            decode_job = audio_job.audio_job if isinstance(audio_job, ConditionJob) else audio_job
            assert isinstance(decode_job, DecodeJob)
            clip_count = sum(len(spans) for _, spans in decode_job.files)
            indices = self.clip_indices - first_index
            indices = indices[(indices >= 0) & (indices < clip_count)]
            first_index += clip_count
            part_count = min(len(indices), 1 + int(len(indices) * seconds_per_clip / PART_SECONDS))
            parts += [
                self.convert_to(
                    ClipScoresJob,
                    audio_jobs=(audio_job,),
                    clip_indices=part,
                    estimated_seconds=len(part) * seconds_per_clip,
                )
                for part in (np.array_split(indices, part_count) if part_count else [])
            ]
        return parts

    def compute_scores(self, classifier: WaveformClassifier, context: JobContext) -> WindowScores:
        parts = [vars(WindowScores.load(context.get_directory(job))) for job in self.inputs]
        return WindowScores(**{key: np.concatenate([p[key] for p in parts]) for key in parts[0]})


def get_inference_job_type(model: Job | HashedFile) -> type[InferenceJob]:
    """A finished file has no trainings to run in parallel, so its clips are divided instead."""
    return ParallelInferenceJob if isinstance(model, FinishedFile) else InferenceJob


@dataclass(frozen=True, eq=False)
class HeadInferenceJob(Job):
    """Reproduces the predictions of a frozen encoder's float32 export from LiteRT embeddings."""

    train_job: Job
    head: str | None
    feature_jobs: tuple[Job, ...]
    clip_indices: NDArray[np.int_]
    labels: tuple[str, ...]

    def run(self, output_directory: Path, context: JobContext) -> None:
        weights = TrainedWeights.load(context.get_directory(self.train_job))
        directories = [context.get_directory(job) for job in self.feature_jobs]
        embeddings = read_ragged(directories)
        start_seconds = np.split(
            np.concatenate([np.load(directory / WINDOW_STARTS_FILE) for directory in directories]),
            np.cumsum(list(map(len, embeddings))),
        )

        def score_clip(clip_index: int) -> tuple[NDArray[np.float64], Float32Array]:
            features = pool_embeddings(embeddings[clip_index].astype(np.float32), self.head)
            scores = compute_head_probabilities(features, weights.kernel, weights.bias)
            return start_seconds[clip_index], scores if scores.ndim == 2 else scores.mean(axis=1)

        WindowScores.from_clips(map(score_clip, self.clip_indices)).save(output_directory)
