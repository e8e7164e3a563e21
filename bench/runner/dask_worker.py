"""The Dask worker's side: runs a job in a bench worker process, against the local cache."""

import io
import os
import pickle
import platform
import threading
from collections.abc import Iterator, Mapping
from dataclasses import fields, is_dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any, Literal

from bench.errors import BadInputError
from bench.files import get_storage_directory
from bench.planning.dataset_shards import compute_content_digest
from bench.runner.machine import Machine, build_worker_environment, get_local_machine
from bench.runner.pool import WorkerDiedError, WorkerError, WorkerPool
from bench.runner.store import JobStore, run_job
from bench.stages.code_digest import compute_plugin_digest
from bench.stages.job import HashedFile, Job
from bench.stages.plugin import PluginCode
from bench.stages.training import TrainJob

_REMAPPED_DIRECTORY_KINDS: tuple[Literal["data", "weights"], ...] = ("data", "weights")
_pool_creation_lock = threading.Lock()


class _JobPickler(pickle.Pickler):
    """Pickles paths below the driver's data and weights directories as relative paths."""

    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.path_prefixes = {
            kind: f"{get_storage_directory(kind)}{os.sep}" for kind in _REMAPPED_DIRECTORY_KINDS
        }

    def persistent_id(self, value: Any) -> tuple[str, str] | None:
        for kind, prefix in self.path_prefixes.items() if isinstance(value, Path) else ():
            if str(value).startswith(prefix):
                return kind, str(value).removeprefix(prefix)
        return None


class _JobUnpickler(pickle.Unpickler):
    """Resolves those relative paths against the worker's data and weights directories."""

    def persistent_load(self, persistent_id: Any) -> Path:
        return get_storage_directory(persistent_id[0]) / str(persistent_id[1])


def serialise_job(job: Job) -> bytes:
    buffer = io.BytesIO()
    _JobPickler(buffer).dump(job)
    return buffer.getvalue()


def get_worker_machine() -> Machine:
    return get_local_machine()


@cache
def _get_worker_pool() -> WorkerPool:
    """Dask's thread count limits concurrency. A process starts only when all others are busy."""
    machine = get_local_machine()
    gpu_environments = [build_worker_environment(1, index) for index in range(len(machine.gpus))]
    return WorkerPool(
        gpu_environments
        or [build_worker_environment(1)] * machine.limit_worker_count(machine.core_count)
    )


def run_serialised_job(
    serialised_job: bytes, input_archives: Mapping[str, bytes], force: bool
) -> tuple[bytes, tuple[Any, ...]]:
    """Run a job and any missing input jobs. `input_archives` holds outputs by job key.

    Returns `(archive, ())` on success. On failure, the second item holds the constructor
    arguments of a `WorkerDiedError` (one) or a `WorkerError` (four).
    """
    store = JobStore(get_storage_directory("cache"))
    location, visited_keys = f"on {platform.node()}", set[str]()
    with _pool_creation_lock:
        pool = _get_worker_pool()

    def ensure_stored(job: Job, force: bool = False) -> None:
        if job.key in visited_keys:
            return
        visited_keys.add(job.key)
        if job.key in input_archives:
            store.unpack_outputs(job, input_archives[job.key])
        elif force or not store.has_outputs(job):
            _verify_job_environment(job)
            for input_job in job.inputs:
                ensure_stored(input_job)
            pool.submit(run_job, store, job, 1, force).result()

    try:
        job = _JobUnpickler(io.BytesIO(serialised_job)).load()
        ensure_stored(job, force)
        return store.pack_outputs(job), ()
    except WorkerDiedError as error:
        return b"", (f"{location}, {error}",)
    except WorkerError as error:
        return b"", (error.type_name, f"{location}: {error}", None, error.traceback_text)
    except (BadInputError, OSError, ImportError, AttributeError) as error:
        return b"", (BadInputError.__name__, f"{location}: {error}", None, "")


def _verify_job_environment(job: Job) -> None:
    """Raise `BadInputError` unless the code, libraries, device and files match `job.key`."""
    if replace(job).key != job.key:
        raise BadInputError("the version of bench or of a library differs from the driver's")
    if getattr(job, "device", get_worker_machine().device) != get_worker_machine().device:
        raise BadInputError(
            f"the device is {get_worker_machine().device}, which differs from the other workers'"
        )
    if (
        isinstance(job, TrainJob)
        and job.training_config.bfloat16
        and not get_worker_machine().bfloat16
    ):
        raise BadInputError("the processor does not support bfloat16, unlike the other workers'")
    training_inputs = (input_job for input_job in job.inputs if input_job.is_training)
    for file, local_digest in _iter_local_file_digests([job, *training_inputs]):
        if local_digest != file.digest:
            cause = "differs from the driver's" if file.path.exists() else "is missing"
            raise BadInputError(f"{file.path} {cause}")


def _iter_local_file_digests(jobs: list[Job]) -> Iterator[tuple[HashedFile, str]]:
    """Yield each file that `jobs` reference directly, with its digest on this machine."""
    stack: list[Any] = [getattr(job, field.name) for job in jobs for field in fields(job)]
    while stack:
        value = stack.pop()
        if isinstance(value, HashedFile):
            yield value, compute_content_digest(value.path)
        elif isinstance(value, PluginCode):
            # The job carries the plug-in's source, and verifies its data files when it builds it.
            if compute_plugin_digest(value.snapshot) != value.source_digest:
                raise BadInputError(
                    "the version of a library that the model's code imports differs from the "
                    "driver's"
                )
        elif isinstance(value, tuple):
            stack += value
        elif is_dataclass(value) and not isinstance(value, Job):
            stack += [getattr(value, field.name) for field in fields(value)]
