"""Cases in which the gate must not pass, and the cost of checking many rows."""

from dataclasses import replace
from xml.etree import ElementTree

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import bench
from bench.results import predictions_file, regressions
from bench.results.gate import evaluate_gate
from bench.results.results import read_predictions, read_results, write_results
from bench.results.tolerances import Tolerances
from tests.factories import create_results


def add_cells(results, *models):
    return replace(results, cells=[{"id": model, "model": model} for model in models])


@pytest.fixture
def gate_against_baseline(cli, tmp_path):
    def gate_against_baseline(row, *options, baseline_row=None):
        write_results(create_results({"dw": row}, 100), tmp_path / "new")
        write_results(create_results({"dw": baseline_row or {}}, 100), tmp_path / "old")
        return cli("gate", "new", "--baseline", "old", *options)

    return gate_against_baseline


@pytest.mark.parametrize(
    ("where", "expected_ids"),
    [
        ({}, ["dw"]),
        ({"model": "dw"}, ["dw"]),
        ({"model": ["dw", "mn04"]}, ["dw"]),
        ({"model": "mn04"}, []),
    ],
)
def test_cell_without_row_is_breach_if_budget_binds_it(tmp_path, where, expected_ids):
    results = create_results({"mn04": {}}, budgets=[{"where": where, "min_accuracy": 0.5}])
    write_results(add_cells(results, "mn04", "dw"), tmp_path)
    assert [check.row_id for check in bench.gate(tmp_path).breaches] == expected_ids


@pytest.mark.parametrize(
    "where", [{"model": ["mn04", "yamnte"]}, {"model": ["mn04", "dw"], "precision": "int8"}]
)
def test_every_where_value_must_match_a_cell(tmp_path, where):
    rows = {"mn04": {"precision": "int8"}, "dw": {}}
    write_results(create_results(rows, budgets=[{"where": where, "max_params": 1000}]), tmp_path)
    with pytest.raises(bench.BadInputError, match=f'model "{where["model"][1]}" matches no row'):
        bench.gate(tmp_path)


@pytest.mark.parametrize(
    ("option", "value", "expected_exit_code"),
    [
        ("--max-growth", "5", 2),
        ("--max-growth", "1", 2),
        ("--max-growth", "5%", 1),
        ("--max-growth", "5 %", 1),
        ("--max-growth", "500%", 0),
        ("--max-growth", "five", 2),
        ("--max-growth", "inf%", 2),
        ("--max-growth", "-5%", 2),
        ("--max-drop", "0.5", 2),
        ("--max-drop", "100%", 2),
        ("--max-slowdown", "25", 2),
    ],
)
def test_tolerance_is_percentage_or_plausible_fraction(
    gate_against_baseline, option, value, expected_exit_code
):
    result = gate_against_baseline({"size_bytes": 22_000}, option, value)
    assert result.exit_code == expected_exit_code
    assert (option in result.stderr) == (expected_exit_code == 2)


@pytest.mark.parametrize(
    ("timing", "baseline_timing", "is_too_noisy"),
    [((50, 60), (1, 0), True), ((1, 0), (50, 60), True), ((1.6, 0.24), (1, 0.24), False)],
)
def test_noise_cannot_excuse_slowdown(gate_against_baseline, timing, baseline_timing, is_too_noisy):
    row, baseline_row = (
        {"latency_ms": latency, "latency_noise_ms": noise}
        for latency, noise in (timing, baseline_timing)
    )
    result = gate_against_baseline(row, baseline_row=baseline_row)
    assert (result.exit_code, "too noisy" in result.stdout) == (1, is_too_noisy)


def test_verdict_line_names_skipped_latency_check(gate_against_baseline):
    assert gate_against_baseline({"host": "another"}).stdout.splitlines()[0] == (
        "Gate: mine passed all 3 checks, skipped 1 (the baseline's latency is from another host)"
    )


