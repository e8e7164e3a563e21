"""The report section of a task whose rows are ranked models: recommendation, table and costs."""

from collections.abc import Callable, Iterable, Iterator

from bench.metrics.registry import METRICS
from bench.reporting import tables
from bench.reporting.budget_summary import build_budget_blocks
from bench.reporting.document import (
    Block,
    Chart,
    ChartGroup,
    CodeBlock,
    CollapsibleSection,
    Heading,
    Paragraph,
)
from bench.reporting.recommendation import (
    build_axis_effects_table,
    build_recommendation_blocks,
    format_export_command,
)
from bench.reporting.section import ReportSection
from bench.results.comparison import RowComparison, compute_clip_cost, format_model_name
from bench.suite.schema import matches_filter

COST_AXIS_LABELS = {
    "params": "params",
    "mmacs": "MMACs for {}",
    "size_bytes": "bytes of the file",
    "latency_ms": "ms for {}",
}


def create_ranking_section(
    *,
    protocol: str,
    caption: str,
    build_extra_blocks: Callable[[RowComparison], Iterable[Block]] = lambda _: (),
) -> ReportSection:
    """`build_extra_blocks` adds the task's own blocks after the leaderboard, if a row finished."""

    def build_body(comparison: RowComparison) -> Iterator[Block]:
        yield from _build_selection_blocks(comparison)
        yield Heading(2, "Leaderboard")
        yield from _build_ranking_blocks(comparison)
        yield from build_budget_blocks(comparison.results)
        yield from build_extra_blocks(comparison) if comparison.rows else ()
        yield from _build_breakdown_blocks(comparison)

    return ReportSection(
        protocol=protocol,
        build_summary=_build_summary,
        build_body=build_body,
        build_table=lambda comparison: tables.build_pivot_table(
            comparison.results, comparison.all_rows
        ),
        caption=caption,
    )


def _build_summary(comparison: RowComparison) -> Iterator[Block]:
    yield from _build_ranking_blocks(comparison)
    yield from build_recommendation_blocks(
        comparison, comparison.select_rows(comparison.results.margin)
    )


def _build_selection_blocks(comparison: RowComparison) -> Iterator[Block]:
    selection = comparison.select_rows(comparison.results.margin)
    yield Heading(2, "Which model to ship")
    yield from build_recommendation_blocks(comparison, selection)
    if selection.best and not selection.best.foreign:
        yield Paragraph(
            "The files in models/ saw only one fold's training clips. To train a row on every "
            "clip, with the suite's path as seen from your working directory:"
        )
        yield CodeBlock(format_export_command(comparison.results, selection.best))
    if (effects_table := build_axis_effects_table(comparison)).rows:
        yield Heading(3, "What each axis changed")
        yield effects_table


def _build_ranking_blocks(comparison: RowComparison) -> Iterator[Block]:
    metric = comparison.metric
    sentences = [f"Ranked by {metric.label}{'' if metric.higher_is_better else ', lowest first'}."]
    if comparison.task.target_type == "class":
        sentences.append(
            "Always answering the largest class gives an accuracy of "
            f"{comparison.dataset.majority_accuracy:.1%}."
        )
    yield Paragraph(" ".join([*sentences, "MMACs and latency are for one window."]))
    yield tables.build_leaderboard_table(comparison, comparison.all_rows)


def _build_breakdown_blocks(comparison: RowComparison) -> Iterator[Block]:
    charts = [
        _build_trade_off_chart(comparison, cost_key)
        for cost_key in COST_AXIS_LABELS
        if cost_key != "latency_ms" or len(tables.list_hosts(comparison.rows)) == 1
        if comparison.compute_pareto_front(cost_key)
    ]
    if charts:
        yield Heading(2, f"What {comparison.metric.label} costs")
        yield ChartGroup(charts)
    yield Heading(2, "By model and audio length")
    yield tables.build_pivot_table(comparison.results, comparison.all_rows)
    class_metrics = [
        spec for spec in comparison.task.metrics if spec.per_class and not spec.is_diagnostic
    ]
    if len(comparison.rows) > 1 and class_metrics:
        metric = class_metrics[0]
        table = tables.build_class_metric_table(comparison, comparison.dataset.classes, metric)
        if table.rows:
            yield Heading(2, "By class")
            summary = f"{metric.title} in the best rows, by their rank in the leaderboard"
            yield CollapsibleSection(summary, [table])


def _build_trade_off_chart(comparison: RowComparison, cost_key: str) -> Chart:
    results, metric = comparison.results, comparison.metric
    rank_by_id = {row.id: rank for rank, row in enumerate(comparison.ranked_rows, 1)}
    rows = [
        row
        for row in comparison.rows
        if compute_clip_cost(row, cost_key) and metric.name in row.metrics
    ]
    limit_row_pairs = [
        (budget.limits, row)
        for budget in results.budgets
        for row in rows
        if matches_filter(budget.where, row.axes)
    ]
    metric_label = metric.label
    cost_label = COST_AXIS_LABELS[cost_key].format(comparison.task.cost_unit)
    arguments = {
        "points": [
            {
                "x": compute_clip_cost(row, cost_key),
                "y": comparison.get_score(row),
                "model": format_model_name(row),
                "precision": row.precision,
            }
            for row in rows
        ],
        "pareto_front": [
            (compute_clip_cost(row, cost_key), comparison.get_score(row), rank_by_id[row.id])
            for row in comparison.compute_pareto_front(cost_key)
        ],
        # Budgets are per inference, so scale each limit by `windows_per_clip`, like the row's cost.
        "cost_limits": sorted(
            {
                compute_clip_cost(
                    row.model_copy(update={cost_key: limits[METRICS[cost_key]]}), cost_key
                )
                or 0
                for limits, row in limit_row_pairs
                if limits.get(METRICS[cost_key])
            }
        ),
        "metric_limits": sorted(
            {limits[metric] for limits, _ in limit_row_pairs if metric in limits}
        ),
        "format_as_percent": metric.number_format.endswith("%"),
        "cost_label": cost_label,
        "metric_label": metric_label,
    }
    return Chart(f"{metric_label} against {cost_label}", "trade_off", dict(arguments))
