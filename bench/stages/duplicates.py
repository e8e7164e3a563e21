"""Fingerprints each shard of clips, then finds the duplicates across all shards."""

import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import xxhash

from bench.data.duplicates import compute_audio_fingerprint, find_near_duplicates
from bench.data.index_groups import find_connected_components, group_indices_by_key
from bench.features.ragged import read_ragged
from bench.features.windows import is_silent
from bench.stages.job import Job, JobContext


@dataclass(frozen=True, eq=False)
class FingerprintJob(Job):
    audio_job: Job

    def run(self, output_directory: Path, context: JobContext) -> None:
        waveforms = read_ragged([context.get_directory(self.audio_job)])
        np.save(
            output_directory / "fingerprints.npy",
            np.stack([compute_audio_fingerprint(waveform) for waveform in waveforms]),
        )
        # Silent clips can be identical without being duplicates, so they get an empty hash.
        hashes = [
            "" if is_silent(waveform) else xxhash.xxh3_128_hexdigest(waveform.data)
            for waveform in waveforms
        ]
        (output_directory / "hashes.json").write_text(json.dumps(hashes))


@dataclass(frozen=True, eq=False)
class DatasetScanJob(Job):
    """Finds duplicates and merges the shards' statistics, so a cached audit reads no audio."""

    libraries = ("scipy",)

    audio_jobs: tuple[Job, ...]
    fingerprint_jobs: tuple[Job, ...]

    def run(self, output_directory: Path, context: JobContext) -> None:
        shard_directories = [context.get_directory(job) for job in self.audio_jobs]
        fingerprint_directories = [context.get_directory(job) for job in self.fingerprint_jobs]
        hashes = [
            clip_hash
            for directory in fingerprint_directories
            for clip_hash in json.loads((directory / "hashes.json").read_text())
        ]
        hash_groups = [group for key, group in group_indices_by_key(hashes).items() if key]
        unique_indices = [group[0] for group in hash_groups]

        fingerprints = np.concatenate(
            [np.load(directory / "fingerprints.npy") for directory in fingerprint_directories]
        )
        waveforms = read_ragged(shard_directories)
        pairs = find_near_duplicates(
            [waveforms[index] for index in unique_indices], fingerprints[unique_indices]
        )
        component_ids = find_connected_components(
            len(waveforms),
            [*hash_groups, *([unique_indices[i], unique_indices[j]] for i, j in pairs)],
        )
        scan = {
            "clip_statistics": [
                statistics
                for directory in shard_directories
                for statistics in json.loads((directory / "statistics.json").read_text())
            ],
            "duplicates": [
                group
                for group in group_indices_by_key(component_ids.tolist()).values()
                if len(group) > 1
            ],
            "exact_duplicates": [group for group in hash_groups if len(group) > 1],
        }
        (output_directory / "scan.json").write_text(json.dumps(scan))
