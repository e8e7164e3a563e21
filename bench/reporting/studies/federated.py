"""Report of federated learning by round, with centralised and local-only baselines."""

from collections.abc import Iterator
from typing import Any

from bench.metrics.registry import METRICS
from bench.reporting.document import (
    Block,
    BulletList,
    Chart,
    ChartGroup,
    CollapsibleSection,
    Heading,
    Paragraph,
    ReportTable,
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
    "Test clips are set aside before clips are partitioned. Accuracy is that of the exported "
    ".tflite after the last round. Curves and references are measured in Keras on the same test "
    "clips, and choose nothing. Centralised is trained on every clip that any client holds, and "
    "alone is the mean of the clients trained by themselves, both for as many epochs. The worst "
    "client is the lowest mean recall when the classes are weighed by one client's own mix. Batch "
    "norm's running statistics are averaged with the weights, and each client keeps its "
    "optimiser's state. Bytes are the weights in both directions, for one fold."
)
MAX_LISTED_CLIENTS = 60
_BALANCE_COMPARISONS = (("public", "none"), ("all_public", "none"), ("public", "all_public"))


def build_findings(comparison: RowComparison) -> Iterator[Block]:
    items = []
    for name, rows in group_into_series(comparison.rows, "balance").items():
        row_by_balance = {row.balance: row for row in rows}
        first_row = rows[0]
        centralised_difference = METRICS["accuracy"].format_difference(
            (first_row.accuracy or 0) - (first_row.centralised_accuracy or 0)
        )
        text = (
            f"with balance {first_row.balance}, {first_row.accuracy:.1%}: "
            f"{centralised_difference} points from centralised, "
            f"where clients alone reach {first_row.alone_accuracy:.1%}."
        )
        for balance, baseline in (
            pair for pair in _BALANCE_COMPARISONS if set(pair) <= set(row_by_balance)
        ):
            if row_by_balance[balance].key == row_by_balance[baseline].key:
                text += f" Balance {balance} gives each client the very clips that {baseline} does."
                continue
            difference = describe_difference(
                comparison, row_by_balance[balance], row_by_balance[baseline]
            )
            text += f" Balance {balance} against {baseline}: {difference}."
        items.append(Paragraph(text, f"{name}:"))
    yield BulletList(items)


def build_columns(comparison: RowComparison) -> dict[str, CellsByHeader]:
    return {
        row.id: {
            **build_accuracy_cells(comparison, row),
            **build_metric_cells(
                row, "centralised_accuracy", "alone_accuracy", "worst_client_accuracy"
            ),
            "Rounds to 95%": create_number_cell(row.rounds_to_95, ".0f")
            if row.rounds_to_95
            else "never",
            "MB sent": create_number_cell(row.bytes_sent, ",.1f", 1e6),
            "Left out": create_number_cell(row.left_out or None, ",.0f"),
            **build_metric_cells(row, "size_bytes", "latency_ms"),
        }
        for row in comparison.rows
    }


def build_plots(comparison: RowComparison) -> Iterator[Block]:
    yield Heading(2, "By round")
    for name, rows in group_into_series(comparison.rows, "balance").items():
        row_study_pairs = [
            (row, study) for row in rows if (study := get_study_details(comparison, row))
        ]
        yield Heading(3, name)
        yield ChartGroup(
            [_build_round_chart(row_study_pairs, metric) for metric in ("accuracy", "loss")]
        )
        class_names = comparison.results.provenance.data[rows[0].data].classes
        for row, study in row_study_pairs:
            yield CollapsibleSection(
                f"The clients of {row.id}, in its first fold",
                _build_client_blocks(study, class_names),
            )


def _build_round_chart(row_study_pairs: list[tuple[Row, dict[str, Any]]], metric: str) -> Chart:
    lines = []
    for row, study in row_study_pairs:
        history, balance_label = row.history or [], f"balance {row.balance}"
        base_line = {
            "x": [entry["round"] for entry in history],
            "colour_key": balance_label,
            "hide_markers": True,
        }
        lines += [
            base_line
            | {"name": f"{balance_label}: federated", "y": [entry[metric] for entry in history]},
            base_line
            | {
                "name": f"{balance_label}: centralised",
                "y": study["centralised"][metric],
                "line_style": "--",
            },
        ]
        if metric == "accuracy":
            local_only_accuracies = [row.alone_accuracy] * len(history)
            lines.append(
                base_line
                | {
                    "name": f"{balance_label}: alone, at the end",
                    "y": local_only_accuracies,
                    "line_style": ":",
                }
            )
    arguments = {
        "lines": lines,
        "x_label": "round",
        "y_label": f"test {metric}",
        "format_as_percent": metric == "accuracy",
    }
    return Chart(f"{metric} by round", "lines", arguments)


def _build_client_blocks(study: dict[str, Any], class_names: list[str]) -> list[Block]:
    clients = study["clients"]
    bar_arguments = {
        "bar_labels": clients["names"],
        "segment_labels": class_names,
        "counts": clients["held"],
    }
    client_columns = (
        *(clients[key] for key in ("names", "own", "held")),
        study["alone"],
        study["served"],
    )
    client_records = sorted(zip(*client_columns, strict=True), key=lambda record: record[-1] or 0)
    return [
        ChartGroup(
            [
                Chart(
                    "Each client's classes",
                    "stacked",
                    {**bar_arguments, "title": "classes by client"},
                )
            ]
        ),
        ReportTable(
            ["Client, the worst first", "Own clips", "Public", "Alone", "Federated, on its mix"],
            [
                [
                    name,
                    *(
                        create_number_cell(count, ",.0f")
                        for count in (sum(own_counts), sum(total_counts) - sum(own_counts))
                    ),
                    *map(create_percent_cell, scores),
                ]
                for name, own_counts, total_counts, *scores in client_records[:MAX_LISTED_CLIENTS]
            ],
        ),
    ]


SECTION = create_study_section(
    protocol=PROTOCOL,
    caption="federated learning",
    build_findings=build_findings,
    build_columns=build_columns,
    build_plots=build_plots,
)
