"""The first section of a report: the recommended row and the effect of each axis."""

import shlex
from collections.abc import Iterator

from bench.metrics.spec import MetricSpec
from bench.reporting.document import (
    Block,
    BulletList,
    Paragraph,
    ReportTable,
    TableCell,
    create_number_cell,
)
from bench.reporting.tables import format_cost_summary
from bench.results.comparison import RowComparison, RowDifference, RowSelection
from bench.results.results import Results
from bench.results.schema import Row

MAX_UNDECIDED_ROWS = 3


def format_difference(metric: MetricSpec, difference: RowDifference) -> str:
    return (
        f"{metric.format_difference(difference.metric_difference)}{metric.difference_unit}, "
        f"95% interval {metric.format_difference_interval(difference.interval)}"
    )


def build_recommendation_blocks(
    comparison: RowComparison, selection: RowSelection
) -> Iterator[Block]:
    results, best_row = comparison.results, selection.best
    if selection.trivial_rows:
        yield _build_trivial_row_paragraph(comparison, selection.trivial_rows)
    if best_row is None:
        if not comparison.rows:
            yield Paragraph("No row has finished with the current inputs.")
        elif not selection.trivial_rows:
            is_over_budget = any(row.id in comparison.over_budget_ids for row in comparison.rows)
            reason = (
                "is within the budgets" if is_over_budget else f"has a {comparison.metric.label}"
            )
            yield Paragraph(f"No row {reason}.")
        return
    metric = comparison.metric
    margin_text = f"{100 * results.margin:g}%"
    if metric.is_fraction:
        margin_text = (
            f"{100 * results.margin:g} points" if metric.difference_unit else f"{results.margin:g}"
        )
    score_text = f"{metric.label} {metric.format_value(comparison.get_score(best_row))}"
    items = [
        Paragraph(
            f"{best_row.id}, with {score_text} ({format_cost_summary(best_row)}).",
            "Best within the budgets:"
            if any(part.budgets for part in results.split_by_suite())
            else "Best:",
        )
    ]
    if best_row.has_unknown_training:
        items.append(Paragraph("Its training data is unknown, and may include these test clips."))
    if cheapest_equivalent := selection.cheapest_equivalent:
        text = (
            f"{cheapest_equivalent.row.id}: {format_difference(metric, cheapest_equivalent)} "
            f"({format_cost_summary(cheapest_equivalent.row)})."
        )
        items.append(Paragraph(text, f"Cheapest within {margin_text} of it:"))
    elif not selection.undecided:
        items.append(Paragraph("none.", f"Cheaper and within {margin_text} of it:"))
    if selection.undecided:
        undecided_text = "; ".join(
            f"{difference.row.id} ({format_difference(metric, difference)})"
            for difference in selection.undecided[:MAX_UNDECIDED_ROWS]
        )
        omitted_count = len(selection.undecided) - MAX_UNDECIDED_ROWS
        text = (
            f"there is too little data to say whether these cheaper rows are within {margin_text}: "
        )
        items.append(
            Paragraph(
                f"{text}{undecided_text}{f' and {omitted_count} more' * (omitted_count > 0)}.",
                "Undecided:",
            )
        )
    yield BulletList(items)


def _build_trivial_row_paragraph(comparison: RowComparison, rows: list[Row]) -> Paragraph:
    metric = comparison.find_trivial_metric(rows[0])
    assert metric
    text = (
        f"{rows[0].id}{f' and {len(rows) - 1} more' * (len(rows) > 1)}. Its {metric.label} of "
        f"{metric.format_value(rows[0].metrics[metric.name])} is no better than the "
        f"{metric.format_value(comparison.majority_scores[metric])} of always answering the "
        "largest class."
    )
    if (
        not metric.balances_classes
        and comparison.dataset.majority_accuracy * len(comparison.dataset.classes) > 1.5
    ):
        text += " The classes are imbalanced: set `metric: balanced_accuracy` or `macro_f1`."
    return Paragraph(text, "Not recommended:")


def format_export_command(results: Results, row: Row) -> str:
    run_arguments = (
        (row.command or results.provenance.command).split("\n")[-1].removeprefix("bench run ")
    )
    row_filter = shlex.quote(f"id={row.cell_id}")
    return f"bench export {run_arguments} --only {row_filter} --out model.tflite"


def build_axis_effects_table(comparison: RowComparison) -> ReportTable:
    metric = comparison.metric
    return ReportTable(
        [
            "Axis",
            "Change, points" if metric.difference_unit else "Change",
            "95% interval",
            "MMACs",
            "Size",
            "Pairs",
        ],
        [
            [
                f"{effect.axis}: {effect.value} against {effect.reference_value}",
                TableCell(
                    metric.format_difference(effect.metric_difference), effect.metric_difference
                ),
                TableCell(
                    metric.format_difference_interval(effect.interval),
                    effect.interval[0] if effect.interval else None,
                ),
                *(
                    TableCell(f"×{ratio:.2f}", ratio)
                    for ratio in (effect.mmacs_ratio, effect.size_ratio)
                ),
                create_number_cell(effect.pair_count, ".0f"),
            ]
            for effect in comparison.compute_axis_effects()
        ],
    )
