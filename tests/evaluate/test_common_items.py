"""Gating against a baseline of other data."""

import pytest

import bench
from bench.results.results import write_results
from tests.factories import create_predictions, create_results


@pytest.fixture
def run_gate(tmp_path):
    def write(name, rows, clip_count=400, excluded_count=0, renamed=False, **item_changes):
        names = create_predictions([], clip_count)["clip"].tolist()
        digests = {clip: f"d{index}" for index, clip in enumerate(names)} | item_changes
        results = create_results(rows, clip_count, data_digest=name * 4)
        excluded = {clip: digests.pop(clip) for clip in names[clip_count - excluded_count :]}
        for row_id, table in results.predictions.items():
            table = table[table["clip"].isin(digests)]
            if renamed:
                table = table.assign(clip="x" + table["clip"], recording=-table["recording"])
            results.predictions[row_id] = table
        [record] = results.provenance.data.values()
        record.test_items = {"x" * renamed + clip: digest for clip, digest in digests.items()}
        record.excluded_items = excluded
        write_results(results, tmp_path / name)

    def run_gate(rows, baseline_rows=None, **options):
        write("base", baseline_rows or {"dw": {}})
        write("next", rows, **options)
        return bench.gate(tmp_path / "next", baseline=tmp_path / "base")

    return run_gate


def test_same_items_are_comparable_under_other_names(run_gate):
    verdict = run_gate({"dw": {"misclassified": range(60)}}, renamed=True)
    [breach] = verdict.breaches
    assert "the test set is the same" in verdict.warnings[0]
    paired_note = run_gate({"dw": {"misclassified": range(60)}}).breaches[0].note
    assert "95% interval" in breach.note
    assert breach.note[:20] == paired_note[:20]


@pytest.mark.parametrize(
    ("misclassified", "passes", "measured"),
    [([*range(20), *range(400, 500)], True, "95.00%"), (range(50), False, "87.50%")],
)
def test_grown_test_set_is_compared_on_common_items(run_gate, misclassified, passes, measured):
    verdict = run_gate({"dw": {"misclassified": misclassified}}, clip_count=600)
    assert (verdict.passed, verdict.checks[0].measured) == (passes, measured)
    assert "grown by 200, so the baseline is compared on the 400 items" in verdict.warnings[0]


def test_grown_test_set_needs_predictions(run_gate, tmp_path):
    run_gate({"dw": {}}, clip_count=600)
    (tmp_path / "base/predictions.csv").unlink()
    with pytest.raises(bench.BadInputError, match=r"needs the predictions\.csv"):
        bench.gate(tmp_path / "next", baseline=tmp_path / "base")


def test_metric_without_item_values_is_skipped_on_a_grown_test_set(run_gate):
    verdict = run_gate(
        {"dw": {"robust_accuracy": 0.1}}, {"dw": {"robust_accuracy": 0.8}}, clip_count=600
    )
    assert [c.subject for c in verdict.checks if c.verdict == "skipped"] == [
        "robust_accuracy against baseline"
    ]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"clip_count": 398}, "2 of its test items are missing, altered or relabelled: train/398"),
        ({"rain/1.wav": "other"}, "1 of its test items .*: rain/1.wav"),
        ({"excluded_count": 201}, "All but 199 of its test items are now trained on"),
    ],
)
def test_shrunken_or_altered_test_set_is_refused(run_gate, options, message):
    with pytest.raises(bench.BadInputError, match=message):
        run_gate({"dw": {}}, **options)


def test_new_file_is_compared_with_the_best_baseline_row(run_gate):
    baseline = {"jan": {"split": "all"}, "feb": {"split": "all", "misclassified": range(10)}}
    verdict = run_gate(
        {"feb": baseline["feb"], "mar": {"split": "all", "misclassified": range(20)}}, baseline
    )
    assert [(check.row_id, check.limit) for check in verdict.breaches] == [
        ("mar", "at least 96.50%")
    ]
    assert "mar is compared with the baseline's best row, feb." in verdict.warnings


@pytest.mark.parametrize(("size_bytes", "passes"), [(6200, True), (6300, False)])
def test_training_fingerprints_do_not_count_as_growth(run_gate, size_bytes, passes):
    assert run_gate({"dw": {"size_bytes": size_bytes, "fingerprint_bytes": 1000}}).passed == passes
