"""Checks of a suite's rows against its budgets."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from bench.errors import format_unknown_name
from bench.metrics.spec import MetricSpec
from bench.results.results import Results
from bench.results.schema import Row
from bench.suite.schema import Budget, matches_filter

# Floating-point tolerance, so that a value equal to its limit passes.
EPSILON = 1e-9


@dataclass(frozen=True)
class GateCheck:
    row_id: str
    subject: str
    verdict: Literal["pass", "breach", "skipped"]
    measured: str
    limit: str = ""
    note: str = ""


def find_budget_errors(results: Results) -> Iterator[str]:
    """Yield a message for each budget, `where` value or class that matches nothing.

    `results` must be those of one suite.
    """
    cells = [*results.cells, *(row.axes for row in results.rows)] if results.budgets else []
    for budget in results.budgets:
        bound_cells = [cell for cell in cells if matches_filter(budget.where, cell)]
        filter_text = ", ".join(
            f"{axis}: {'/'.join(values)}" for axis, values in budget.where.items()
        )
        if not bound_cells:
            yield f"the budget for {{{filter_text}}} matches no row"
            continue
        for axis, queries in budget.where.items():
            for query in queries:
                if not any(matches_filter({axis: [query]}, cell) for cell in bound_cells):
                    yield f'in the budget for {{{filter_text}}}, {axis} "{query}" matches no row'
        rows = (row for row in results.rows if matches_filter(budget.where, row.axes))
        for data_digest in dict.fromkeys(row.data for row in rows):
            class_names = results.provenance.data[data_digest].classes
            if budget.label and budget.label.casefold() not in map(str.casefold, class_names):
                yield f"a budget names an {format_unknown_name('class', budget.label, class_names)}"


def check_missing_cells(results: Results) -> list[GateCheck]:
    """Return a breach for each cell that a budget binds and that has no row, in one suite."""
    row_ids = {row.cell_id for row in results.rows}
    return [
        GateCheck(cell["id"], "status", "breach", "missing", "ok", "a budget binds this cell")
        for cell in results.cells
        if cell["id"] not in row_ids
        # An external file's window and precision are known only once it has a row.
        and any(
            matches_filter(
                {
                    axis: values
                    for axis, values in budget.where.items()
                    if axis in cell or axis not in ("audio_length", "precision")
                },
                cell,
            )
            for budget in results.budgets
        )
    ]


def check_budgets(results: Results) -> list[GateCheck]:
    """Check each finished row against the budgets of its own suite."""
    return [
        _check_budget_limit(results, row, budget, metric, limit)
        for part in results.split_by_suite()
        for budget in part.budgets
        for row in part.rows
        if row.status == "ok" and matches_filter(budget.where, row.axes)
        for metric, limit in budget.limits.items()
    ]


def _check_budget_limit(
    results: Results, row: Row, budget: Budget, metric: MetricSpec, limit: float
) -> GateCheck:
    subject, values = metric.name, row.metrics
    if metric.per_class and budget.label is not None:
        scores_by_class = results.details[row.id].classes if row.id in results.details else {}
        scores = {label.casefold(): score.metrics for label, score in scores_by_class.items()}
        subject, values = f"{subject} of {budget.label}", scores.get(budget.label.casefold(), {})
    return check_limit(row.id, subject, metric, values.get(metric.name), limit)


def check_limit(
    row_id: str, subject: str, metric: MetricSpec, value: float | None, limit: float
) -> GateCheck:
    """Check that `value` is no worse than `limit`. A `value` of None is a breach."""
    is_within_limit = value is not None and metric.sign * (value - limit) >= -EPSILON
    bound = "at least" if metric.higher_is_better else "at most"
    return GateCheck(
        row_id,
        subject,
        "pass" if is_within_limit else "breach",
        metric.format_value(value, precise=True),
        f"{bound} {metric.format_value(limit, precise=True)}",
    )
