"""The coverage of the interval that shows a cheaper row to be nearly as good as the best."""

from functools import cache

import numpy as np
import pytest

from bench.metrics.registry import METRICS
from bench.results.statistics import compute_paired_interval
from tests.factories import create_predictions

ACCURACY, MARGIN = METRICS["accuracy"], 0.02


def simulate_claim_rate(recording_count, true_loss, gain_rate, metric=ACCURACY, minority_count=0):
    """Return the fraction of 400 seeded samples whose interval is within `MARGIN`.

    The cheaper row alone is correct on `gain_rate` of the recordings. With `minority_count`, all
    disagreements are in a class of that size.
    """
    indices = np.arange(recording_count)
    table = create_predictions([], recording_count)
    table["label"] = np.where(indices < (minority_count or recording_count // 2), "train", "rain")

    @cache
    def is_claimed(loss_count, gain_count):
        is_lost, is_gained = (
            indices < loss_count,
            (indices >= loss_count) & (indices < loss_count + gain_count),
        )
        cheap, best = (
            table.assign(predicted=table["label"].mask(mask, "x")) for mask in (is_lost, is_gained)
        )
        return compute_paired_interval(cheap, best, metric)[0] >= -MARGIN

    loss_rate = gain_rate + true_loss * (2 if minority_count else 1)
    rates = [loss_rate, gain_rate, 1 - loss_rate - gain_rate]
    samples = np.random.default_rng(0).multinomial(minority_count or recording_count, rates, 400)
    return np.mean([is_claimed(loss_count, gain_count) for loss_count, gain_count, _ in samples])


@pytest.mark.parametrize("recording_count", [150, 400, 2000])
@pytest.mark.parametrize("gain_rate", [0, 0.005])
def test_loss_just_past_margin_is_rarely_claimed_equivalent(recording_count, gain_rate):
    assert simulate_claim_rate(recording_count, MARGIN + 0.0001, gain_rate) <= 0.04


@pytest.mark.parametrize("recording_count", [400, 2000, 4000])
def test_loss_in_small_class_is_rarely_claimed_equivalent(recording_count):
    metric, minority_count = METRICS["balanced_accuracy"], recording_count // 20
    assert simulate_claim_rate(recording_count, MARGIN + 0.0001, 0, metric, minority_count) <= 0.04


def test_small_loss_is_usually_claimed_equivalent_with_enough_recordings():
    assert simulate_claim_rate(2000, 0.005, 0) > 0.95


@pytest.mark.parametrize("name", ["accuracy", "balanced_accuracy", "macro_f1"])
def test_interval_has_width_if_rows_agree_or_have_one_recording(name):
    table = create_predictions(range(40))
    assert compute_paired_interval(table, table, METRICS[name]) == pytest.approx(
        (-0.0096, 0.0096), abs=1e-4
    )
    tables = (create_predictions(range(count)).assign(recording=0) for count in (40, 80))
    assert compute_paired_interval(*tables, METRICS[name]) == (-1, 1)


def test_tables_with_different_recordings_have_no_interval():
    table = create_predictions(range(40))
    assert compute_paired_interval(table[1:], table[:-1], ACCURACY) is None
