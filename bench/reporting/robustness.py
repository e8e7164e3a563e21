"""Report blocks on test conditions, calibration and the rejection of unknown sounds."""

from collections.abc import Iterator
from typing import Any

from bench.metrics.registry import METRICS
from bench.reporting.document import (
    Block,
    Chart,
    ChartGroup,
    Heading,
    Paragraph,
    TableCell,
    create_percent_cell,
)
from bench.reporting.tables import build_metric_cells, build_record_table
from bench.results.comparison import RowComparison

MAX_PLOTTED_ROWS = 6


def build_robustness_blocks(comparison: RowComparison) -> Iterator[Block]:
    yield from build_condition_blocks(comparison)
    yield from _build_score_blocks(comparison, _get_study_details(comparison))


def _get_study_details(comparison: RowComparison) -> dict[str, dict[str, Any]]:
    return {
        row.id: details.study
        for row in comparison.ranked_rows
        if (details := comparison.results.details.get(row.id))
    }


def build_condition_blocks(comparison: RowComparison) -> Iterator[Block]:
    details_by_id, metric = _get_study_details(comparison), METRICS[comparison.task.default_metric]
    records: list[dict[str, str | TableCell]] = [
        {
            "Row": row.id,
            "Clean": create_percent_cell(row.metrics.get(metric.name)),
            # The trailing space keeps a condition's name distinct from the other headers.
            **{f"{name} ": create_percent_cell(value) for name, value in scores.items()},
            **build_metric_cells(row, f"robust_{metric.name}", f"worst_{metric.name}"),
        }
        for row in comparison.ranked_rows
        if (scores := details_by_id.get(row.id, {}).get("conditions"))
    ]
    if records:
        yield Heading(2, "Other rooms and phones")
        yield Paragraph(
            f"The {metric.label} of the same files on the same test audio under each condition. "
            "Robust is the mean of the conditions, and worst their minimum."
        )
        yield build_record_table(records)


def _build_score_blocks(
    comparison: RowComparison, details_by_id: dict[str, dict[str, Any]]
) -> Iterator[Block]:
    rows = [row for row in comparison.ranked_rows if "scores" in details_by_id.get(row.id, {})]
    if not rows:
        return
    yield Heading(2, "Scores and unknown sounds")
    yield Paragraph(
        "Measured on single windows, as an app sees them. A window is accepted if its top score "
        "reaches the default threshold of its fold's file. The calibration error is the mean gap "
        "between the top score and how often that class is correct."
    )
    names = (
        *("default_threshold", "calibration_error"),
        *("known_accepted", "known_accepted_correct", "unknown_accepted"),
    )
    yield build_record_table([{"Row": row.id, **build_metric_cells(row, *names)} for row in rows])
    reliability_lines: list[dict[str, Any]] = []
    acceptance_lines: list[dict[str, Any]] = []
    for row in rows[:MAX_PLOTTED_ROWS]:
        curves = details_by_id[row.id]["scores"]
        reliability_lines.append(
            {"name": row.id, "x": _scale_to_percent(curves["confidence"]), "y": curves["accuracy"]}
        )
        acceptance_lines += [
            {
                "name": f"{kind}: {row.id}",
                "x": _scale_to_percent(curves["thresholds"]),
                "y": curves[kind],
                "colour_key": row.id,
                "line_style": line_style,
            }
            for kind, line_style in (("known", "-"), ("unknown", "--"))
            if kind in curves
        ]
    ideal_line = {"name": "calibrated", "x": [0, 100], "y": [0, 1], "line_style": ":"}
    reliability_lines.append(ideal_line | {"hide_markers": True})
    yield ChartGroup(
        [
            Chart(
                "reliability diagram",
                "lines",
                {"lines": reliability_lines, "x_label": "top score, %", "y_label": "correct"},
            ),
            Chart(
                "windows accepted at each threshold",
                "lines",
                {"lines": acceptance_lines, "x_label": "threshold, %", "y_label": "accepted"},
            ),
        ]
    )
    if len(rows) > MAX_PLOTTED_ROWS:
        yield Paragraph(f"The charts show the best {MAX_PLOTTED_ROWS} of {len(rows)} rows.")


def _scale_to_percent(fractions: list[float]) -> list[float]:
    return [round(100 * fraction, 1) for fraction in fractions]
