import json
from xml.etree import ElementTree

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import bench
from bench.results.results import write_results
from tests.factories import create_results


@pytest.fixture
def run_gate(cli, tmp_path):
    def run_gate(rows, *options, baseline=None, **suite):
        write_results(create_results(rows, **suite), tmp_path / "new")
        if baseline is not None:
            write_results(
                create_results(baseline) if isinstance(baseline, dict) else baseline,
                tmp_path / "old",
            )
            options += ("--baseline", "old/results.json")
        return cli("gate", "new/results.json", *options)

    return run_gate


# The row has an accuracy of exactly 0.9. It misclassifies 40 `train` clips as `rain`.
@pytest.mark.parametrize(
    ("limit_name", "passing_limit", "failing_limit"),
    [
        ("min_accuracy", 0.9, 0.901),
        ("min_balanced_accuracy", 0.9, 0.901),
        ("min_macro_f1", 0.89, 0.9),
        ("min_recall", 0.8, 0.81),
        ("max_params", 1000, 999),
        ("max_mmacs", 10, 9.9),
        ("max_size_bytes", 5000, 4999),
        ("max_weight_bytes", 4000, 3999),
        ("max_latency_ms", 2, 1.9),
        ("min_precision", 0.83, 0.84),
    ],
)
def test_budget_passes_at_limit_and_fails_beyond_it(
    run_gate, limit_name, passing_limit, failing_limit
):
    class_filter = {"min_recall": {"class": "train"}, "min_precision": {"class": "rain"}}.get(
        limit_name, {}
    )
    rows = {"dw": {"misclassified": range(0, 80, 2)}}
    assert run_gate(rows, budgets=[{limit_name: passing_limit, **class_filter}]).exit_code == 0
    result = run_gate(rows, budgets=[{limit_name: failing_limit, **class_filter}])
    assert (result.exit_code, "BREACH" in result.stdout) == (1, True)


def test_budget_applies_only_to_matching_rows(run_gate):
    budgets = [{"where": {"model": "DW", "audio_length": "5.0"}, "max_params": 1000}]
    assert run_gate({"dw": {}, "cnn": {"params": 9999}}, budgets=budgets).exit_code == 0


@pytest.mark.parametrize("status", ["failed", "pending"])
def test_unfinished_row_is_breach_without_matching_budget(run_gate, status):
    budgets = [{"where": {"model": "dw"}, "min_accuracy": 0.5}]
    assert run_gate({"dw": {}, "cnn": {"status": status}}, budgets=budgets).exit_code == 1


def test_unmeasured_metric_is_breach(run_gate):
    assert run_gate({"dw": {"latency_ms": None}}, budgets=[{"max_latency_ms": 9}]).exit_code == 1


@pytest.mark.parametrize(
    ("row", "options", "expected_exit_code"),
    [
        ({}, [], 0),
        ({"misclassified": range(44)}, [], 0),
        ({"misclassified": range(45)}, [], 1),
        ({"misclassified": range(45)}, ["--max-drop", "0.02"], 0),
        ({"size_bytes": 5250}, [], 0),
        ({"size_bytes": 5251}, [], 1),
        ({"mmacs": 10.6}, [], 1),
        ({"mmacs": 10.6}, ["--max-growth", "0.1"], 0),
        ({"latency_ms": 2.65}, [], 0),
        ({"latency_ms": 2.75}, [], 1),
        ({"latency_ms": 2.75, "latency_noise_ms": 0.2}, [], 0),
        ({"latency_ms": 2.75, "latency_noise_ms": 1}, [], 1),
        ({"latency_ms": 50, "host": "another"}, [], 0),
        ({"latency_ms": None, "host": None}, [], 1),
        ({"status": "failed"}, [], 1),
        ({}, ["--max-drop", "1"], 2),
        ({}, ["--max-drop", "nan"], 2),
    ],
)
def test_baseline_tolerances_determine_exit_code(run_gate, row, options, expected_exit_code):
    assert run_gate({"dw": row}, *options, baseline={"dw": {}}).exit_code == expected_exit_code


def test_baseline_comparison_uses_suite_metric(run_gate):
    row = {"dw": {"macro_f1": 0.5}}
    assert run_gate(row, baseline={"dw": {}}).exit_code == 0
    assert run_gate(row, baseline={"dw": {}}, metric="macro_f1").exit_code == 1


