"""Leaderboard, pivot and reference tables for rows with the same dataset and split."""

from collections.abc import Mapping, Sequence

from bench.files import compute_json_digest
from bench.metrics.registry import METRICS
from bench.metrics.spec import COST_GROUP, MetricSpec
from bench.reporting.document import ReportTable, TableCell, create_number_cell, create_percent_cell
from bench.results.comparison import RowComparison, compute_clip_cost
from bench.results.results import Results
from bench.results.schema import MetricRecord, Row
from bench.results.statistics import Interval
from bench.suite.schema import AXES, Reference, matches_filter
from bench.suite.settings import format_setting_value

MAX_COMPARED_ROWS = 8


def get_row_anchor(row: Row) -> str:
    return f"row-{compute_json_digest([row.suite_index, row.cell_id, row.data, row.settings])[:8]}"


def list_hosts(rows: list[Row]) -> list[str]:
    return sorted({row.host for row in rows if row.host})


def create_metric_cell(record: MetricRecord, metric: MetricSpec) -> TableCell:
    value = record.metrics.get(metric.name)
    return create_number_cell(value, metric.number_format, metric.column_divisor)


def build_metric_cells(record: MetricRecord, *names: str) -> dict[str, TableCell]:
    """Return the cell of each metric in `names`, by its header."""
    return {METRICS[name].header: create_metric_cell(record, METRICS[name]) for name in names}


def build_estimate_cells(
    comparison: RowComparison, row: Row, metric: MetricSpec, header: str = ""
) -> dict[str, TableCell]:
    """Return the cells of the value of `metric`, its interval, and its deviation over seeds."""
    interval: Interval | None = (
        comparison.get_score_interval(row)
        if metric == comparison.metric
        else getattr(row, f"{metric.name}_ci")
    )
    interval_text = "–".join(metric.format_value(bound).rstrip("%") for bound in interval or ())
    deviation = getattr(row, f"{metric.name}_std")
    return {
        header or metric.header: create_metric_cell(row, metric),
        "95% interval": TableCell(interval_text, interval[0] if interval else None),
        "SD over seeds": create_number_cell(deviation, metric.number_format),
    }


def list_secondary_metrics(comparison: RowComparison) -> list[str]:
    """Name the tabulated metrics, except the ranking metric and fractions that always equal it."""
    return [
        spec.name
        for row in comparison.rows[:1]
        for spec in row.task_spec.metrics
        if spec.per_row and spec.is_tabulated and spec != comparison.metric
        if not spec.is_fraction
        or not all(
            abs(row.metrics.get(spec.name, -1) - comparison.get_score(row)) < 1e-9
            for row in comparison.rows
        )
    ]


def build_leaderboard_table(comparison: RowComparison, rows: list[Row]) -> ReportTable:
    """Build the ranking, with a column for each of the task's metrics that is not redundant."""
    hosts, metric_names = list_hosts(rows), list_secondary_metrics(comparison)
    cost_names = [name for name in metric_names if METRICS[name].group == COST_GROUP]
    is_hourly = comparison.task.target_type == "events"
    has_windows = not is_hourly and any(row.windows_per_clip != 1 for row in comparison.rows)
    records: list[dict[str, str | TableCell]] = [
        {
            "#": create_number_cell(rank, ".0f"),
            "Row": TableCell(row.id, target_anchor=get_row_anchor(row)),
            **build_estimate_cells(comparison, row, comparison.metric),
            **build_metric_cells(row, *(name for name in metric_names if name not in cost_names)),
            **(_build_hourly_cost_cells(row) if is_hourly else {}),
            **build_metric_cells(row, *cost_names),
            "Windows": create_number_cell(row.windows_per_clip if has_windows else None, ".3g"),
            "Notes": format_row_notes(comparison, row, hosts),
        }
        for rank, row in enumerate(comparison.ranked_rows, 1)
    ]
    return build_results_table(records, rows)


def _build_hourly_cost_cells(row: Row) -> dict[str, TableCell]:
    return {
        "GMACs/h": create_number_cell(compute_clip_cost(row, "mmacs"), ",.0f", 1000),
        "CPU s/h": create_number_cell(compute_clip_cost(row, "latency_ms"), ",.1f", 1000),
    }


def build_record_table(
    records: Sequence[Mapping[str, str | TableCell]], *, filterable: bool = False
) -> ReportTable:
    """Tabulate `records`, which map headers to cells. Columns with no text are omitted."""
    headers = [
        header
        for header in dict.fromkeys(header for record in records for header in record)
        if any(str(record.get(header, "")) for record in records)
    ]
    cells = [[record.get(header, "") for header in headers] for record in records]
    return ReportTable(headers, cells, filterable)


def build_results_table(records: list[dict[str, str | TableCell]], rows: list[Row]) -> ReportTable:
    """Tabulate `records`, then the failed, pending or stale entries of `rows`."""
    unfinished_records = [
        {"Row": row.id, "Notes": ": ".join(filter(None, [row.status, row.error]))}
        for row in rows
        if row.status != "ok"
    ]
    return build_record_table([*records, *unfinished_records], filterable=True)


