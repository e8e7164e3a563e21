"""Report of assisted labelling: propagated labels and head accuracy by the number of queries."""

from collections.abc import Iterator

import numpy as np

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
    describe_difference,
    get_study_details,
    group_into_series,
)
from bench.reporting.tables import build_metric_cells
from bench.results.comparison import RowComparison
from bench.results.schema import Row

PROTOCOL = (
    "The pool is each fold's training clips that reach the level, and their true labels stand in "
    "for the person. Each answer goes to its nearest neighbours by cosine. A linear head is "
    "trained on the answers and the labels gained, correct or not, and tested on the fold's test "
    "clips. Counts are means over folds and seeds, without the clips that were asked about."
)


def build_findings(comparison: RowComparison) -> Iterator[Block]:
    items = []
    for name, rows in group_into_series(comparison.rows, "method").items():
        row_by_method = {row.method: row for row in rows}
        text = "; ".join(
            f"{method} gives {row.labels_right:.1f} correct labels of {row.labels_gained:.1f}"
            for method, row in row_by_method.items()
        )
        if len(row_by_method) == 2:
            difference = describe_difference(
                comparison, row_by_method["centres"], row_by_method["random"]
            )
            text += f". With centres the head scores {difference}"
        items.append(Paragraph(f"{text}.", f"{name}:"))
    yield BulletList(items)


def build_columns(comparison: RowComparison) -> dict[str, CellsByHeader]:
    return {
        row.id: {
            "Pool": create_number_cell(study.get("pool"), ",.0f"),
            "Questions": create_number_cell(row.questions, ".0f"),
            **build_metric_cells(row, "labels_gained", "labels_right"),
            "Fraction correct": create_percent_cell(
                (row.labels_right or 0) / row.labels_gained if row.labels_gained else None
            ),
            **build_metric_cells(row, "classes_found"),
            **build_accuracy_cells(comparison, row, "Head's accuracy"),
            "With every label": create_percent_cell(study.get("all_labels_accuracy")),
        }
        for row in comparison.rows
        for study in [get_study_details(comparison, row)]
    }


def build_plots(comparison: RowComparison) -> Iterator[Block]:
    def compute_percentile_band(row: Row) -> list[float]:
        correct_counts = get_study_details(comparison, row).get("labels_right", [row.labels_right])
        return list(np.percentile(correct_counts, [10, 90]))

    correct_label_lines, accuracy_lines = [], []
    for name, rows in group_into_series(comparison.rows, "questions").items():
        rows = sorted(rows, key=lambda row: row.questions or 0)
        base_line = {
            "name": name,
            "x": [row.questions for row in rows],
            "line_style": "--" if rows[0].method == "random" else "-",
        }
        base_line["colour_key"] = name.replace(f", {rows[0].method}", "")
        correct_label_lines.append(
            base_line
            | {
                "y": [row.labels_right for row in rows],
                "band": list(map(compute_percentile_band, rows)),
            }
        )
        accuracy_lines.append(
            base_line
            | {"y": [row.accuracy for row in rows], "band": [row.accuracy_ci for row in rows]}
        )
    yield Heading(2, "What the questions give")
    yield ChartGroup(
        [
            Chart(
                f"{y_label} against questions",
                "lines",
                {"lines": lines, "x_label": "questions", "y_label": y_label, **extra_arguments},
            )
            for lines, y_label, extra_arguments in (
                (correct_label_lines, "correct labels gained", {"format_as_percent": False}),
                (accuracy_lines, "accuracy of the head", {}),
            )
        ]
    )
    yield Paragraph("The bands hold 80% of the trials, and the accuracy's 95% interval.")


SECTION = create_study_section(
    protocol=PROTOCOL,
    caption="assisted labelling",
    build_findings=build_findings,
    build_columns=build_columns,
    build_plots=build_plots,
)
