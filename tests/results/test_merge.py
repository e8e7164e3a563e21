"""Each row keeps the budgets, references, metric and seeds of its own suite through a merge."""

from itertools import permutations
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bench.reporting.leaderboard import build_report_blocks, build_summary_blocks
from bench.reporting.markdown import render_markdown
from bench.results.gate import evaluate_gate
from bench.results.merge import merge_results
from bench.results.results import read_results, write_results
from bench.results.tolerances import Tolerances
from tests.factories import create_results

PUBLISHED_DIRECTORY = Path(__file__).parents[2] / "reports/published"


def list_verdicts(results):
    checks = evaluate_gate(results, None, Tolerances()).checks
    return sorted((check.row_id.partition("~")[0], check.verdict, check.limit) for check in checks)


def render_report(results):
    return render_markdown(build_report_blocks(results), lambda chart: repr(chart.arguments))


@st.composite
def draw_suite(draw, name):
    models = draw(st.lists(st.sampled_from(["dw", "cnn"]), min_size=1, unique=True))
    rows = {
        model: {"misclassified": range(draw(st.integers(0, 30))), "mmacs": len(model)}
        for model in models
    }
    return create_results(
        rows,
        40,
        data_digest=draw(st.sampled_from("de")) * 16,
        name=name,
        metric=draw(st.sampled_from(["accuracy", "macro_f1"])),
        seeds=[draw(st.integers(0, 2))],
        margin=draw(st.sampled_from([0.02, 0.3])),
        budgets=[{"where": {"id": models[0]}, "min_accuracy": draw(st.sampled_from([0.3, 0.8]))}],
        references=[{"where": {}, "accuracy": 0.5, "source": name, "protocol": "folds"}],
    )


@settings(max_examples=12)
@given(st.tuples(*map(draw_suite, "abc")))
def test_merged_section_and_verdicts_equal_those_of_own_suite(suites):
    with TemporaryDirectory() as directory:
        write_results(merge_results(suites[:2])[0], Path(directory))
        merged = merge_results([read_results(Path(directory)), suites[2]])[0]
    report = render_report(merged)
    assert all(render_report(suite) in report for suite in suites)
    assert list_verdicts(merged) == sorted(
        item for suite in suites for item in list_verdicts(suite)
    )


@pytest.mark.parametrize("other_name", ["thesis_esc50", "edge", "nbac"])
def test_published_suites_keep_recommendation_and_budgets(other_name):
    suites = [
        read_results(PUBLISHED_DIRECTORY / name, rows_only=True) for name in ("esc50", other_name)
    ]
    for ordered_suites in permutations(suites):
        merged = merge_results(ordered_suites)[0]
        summary = render_markdown(build_summary_blocks(merged))
        assert all(render_markdown(build_summary_blocks(suite)) in summary for suite in suites)
        assert evaluate_gate(merged, None, Tolerances()).passed
        assert [part.references for part in merged.split_by_suite()] == [
            suite.references for suite in ordered_suites
        ]


def test_suites_on_same_data_are_also_ranked_jointly_under_own_budgets():
    strict = create_results({"big": {"misclassified": []}}, name="a", budgets=[{"max_params": 10}])
    lenient = create_results({"dw": {}}, name="b")
    joint_section = render_report(merge_results([strict, lenient])[0]).partition("\n# a\n")[0]
    assert "**Best within the budgets:** dw," in joint_section
    assert "suite a, over budget" in joint_section


@pytest.mark.parametrize(
    ("later_row", "expected_status"),
    [
        ({"status": "failed"}, "failed"),
        ({"status": "pending", "key": "new"}, "pending"),
        ({"status": "pending"}, "ok"),
    ],
)
def test_later_row_replaces_earlier_one_unless_pending_on_same_inputs(later_row, expected_status):
    merged, _ = merge_results([create_results({"dw": {}}), create_results({"dw": later_row})])
    assert [row.status for row in merged.rows] == [expected_status]


def test_merged_baseline_row_is_matched_within_own_suite():
    first = create_results({"dw": {}}, name="a")
    second = create_results({"dw": {"misclassified": range(100)}}, name="b")
    baseline = merge_results([first, second])[0]
    assert evaluate_gate(merge_results([second, first])[0], baseline, Tolerances()).passed
    assert [check.measured for check in evaluate_gate(first, baseline, Tolerances()).breaches] == [
        "missing"
    ]