def format_row_notes(comparison: RowComparison, row: Row, hosts: list[str]) -> str:
    suites = comparison.results.suites
    notes = {
        f"suite {suites[row.suite_index].suite.get('name') if suites else ''}": suites,
        "DCASE": row.dcase,
        "over budget": row.id in comparison.over_budget_ids,
        **{
            f"host {host_number}": len(hosts) > 1 and row.host == host
            for host_number, host in enumerate(hosts, 1)
        },
        "training data unknown": row.has_unknown_training,
        f"trained on {row.trained_test_clips} excluded clips": row.trained_test_clips,
        "counted whole": row.counted_whole,
        f"not counted: {' '.join(row.uncounted_operators)}": row.uncounted_operators,
    }
    return ", ".join(note for note, applies in notes.items() if applies)


def build_pivot_table(results: Results, rows: list[Row]) -> ReportTable:
    """Pivot the task's default metric by model and init against audio length, with references.

    The layout matches the tables of the thesis.
    """
    metric = METRICS[rows[0].task_spec.default_metric]
    audio_lengths = list(dict.fromkeys(row.audio_length for row in rows))
    other_axes = [
        axis for axis in AXES if axis not in ("dataset", "split", "model", "init", "audio_length")
    ]
    axes = [
        "model",
        "init",
        *(axis for axis in other_axes if len({row.axes[axis] for row in rows} - {None}) > 1),
    ]
    records: dict[tuple[str, ...], dict[str, str | TableCell]] = {}
    for row in rows:
        axis_cells = {
            axis.capitalize(): format_setting_value(row.axes[axis] or "") for axis in axes
        }
        # Merged results can contain the same cell twice, with the IDs `id` and `id~2`.
        record = records.setdefault(
            (*axis_cells.values(), row.id.removeprefix(row.cell_id)), {**axis_cells}
        )
        metric_cells = {
            metric.header: create_metric_cell(row, metric) if row.status == "ok" else row.status
        }
        if reference := next(
            (
                candidate
                for candidate in results.references
                if matches_filter(candidate.where, row.axes)
            ),
            None,
        ):
            metric_cells["Published"] = create_percent_cell(reference.accuracy)
            if reference.measure == "window_accuracy":
                metric_cells["By window"] = create_percent_cell(row.window_accuracy)
        record |= {f"{name}, {row.audio_length:g} s": value for name, value in metric_cells.items()}
        if row.params:
            record.setdefault("Params", create_number_cell(row.params, ",.0f"))
    metric_headers = [
        f"{name}, {audio_length:g} s"
        for audio_length in audio_lengths
        for name in (metric.header, "By window", "Published")
    ]
    populated_headers = [
        header for header in metric_headers if any(header in record for record in records.values())
    ]
    headers = [*map(str.capitalize, axes), *populated_headers, "Params"]
    return ReportTable(
        headers, [[record.get(header, "") for header in headers] for record in records.values()]
    )


def build_class_metric_table(
    comparison: RowComparison, class_names: list[str], metric: MetricSpec
) -> ReportTable:
    """Tabulate the per-class `metric` of the top `MAX_COMPARED_ROWS` rows, headed by rank."""
    details = [
        comparison.results.details.get(row.id) for row in comparison.ranked_rows[:MAX_COMPARED_ROWS]
    ]
    scores_by_rank = {
        f"#{rank}": row_details.classes
        for rank, row_details in enumerate(details, 1)
        if row_details
    }
    tested_labels = [
        label
        for label in class_names
        if scores_by_rank and all(label in class_scores for class_scores in scores_by_rank.values())
    ]
    table_rows: list[list[str | TableCell]] = [
        [
            label,
            *(
                create_metric_cell(class_scores[label], metric)
                for class_scores in scores_by_rank.values()
            ),
        ]
        for label in tested_labels
    ]
    return ReportTable(["Class", *scores_by_rank], table_rows)


def build_reference_table(results: Results, rows: list[Row]) -> ReportTable:
    def build_cells(row: Row, reference: Reference) -> list[str | TableCell]:
        measured_value = getattr(row, reference.measure)
        name = row.id + " (by window)" * (reference.measure == "window_accuracy")
        difference_cell = create_number_cell(
            None if measured_value is None else 100 * (measured_value - reference.accuracy), "+.1f"
        )
        return [
            name,
            create_percent_cell(measured_value),
            create_percent_cell(reference.accuracy),
            difference_cell,
            reference.source,
            reference.protocol,
        ]

    return ReportTable(
        ["Row", "Ours", "Published", "Points", "Source", "Its protocol"],
        [
            build_cells(row, reference)
            for reference in results.references
            for row in rows
            if row.status == "ok" and matches_filter(reference.where, row.axes)
        ],
    )


def format_cost_summary(row: Row) -> str:
    parts = [f"{row.params:,} params", f"{(row.size_bytes or 0) / 1000:,.0f} kB"]
    is_hourly = row.task_spec.target_type == "events"
    divisor, macs_unit, time_unit = (1000, "GMACs", "s") if is_hourly else (1, "MMACs", "ms")
    parts.append(f"{(compute_clip_cost(row, 'mmacs') or 0) / divisor:,.1f} {macs_unit}")
    milliseconds = compute_clip_cost(row, "latency_ms")
    time_text = "" if milliseconds is None else f" and {milliseconds / divisor:,.1f} {time_unit}"
    return f"{', '.join(parts)}{time_text} for {row.task_spec.cost_unit}"