def test_paired_interval_is_reported_only_with_matching_predictions(run_gate, cli, tmp_path):
    stdout = run_gate({"dw": {"misclassified": range(60)}}, baseline={"dw": {}}).stdout
    assert "-5.0 points from 90.00%, 95% interval -7." in stdout
    (tmp_path / "old/predictions.csv").write_bytes((tmp_path / "new/predictions.csv").read_bytes())
    result = cli("gate", "new", "--baseline", "old")
    assert (result.exit_code, "interval" in result.stdout) == (1, False)


def test_missing_row_is_breach_but_added_or_renamed_row_is_not(run_gate):
    assert run_gate({"dw": {}}, baseline={"dw": {}, "cnn": {}}).exit_code == 1
    assert run_gate({"dw-fast": {"model": "dw"}, "cnn": {}}, baseline={"dw": {}}).exit_code == 0


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "nothing to check"),
        ({"budgets": [{"where": {"model": "x"}, "max_params": 1}]}, "{model: x} matches no row"),
        ({"budgets": [{"class": "trains", "min_recall": 0.1}]}, 'Did you mean "train"'),
        ({"baseline": {"dw": {"status": "failed"}}}, "baseline has no finished row"),
        ({"baseline": {"dw": {}}, "data_digest": "e" * 16}, "other data or folds"),
        ({"baseline": {"cnn": {}}, "data_digest": "e" * 16}, "other data or folds"),
    ],
)
def test_gate_rejects_uncheckable_input(run_gate, arguments, message):
    result = run_gate({"dw": {}}, **arguments)
    assert result.exit_code == 2
    assert result.stderr.startswith("new/results.json: ")
    assert message in result.stderr


def test_gate_rejects_results_as_own_baseline(run_gate, tmp_path):
    (tmp_path / "link").symlink_to("new")
    result = run_gate({"dw": {}}, "--baseline", "link")
    assert (result.exit_code, "the results file itself" in result.stderr) == (2, True)


@pytest.mark.parametrize(
    ("corrupt_text", "message"),
    [
        (lambda text: text[:200], "not valid JSON"),
        (lambda text: "[]", "not a results file"),
        (lambda text: text.replace('"format": 1', '"format": 2'), "newer bench"),
        (lambda text: text.replace('"accuracy": 0.9', '"accuracy": NaN'), "rows.0.accuracy"),
        (lambda text: text.replace('"mmacs": 10.0', '"mmacs": null'), "is ok but has no mmacs"),
        (lambda text: json.dumps(json.loads(text) | {"rows": []}), "matches no row"),
    ],
)
def test_gate_rejects_corrupt_results(run_gate, cli, tmp_path, corrupt_text, message):
    assert run_gate({"dw": {}}, budgets=[{"min_accuracy": 0.5}]).exit_code == 0
    path = tmp_path / "new/results.json"
    path.write_text(corrupt_text(path.read_text()))
    result = cli("gate", path)
    assert (result.exit_code, message in result.stderr) == (2, True)


def test_gate_writes_escaped_markdown_and_junit(run_gate, tmp_path, monkeypatch):
    summary = tmp_path / "summary.md"
    summary.write_text("earlier step\n")
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", str(summary))
    name = "<b>|\x01&"
    options = "--junit", "gate.xml", "--markdown", "gate.md"
    run_gate({name: {}}, *options, budgets=[{"min_accuracy": 0.95, "max_params": 5000}])
    markdown = (tmp_path / "gate.md").read_text()
    assert r"| BREACH | &lt;b&gt;\| &amp; | accuracy | 90.00% | at least 95.00% |" in markdown
    assert summary.read_text() == f"earlier step\n\n{markdown}"
    suite = ElementTree.parse(tmp_path / "gate.xml").find("testsuite")
    assert (suite.get("tests"), suite.get("failures")) == ("2", "1")
    assert suite.find("testcase[failure]").get("classname") == "<b>| &"


@settings(max_examples=25)
@given(st.integers(0, 100), st.integers(0, 100), st.integers(0, 20), st.integers(0, 100))
def test_breach_count_matches_error_counts(
    tmp_path_factory, baseline_errors, current_errors, max_drop_points, min_accuracy_percent
):
    directory, budgets = (
        tmp_path_factory.mktemp("gate"),
        [{"min_accuracy": min_accuracy_percent / 100}],
    )
    for name, error_count in (("old", baseline_errors), ("new", current_errors)):
        write_results(
            create_results({"dw": {"misclassified": range(error_count)}}, 100, budgets=budgets),
            directory / name,
        )
    verdict = bench.gate(
        directory / "new", baseline=directory / "old", max_drop=max_drop_points / 100
    )
    assert len(verdict.breaches) == (current_errors - baseline_errors > max_drop_points) + (
        100 - current_errors < min_accuracy_percent
    )
