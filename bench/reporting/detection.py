"""The report sections of the detection and multi-label tasks."""

from collections.abc import Iterator, Mapping
from typing import Any

from bench.clock import format_clock_time
from bench.reporting.document import (
    Block,
    Chart,
    ChartGroup,
    CollapsibleSection,
    Heading,
    Paragraph,
    ReportTable,
    TableCell,
    create_number_cell,
    create_percent_cell,
)
from bench.reporting.ranking import create_ranking_section
from bench.reporting.robustness import build_condition_blocks
from bench.reporting.tables import MAX_COMPARED_ROWS, build_metric_cells, build_record_table
from bench.results.comparison import RowComparison
from bench.results.schema import Row, RowDetails

# The points of the curve that are also tabulated, in false alarms an hour.
TABULATED_TARGETS = (1, 5, 10)
MAX_CLASS_CURVES = 14
_DECODING_COLUMNS = {
    "Threshold": ("threshold", ".3f"),
    "Boundary": ("boundary_threshold", ".2f"),
    "Smoothing, s": ("smoothing_seconds", ".3g"),
    "Max gap, s": ("max_gap_seconds", ".3g"),
    "Min duration, s": ("min_duration_seconds", ".3g"),
}


def _list_detailed_rows(comparison: RowComparison) -> list[tuple[int, Row, RowDetails]]:
    details = comparison.results.details
    return [
        (rank, row, details[row.id])
        for rank, row in enumerate(comparison.ranked_rows, 1)
        if row.id in details and details[row.id].study
    ]


def _build_detection_blocks(comparison: RowComparison) -> Iterator[Block]:
    yield from build_condition_blocks(comparison)
    if not (entries := _list_detailed_rows(comparison)):
        return
    rank, row, details = entries[0]
    yield Heading(2, "Recall against false alarms")
    yield Paragraph(
        "Each point is a set of thresholds that was chosen on validation data for a false alarm "
        "rate, and then measured on the test recordings. Circles mark the exported operating point."
    )
    row_curves = [
        _create_curve(f"#{rank} {row.id}", details.study["curve"], row.metrics)
        for rank, row, details in entries[:MAX_COMPARED_ROWS]
    ]
    class_curves = [
        _create_curve(label, curve, details.classes[label].metrics)
        for label, curve in list(details.study["curve"]["classes"].items())[:MAX_CLASS_CURVES]
    ]
    yield ChartGroup(
        [
            Chart(
                f"Recall against false alarms an hour, {subject}", "operating", {"curves": curves}
            )
            for subject, curves in (("by row", row_curves), (f"by class in #{rank}", class_curves))
        ]
    )
    if (table := _build_target_table(entries)).rows:
        yield table
    yield Heading(2, f"Each class, in #{rank}")
    yield _build_class_table(row, details)
    yield Heading(2, "Recall by level")
    yield Paragraph(
        "The level is that of the recording during an event, over its background. Events that "
        "overlap another known sound for a quarter of their time are counted apart."
    )
    yield _build_level_table(entries[:MAX_COMPARED_ROWS])
    yield Heading(2, f"Events and detections, in #{rank}")
    yield from _build_error_blocks(details.study)
    for rank, row, details in entries[1:MAX_COMPARED_ROWS]:
        yield CollapsibleSection(
            f"The same for #{rank}, {row.id}", [*_build_error_blocks(details.study)]
        )


def _create_curve(name: str, curve: dict[str, Any], metrics: dict[str, float]) -> dict[str, Any]:
    return {
        "name": name,
        "rates": curve["false_alarms_per_hour"],
        "recalls": curve["recalls"],
        "operating_point": [metrics["false_alarms_per_hour"], metrics["event_recall"]],
    }


def _build_target_table(entries: list[tuple[int, Row, RowDetails]]) -> ReportTable:
    records = []
    for rank, row, details in entries:
        curve = details.study["curve"]
        cells: dict[str, str | TableCell] = {"#": create_number_cell(rank, ".0f"), "Row": row.id}
        for index, target in enumerate(curve["targets"] or ()):
            if target in TABULATED_TARGETS:
                rate = curve["false_alarms_per_hour"][index]
                cells[f"Recall, set for {target:g}/h"] = create_percent_cell(
                    curve["recalls"][index]
                )
                cells[f"Measured, for {target:g}/h"] = create_number_cell(rate, ".1f")
        records += [cells] * bool(curve["targets"])
    return build_record_table(records)


