"""Checks of rows against the rows of a baseline."""

import heapq
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import pandas as pd

from bench.errors import BadInputError
from bench.metrics.registry import METRICS
from bench.metrics.spec import COST_GROUP, MetricSpec
from bench.results.aggregation import compute_metrics_by_seed
from bench.results.budgets import GateCheck, check_limit
from bench.results.common_items import CommonItems, find_common_items
from bench.results.results import Results, read_predictions
from bench.results.row_matching import match_rows
from bench.results.schema import ClassScore, Row
from bench.results.statistics import (
    Interval,
    compute_class_scores,
    compute_paired_interval,
    is_computable,
)
from bench.results.tolerances import Tolerances
from bench.suite.schema import Budget, matches_filter

# Intervals do not affect the verdict, and each needs two prediction tables to be parsed.
MAX_INTERVALS, MAX_INTERVAL_PREDICTIONS = 25, 50_000
# The noise that a timing may add to the limit: a fraction of the baseline's latency, or a minimum.
MAX_NOISE_FRACTION, MIN_NOISE_ALLOWANCE_MS = 0.1, 0.01

type _TablePair = tuple[pd.DataFrame, pd.DataFrame]


@dataclass(frozen=True)
class _RowPair:
    row: Row
    baseline_row: Row
    # The ranking metric of the suite of `row`.
    metric: MetricSpec
    # None if the rows have the same data and folds.
    common_items: CommonItems | None
    # The metrics of each row on the common items. Those of a class are under `_get_value_key`.
    values: dict[str, float]
    baseline_values: dict[str, float]

    @property
    def needs_rescoring(self) -> bool:
        return self.common_items is not None and not self.common_items.is_complete

    @property
    def score_change(self) -> float:
        baseline_score = self.baseline_values[self.metric.name]
        return self.values.get(self.metric.name, baseline_score) - baseline_score


def check_against_baseline(
    results: Results, baseline: Results, tolerances: Tolerances
) -> tuple[list[GateCheck], list[str]]:
    """Return the checks, and a sentence for each dataset that differs from the baseline's.

    Raises BadInputError, without a file name, if `baseline` is not comparable.
    """
    if not (matches := match_rows(results, baseline)):
        raise BadInputError("the baseline has no finished row")
    common_items = _compare_datasets(results, baseline, matches)
    suites = results.split_by_suite()
    metric_by_id = {row.id: part.metric for part in suites for row in part.rows}
    budgets_by_id = {row.id: part.budgets for part in suites for row in part.rows}
    checks, pairs = [], []
    for row, baseline_row in matches:
        if row is None:
            note = "the baseline has this row"
            checks.append(GateCheck(baseline_row.id, "status", "breach", "missing", "ok", note))
        elif row.status == "ok":
            if (metric := metric_by_id[row.id]).name not in baseline_row.metrics:
                raise BadInputError(f"the baseline row {baseline_row.id} has no {metric.name}")
            items = common_items.get((row.data, baseline_row.data))
            values = _get_values(results, row), _get_values(baseline, baseline_row)
            pairs.append(_RowPair(row, baseline_row, metric, items, *values))
    tables = _read_tables(results, baseline, [pair for pair in pairs if pair.needs_rescoring])
    pairs = [_rescore_pair(p, tables.get(p.row.id)) if p.needs_rescoring else p for p in pairs]
    intervals = _compute_intervals(results, baseline, pairs)
    for pair in pairs:
        checks += _check_pair(pair, tolerances, intervals.get(pair.row.id))
        checks += _check_budgeted_metrics(pair, budgets_by_id[pair.row.id], tolerances)
    compared_ids = {pair.row.id for pair in pairs}
    checks += [
        GateCheck(row.id, "baseline", "skipped", "", note="not finished in the baseline")
        for row in results.rows
        if row.id not in compared_ids and row.status == "ok"
    ]
    notes = [items.describe_comparison() for items in common_items.values()]
    return checks, notes + [
        f"{pair.row.id} is compared with the baseline's best row, {pair.baseline_row.id}."
        for pair in pairs
        if pair.row.split == "all" and pair.row.cell_id != pair.baseline_row.cell_id
    ]


