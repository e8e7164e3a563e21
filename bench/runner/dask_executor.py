"""An Executor on a Dask cluster.

Small artifacts are transferred through the driver. Large ones stay in the workers' caches.
"""

import logging
import threading
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import Any

from bench.errors import BadInputError, format_missing_extra
from bench.files import get_storage_directory
from bench.runner import dask_worker
from bench.runner.machine import Machine
from bench.runner.pool import WorkerDiedError, WorkerError
from bench.runner.store import JobStore
from bench.stages.decoding import DecodeJob
from bench.stages.job import Job
from bench.stages.latency import LatencyJob

log = logging.getLogger("bench")
CONNECT_TIMEOUT_SECONDS, WORKER_WAIT_TIMEOUT_SECONDS = 10, 120
MAX_SLOTS = 512


class DaskExecutor(Executor):
    """Accepts only calls of `run_job`, and writes each job's outputs to the driver's store."""

    def __init__(self, address: str) -> None:
        """Raises `BadInputError` if Dask is missing, or `address` has no usable workers."""
        try:
            from distributed import Client
        except ImportError as error:
            message = format_missing_extra("--scheduler needs Dask", "cluster")
            raise BadInputError(message) from error
        try:
            self._client: Any = Client(  # type: ignore[no-untyped-call]
                address, timeout=CONNECT_TIMEOUT_SECONDS, set_as_default=False
            )
        except (OSError, ValueError, RuntimeError) as error:
            raise BadInputError(f"--scheduler {address}: cannot connect: {error}") from error
        self._thread_pool = ThreadPoolExecutor(MAX_SLOTS)
        self._archive_futures: dict[str, Any] = {}
        self._upload_lock = threading.Lock()
        try:
            self.machine = self._describe_workers(address)
        except BaseException:
            self.shutdown()
            raise

    def _describe_workers(self, address: str) -> Machine:
        """Combine the descriptions of all workers into one `Machine`."""
        if not self._client.nthreads():
            log.info("Waiting for a worker to join %s", address)
        try:
            self._client.wait_for_workers(1, WORKER_WAIT_TIMEOUT_SECONDS)
            machines: list[Machine] = list(
                self._client.run(dask_worker.get_worker_machine).values()
            )
        except (TimeoutError, ImportError) as error:
            message = f"--scheduler {address}: needs workers that have bench installed: {error}"
            raise BadInputError(message) from error
        if len(devices := sorted({machine.device for machine in machines})) > 1:
            raise BadInputError(
                f"--scheduler {address}: all workers must have the same device, "
                f"got {', '.join(devices)}"
            )
        processors = " and ".join(sorted({machine.processor for machine in machines}))
        bfloat16 = all(machine.bfloat16 for machine in machines)
        return replace(
            machines[0], processor=processors, core_count=self.count_slots(), bfloat16=bfloat16
        )

    def count_slots(self) -> int:
        """Return the current number of worker threads, which changes as workers join and leave."""
        return int(min(max(1, sum(self._client.nthreads().values())), MAX_SLOTS))

    @staticmethod
    def accepts_job(job: Job) -> bool:
        """Latency jobs run on the driver, as does decoding the synthetic clips in its cache."""
        is_synthetic = isinstance(job, DecodeJob) and _is_synthetic_clip(job.files[0][0].path)
        return not (is_synthetic or isinstance(job, LatencyJob))

    def iter_uploaded_inputs(self, job: Job) -> Iterator[Job]:
        """Yield the jobs whose outputs the driver must upload before a worker can run `job`."""
        for input_job in job.inputs:
            is_recomputed = input_job.has_large_output and self.accepts_job(input_job)
            yield from self.iter_uploaded_inputs(input_job) if is_recomputed else [input_job]

    def submit(self, fn: Callable[..., Any], /, *args: Any, **_: Any) -> Future[Any]:
        return self._thread_pool.submit(self._run_remote_job, *args)

    def _run_remote_job(self, store: JobStore, job: Job, _thread_count: int, force: bool) -> None:
        from distributed import KilledWorker

        input_archives = {
            input_job.key: self._upload_archive(store, input_job)
            for input_job in self.iter_uploaded_inputs(job)
        }
        future = self._submit_task(
            dask_worker.run_serialised_job, dask_worker.serialise_job(job), input_archives, force
        )
        try:
            archive, failure = future.result()
        except KilledWorker as error:
            raise WorkerDiedError("several Dask workers died while running the job") from error
        if failure:
            raise WorkerDiedError(*failure) if len(failure) == 1 else WorkerError(*failure)
        store.unpack_outputs(job, archive)

    def _upload_archive(self, store: JobStore, job: Job) -> Any:
        """Upload the outputs of `job` as a task, which Dask reschedules if its worker dies."""
        with self._upload_lock:
            if job.key not in self._archive_futures:
                self._archive_futures[job.key] = self._submit_task(bytes, store.pack_outputs(job))
            return self._archive_futures[job.key]

    def _submit_task(self, function: Callable[..., Any], *arguments: Any) -> Any:
        warnings.filterwarnings("ignore", "Sending large graph")
        return self._client.submit(function, *arguments, pure=False)

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """Running jobs continue to completion, and their outputs stay in the workers' caches."""
        self._client.close()
        self._thread_pool.shutdown(wait=False, cancel_futures=True)


def _is_synthetic_clip(path: Path) -> bool:
    return path.is_relative_to(get_storage_directory("cache") / "synthetic")