def build_decoding_cells(row: Row, settings: Mapping[str, float]) -> dict[str, TableCell]:
    """Return the cells of one class's `settings`. Only a detector has more than a threshold."""
    column_count = None if row.task_spec.target_type == "events" else 1
    return {
        header: create_number_cell(settings[key], number_format)
        for header, (key, number_format) in list(_DECODING_COLUMNS.items())[:column_count]
    }


def _build_class_table(row: Row, details: RowDetails) -> ReportTable:
    """Tabulate each class's metrics, and its settings in the row's `.tflite` file."""
    names = [spec.name for spec in row.task_spec.metrics if spec.per_class]
    return build_record_table(
        [
            {
                "Class": label,
                **build_metric_cells(details.classes[label], *names),
                **build_decoding_cells(row, settings),
            }
            for label, settings in details.study["decoding"]["classes"].items()
        ]
    )


def _build_level_table(entries: list[tuple[int, Row, RowDetails]]) -> ReportTable:
    levels = entries[0][2].study["levels"]
    edges = levels["edges_db"]
    names = [
        f"under {edges[0]}",
        *map("{} to {}".format, edges, edges[1:], strict=False),
        f"over {edges[-1]}",
        "with another sound",
    ]

    def create_recall_cell(row_levels: dict[str, list[int]], index: int) -> TableCell:
        count = row_levels["events"][index]
        return create_percent_cell(row_levels["found"][index] / count if count else None)

    return build_record_table(
        [
            {
                "Level, dB": TableCell(name, index),
                "Events": create_number_cell(levels["events"][index], ",.0f"),
                **{
                    f"#{rank}": create_recall_cell(d.study["levels"], index)
                    for rank, _, d in entries
                },
            }
            for index, name in enumerate(names)
            if levels["events"][index]
        ]
    )


def _build_error_blocks(study: dict[str, Any]) -> Iterator[Block]:
    timeline = study["timeline"]
    yield ChartGroup(
        [Chart(f"Events and detections in {timeline['recording']}", "events", timeline)]
    )
    for key, title in (
        ("misses", "Loudest misses"),
        ("false_alarms", "Most confident false alarms"),
    ):
        if study[key]:
            yield Heading(4, title)
            yield build_record_table(
                [
                    {
                        "Recording": error["recording"],
                        "Start": TableCell(format_clock_time(error["start"]), error["start"]),
                        "Seconds": create_number_cell(error["end"] - error["start"], ".1f"),
                        "Class": error["label"],
                        "Score": create_number_cell(error["score"], ".2f"),
                        "Level, dB": create_number_cell(error.get("rise_db"), ".0f"),
                        "Sounding then": ", ".join(error["sounds"]),
                    }
                    for error in study[key]
                ]
            )


def _build_multilabel_blocks(comparison: RowComparison) -> Iterator[Block]:
    yield from build_condition_blocks(comparison)
    for rank, row, details in _list_detailed_rows(comparison)[:1]:
        yield Heading(2, f"Each class, in #{rank}")
        yield _build_class_table(row, details)


_PROTOCOL = (
    "Scores are those of the exported .tflite, run in LiteRT on the test {}. Each fold's "
    "thresholds{} are chosen on held-out parts of its training data. Metrics are means over classes"
)
DETECTION_SECTION = create_ranking_section(
    protocol=_PROTOCOL.format("recordings", " and post-processing")
    + ", but false alarms an hour are their sum. Events are matched by the intersection criterion.",
    caption="event F1",
    build_extra_blocks=_build_detection_blocks,
)
MULTILABEL_SECTION = create_ranking_section(
    protocol=_PROTOCOL.format("clips", "") + ".",
    caption="mean average precision",
    build_extra_blocks=_build_multilabel_blocks,
)
