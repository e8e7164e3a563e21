"""Embeds the windows of unlabelled recordings that reach a minimum level, in parallel."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from bench.arrays import Float32Array
from bench.data.audio_io import UnreadableAudioError, open_audio
from bench.data.dataset import MAX_CLIPS, format_indented_list
from bench.errors import BadInputError
from bench.features.ragged import read_ragged
from bench.files import get_storage_directory
from bench.planning.dataset_shards import hash_files
from bench.planning.keras_backend import TrainableModel
from bench.runner.job_scheduler import JobScheduler
from bench.runner.machine import get_local_machine
from bench.runner.plugin_inspection import inspect_plugins
from bench.runner.store import JobStore
from bench.stages.encoder import CompileEncoderJob
from bench.stages.job import HashedFile
from bench.stages.recording_embedding import EmbedRecordingJob
from bench.tasks.plan import read_job_json

logger = logging.getLogger("bench")

BYTES_PER_JOB = 20_000_000


@dataclass(frozen=True)
class RecordingWindow:
    path: Path
    start_seconds: float
    end_seconds: float
    level_dbfs: float


def embed_recordings(
    paths: list[Path], model: TrainableModel, min_level_dbfs: float, max_workers: int | None
) -> tuple[list[RecordingWindow], list[RecordingWindow], Float32Array]:
    """Return the windows below `min_level_dbfs`, the other windows, and their embeddings.

    The embeddings have the shape `[loud windows, features]`. Damaged and unreadable files are
    logged. Raises `BadInputError` if a path does not exist, if no file is readable, or if the
    number of loud windows is 0 or above `MAX_CLIPS`.
    """
    paths = _select_readable_paths(paths)
    store = JobStore(get_storage_directory("cache"))
    encoder_job = CompileEncoderJob(inspect_plugins(model).encoder, estimated_seconds=5)
    batches = list(_batch_files_by_size(hash_files([path.absolute() for path in paths])))
    jobs = [
        EmbedRecordingJob(
            files=files,
            encoder_job=encoder_job,
            frontend=model.frontend,
            window_samples=model.window_samples,
            head=model.head,
            min_level_dbfs=min_level_dbfs,
            estimated_seconds=size_bytes / 2e7,
        )
        for files, size_bytes in batches
    ]
    worker_count = min(max_workers or len(jobs), len(jobs))
    with JobScheduler(store, get_local_machine(), worker_count) as scheduler:
        scheduler.run_jobs("Embedding recordings", jobs)
    records = [record for job in jobs for record in read_job_json(store, job, "windows.json")]
    path_records = list(zip(paths, records, strict=True))
    raise_if_unreadable(
        [f"{path}: {record['error']}" for path, record in path_records if record["error"]]
    )
    for path, record in path_records:
        if record["damage"]:
            logger.warning("%s: %s", path, record["damage"])

    windows = [
        RecordingWindow(path, *window)
        for path, record in path_records
        for window in record["windows"]
    ]
    loud_windows = [window for window in windows if window.level_dbfs >= min_level_dbfs]
    if not loud_windows:
        max_level_dbfs = max(window.level_dbfs for window in windows)
        raise BadInputError(
            f"No window reaches {min_level_dbfs:g} dBFS: the maximum level is "
            f"{max_level_dbfs:.0f} dBFS. Lower --min-level."
        )
    if len(loud_windows) > MAX_CLIPS:
        raise BadInputError(
            f"{len(loud_windows):,} windows reach {min_level_dbfs:g} dBFS, and the limit is "
            f"{MAX_CLIPS:,}. Raise --min-level, or pass fewer recordings."
        )
    rows = [row for row in read_ragged([store.get_directory(job) for job in jobs]) if len(row)]
    quiet_windows = [window for window in windows if window.level_dbfs < min_level_dbfs]
    return quiet_windows, loud_windows, np.concatenate(rows, dtype=np.float32)


def _select_readable_paths(paths: list[Path]) -> list[Path]:
    errors = {path: f"{path}: {cause}" for path in paths if (cause := get_open_error(path))}
    if len(errors) == len(paths) or not all(path.exists() for path in errors):
        raise_if_unreadable(list(errors.values()))
    for error in errors.values():
        logger.warning("%s. The file was skipped.", error)
    return [path for path in paths if path not in errors]


def get_open_error(path: Path) -> str | None:
    try:
        with open_audio(path, log_damage=False):
            return None
    except UnreadableAudioError as error:
        return str(error)


def raise_if_unreadable(errors: Sequence[str]) -> None:
    if errors:
        raise BadInputError(
            f"Repair or omit the files that cannot be read:{format_indented_list(list(errors))}"
        )


def _batch_files_by_size(
    files: dict[Path, HashedFile],
) -> Iterator[tuple[tuple[HashedFile, ...], int]]:
    """Yield consecutive files and their total size, each time that it reaches `BYTES_PER_JOB`."""
    batch, size_bytes = list[HashedFile](), 0
    for path, file in files.items():
        batch.append(file)
        size_bytes += path.stat().st_size
        if size_bytes >= BYTES_PER_JOB:
            yield tuple(batch), size_bytes
            batch, size_bytes = [], 0
    if batch:
        yield tuple(batch), size_bytes
