"""Selects training windows from cached embeddings, fits a detector's head, and applies it."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bench.arrays import Float32Array
from bench.data.targets import Event, compute_event_overlaps
from bench.deploy.window_scores import WindowScores
from bench.features.ragged import read_ragged, write_ragged
from bench.features.training_mixtures import compute_overlap_targets
from bench.metrics.detection import Float64Array
from bench.models.heads import pool_embeddings
from bench.stages.detector_features import TARGETS_FILE
from bench.stages.features import WINDOW_STARTS_FILE
from bench.stages.job import Job, JobContext
from bench.training.detector_head import DetectorHead, fit_detector_head

# For each part, so that training takes the same time and memory with any amount of audio.
MAX_WINDOW_EXAMPLES = 5000
_CHUNK_WINDOWS = 4096


@dataclass(frozen=True)
class ClipEmbeddings:
    """The cached window embeddings of some clips or segments."""

    feature_jobs: tuple[Job, ...]
    # Into the concatenated outputs of `feature_jobs`.
    indices: tuple[int, ...]
    head: str | None

    def load_clips(self, context: JobContext) -> list[tuple[Float64Array, NDArray[Any]]]:
        """Return the window starts and the memory-mapped embeddings of each clip."""
        directories = list(map(context.get_directory, self.feature_jobs))
        embeddings = read_ragged(directories)
        starts = np.split(
            np.concatenate([np.load(directory / WINDOW_STARTS_FILE) for directory in directories]),
            np.cumsum(list(map(len, embeddings))),
        )
        return [(starts[index], embeddings[index]) for index in self.indices]

    def pool_windows(self, embeddings: NDArray[Any]) -> Float32Array:
        return np.asarray(pool_embeddings(embeddings.astype(np.float32), self.head))


@dataclass(frozen=True, eq=False)
class WindowExamplesJob(Job):
    """Labels the windows of a part's own audio, and samples at most `MAX_WINDOW_EXAMPLES`."""

    embeddings: ClipEmbeddings
    # Of each clip.
    events: tuple[tuple[Event, ...], ...]
    class_names: tuple[str, ...]
    window_seconds: float

    def run(self, output_directory: Path, context: JobContext) -> None:
        clips = self.embeddings.load_clips(context)
        overlaps = [
            compute_event_overlaps(events, self.class_names, starts, self.window_seconds)
            for events, (starts, _) in zip(self.events, clips, strict=True)
        ]
        targets = compute_overlap_targets(np.concatenate(overlaps))
        is_selected = _select_windows(targets)
        masks = np.split(is_selected, np.cumsum(list(map(len, overlaps)))[:-1])
        features = (
            self.embeddings.pool_windows(embeddings[mask])
            for (_, embeddings), mask in zip(clips, masks, strict=True)
        )
        write_ragged(output_directory, features, "float16")
        np.save(output_directory / TARGETS_FILE, targets[is_selected])


def _select_windows(targets: Float32Array) -> NDArray[np.bool_]:
    """Sample so that the background weighs as much as all classes, and each class the same."""
    is_present = targets > 0
    is_background = ~is_present.any(axis=1)
    weights = is_present @ (1 / np.maximum(is_present.sum(axis=0), 1)) / targets.shape[1]
    weights += is_background / max(int(is_background.sum()), 1)
    priorities = np.random.default_rng(0).exponential(size=len(weights)) / weights
    return np.isin(np.arange(len(weights)), np.argsort(priorities)[:MAX_WINDOW_EXAMPLES])


def load_examples(
    example_jobs: Sequence[Job], context: JobContext
) -> tuple[list[NDArray[Any]], Float32Array]:
    """Return memory-mapped arrays whose concatenation holds the features, and the targets."""
    directories = list(map(context.get_directory, example_jobs))
    targets = np.concatenate([np.load(directory / TARGETS_FILE) for directory in directories])
    return read_ragged(directories), targets


@dataclass(frozen=True, eq=False)
class DetectorHeadJob(Job):
    libraries = ("scipy",)
    is_training = True

    example_jobs: tuple[Job, ...]
    seed: int

    def run(self, output_directory: Path, context: JobContext) -> None:
        features, targets = load_examples(self.example_jobs, context)
        embeddings = np.concatenate(features, dtype=np.float32)
        del features
        fit_detector_head(embeddings, targets, self.seed).save(output_directory)


@dataclass(frozen=True, eq=False)
class HeadValidationJob(Job):
    """Scores a held-out part from its cached embeddings, as the float32 export would."""

    libraries = ("scipy",)

    head_job: Job
    embeddings: ClipEmbeddings

    def run(self, output_directory: Path, context: JobContext) -> None:
        head = DetectorHead.load(context.get_directory(self.head_job))

        def score_windows(embeddings: NDArray[Any]) -> Float32Array:
            chunks = np.split(embeddings, range(_CHUNK_WINDOWS, len(embeddings), _CHUNK_WINDOWS))
            return np.concatenate(
                [head.compute_scores(self.embeddings.pool_windows(chunk)) for chunk in chunks]
            )

        clips = self.embeddings.load_clips(context)
        WindowScores.from_clips(
            (starts, score_windows(embeddings)) for starts, embeddings in clips
        ).save(output_directory)
