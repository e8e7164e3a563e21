"""The detail section of one row: folds, learning curves, class metrics and errors."""

from collections import Counter
from collections.abc import Iterator

import pandas as pd

from bench.files import compute_json_digest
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
)
from bench.reporting.tables import (
    build_metric_cells,
    build_record_table,
    format_cost_summary,
    get_row_anchor,
)
from bench.results.results import Results
from bench.results.schema import Row

MAX_LISTED_ERRORS = 10


def compute_audio_key(data_key: str, clip_name: str) -> str:
    return compute_json_digest([data_key, clip_name])[:12]


def select_most_confident_errors(predictions: pd.DataFrame) -> pd.DataFrame:
    """Return the `MAX_LISTED_ERRORS` most confident incorrect predictions, at most one per clip."""
    errors = predictions[predictions["label"] != predictions["predicted"]]
    sorted_errors = errors.sort_values("confidence", ascending=False, kind="stable")
    return sorted_errors.drop_duplicates("clip").head(MAX_LISTED_ERRORS)


def build_row_details(results: Results, row: Row, rank: int) -> CollapsibleSection:
    score_text = results.metric.format_value(row.metrics.get(results.metric.name))
    # Studies have their own plots.
    blocks = [
        block
        for block in _build_detail_blocks(results, row)
        if not (row.task_spec.is_study and isinstance(block, ChartGroup))
    ]
    return CollapsibleSection(f"{rank}. {row.id}: {score_text}", blocks, get_row_anchor(row))


def _build_detail_blocks(results: Results, row: Row) -> Iterator[Block]:
    cost_sentences = [f"{format_cost_summary(row)}."] if row.params is not None else []
    if row.frontend_mmacs is not None:
        cost_sentences.append(
            f"The front end adds {row.frontend_mmacs:.1f} MMACs to each inference."
        )
    if row.train_seconds is not None:
        cost_sentences.append(f"Training all its folds took {row.train_seconds:,.0f} s.")
    if cost_sentences:
        yield Paragraph(" ".join(cost_sentences))
    details, predictions = results.details.get(row.id), results.predictions.get(row.id)
    if details is None:
        return
    metrics = row.task_spec.metrics
    yield build_record_table(
        [
            {
                "Fold": fold_score.fold,
                "Seed": str(fold_score.seed),
                "Clips": create_number_cell(fold_score.clips, ",.0f"),
                **build_metric_cells(fold_score, *(spec.name for spec in metrics if spec.compute)),
            }
            for fold_score in details.folds
        ]
    )
    if row.task_spec.target_type != "class":
        predictions = None
    charts = []
    if histories := [curve for curve in details.curves if curve]:
        charts.append(Chart("Learning curves", "curves", {"histories": histories}))
    elif details.curves:
        yield Paragraph("Its head is a logistic regression, which has no epochs to plot.")
    class_names = results.provenance.data[row.data].classes
    confusion_counts: Counter[tuple[str, str]] = Counter()
    seed_count = 1 if predictions is None else predictions["seed"].nunique()
    if seed_count > 1:
        yield Paragraph(f"Confusion counts are means over {seed_count} seeds.")
    if predictions is not None:
        confusion_counts.update(
            zip(predictions["label"].tolist(), predictions["predicted"].tolist(), strict=True)
        )
        charts.append(_build_confusion_chart(class_names, confusion_counts, seed_count))
    yield ChartGroup(charts)
    if predictions is not None:
        yield from _build_error_blocks(row, predictions, confusion_counts, seed_count)
    yield Heading(4, "Classes")
    class_metric_names = [spec.name for spec in metrics if spec.per_class]
    yield build_record_table(
        [
            {"Class": label, **build_metric_cells(details.classes[label], *class_metric_names)}
            for label in class_names
            if label in details.classes
        ]
    )


def _build_confusion_chart(
    class_names: list[str], confusion_counts: Counter[tuple[str, str]], seed_count: int
) -> Chart:
    index_by_label = {label: index for index, label in enumerate(class_names)}
    cells: Counter[tuple[int, int]] = Counter()
    for (true_label, predicted_label), count in confusion_counts.items():
        cells[
            index_by_label[true_label], index_by_label.get(predicted_label, len(class_names))
        ] += count
    extra_labels = ["(other labels)"] * any(
        predicted_label not in index_by_label for _, predicted_label in confusion_counts
    )
    arguments = {
        "class_names": class_names + extra_labels,
        "cells": sorted(
            (*cell_indices, round(count / seed_count, 1)) for cell_indices, count in cells.items()
        ),
    }
    return Chart("Confusion matrix", "confusion", dict(arguments))


def _build_error_blocks(
    row: Row, predictions: pd.DataFrame, confusion_counts: Counter[tuple[str, str]], seed_count: int
) -> Iterator[Block]:
    confusions = [
        (true_label, predicted_label, count)
        for (true_label, predicted_label), count in confusion_counts.most_common()
        if true_label != predicted_label
    ]
    if not confusions:
        return
    yield Heading(4, "Most confused")
    yield ReportTable(
        ["True", "Predicted", "Times"],
        [
            [
                true_label,
                predicted_label,
                create_number_cell(count / seed_count, ",.1f" if seed_count > 1 else ",.0f"),
            ]
            for true_label, predicted_label, count in confusions[:MAX_LISTED_ERRORS]
        ],
    )
    yield Heading(4, "Worst mistakes")
    confident_errors = select_most_confident_errors(predictions)[
        ["clip", "label", "predicted", "confidence"]
    ]
    yield ReportTable(
        ["Clip", "True", "Predicted", "Confidence"],
        [
            [
                TableCell(clip_name, audio_key=compute_audio_key(row.data, clip_name)),
                true_label,
                predicted_label,
                create_number_cell(confidence, ".2f"),
            ]
            for clip_name, true_label, predicted_label, confidence in confident_errors.itertuples(
                index=False
            )
        ],
    )