def test_junit_names_are_unique(cli, tmp_path):
    budgets = [{"min_accuracy": limit} for limit in (0.5, 0.95, 0.95)]
    write_results(create_results({"dw": {}}, budgets=budgets), tmp_path)
    cli("gate", tmp_path, "--junit", "gate.xml")
    names = [case.get("name") for case in ElementTree.parse("gate.xml").iter("testcase")]
    assert names == ["accuracy", "accuracy #2", "accuracy #3"]


def test_intervals_are_computed_for_largest_losses_only(tmp_path, monkeypatch):
    monkeypatch.setattr(regressions, "MAX_INTERVALS", 2)
    errors_by_id = {"a": 41, '=b,"c"': 60, "a-a": 30, "d": 50, "e": 45}
    rows = {row_id: {"misclassified": range(count)} for row_id, count in errors_by_id.items()}
    write_results(create_results(rows), tmp_path / "new")
    write_results(create_results({row_id: {} for row_id in rows}), tmp_path / "old")
    checks = bench.gate(tmp_path / "new", baseline=tmp_path / "old").checks
    assert [check.row_id for check in checks if "interval" in check.note] == ['=b,"c"', "d"]
    tables = read_predictions(read_results(tmp_path / "new", rows_only=True), {"a", "e"})
    assert {row_id: len(table) for row_id, table in tables.items()} == {"a": 400, "e": 400}


@pytest.mark.parametrize("chunk_bytes", [1, 100, 1000])
def test_selected_predictions_equal_those_of_whole_file(tmp_path, monkeypatch, chunk_bytes):
    rows = {row_id: {} for row_id in ("a", "a,b", "a,c", "-a", "b")}
    results = create_results(rows, 10, class_names=('two\nb,"lines"', "rain"))
    write_results(results, tmp_path)
    monkeypatch.setattr(predictions_file, "_CHUNK_BYTES", chunk_bytes)
    for row_id, expected in results.predictions.items():
        [table] = read_predictions(read_results(tmp_path, rows_only=True), {row_id}).values()
        assert table.equals(expected)


MODEL_NAMES = ("dw", "cnn", "mn04")
TEMPLATE = add_cells(create_results({name: {} for name in MODEL_NAMES}), *MODEL_NAMES)
WORSENING_FACTORS = {"accuracy": 0.98, "params": 1.1, "size_bytes": 1.04, "latency_ms": 1.2}
changes = st.tuples(
    st.sampled_from(MODEL_NAMES),
    st.sampled_from([*WORSENING_FACTORS, "failed", "pending", "stale", "removed"]),
)
budgets = st.builds(
    lambda models, limit: {"where": {"model": models} if models else {}, **limit},
    st.lists(st.sampled_from(MODEL_NAMES), unique=True),
    st.sampled_from([{"min_accuracy": 0.87}, {"max_params": 1050}, {"max_latency_ms": 2.5}]),
)


def apply_change(rows, model, change):
    """Worsen the row of `model`. As in a run, only a finished row can be removed."""
    for row in rows:
        if row.id != model or row.status != "ok":
            yield row
        elif change in WORSENING_FACTORS:
            yield row.model_copy(update={change: getattr(row, change) * WORSENING_FACTORS[change]})
        elif change != "removed":
            yield row.model_copy(update={"status": change})


@settings(max_examples=150)
@given(st.lists(budgets, min_size=1, max_size=3), st.lists(changes, max_size=8), st.booleans())
def test_no_worsening_turns_breach_into_pass(budgets, changes, has_baseline):
    results = replace(TEMPLATE, suite={"budgets": budgets}, predictions={})
    baseline, breached_ids = TEMPLATE if has_baseline else None, set()
    for model, change in changes:
        results = replace(results, rows=list(apply_change(results.rows, model, change)))
        verdict = evaluate_gate(results, baseline, Tolerances())
        assert breached_ids <= (breached_ids := {check.row_id for check in verdict.breaches})
