"""Measures the latency of exported models, and reuses stored measurements that are not noisy."""

from collections.abc import Callable, Mapping
from itertools import count
from pathlib import Path

from bench.files import compute_file_digest
from bench.litert.latency import InputShape, is_noisy
from bench.runner.job_scheduler import JobScheduler
from bench.runner.machine import describe_host
from bench.stages.job import HashedFile
from bench.stages.latency import LatencyJob
from bench.tasks.plan import read_job_json


def measure_model_latencies(
    scheduler: JobScheduler,
    model_paths: dict[str, Path],
    on_wait: Callable[[], None] = lambda: None,
    input_shapes: Mapping[str, InputShape] | None = None,
) -> dict[str, dict[str, object]]:
    """Return the latency fields of a row for each key of `model_paths`.

    Identical files are measured once. Each call runs at most one job, for the files whose latest
    stored measurement is missing or noisy, and calls `on_wait` before it. `input_shapes` has the
    keys of the files with a dynamic input length.
    """
    store, host = scheduler.store, describe_host()
    files = {
        name: (HashedFile(path, compute_file_digest(path)), (input_shapes or {}).get(name))
        for name, path in model_paths.items()
    }
    pending_files = sorted(set(files.values()), key=lambda item: (item[0].digest, item[1] or ()))
    latencies: dict[tuple[HashedFile, InputShape], dict[str, float]] = {}
    for attempt_index in count():
        if not pending_files:
            break
        job = LatencyJob(
            models=tuple(file for file, _ in pending_files),
            input_shapes=tuple(shape for _, shape in pending_files),
            host=host,
            attempt_index=attempt_index,
            estimated_seconds=0.5 * len(pending_files),
        )
        if not (is_stored := store.has_outputs(job)):
            on_wait()
            scheduler.run_jobs("Timing", [job])
        latencies |= zip(pending_files, read_job_json(store, job, "latency.json"), strict=True)
        pending_files = [file for file in pending_files if is_stored and is_noisy(latencies[file])]
    return {name: {**latencies[file], "host": host} for name, file in files.items()}
