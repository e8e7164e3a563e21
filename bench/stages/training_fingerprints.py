"""Fingerprints clips, so that an export can record what it was trained on."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from bench.data.index_groups import Indices
from bench.data.training_fingerprints import (
    NO_FINGERPRINT,
    Fingerprints,
    compute_training_fingerprint,
)
from bench.deploy.export_spec import ExportSpec
from bench.features.ragged import read_ragged
from bench.stages.job import Job, JobContext

_FILE_NAME = "fingerprints.npy"


@dataclass(frozen=True, eq=False)
class TrainingFingerprintJob(Job):
    audio_job: Job

    def run(self, output_directory: Path, context: JobContext) -> None:
        waveforms = read_ragged([context.get_directory(self.audio_job)])
        fingerprints = np.fromiter(map(compute_training_fingerprint, waveforms), np.uint64)
        np.save(output_directory / _FILE_NAME, fingerprints)


def read_training_fingerprints(job_directories: Iterable[Path]) -> Fingerprints:
    return np.concatenate([np.load(directory / _FILE_NAME) for directory in job_directories])


@dataclass(frozen=True)
class FingerprintedClips:
    fingerprint_jobs: tuple[Job, ...]
    # Into the concatenated outputs of `fingerprint_jobs`.
    indices: Indices

    def add_to_spec(self, spec: ExportSpec, context: JobContext) -> ExportSpec:
        """The fingerprints are sorted, so their order reveals no class."""
        values = read_training_fingerprints(map(context.get_directory, self.fingerprint_jobs))
        values = np.unique(values[self.indices])
        return replace(spec, training_fingerprints=tuple(values[values != NO_FINGERPRINT].tolist()))
