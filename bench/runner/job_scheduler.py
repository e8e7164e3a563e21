"""Runs the jobs that are missing from the store, cheapest goal first.

A goal is a named list of jobs, such as those of one cell.
"""

import errno
import logging
import os
import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import dataclass
from heapq import heappop
from typing import Self

from bench.runner.dask_executor import DaskExecutor
from bench.runner.errors import RunError
from bench.runner.job_graph import JobGraph
from bench.runner.machine import Machine, build_worker_environment
from bench.runner.pool import WorkerDiedError, WorkerError, WorkerPool
from bench.runner.progress import JobProgress
from bench.runner.store import JobStore, run_job
from bench.stages.job import Job

log = logging.getLogger("bench")
_FATAL_ERRNOS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS, errno.EACCES)


@dataclass
class _ExecutorState:
    executor: WorkerPool | DaskExecutor
    running_count: int = 0


class JobScheduler:
    """Distributes jobs over one or two executors.

    Executor 0 is the local CPU pool. Executor 1, if present, is either a Dask cluster or the local
    GPU pool, which runs the training jobs.
    """

    def __init__(
        self,
        store: JobStore,
        machine: Machine,
        max_workers: int,
        dask_executor: DaskExecutor | None = None,
    ) -> None:
        self.store, self.dask_executor = store, dask_executor
        self.worker_count = machine.limit_worker_count(max_workers)
        self.thread_count = max(1, machine.core_count // self.worker_count)
        gpu_environments = [
            build_worker_environment(self.thread_count, index) for index in range(len(machine.gpus))
        ][:max_workers]
        cpu_worker_count = max(1, self.worker_count - len(gpu_environments))
        cpu_environments = [build_worker_environment(self.thread_count)] * cpu_worker_count
        environment_groups = (
            [cpu_environments]
            if dask_executor
            else [group for group in (cpu_environments, gpu_environments) if group]
        )
        self.pools = list(map(WorkerPool, environment_groups))
        self.executor_states = [
            *map(_ExecutorState, self.pools),
            *([_ExecutorState(dask_executor)] if dask_executor else []),
        ]
        if dask_executor:
            self.worker_count = dask_executor.machine.core_count

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for pool in self.pools:
            pool.shutdown()

    def get_executor_index(self, job: Job) -> int:
        offloaded = self.dask_executor.accepts_job(job) if self.dask_executor else job.is_training
        return len(self.executor_states) - 1 if offloaded else 0

    def get_dependencies(self, job: Job) -> list[Job]:
        """Return the jobs whose outputs must be in `self.store` before `job` can start."""
        if self.dask_executor and self.get_executor_index(job):
            return list(self.dask_executor.iter_uploaded_inputs(job))
        return job.inputs

    def run_jobs(self, title: str, jobs: Sequence[Job]) -> None:
        """Run `jobs` as a single goal. Raises `RunError` if any of them fails."""
        for _, error in self.run_goals(title, {title: jobs}):
            if error:
                raise RunError(f"{title} failed: {error}")

    def run_goals(
        self,
        title: str,
        goals: Mapping[str, Sequence[Job]],
        fresh: bool = False,
        on_wait: Callable[[], None] = lambda: None,
    ) -> Iterator[tuple[str, str | None]]:
        """Yield `(goal name, error message or None)` as each goal finishes.

        `fresh` reruns training jobs and their dependents even if they are cached. `on_wait` is
        called about once a second while jobs are running. A job whose worker dies is retried once.
        Raises `OSError` if the store is full or not writable.
        """
        graph = JobGraph(self.store, goals, fresh, self.get_executor_index, self.get_dependencies)
        yield from ((goal, None) for goal in goals if goal not in graph.pending_goals)
        running_jobs: dict[Future[None], Job] = {}
        crash_counts: Counter[str] = Counter()
        with JobProgress(title, graph.jobs.values(), self.worker_count) as progress:
            finished_goals: list[tuple[str, str | None]] = []
            while graph.pending_goals or finished_goals:
                for executor_index, ready_queue in graph.ready_queues.items():
                    state = self.executor_states[executor_index]
                    while ready_queue and state.running_count < state.executor.count_slots():
                        job = graph.jobs[heappop(ready_queue)[1]]
                        if not graph.is_required(job):
                            progress.mark_cancelled(job)
                            continue
                        arguments = self.store, job, self.thread_count, job.key in graph.forced_keys
                        running_jobs[state.executor.submit(run_job, *arguments)] = job
                        state.running_count += 1
                        progress.mark_started(job)
                # Yield after submitting, so that workers run while the caller builds its rows.
                yield from finished_goals
                finished_goals = []
                if not graph.pending_goals:
                    break
                on_wait()
                for future in wait(running_jobs, 1, FIRST_COMPLETED).done:
                    job, error = running_jobs.pop(future), future.exception()
                    self.executor_states[self.get_executor_index(job)].running_count -= 1
                    progress.mark_finished(job)
                    crash_counts[job.key] += isinstance(error, WorkerDiedError)
                    if error is None:
                        finished_goals += graph.mark_completed(job)
                    elif isinstance(error, WorkerDiedError) and crash_counts[job.key] == 1:
                        log.warning("Retrying the %s job: %s", job.stage, error)
                        graph.enqueue_job(job)
                    else:
                        finished_goals += graph.mark_failed(job, self._format_failure(job, error))
                        for cancelled_job in graph.list_unrequired_jobs():
                            progress.mark_cancelled(cancelled_job)
                progress.update_display()
        # Wait for running jobs of failed goals, so that they do not overlap with the next call.
        for future, job in running_jobs.items():
            future.exception()
            self.executor_states[self.get_executor_index(job)].running_count -= 1

    def _format_failure(self, job: Job, error: BaseException) -> str:
        """Return the error message for the goals of `job`, or raise if `error` is fatal."""
        if isinstance(error, WorkerDiedError):
            return f"{job.stage}: {error}"
        if not isinstance(error, WorkerError):
            raise error
        log.debug("%s", error.traceback_text)
        if error.errno and error.errno in _FATAL_ERRNOS:
            raise OSError(error.errno, os.strerror(error.errno), str(self.store.root))
        if error.type_name in ("MemoryError", "_ArrayMemoryError", "ResourceExhaustedError"):
            return f"{job.stage}: out of memory"
        message = " ".join(re.sub(r"\x1b\[\d+m", "", str(error)).split())
        message = message.replace(str(self.store.root), "the cache")[:300]
        omit_type = error.type_name in ("FloatingPointError", "BadInputError")
        return f"{job.stage}: {message if omit_type else f'{error.type_name}: {message}'}"
