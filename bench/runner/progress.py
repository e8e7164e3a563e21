"""Reports the completed job count and the estimated remaining time on standard error."""

import time
from collections.abc import Iterable

from bench.runner.progress_display import ProgressDisplay
from bench.stages.job import Job


class JobProgress(ProgressDisplay):
    def __init__(self, title: str, jobs: Iterable[Job], worker_count: int) -> None:
        self.worker_count = worker_count
        self.pending_estimates = {job.key: job.estimated_seconds for job in jobs}
        # The estimated seconds and the start time, by job key.
        self.running_jobs: dict[str, tuple[float, float]] = {}
        self.job_count = len(self.pending_estimates)
        # Estimates are scaled by actual / estimated time of the finished jobs, with a 20 s prior.
        self.estimated_seconds = self.actual_seconds = 20.0
        super().__init__(title, has_bar=self.job_count > 0)

    def mark_started(self, job: Job) -> None:
        self.pending_estimates.pop(job.key, None)
        self.running_jobs[job.key] = job.estimated_seconds, time.monotonic()

    def mark_finished(self, job: Job) -> None:
        estimated_seconds, start_time = self.running_jobs.pop(job.key)
        self.estimated_seconds += estimated_seconds
        self.actual_seconds += time.monotonic() - start_time

    def mark_cancelled(self, job: Job) -> None:
        self.pending_estimates.pop(job.key, None)

    def estimate_remaining_seconds(self) -> float:
        scale, now = self.actual_seconds / self.estimated_seconds, time.monotonic()
        running_seconds = [
            max(0.0, estimated_seconds * scale - (now - start_time))
            for estimated_seconds, start_time in self.running_jobs.values()
        ]
        total_seconds = scale * sum(self.pending_estimates.values()) + sum(running_seconds)
        return max([total_seconds / self.worker_count, *running_seconds])

    def update_display(self) -> None:
        finished_count = self.job_count - len(self.pending_estimates) - len(self.running_jobs)
        self.show_status(
            f"{finished_count} of {self.job_count} jobs", self.estimate_remaining_seconds()
        )
