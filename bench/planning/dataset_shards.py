"""Splits a dataset into shards, and creates the jobs that decode them and scan them for audit."""

import itertools
import json
import os
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import numpy as np

from bench.data import duplicates, training_fingerprints
from bench.data.audit import DatasetScan
from bench.data.dataset import Dataset
from bench.data.decode import AudioStatistics, TimeSpan
from bench.data.index_groups import Indices
from bench.files import (
    compute_file_digest,
    compute_json_digest,
    get_file_signature,
    list_files_recursively,
)
from bench.stages.decoding import DecodeJob
from bench.stages.duplicates import DatasetScanJob, FingerprintJob
from bench.stages.hash_memo import read_memo, write_memo
from bench.stages.job import HashedFile
from bench.stages.training_fingerprints import FingerprintedClips, TrainingFingerprintJob

# Shard boundaries are content-defined, so adding a clip invalidates only one or two shards.
MIN_SHARD_CLIPS, SHARD_BOUNDARY_MODULUS, MAX_SHARD_CLIPS = 32, 64, 256

Shard = tuple[tuple[HashedFile, tuple[TimeSpan, ...]], ...]


@dataclass(frozen=True, eq=False)
class ShardedDataset:
    dataset: Dataset
    _decode_jobs: dict[int, tuple[DecodeJob, ...]] = field(default_factory=dict)

    @cached_property
    def files(self) -> dict[Path, HashedFile]:
        return hash_files(list(dict.fromkeys(clip.path for clip in self.dataset.clips)))

    def get_decode_jobs(self, sample_rate: int) -> tuple[DecodeJob, ...]:
        """Return one job per shard, in clip order. The jobs are memoised by `sample_rate`."""
        if sample_rate not in self._decode_jobs:
            self._decode_jobs[sample_rate] = tuple(
                DecodeJob(shard, sample_rate, estimated_seconds=0.005 * count_shard_clips(shard))
                for shard in self._iterate_shards()
            )
        return self._decode_jobs[sample_rate]

    @cached_property
    def scan_job(self) -> DatasetScanJob:
        decode_jobs = self.get_decode_jobs(duplicates.RATE)
        fingerprint_jobs = tuple(
            FingerprintJob(job, estimated_seconds=job.estimated_seconds / 3) for job in decode_jobs
        )
        return DatasetScanJob(
            decode_jobs, fingerprint_jobs, estimated_seconds=0.001 * len(self.dataset.clips)
        )

    @cached_property
    def _training_fingerprint_jobs(self) -> tuple[TrainingFingerprintJob, ...]:
        return tuple(
            TrainingFingerprintJob(job, estimated_seconds=job.estimated_seconds / 2)
            for job in self.get_decode_jobs(training_fingerprints.SAMPLE_RATE)
        )

    def select_fingerprints(self, shard_indices: Indices | list[int]) -> FingerprintedClips:
        return FingerprintedClips(self._training_fingerprint_jobs, np.array(shard_indices, int))

    def _iterate_shards(self) -> Iterator[Shard]:
        shard: list[tuple[HashedFile, tuple[TimeSpan, ...]]] = []
        for path, clips in itertools.groupby(self.dataset.clips, lambda clip: clip.path):
            file = self.files[path]
            shard.append((file, tuple((clip.start, clip.end) for clip in clips)))
            clip_count = count_shard_clips(shard)
            is_boundary = int(compute_json_digest(file.digest), 16) % SHARD_BOUNDARY_MODULUS == 0
            if clip_count >= MAX_SHARD_CLIPS or (clip_count >= MIN_SHARD_CLIPS and is_boundary):
                yield tuple(shard)
                shard = []
        if shard:
            yield tuple(shard)


def count_shard_clips(shard: Sequence[tuple[HashedFile, tuple[TimeSpan, ...]]]) -> int:
    return sum(len(spans) for _, spans in shard)


def read_dataset_scan(job_directory: Path) -> DatasetScan:
    """Read the output of a `DatasetScanJob`."""
    scan = json.loads((job_directory / "scan.json").read_text())
    return DatasetScan(
        **{
            **scan,
            "clip_statistics": [AudioStatistics(**values) for values in scan["clip_statistics"]],
        }
    )


def hash_files(paths: list[Path]) -> dict[Path, HashedFile]:
    """Hash `paths`, reusing the cached digest if a file's size, timestamps and inode are equal."""
    memo_key = os.path.commonpath(paths)
    digests: dict[str, str] = read_memo(memo_key) or {}
    signatures = list(map(get_file_signature, paths))
    uncached_paths = {
        signature: path
        for signature, path in zip(signatures, paths, strict=True)
        if signature not in digests
    }
    if uncached_paths:
        with ThreadPoolExecutor(4) as pool:
            digests |= zip(
                uncached_paths,
                pool.map(compute_content_digest, uncached_paths.values()),
                strict=True,
            )
        digests = {signature: digests[signature] for signature in signatures}
        write_memo(memo_key, digests)
    return {
        path: HashedFile(path, digests[signature])
        for path, signature in zip(paths, signatures, strict=True)
    }


def compute_content_digest(path: Path) -> str:
    """Hash a file or a directory. A file's extension is included, as stored fingerprints have it.

    An unreadable path yields a placeholder digest, and the error is reported during decoding.
    """
    try:
        if path.is_dir():
            return compute_json_digest(
                [(file.name, compute_file_digest(file)) for file in list_files_recursively(path)]
            )
        return compute_file_digest(path) + path.suffix.lower()
    except OSError as error:
        return f"unreadable {error.errno}"
