"""Aggregation of a row's prediction tables into its metrics, intervals and details."""

from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any

import pandas as pd

from bench.metrics.registry import METRICS
from bench.results.schema import FoldScore, Row, RowDetails, RowResult
from bench.results.statistics import (
    compute_class_scores,
    compute_confidence_interval,
    compute_metrics,
)
from bench.suite.task_registry import TaskSpec


def compute_metrics_by_seed(predictions: pd.DataFrame, task: TaskSpec) -> pd.DataFrame:
    return pd.DataFrame([compute_metrics(table, task) for _, table in predictions.groupby("seed")])


def add_condition_scores(result: RowResult, scores: Mapping[str, float]) -> RowResult:
    """`scores` holds the task's default metric under each condition, by the condition's name."""
    if not scores:
        return result
    assert result.details
    name, values = result.row.task_spec.default_metric, list(scores.values())
    summary = {f"robust_{name}": fmean(values), f"worst_{name}": min(values)}
    study = result.details.study | {"conditions": dict(scores)}
    return RowResult(
        result.row.model_copy(update=summary),
        result.details.model_copy(update={"study": study}),
        result.predictions,
    )


def aggregate_tables(
    pending_row: Row,
    tables: Sequence[pd.DataFrame],
    supplied_values: Mapping[str, Any],
    **detail_fields: Any,
) -> RowResult:
    """Finish `pending_row` from `tables`, one prediction table for each seed and fold.

    A computed metric is the mean over seeds, each with its folds pooled. `supplied_values` are row
    keys and `detail_fields` are `RowDetails` fields. Both take precedence over computed values.
    """
    task, predictions = pending_row.task_spec, pd.concat(tables, ignore_index=True)
    metrics_by_seed = compute_metrics_by_seed(predictions, task)
    values: dict[Any, Any] = {
        **metrics_by_seed.mean().to_dict(),
        **metrics_by_seed.std().dropna().add_suffix("_std").to_dict(),
        "status": "ok",
        "folds": predictions["fold"].nunique(),
        "seeds": len(metrics_by_seed),
    }
    for name in {task.default_metric, pending_row.ranking_metric or ""} & {*metrics_by_seed}:
        values[f"{name}_ci"] = compute_confidence_interval(predictions, METRICS[name])
    fold_scores = [
        FoldScore(
            seed=int(table["seed"].iloc[0]),
            fold=table["fold"].iloc[0],
            clips=table["clip"].nunique(),
            **compute_metrics(table, task),
        )
        for table in tables
    ]
    details = {"folds": fold_scores, "classes": compute_class_scores(predictions, task)}
    return RowResult(
        Row.model_validate({**pending_row.model_dump(), **values, **supplied_values}),
        RowDetails.model_validate(details | detail_fields),
        predictions,
    )
