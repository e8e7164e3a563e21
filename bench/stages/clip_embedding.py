"""Computes one embedding per clip: the mean of its windows' pooled embeddings."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from bench.arrays import Float32Array
from bench.features.ragged import read_ragged
from bench.litert.interpreter import LiteRtInterpreter
from bench.models.heads import compute_clip_embedding
from bench.stages.job import Job, JobContext
from bench.stages.training import TrainJob
from bench.training.trained_weights import TrainedWeights


@dataclass(frozen=True, eq=False)
class ClipEmbeddingJob(Job):
    libraries = ("ai-edge-litert",)

    feature_jobs: tuple[Job, ...]
    head: str | None
    # If set, the features are log-mels, and are embedded by the encoder that this job trained.
    train_job: TrainJob | None = None

    def run(self, output_directory: Path, context: JobContext) -> None:
        clip_features = read_ragged([context.get_directory(job) for job in self.feature_jobs])
        window_embeddings: Any = clip_features
        if self.train_job is not None:
            weights = TrainedWeights.load(context.get_directory(self.train_job))
            embed_window = LiteRtInterpreter(
                self.train_job.encoder.compile_tflite(weights.encoder_weights), context.thread_count
            )
            scaled_features = (
                map(weights.scaler, clip_features) if weights.scaler else clip_features
            )
            window_embeddings = (
                np.stack([embed_window(window) for window in clip]) for clip in scaled_features
            )
        np.save(
            output_directory / "embeddings.npy",
            np.stack([compute_clip_embedding(clip, self.head) for clip in window_embeddings]),
        )


def read_clip_embeddings(job: Job, context: JobContext) -> Float32Array:
    """Memory-map the output of a `ClipEmbeddingJob`, which has shape `[clips, width]`."""
    return np.asarray(np.load(context.get_directory(job) / "embeddings.npy", mmap_mode="r"))