def _get_value_key(metric_name: str, label: str | None) -> str:
    return metric_name if label is None else f"{metric_name} of {label.casefold()}"


def _flatten_class_scores(scores: Mapping[str, ClassScore]) -> dict[str, float]:
    return {
        _get_value_key(name, label): value
        for label, score in scores.items()
        for name, value in score.metrics.items()
    }


def _get_values(results: Results, row: Row) -> dict[str, float]:
    details = results.details.get(row.id) if row.task_spec.target_type != "class" else None
    return row.metrics | _flatten_class_scores(details.classes if details else {})


def _compare_datasets(
    results: Results, baseline: Results, matches: list[tuple[Row | None, Row]]
) -> dict[tuple[str, str], CommonItems]:
    """Return the common items for each pair of different data keys. Raises BadInputError."""
    keys = [(row.data, baseline_row.data) for row, baseline_row in matches if row]
    if (
        not keys
        and results.rows
        and {r.data for r in results.rows}.isdisjoint(r.data for _, r in matches)
    ):
        keys = [(results.rows[0].data, matches[0][1].data)]
    return {
        (key, baseline_key): find_common_items(
            results.provenance.data[key], baseline.provenance.data[baseline_key]
        )
        for key, baseline_key in dict.fromkeys(keys)
        if key != baseline_key
    }


def _read_tables(
    results: Results, baseline: Results, pairs: list[_RowPair]
) -> dict[str, _TablePair]:
    """Return both prediction tables by row id, for those of `pairs` that have them."""
    if not pairs:
        return {}
    tables = read_predictions(results, {pair.row.id for pair in pairs})
    baseline_tables = read_predictions(baseline, {pair.baseline_row.id for pair in pairs})
    table_pairs = {}
    for pair in pairs:
        if pair.row.id in tables and pair.baseline_row.id in baseline_tables:
            both = tables[pair.row.id], baseline_tables[pair.baseline_row.id]
            items = pair.common_items
            table_pairs[pair.row.id] = (
                items.align_tables(*both, pair.row.task_spec) if items else both
            )
    return table_pairs


def _rescore_pair(pair: _RowPair, tables: _TablePair | None) -> _RowPair:
    """Keep the costs, and compute from `tables` those other metrics that can be."""

    def compute_values(row: Row, table: pd.DataFrame) -> dict[str, float]:
        by_seed = compute_metrics_by_seed(table, row.task_spec)
        costs = {name: x for name, x in row.metrics.items() if METRICS[name].group == COST_GROUP}
        class_values = _flatten_class_scores(compute_class_scores(table, row.task_spec))
        return costs | class_values | {str(name): x for name, x in by_seed.mean().items()}

    cause = "the test set differs from the baseline's, and comparing on the common items"
    if tables is None:
        raise BadInputError(f"{cause} needs the predictions.csv of both beside their results.json")
    values, baseline_values = map(
        compute_values, (pair.row, pair.baseline_row), tables, strict=True
    )
    if pair.metric.name not in baseline_values:
        raise BadInputError(
            f"{cause} is not possible for {pair.metric.name}. Score the baseline's file on this "
            "data with `bench evaluate`, and use that as the baseline."
        )
    return replace(pair, values=values, baseline_values=baseline_values)


