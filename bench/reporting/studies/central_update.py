"""Report of a central update: accuracy on old and new classes, before and after it."""

from collections.abc import Iterator

from bench.reporting.document import (
    Block,
    BulletList,
    Chart,
    ChartGroup,
    Heading,
    Paragraph,
    create_number_cell,
    create_percent_cell,
)
from bench.reporting.studies.common import (
    CellsByHeader,
    build_accuracy_cells,
    create_study_section,
    get_study_details,
    group_into_series,
)
from bench.reporting.tables import build_metric_cells
from bench.results.comparison import RowComparison
from bench.results.schema import Row

PROTOCOL = (
    "Of each fold's training clips the server trains on two fifths and validates on one, all of "
    "the old classes. Participants send so many clips of every class from the rest, and every "
    "fifth joins the validation clips. The head is retrained with all classes weighing the same, "
    "and replaces the old one only if its mean recall on the validation clips is no lower. "
    '"After" is the head that is then in use. Embeddings can give away what was said or who was '
    "there: treat them as you would the audio."
)


def _group_update_curves(comparison: RowComparison) -> dict[str, list[Row]]:
    rows_by_series = group_into_series(comparison.rows, "clips_sent")
    return {
        name: sorted(rows, key=lambda row: row.clips_sent or 0)
        for name, rows in rows_by_series.items()
    }


def build_findings(comparison: RowComparison) -> Iterator[Block]:
    yield BulletList(
        [
            Paragraph(
                f'after {row.clips_sent} clips of each class, "{row.new_class}" goes from '
                f"{row.new_class_accuracy_before:.0%} to {row.new_class_accuracy:.1%}, and the old "
                f"classes from {row.old_class_accuracy_before:.1%} to {row.old_class_accuracy:.1%}"
                f". Validation accepted {row.accepted:.0%} of the updates.",
                f"{name}:",
            )
            for name, [*_, row] in _group_update_curves(comparison).items()
        ]
    )


def build_columns(comparison: RowComparison) -> dict[str, CellsByHeader]:
    return {
        row.id: {
            "Clips sent": create_number_cell(row.clips_sent, ".0f"),
            **build_metric_cells(
                row, *(spec.name for spec in comparison.task.metrics if spec.group == row.task)
            ),
            "New, if always accepted": create_percent_cell(
                retrained_metrics.get("new_class_accuracy")
            ),
            **build_accuracy_cells(comparison, row, "All, after"),
        }
        for rows in _group_update_curves(comparison).values()
        for row in rows
        for retrained_metrics in [get_study_details(comparison, row).get("retrained", {})]
    }


def build_plots(comparison: RowComparison) -> Iterator[Block]:
    def build_chart(metric: str, y_label: str) -> Chart:
        lines = [
            {
                "name": name,
                "x": [0, *(row.clips_sent for row in rows)],
                "y": [
                    getattr(rows[0], f"{metric}_before"),
                    *(getattr(row, metric) for row in rows),
                ],
            }
            for name, rows in _group_update_curves(comparison).items()
        ]
        return Chart(
            y_label,
            "lines",
            {"lines": lines, "x_label": "clips sent of each class", "y_label": y_label},
        )

    yield Heading(2, "By the clips that were sent")
    yield ChartGroup(
        [
            build_chart("new_class_accuracy", "accuracy on the new class"),
            build_chart("old_class_accuracy", "accuracy on the old classes"),
        ]
    )


SECTION = create_study_section(
    protocol=PROTOCOL,
    caption="accuracy before and after a central update",
    build_findings=build_findings,
    build_columns=build_columns,
    build_plots=build_plots,
)
