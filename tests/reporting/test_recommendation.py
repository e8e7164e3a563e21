"""The recommendation and the statistics that a report prints."""

import numpy as np
import pandas as pd
import pytest

from bench.reporting.leaderboard import build_report_blocks
from bench.reporting.markdown import render_markdown
from tests.factories import create_predictions, create_results


def render_report(rows, **suite):
    return render_markdown(build_report_blocks(create_results(rows, **suite)))


def create_imbalanced_row(missed_train_count, false_train_count):
    """Create a row for 20 `train` clips and 380 `rain` clips."""
    indices = np.arange(400)
    is_predicted_train = (indices >= missed_train_count) & (indices < 20 + false_train_count)
    table = create_predictions([]).assign(
        label=np.where(indices < 20, "train", "rain"),
        predicted=np.where(is_predicted_train, "train", "rain"),
    )
    return {"predictions": table}


def test_row_no_better_than_largest_class_is_not_recommended():
    rows = {"constant": create_imbalanced_row(20, 0), "sensitive": create_imbalanced_row(0, 30)}
    report = render_report(rows)
    assert (
        "**Not recommended:** constant and 1 more. Its accuracy of 95.0% is no better than the "
        "95.0% of always answering the largest class."
    ) in report
    assert "Best" not in report
    assert "bench export" not in report


@pytest.mark.parametrize("metric", ["balanced_accuracy", "macro_f1"])
def test_largest_class_is_compared_in_ranking_metric(metric):
    rows = {"constant": create_imbalanced_row(20, 0), "sensitive": create_imbalanced_row(0, 30)}
    report = render_report(rows, metric=metric)
    assert "**Not recommended:** constant. " in report
    assert "**Best:** sensitive" in report


def test_stale_row_is_marked_and_not_recommended():
    report = render_report({"dw": {}, "old": {"status": "stale", "accuracy": 1.0}})
    assert "**Stale.** 1 of 2 rows" in report
    assert "**Best:** dw" in report


@pytest.mark.parametrize("task", ["classification", "sample_size"])
def test_ranking_metric_has_own_interval_and_deviation(task):
    tables = [
        create_imbalanced_row(missed, 0)["predictions"].assign(seed=missed) for missed in (4, 12)
    ]
    results = create_results(
        {"dw": {"predictions": pd.concat(tables), "clips_per_class": 5}},
        task=task,
        metric="macro_f1",
    )
    [row], report = results.rows, render_markdown(build_report_blocks(results))
    low, high = row.macro_f1_ci
    assert low < row.macro_f1 < high < row.accuracy
    assert "| Macro F1 | 95% interval | SD over seeds | Accuracy |" in report
    assert (
        f"| {row.macro_f1:.1%} | {100 * low:.1f}–{100 * high:.1f} | {row.macro_f1_std:.1%} |"
        in report
    )


def test_confusion_counts_are_means_over_seeds():
    tables = [
        create_predictions(range(0, 2 * count, 2), 120).assign(seed=count) for count in (28, 29, 30)
    ]
    report = render_report({"dw": {"predictions": pd.concat(tables)}})
    assert "Confusion counts are means over 3 seeds." in report
    assert "| train | rain | 29.0 |" in report
