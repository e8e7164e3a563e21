"""Report of a sample size study: the suite's metric against training clips per class."""

from collections.abc import Iterator

import numpy as np

from bench.metrics.registry import METRICS
from bench.reporting.document import (
    Block,
    BulletList,
    Chart,
    ChartGroup,
    Heading,
    Paragraph,
    create_number_cell,
)
from bench.reporting.studies.common import (
    CellsByHeader,
    create_study_section,
    describe_difference,
    group_into_series,
)
from bench.reporting.tables import build_estimate_cells, build_metric_cells, list_secondary_metrics
from bench.results.comparison import RowComparison
from bench.results.learning_curves import LearningCurve, build_learning_curve
from bench.results.schema import Row

PROTOCOL = (
    "Each subset of the training clips holds the smaller ones of its seed, every point trains a "
    "fresh model, and the test clips are the same throughout. A frozen encoder's float32 head is "
    "scored on the embeddings that LiteRT gave, and other rows on their exports. The gain from "
    "doubling extends a power law fitted to the larger sizes, and its interval covers the test "
    "clips alone."
)


def build_findings(comparison: RowComparison) -> Iterator[Block]:
    rows_by_series = group_into_series(comparison.rows, "clips_per_class")
    yield BulletList(
        [
            Paragraph(
                _describe_learning_curve(comparison, build_learning_curve(comparison, rows)),
                f"{name}:",
            )
            for name, rows in rows_by_series.items()
        ]
    )


def _describe_learning_curve(comparison: RowComparison, curve: LearningCurve) -> str:
    last_row, metric = curve.rows[-1], comparison.metric
    score_text = (
        f"{metric.format_value(comparison.get_score(last_row))} "
        f"with {last_row.clips_per_class} clips for each class."
    )
    if curve.doubling_gain is None:
        return f"{score_text} One size makes no curve."
    plateau_text = "It has not levelled off."
    if curve.plateau_row:
        plateau_text = (
            f"It levels off at {curve.plateau_row.clips_per_class}: "
            f"from there it gains {describe_difference(comparison, last_row, curve.plateau_row)}."
        )
    doubling_text = (
        f"{metric.format_difference(curve.doubling_gain)}{metric.difference_unit} "
        f"({metric.format_difference_interval(curve.doubling_gain_interval)})"
    )
    return f"{score_text} {plateau_text} Doubling the data would gain about {doubling_text}."


def build_columns(comparison: RowComparison) -> dict[str, CellsByHeader]:
    metric_names = [name for name in list_secondary_metrics(comparison) if METRICS[name].can_rank]
    return {
        row.id: {
            "Clips for each class": create_number_cell(row.clips_per_class, ".0f"),
            **build_estimate_cells(comparison, row, comparison.metric),
            **build_metric_cells(row, *metric_names),
        }
        for rows in group_into_series(comparison.rows, "clips_per_class").values()
        for row in rows
    }


def build_plots(comparison: RowComparison) -> Iterator[Block]:
    lines = []
    for name, rows in group_into_series(comparison.rows, "clips_per_class").items():
        rows = sorted(rows, key=lambda row: row.clips_per_class or 0)
        lines.append(
            {
                "name": name,
                "x": [row.clips_per_class for row in rows],
                "y": list(map(comparison.get_score, rows)),
                "band": [_compute_seed_score_range(comparison, row) for row in rows],
            }
        )
    metric_label = comparison.metric.label
    arguments = {
        "lines": lines,
        "x_label": "training clips for each class",
        "y_label": metric_label,
        "format_as_percent": comparison.metric.number_format.endswith("%"),
    }
    yield Heading(2, "Learning curves")
    yield ChartGroup([Chart(f"{metric_label} against training clips", "lines", dict(arguments))])
    yield Paragraph("A band runs from the worst repeat to the best.")


def _compute_seed_score_range(comparison: RowComparison, row: Row) -> tuple[float, float]:
    details, scores_by_seed = comparison.results.details.get(row.id), dict[int, list[float]]()
    for fold in details.folds if details else []:
        if (score := fold.metrics.get(comparison.metric.name)) is not None:
            scores_by_seed.setdefault(fold.seed, []).append(score)
    seed_means = [float(np.mean(scores)) for scores in scores_by_seed.values()] or [
        comparison.get_score(row)
    ]
    return min(seed_means), max(seed_means)


SECTION = create_study_section(
    protocol=PROTOCOL,
    caption="metrics by sample size",
    build_findings=build_findings,
    build_columns=build_columns,
    build_plots=build_plots,
)
