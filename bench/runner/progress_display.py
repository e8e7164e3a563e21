"""Shows progress on standard error."""

import logging
import sys
import time
from typing import Any, Self

from bench.clock import format_clock_time

log = logging.getLogger("bench")
LOG_INTERVAL_SECONDS = 30


class ProgressDisplay:
    """Draws a progress bar on a terminal, and otherwise logs every `LOG_INTERVAL_SECONDS`."""

    def __init__(self, title: str, *, has_bar: bool = True) -> None:
        self.title, self.has_bar = title, has_bar
        self.start_time = self.last_log_time = time.monotonic()
        self.bar: Any = None

    def __enter__(self) -> Self:
        if self.has_bar and sys.stderr.isatty() and log.isEnabledFor(logging.INFO):
            from rich import progress
            from rich.console import Console

            columns = progress.BarColumn(), progress.TextColumn("{task.description}", markup=False)
            self.bar = progress.Progress(*columns, console=Console(stderr=True), transient=True)
            self.bar.add_task(self.title, total=1)
            self.bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self.bar:
            self.bar.stop()
            self.bar = None

    def show_status(self, finished_text: str, remaining_seconds: float | None) -> None:
        now = time.monotonic()
        elapsed_seconds = now - self.start_time
        line = (
            f"{self.title}: {finished_text} in "
            f"{format_clock_time(elapsed_seconds, omit_zero_hours=True)}"
        )
        fraction = 0.0
        if remaining_seconds is not None:
            line += f", about {format_clock_time(remaining_seconds, omit_zero_hours=True)} left"
            fraction = elapsed_seconds / (elapsed_seconds + remaining_seconds + 1e-9)
        if self.bar:
            self.bar.update(self.bar.task_ids[0], description=line, completed=fraction)
        elif now - self.last_log_time >= LOG_INTERVAL_SECONDS:
            self.last_log_time = now
            log.info("%s", line)


class AudioProgress(ProgressDisplay):
    """Counts seconds of audio. `total_seconds` is an estimate, or 0 if it is unknown."""

    def __init__(self, title: str, total_seconds: float) -> None:
        super().__init__(title)
        self.total_seconds, self.finished_seconds = total_seconds, 0.0

    def add_seconds(self, seconds: float) -> None:
        self.finished_seconds += seconds
        text, remaining_seconds = format_clock_time(self.finished_seconds), None
        if 0 < self.finished_seconds <= self.total_seconds:
            text += f" of {format_clock_time(self.total_seconds)}"
            elapsed_seconds = time.monotonic() - self.start_time
            remaining_seconds = elapsed_seconds * (self.total_seconds / self.finished_seconds - 1)
        self.show_status(text, remaining_seconds)
