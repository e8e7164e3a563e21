"""The interface of a task's part of the report."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pkgutil import resolve_name

from bench.reporting.document import Block, ReportTable
from bench.results.comparison import RowComparison
from bench.suite.task_registry import TASKS


@dataclass(frozen=True, kw_only=True)
class ReportSection:
    """Each function receives the rows of one dataset, split and task. None may have finished."""

    # How the rows were measured.
    protocol: str
    # The blocks for the terminal.
    build_summary: Callable[[RowComparison], Iterable[Block]]
    # The blocks for the page, between the caveats and the details of each row.
    build_body: Callable[[RowComparison], Iterable[Block]]
    # The table for `--latex`, and the subject in its caption.
    build_table: Callable[[RowComparison], ReportTable]
    caption: str


def get_report_section(task: str) -> ReportSection:
    section: ReportSection = resolve_name(TASKS[task].report)
    return section
