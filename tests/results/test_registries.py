"""A metric and a task that are declared outside the package rank, report and gate rows."""

import csv
from dataclasses import replace
from unittest.mock import patch

import numpy as np
import pandas as pd
import pytest

import bench
from bench.metrics.registry import METRICS, MetricSpec, register_metrics
from bench.models.registry import MODELS
from bench.reporting.ranking import create_ranking_section
from bench.results.results import read_results, write_results
from bench.suite.load import load_suite
from bench.suite.matrix import expand_matrix
from bench.suite.task_registry import TASK_AXES, TASKS, AxisSpec, TaskSpec, register_tasks
from tests.factories import create_results

COUNTING_SECTION = create_ranking_section(protocol="Alarms are counted.", caption="alarm rate")


@pytest.fixture(autouse=True)
def restored_registries():
    with patch.dict(METRICS), patch.dict(TASKS), patch.dict(TASK_AXES):
        yield


@pytest.fixture
def counting_task():
    """A task without accuracy, whose metric is not a fraction and is better if lower."""
    register_metrics(
        MetricSpec(
            "alarm_rate",
            higher_is_better=False,
            number_format=".1f",
            compute=lambda data: data.sum_values(data.table["alarms"]) / data.sum_values(),
            group="counting",
            is_fraction=False,
            per_class=True,
            compute_by_class=lambda data: data.table.groupby("label")["alarms"].mean().to_dict(),
        )
    )
    register_tasks(
        TaskSpec(
            name="counting",
            plan="bench.tasks.classification:create_classification_plan",
            report=f"{__name__}:COUNTING_SECTION",
            target_type="events",
            axis_specs=[AxisSpec("gap", float, [1.0])],
            metric_groups=(),
            default_metric="alarm_rate",
            prediction_columns={"label": str, "alarms": int},
        )
    )


def create_counting_results(rates_by_row_id, **suite):
    table = pd.DataFrame({"seed": 0, "fold": "1", "recording": np.arange(400) // 2})
    table = table.assign(clip=table["recording"].astype(str), label=["train", "rain"] * 200)
    offsets = np.tile([2, 0, 0, -2], 100)
    fields_by_row_id = {
        row_id: {
            "predictions": table.assign(alarms=rate + offsets * (rate % 2 == 0)),
            "mmacs": 1000 / rate,
            "gap": 1,
        }
        for row_id, rate in rates_by_row_id.items()
    }
    return create_results(fields_by_row_id, task="counting", **suite)


def test_registered_metric_ranks_reports_and_gates(tmp_path):
    def compute_train_miss_rate(data):
        is_train = data.table["label"] == "train"
        is_missed = is_train & (data.table["predicted"] != "train")
        return data.sum_values(is_missed) / data.sum_values(is_train)

    register_metrics(
        MetricSpec("train_miss_rate", False, ".1%", compute_train_miss_rate, group="classification")
    )
    assert "max_train_miss_rate" in bench.schema()["$defs"]["Budget"]["properties"]
    rows = {"accurate": {"misclassified": range(40)}, "safe": {"misclassified": range(1, 200, 2)}}
    suite = {"metric": "train_miss_rate", "budgets": [{"max_train_miss_rate": 0.1}]}
    write_results(create_results(rows, **suite), tmp_path / "old")
    rows["accurate"] = {"misclassified": range(0, 46, 2)}
    write_results(create_results(rows, **suite), tmp_path / "new")

    bench.report(tmp_path / "old")
    report = (tmp_path / "old/leaderboard.md").read_text()
    assert "safe, with train miss rate 0.0%" in report
    assert "| # | Row | Train miss rate | 95% interval | Accuracy |".replace("#", r"\#") in report
    assert bench.gate(tmp_path / "old").passed
    breaches = bench.gate(tmp_path / "new", baseline=tmp_path / "old").breaches
    assert [(check.row_id, check.measured, check.limit) for check in breaches] == [
        ("accurate", "11.50%", "at most 10.00%"),
        ("accurate", "11.50%", "at most 11.00%"),
    ]


@pytest.mark.usefixtures("counting_task")
def test_registered_task_validates_and_expands_suite(tmp_path):
    path = tmp_path / "s.yaml"
    path.write_text("task: counting\ndataset: synthetic\nmodel: dw\ngap: [1, 2.5]")
    suite_file = load_suite(path)
    assert suite_file.suite.metric == "alarm_rate"
    assert [cell.study for cell in expand_matrix(suite_file, MODELS)] == [{"gap": 1}, {"gap": 2.5}]
    with pytest.raises(bench.BadInputError, match="`task: counting` has no accuracy"):
        load_suite(path, ["metric=accuracy"])


@pytest.mark.usefixtures("counting_task")
def test_registered_task_ranks_and_reports_by_its_metric(tmp_path):
    write_results(create_counting_results({"noisy": 150, "close": 101, "quiet": 100}), tmp_path)
    results = bench.report(tmp_path, latex=True)
    assert results.rows[2].alarm_rate_ci == pytest.approx((99.86, 100.14), abs=0.03)
    report = (tmp_path / "leaderboard.md").read_text()
    assert "**Best:** quiet, with alarm rate 100.0 " in report
    assert "**Cheapest within 2% of it:** close: +1.0, 95% interval +0.9 to +1.1" in report
    assert "Alarms are counted." in report
    assert "ccuracy" not in report + (tmp_path / "tables.tex").read_text()
    with (tmp_path / "leaderboard.csv").open() as file:
        assert [line["id"] for line in csv.DictReader(file)] == ["quiet", "close", "noisy"]


@pytest.mark.usefixtures("counting_task")
@pytest.mark.parametrize(
    ("rate", "budget", "expected_breaches"),
    [
        (105, {"max_alarm_rate": 105}, []),
        (106, {"max_alarm_rate": 105}, ["alarm_rate", "alarm_rate against baseline"]),
        (100, {"class": "rain", "max_alarm_rate": 99}, []),
        (100, {"class": "train", "max_alarm_rate": 100}, ["alarm_rate of train"]),
    ],
)
def test_registered_task_is_gated_by_its_metric(tmp_path, rate, budget, expected_breaches):
    write_results(create_counting_results({"dw": 100}), tmp_path / "old")
    write_results(create_counting_results({"dw": rate}, budgets=[budget]), tmp_path / "new")
    breaches = bench.gate(tmp_path / "new", baseline=tmp_path / "old").breaches
    assert [check.subject for check in breaches] == expected_breaches


@pytest.mark.usefixtures("counting_task")
def test_predictions_of_different_tasks_round_trip_in_one_file(tmp_path):
    first, second = create_results({"dw": {}}), create_counting_results({"cnn": 3})
    predictions = first.predictions | second.predictions
    write_results(replace(first, rows=first.rows + second.rows, predictions=predictions), tmp_path)
    for row_id, table in read_results(tmp_path).predictions.items():
        pd.testing.assert_frame_equal(table, predictions[row_id], check_like=True)


def test_row_without_supplied_ranking_metric_ranks_last_and_breaches(tmp_path):
    register_metrics(MetricSpec("supplied_score", group="classification"))
    rows = {"unmeasured": {}, "measured": {"supplied_score": 0.2}}
    suite = {"metric": "supplied_score", "budgets": [{"min_supplied_score": 0.1}]}
    write_results(create_results(rows, **suite), tmp_path)
    bench.report(tmp_path)
    assert "| 1 | measured | 20.0% |" in (tmp_path / "leaderboard.md").read_text()
    assert [check.row_id for check in bench.gate(tmp_path).breaches] == ["unmeasured"]
