"""Results files of format 1 open with every value intact, and serve as gate baselines."""

import json
from pathlib import Path

import pytest

import bench
from bench.results.results import read_results, write_results

REPOSITORY_ROOT = Path(__file__).parents[2]
# Written by release 0.2.0. They must never be regenerated.
FIXTURE_PATHS = sorted(Path(__file__).with_name("format1").glob("*/results.json"))
RESULTS_PATHS = [
    *FIXTURE_PATHS,
    *REPOSITORY_ROOT.glob("reports/published/*/results.json"),
    *REPOSITORY_ROOT.glob(".ci/baselines/*/results.json"),
]


def select_keys(value, template):
    """Return `value` with only the mapping keys that `template` has, at every depth."""
    if isinstance(template, dict):
        return {key: select_keys(value[key], item) for key, item in template.items()}
    if isinstance(template, list):
        return [select_keys(*pair) for pair in zip(value, template, strict=True)]
    return value


@pytest.mark.parametrize("path", RESULTS_PATHS, ids=lambda path: path.parent.name)
def test_stored_results_round_trip_and_serve_as_baseline(path, tmp_path):
    results, stored = read_results(path), json.loads(path.read_bytes())
    assert results.ok
    assert set(results.predictions) == set(results.details) == {row.id for row in results.rows}
    f1_name = "event_f1" if results.rows[0].task == "detection" else "macro_f1"
    assert results.table[f1_name].tolist() == [row[f1_name] for row in stored["rows"]]
    write_results(results, tmp_path)
    # `predictions_digest` is one of the compared values.
    assert select_keys(json.loads((tmp_path / "results.json").read_bytes()), stored) == stored
    checks = bench.gate(tmp_path, baseline=path).checks
    checks = [check for check in checks if check.subject.endswith("against baseline")]
    assert {check.verdict for check in checks} == {"pass"}
    assert {check.row_id for check in checks} == set(results.details)


@pytest.mark.parametrize("path", FIXTURE_PATHS, ids=lambda path: path.parent.name)
def test_format_1_results_render_with_task_caption(path):
    from bench.reporting.latex import render_latex_tables
    from bench.reporting.leaderboard import build_report_blocks
    from bench.reporting.markdown import render_markdown

    results = read_results(path)
    assert f"| {results.rows[0].accuracy:.1%} |" in render_markdown(build_report_blocks(results))
    is_classification = results.rows[0].task == "classification"
    assert ("clip accuracy" in render_latex_tables(results)) == is_classification
