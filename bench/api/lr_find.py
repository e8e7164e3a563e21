from dataclasses import dataclass
from pathlib import Path

from bench.api.options import KeyValueOptions, open_session
from bench.errors import BadInputError
from bench.files import expand_user_path
from bench.reporting.lr_range_plot import plot_lr_range_tests
from bench.reporting.plot_file import PlotFile
from bench.results.directory_layout import sanitise_file_name
from bench.results.lr_bounds import RangeTestResult
from bench.runner.lr_range_test import run_lr_range_tests
from bench.suite.task_registry import TASKS

MAX_CELLS = 24
MIN_STEPS, MAX_STEPS = 20, 2000


@dataclass(frozen=True)
class LrFindResult:
    # Keyed by row ID.
    range_tests: dict[str, RangeTestResult]
    plot_path: Path


def lr_find(
    suite: str | Path,
    *,
    only: KeyValueOptions = (),
    set: KeyValueOptions = (),
    steps: int = 100,
    plot: str | Path | None = None,
    jobs: int | None = None,
) -> LrFindResult:
    """Run a learning rate range test on each selected cell, plot its loss, and suggest bounds.

    The learning rate increases over `steps` training steps.
    """
    session = open_session(suite, only, set, jobs)
    task_names = [name for name, spec in TASKS.items() if spec.supports_lr_find]
    if session.suite_file.suite.task not in task_names:
        raise BadInputError(
            f"{suite}: the range test requires task {' or '.join(task_names)}, "
            f"got {session.suite_file.suite.task}"
        )
    if len(session.cells) > MAX_CELLS:
        raise BadInputError(
            f"{suite}: {len(session.cells)} cells match. Choose up to {MAX_CELLS} with --only."
        )
    if not MIN_STEPS <= steps <= MAX_STEPS:
        raise BadInputError(f"--steps must be in the range [{MIN_STEPS}, {MAX_STEPS}], got {steps}")
    plot_path = expand_user_path(
        plot or Path("reports", sanitise_file_name(session.suite_file.suite.name), "lr-find.png")
    )
    plot_file = PlotFile(plot_path)
    range_tests = run_lr_range_tests(session, steps)
    plot_lr_range_tests(range_tests, plot_file)
    return LrFindResult(range_tests, plot_path)
