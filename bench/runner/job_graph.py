"""The dependency graph of the jobs that are not yet in the store."""

import heapq
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence

from bench.runner.store import JobStore
from bench.stages.job import Job


class JobGraph:
    """The missing jobs, their unfinished dependencies, and the goals that require each of them.

    `ready_queues` maps an executor index to a heap of `(priority, job key)`.
    """

    def __init__(
        self,
        store: JobStore,
        goals: Mapping[str, Sequence[Job]],
        fresh: bool,
        get_executor_index: Callable[[Job], int],
        get_dependencies: Callable[[Job], list[Job]],
    ) -> None:
        self.store, self.fresh = store, fresh
        self.get_executor_index, self.get_dependencies = get_executor_index, get_dependencies
        self.forced_keys: set[str] = set()
        self._is_missing: dict[str, bool] = {}
        jobs_by_goal = {goal: self._collect_required_jobs(jobs) for goal, jobs in goals.items()}
        self.pending_goals = {goal: set(jobs) for goal, jobs in jobs_by_goal.items() if jobs}
        self.jobs: dict[str, Job] = {}
        self.goals_by_key: dict[str, list[str]] = {}
        for goal in _sort_goals_by_cost(jobs_by_goal):
            self.jobs |= jobs_by_goal[goal]
            for key in jobs_by_goal[goal]:
                self.goals_by_key.setdefault(key, []).append(goal)
        self.priorities = {key: priority for priority, key in enumerate(self.jobs)}
        self.pending_dependencies = {
            key: {
                dependency.key
                for dependency in get_dependencies(job)
                if dependency.key in self.jobs
            }
            for key, job in self.jobs.items()
        }
        self.dependents: dict[str, list[Job]] = {key: [] for key in self.jobs}
        self.ready_queues: dict[int, list[tuple[int, str]]] = defaultdict(list)
        for key, job in self.jobs.items():
            for dependency_key in self.pending_dependencies[key]:
                self.dependents[dependency_key].append(job)
            if not self.pending_dependencies[key]:
                self.enqueue_job(job)

    def _filter_missing_jobs(self, jobs: Sequence[Job]) -> list[Job]:
        unchecked_jobs = {job.key: job for job in jobs if job.key not in self._is_missing}
        for key, job in list(unchecked_jobs.items()):
            if self.fresh and _depends_on_training(job):
                self.forced_keys.add(key)
                self._is_missing[key] = True
                del unchecked_jobs[key]
        stored_flags = self.store.has_each(list(unchecked_jobs.values()))
        self._is_missing |= {
            key: not is_stored for key, is_stored in zip(unchecked_jobs, stored_flags, strict=True)
        }
        return [job for job in jobs if self._is_missing[job.key]]

    def _collect_required_jobs(self, jobs: Sequence[Job]) -> dict[str, Job]:
        """Return the missing jobs in topological order. The traversal stops at stored jobs."""
        required_jobs: dict[str, Job] = {}

        def visit_jobs(requested_jobs: Sequence[Job]) -> None:
            for job in self._filter_missing_jobs(requested_jobs):
                if job.key not in required_jobs:
                    visit_jobs(self.get_dependencies(job))
                    required_jobs[job.key] = job

        visit_jobs(jobs)
        return required_jobs

    def enqueue_job(self, job: Job) -> None:
        ready_queue = self.ready_queues[self.get_executor_index(job)]
        heapq.heappush(ready_queue, (self.priorities[job.key], job.key))

    def is_required(self, job: Job) -> bool:
        return any(goal in self.pending_goals for goal in self.goals_by_key[job.key])

    def list_unrequired_jobs(self) -> list[Job]:
        return [job for job in self.jobs.values() if not self.is_required(job)]

    def mark_completed(self, job: Job) -> list[tuple[str, str | None]]:
        """Enqueue the jobs that `job` unblocks. Returns `(goal, None)` for each finished goal."""
        for dependent in self.dependents[job.key]:
            self.pending_dependencies[dependent.key].discard(job.key)
            if not self.pending_dependencies[dependent.key]:
                self.enqueue_job(dependent)
        goals = [goal for goal in self.goals_by_key[job.key] if goal in self.pending_goals]
        for goal in goals:
            self.pending_goals[goal].discard(job.key)
        return self._close_goals([goal for goal in goals if not self.pending_goals[goal]], None)

    def mark_failed(self, job: Job, error: str) -> list[tuple[str, str | None]]:
        """Close every pending goal that requires `job`. Returns `(goal, error)` for each."""
        goals = [goal for goal in self.goals_by_key[job.key] if goal in self.pending_goals]
        return self._close_goals(goals, error)

    def _close_goals(self, goals: list[str], error: str | None) -> list[tuple[str, str | None]]:
        for goal in goals:
            del self.pending_goals[goal]
        return [(goal, error) for goal in goals]


def _depends_on_training(job: Job) -> bool:
    return job.is_training or any(map(_depends_on_training, job.inputs))


def _sort_goals_by_cost(jobs_by_goal: Mapping[str, Mapping[str, Job]]) -> list[str]:
    return sorted(
        jobs_by_goal,
        key=lambda goal: sum(job.estimated_seconds for job in jobs_by_goal[goal].values()),
    )
