"""Decodes datasets and detects duplicate clips, in parallel."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from bench.data.audit import DatasetScan
from bench.files import get_storage_directory
from bench.planning.dataset_shards import ShardedDataset, read_dataset_scan
from bench.planning.finished_files import JobRunner
from bench.runner.job_scheduler import JobScheduler
from bench.runner.machine import get_local_machine
from bench.runner.store import JobStore
from bench.stages.job import Job


@contextmanager
def open_job_runner(max_workers: int | None) -> Iterator[JobRunner]:
    """Yield a function that runs jobs on one pool. `max_workers` defaults to the core count."""
    store, machine = JobStore(get_storage_directory("cache")), get_local_machine()
    with JobScheduler(store, machine, max_workers or machine.core_count) as scheduler:

        def run_jobs(jobs: Sequence[Job]) -> list[Path]:
            scheduler.run_jobs("Reading the clips", jobs)
            return list(map(store.get_directory, jobs))

        yield run_jobs


def scan_datasets(datasets: Sequence[ShardedDataset], max_workers: int | None) -> list[DatasetScan]:
    with open_job_runner(max_workers) as run_jobs:
        return list(map(read_dataset_scan, run_jobs([dataset.scan_job for dataset in datasets])))
