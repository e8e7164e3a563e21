import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics as reference

from bench.metrics.registry import METRICS
from bench.results.comparison import RowComparison
from bench.results.csv_escaping import escape_formula, unescape_formula
from bench.results.statistics import (
    compute_class_scores,
    compute_confidence_interval,
    compute_metrics,
    compute_paired_interval,
)
from bench.suite.task_registry import TASKS
from tests.factories import create_predictions, create_results

ACCURACY, CLASSIFICATION = METRICS["accuracy"], TASKS["classification"]


def test_metrics_match_scikit_learn():
    rng = np.random.default_rng(0)
    true, predicted = (
        rng.choice(list("abcd"), 300, p=[0.6, 0.2, 0.1, 0.1]),
        rng.choice(list("abcz"), 300),
    )
    table = pd.DataFrame({"label": true, "predicted": predicted, "seed": 0, "recording": 0})
    options = {"labels": list("abcd"), "zero_division": 0}
    assert compute_metrics(table, CLASSIFICATION) == pytest.approx(
        {
            "accuracy": reference.accuracy_score(true, predicted),
            "balanced_accuracy": reference.recall_score(
                true, predicted, average="macro", **options
            ),
            "macro_f1": reference.f1_score(true, predicted, average="macro", **options),
        }
    )
    precisions = reference.precision_score(true, predicted, average=None, **options)
    assert [
        compute_class_scores(table, CLASSIFICATION)[label].precision for label in "abcd"
    ] == pytest.approx(precisions)


@pytest.mark.parametrize("metric", ["accuracy", "balanced_accuracy", "macro_f1"])
def test_interval_width_depends_on_recording_count_not_clip_count(metric):
    table = create_predictions(range(80))
    assert compute_confidence_interval(table, METRICS[metric]) == pytest.approx(
        (0.8 - 0.039, 0.8 + 0.039), abs=0.006
    )
    table["recording"] //= 4
    assert compute_confidence_interval(table, METRICS[metric]) == pytest.approx(
        (0.8 - 0.078, 0.8 + 0.078), abs=0.012
    )


@pytest.mark.parametrize(
    ("error_count", "expected"), [(0, (0.963, 1)), (1, (0.9455, 1)), (100, (0, 0.037))]
)
def test_interval_has_nonzero_width_near_zero_and_one(error_count, expected):
    table = create_predictions(range(error_count), 100)
    assert compute_confidence_interval(table, ACCURACY) == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("true_accuracy", [0.93, 0.96, 0.98])
def test_interval_covers_high_accuracy_with_small_sample(true_accuracy):
    from scipy.stats import binom

    intervals = [
        compute_confidence_interval(create_predictions(range(error_count), 60), ACCURACY)
        for error_count in range(20)
    ]
    covered_error_counts = [
        error_count
        for error_count, (low, high) in enumerate(intervals)
        if low <= true_accuracy <= high
    ]
    assert binom.pmf(covered_error_counts, 60, 1 - true_accuracy).sum() > 0.94


def test_paired_interval_detects_small_consistent_gain():
    low, high = compute_paired_interval(
        create_predictions(range(70)), create_predictions(range(80)), ACCURACY
    )
    # The exact Poisson upper bound for 10 gains in 400 is 0.046.
    assert 0 < low < 0.025
    assert high == pytest.approx(0.046, abs=0.001)


def select_rows(rows, clip_count=2000, **suite):
    results = create_results(rows, clip_count, **suite)
    return RowComparison(results, results.rows).select_rows(results.margin)


def test_select_rows_returns_cheapest_equivalent_row():
    selection = select_rows(
        {
            "over_budget": {"misclassified": range(10), "params": 10**6},
            "best": {"misclassified": range(200), "mmacs": 100},
            "equivalent": {"misclassified": range(210), "mmacs": 20},
            "windowed": {"misclassified": range(205), "mmacs": 5, "windows_per_clip": 7},
            "undecided": {"misclassified": range(200, 430), "mmacs": 2},
            "worse": {"misclassified": range(400), "mmacs": 1},
        },
        budgets=[{"max_params": 5000}],
    )
    assert (selection.best.id, selection.cheapest_equivalent.row.id) == ("best", "equivalent")
    assert [difference.row.id for difference in selection.undecided] == ["undecided"]


def test_select_rows_is_undecided_with_too_few_recordings():
    selection = select_rows(
        {"a": {"misclassified": [0]}, "b": {"misclassified": [0, 1], "mmacs": 1}},
        clip_count=100,
        margin=0.029,
    )
    assert selection.cheapest_equivalent is None
    assert [difference.row.id for difference in selection.undecided] == ["b"]


def test_axis_effects_pair_rows_and_pareto_front_omits_dominated_rows():
    results = create_results(
        {
            "a5": {"model": "a", "misclassified": range(40)},
            "a2": {
                "model": "a",
                "misclassified": range(60),
                "audio_length": 2,
                "windows_per_clip": 7,
            },
            "b5": {"model": "b", "misclassified": range(20), "mmacs": 40},
        }
    )
    comparison = RowComparison(results, results.rows)
    effects = [
        (effect.axis, effect.value, round(effect.metric_difference, 3), round(effect.mmacs_ratio))
        for effect in comparison.compute_axis_effects()
    ]
    assert effects == [("model", "b", 0.05, 4), ("audio_length", "2", -0.05, 7)]
    assert [row.id for row in comparison.compute_pareto_front("mmacs")] == ["a5", "b5"]


@given(st.text("'=+-@1.a\t", max_size=5))
def test_formula_escaping_round_trips(text):
    assert unescape_formula(escape_formula(text)) == text
    assert not escape_formula(text).startswith(("=", "@", "+a", "-a", "\t"))
