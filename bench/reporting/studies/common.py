"""Row grouping and tables used by all study reports."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from bench.metrics.registry import METRICS
from bench.reporting.budget_summary import build_budget_blocks
from bench.reporting.document import Block, Heading, Paragraph, ReportTable, TableCell
from bench.reporting.section import ReportSection
from bench.reporting.tables import build_estimate_cells, build_results_table, get_row_anchor
from bench.results.comparison import RowComparison, format_model_name
from bench.results.schema import Row
from bench.suite.schema import AXES
from bench.suite.settings import format_setting_value

CellsByHeader = Mapping[str, str | TableCell]
LABEL_TUNED_NOTE = "tuned with labels"


def group_into_series(rows: list[Row], *series_axes: str) -> dict[str, list[Row]]:
    """Group the rows that differ only in `series_axes`.

    Each key is the model's name, followed by the axis values that distinguish the group.
    """
    excluded_axes = (
        "dataset",
        "split",
        "model",
        "init",
        "head",
        "frontend",
        "precision",
        *series_axes,
    )
    varying_axes = [axis for axis in AXES if len({row.axes[axis] for row in rows} - {None}) > 1]
    # These axes default per model, so the name includes them only if they vary within a model.
    within_model_axes = [
        axis
        for axis in ("head", "frontend", "precision")
        if axis not in series_axes and _has_variation_within_model(rows, axis)
    ]
    rows_by_series: dict[str, list[Row]] = {}
    for row in rows:
        name_axes = [
            axis
            for axis in varying_axes
            if (axis not in excluded_axes or axis in within_model_axes)
            and row.axes[axis] is not None
        ]
        name_parts = [
            f"{axis} {format_setting_value(value)}"
            if isinstance(value := row.axes[axis], int | float)
            else value
            for axis in name_axes
        ]
        duplicate_suffix = row.id.removeprefix(row.cell_id).lstrip("~")
        rows_by_series.setdefault(
            ", ".join(filter(None, [format_model_name(row), *name_parts, duplicate_suffix])), []
        ).append(row)
    return rows_by_series


def _has_variation_within_model(rows: list[Row], axis: str) -> bool:
    return len({(row.model, row.axes[axis]) for row in rows if row.axes[axis]}) > len(
        {row.model for row in rows if row.axes[axis]}
    )


def get_study_details(comparison: RowComparison, row: Row) -> dict[str, Any]:
    details = comparison.results.details.get(row.id)
    return details.study if details else {}


def build_accuracy_cells(comparison: RowComparison, row: Row, header: str = "") -> CellsByHeader:
    return build_estimate_cells(comparison, row, METRICS["accuracy"], header)


def describe_difference(comparison: RowComparison, row: Row, reference: Row) -> str:
    """Format the ranking metric of `row` minus that of `reference`, with its paired interval."""
    metric = comparison.metric
    difference = metric.format_difference(
        comparison.get_score(row) - comparison.get_score(reference)
    )
    interval = metric.format_difference_interval(
        comparison.compute_difference_interval([(row, reference)])
    )
    return f"{difference}{metric.difference_unit} (95% interval {interval})"


def create_study_section(
    *,
    protocol: str,
    caption: str,
    build_findings: Callable[[RowComparison], Iterable[Block]],
    build_columns: Callable[[RowComparison], Mapping[str, CellsByHeader]],
    build_plots: Callable[[RowComparison], Iterable[Block]],
) -> ReportSection:
    """`build_columns` returns the cells of each finished row by its id, in display order.

    `build_findings` and `build_plots` are called only if a row has finished.
    """

    def build_table(comparison: RowComparison) -> ReportTable:
        row_by_id = {row.id: row for row in comparison.rows}
        records = [
            _build_record(comparison, row_by_id[row_id], cells)
            for row_id, cells in build_columns(comparison).items()
        ]
        return build_results_table(records, comparison.all_rows)

    def build_leaderboard(comparison: RowComparison) -> Iterator[Block]:
        yield build_table(comparison)
        if any(row.saw_labels for row in comparison.rows):
            yield Paragraph(
                "Its encoder was trained with the labels of other clips, and it is scored only on "
                "clips that it never saw.",
                f"{LABEL_TUNED_NOTE.capitalize()}:",
            )

    def build_summary(comparison: RowComparison) -> Iterator[Block]:
        yield from build_leaderboard(comparison)
        yield from build_findings(comparison) if comparison.rows else ()

    def build_body(comparison: RowComparison) -> Iterator[Block]:
        if comparison.rows:
            yield Heading(2, "Findings")
            yield from build_findings(comparison)
        yield Heading(2, "Leaderboard")
        yield from build_leaderboard(comparison)
        yield from build_budget_blocks(comparison.results)
        yield from build_plots(comparison) if comparison.rows else ()

    return ReportSection(
        protocol=protocol,
        build_summary=build_summary,
        build_body=build_body,
        build_table=build_table,
        caption=caption,
    )


def _build_record(
    comparison: RowComparison, row: Row, cells: CellsByHeader
) -> dict[str, str | TableCell]:
    """Add the row's link and notes to `cells`, and the ranking metric if they lack it."""
    metric = comparison.metric
    record = {"Row": TableCell(row.id, target_anchor=get_row_anchor(row)), **cells}
    if metric.name != comparison.task.default_metric and metric.header not in cells:
        record |= {
            header if header == metric.header else f"{metric.header}, {header}": cell
            for header, cell in build_estimate_cells(comparison, row, metric).items()
        }
    notes = {LABEL_TUNED_NOTE: row.saw_labels, "over budget": row.id in comparison.over_budget_ids}
    return record | {"Notes": ", ".join(note for note, applies in notes.items() if applies)}
