"""Clusters clip embeddings and projects them to two dimensions. Neither job receives labels."""

import base64
from dataclasses import dataclass
from typing import Any

import numpy as np

from bench.arrays import Float32Array
from bench.data.index_groups import Indices
from bench.features.frontend import Frontend
from bench.features.logmel import build_log_mel_model
from bench.features.ragged import read_ragged
from bench.features.windows import pad_or_trim_waveform
from bench.litert.interpreter import LiteRtInterpreter
from bench.stages.clip_embedding import read_clip_embeddings
from bench.stages.job import Job, JobContext
from bench.stages.study import StudyJob
from bench.studies import embedding_space
from bench.studies.clustering import cluster_vectors

QUERY_CLIP_COUNT, NEIGHBOUR_COUNT = 6, 5
# Columns (time) and rows (frequency).
THUMBNAIL_SIZE = (32, 16)


@dataclass(frozen=True, eq=False)
class UnsupervisedJob(StudyJob):
    embedding_job: Job
    clip_indices: Indices
    # Embeds the unknown sounds, all of which are appended after the selected clips.
    unknown_embedding_job: Job | None

    def load_unit_vectors(self, context: JobContext) -> Float32Array:
        """Return the normalised embeddings, with shape `[clips + unknown sounds, width]`."""
        unknown_embeddings = (
            [read_clip_embeddings(self.unknown_embedding_job, context)]
            if self.unknown_embedding_job
            else []
        )
        return embedding_space.normalise_vectors(
            np.concatenate(
                [
                    read_clip_embeddings(self.embedding_job, context)[self.clip_indices],
                    *unknown_embeddings,
                ]
            )
        )


@dataclass(frozen=True, eq=False)
class ClusteringJob(UnsupervisedJob):
    cluster_count: int
    method: str
    neighbour_count: int | None
    seed: int

    def compute_result(self, context: JobContext) -> dict[str, Any]:
        unit_vectors = self.load_unit_vectors(context)
        cluster_indices, confidences = cluster_vectors(
            unit_vectors, self.method, self.cluster_count, self.seed, self.neighbour_count
        )
        return {
            "clusters": cluster_indices.tolist(),
            "confidence": confidences.astype(float).round(4).tolist(),
        }


@dataclass(frozen=True, eq=False)
class ProjectionJob(UnsupervisedJob):
    """Computes t-SNE and PCA coordinates of a subsample, and the neighbours of the query clips."""

    libraries = (*UnsupervisedJob.libraries, "ai-edge-litert")

    # Decoded at the default front end's sample rate.
    audio_jobs: tuple[Job, ...]

    def compute_result(self, context: JobContext) -> dict[str, Any]:
        unit_vectors, known_count = self.load_unit_vectors(context), len(self.clip_indices)
        projected_indices = np.concatenate(
            [
                embedding_space.select_evenly_spaced_indices(
                    0, known_count, embedding_space.MAX_PROJECTED_POINTS
                ),
                embedding_space.select_evenly_spaced_indices(known_count, len(unit_vectors), 300),
            ]
        )
        projections = {
            "tsne": embedding_space.project_tsne(unit_vectors[projected_indices]),
            "pca": embedding_space.project_pca(unit_vectors[projected_indices], 2),
        }
        query_indices = np.random.default_rng(0).permutation(known_count)[:QUERY_CLIP_COUNT]
        neighbour_indices, cosines = embedding_space.find_neighbours(
            unit_vectors[:known_count], NEIGHBOUR_COUNT, query_indices=query_indices
        )
        neighbour_rows = np.column_stack([query_indices, neighbour_indices])
        waveforms = read_ragged([context.get_directory(job) for job in self.audio_jobs])
        return {
            "projected_indices": projected_indices.tolist(),
            **{name: embedding_space.scale_to_grid(points) for name, points in projections.items()},
            "neighbours": neighbour_rows.tolist(),
            "cosines": cosines.astype(float).round(3).tolist(),
            "thumbnails": [
                [_encode_thumbnail(waveforms[self.clip_indices[index]]) for index in row]
                for row in neighbour_rows
            ],
        }


def _encode_thumbnail(waveform: Float32Array) -> str:
    """Return a base64 uint8 spectrogram, whose resolution is too low to reconstruct the audio."""
    frontend, (column_count, row_count) = Frontend(), THUMBNAIL_SIZE
    frame_count = column_count * min(
        max(1, frontend.count_frames(len(waveform)) // column_count), 30
    )
    sample_count = frontend.count_samples_for_frames(frame_count)
    log_mel = LiteRtInterpreter(build_log_mel_model(frontend, sample_count))(
        pad_or_trim_waveform(waveform, sample_count)
    )
    pooled = (
        log_mel.reshape(column_count, -1, row_count, frontend.bands // row_count).max(axis=(1, 3)).T
    )
    pixels = np.clip((pooled - pooled.max()) / 7 + 1, 0, 1) * 255
    return base64.b64encode(pixels.astype(np.uint8).tobytes()).decode()