def _compute_intervals(
    results: Results, baseline: Results, pairs: list[_RowPair]
) -> dict[str, Interval | None]:
    """Return the paired interval by row id, for the rows with the worst changes."""
    table_sizes = [
        results.provenance.data[row.data].test_clips * (row.seeds or 1) for row in results.rows
    ]
    pair_count = min(MAX_INTERVALS, MAX_INTERVAL_PREDICTIONS // max([1, *table_sizes]) or 1)
    pairs = heapq.nsmallest(pair_count, pairs, lambda pair: pair.metric.sign * pair.score_change)
    tables = _read_tables(results, baseline, pairs)
    return {
        pair.row.id: compute_paired_interval(*both, pair.metric, pair.score_change)
        for pair in pairs
        if (both := tables.get(pair.row.id)) and all(is_computable(t, pair.metric) for t in both)
    }


def _check_pair(
    pair: _RowPair, tolerances: Tolerances, interval: Interval | None
) -> Iterator[GateCheck]:
    row, baseline_row = pair.row, pair.baseline_row
    check = _check_metric(pair, pair.metric, tolerances.get_tolerance(pair.metric))
    if interval and check.note:
        interval_text = pair.metric.format_difference_interval(interval)
        check = replace(check, note=f"{check.note}, 95% interval {interval_text}")
    yield check
    # More training clips take more bytes to record, which is no regression of the model.
    added_bytes = max(0, (row.fingerprint_bytes or 0) - (baseline_row.fingerprint_bytes or 0))
    for metric in row.task_spec.metrics:
        if not metric.is_gated or metric == pair.metric or metric.name not in baseline_row.metrics:
            continue
        if metric.name in pair.baseline_values:
            allowance = added_bytes if metric.name == "size_bytes" else 0
            yield _check_metric(pair, metric, tolerances.get_tolerance(metric), allowance)
        else:
            note = "not stored for each test item"
            yield GateCheck(row.id, f"{metric.name} against baseline", "skipped", "", note=note)
    if baseline_row.size_bytes is not None:
        yield _check_latency(pair, tolerances.max_slowdown)


def _check_budgeted_metrics(
    pair: _RowPair, budgets: Sequence[Budget], tolerances: Tolerances
) -> Iterator[GateCheck]:
    """For a model that scores each class on its own, check every metric and class with a budget."""
    subjects = dict.fromkeys(
        (metric, budget.label if metric.per_class else None)
        for budget in budgets
        if pair.row.task_spec.target_type != "class" and matches_filter(budget.where, pair.row.axes)
        for metric in budget.limits
        if metric.group != COST_GROUP
    )
    for metric, label in subjects:
        is_checked = label is None and (metric.is_gated or metric == pair.metric)
        if not is_checked and _get_value_key(metric.name, label) in pair.baseline_values:
            yield _check_metric(pair, metric, tolerances.get_tolerance(metric), label=label)


def _check_metric(
    pair: _RowPair,
    metric: MetricSpec,
    tolerance: float,
    allowance: float = 0.0,
    label: str | None = None,
) -> GateCheck:
    key = _get_value_key(metric.name, label)
    value, baseline_value = pair.values.get(key), pair.baseline_values[key]
    allowed_loss = metric.scale_tolerance(tolerance, baseline_value) + allowance
    limit = baseline_value - metric.sign * allowed_loss
    check = check_limit(pair.row.id, f"{key} against baseline", metric, value, limit)
    if value is None:
        return check
    change = metric.format_difference(value - baseline_value) + metric.difference_unit
    if metric.group == COST_GROUP and baseline_value:
        change = f"{value / baseline_value - 1:+.1%}"
    return replace(check, note=f"{change} from {metric.format_value(baseline_value, precise=True)}")


def _check_latency(pair: _RowPair, max_slowdown: float) -> GateCheck:
    row, baseline_row, metric = pair.row, pair.baseline_row, METRICS["latency_ms"]
    check = GateCheck(
        row.id, f"{metric.name} against baseline", "breach", metric.format_value(row.latency_ms)
    )
    if baseline_row.latency_ms is None:
        return replace(check, verdict="skipped", note="the baseline has no latency")
    if row.latency_ms is None:
        return replace(check, note="the run ended before latency was measured")
    if row.host != baseline_row.host:
        return replace(check, verdict="skipped", note="the baseline's latency is from another host")
    allowance_ms = max(MAX_NOISE_FRACTION * baseline_row.latency_ms, MIN_NOISE_ALLOWANCE_MS)
    noise_by_source = {
        "run": row.latency_noise_ms or 0,
        "baseline": baseline_row.latency_noise_ms or 0,
    }
    for source, noise_ms in noise_by_source.items():
        if noise_ms > max(max_slowdown * baseline_row.latency_ms, allowance_ms):
            note = (
                f"too noisy to judge (noise {noise_ms:.3g} ms): time the {source} on an idle host"
            )
            return replace(check, note=note)
    noise_ms = sum(min(noise_ms, allowance_ms) for noise_ms in noise_by_source.values())
    return _check_metric(pair, metric, max_slowdown, noise_ms)
