"""`bench evaluate` and a `.tflite` encoder, with the Hub YAMNet from the plain converter."""

import csv
from pathlib import Path

import pytest

import bench
from bench.data.label_map import read_label_map
from bench.results.results import read_results
from tests.benchmarks.conftest import PUBLISHED_RESULTS_DIRECTORY, measure_call_seconds


@pytest.fixture
def yamnet_path(run_baseline, require_weights, tmp_path):
    path = tmp_path / "yamnet.tflite"
    path.write_bytes(run_baseline("convert_saved_model", require_weights("yamnet-hub")))
    return path


def test_evaluate_duration_against_plain_loop(
    benchmark_once,
    record_metrics,
    run_baseline,
    require_dataset,
    require_weights,
    esc50_paths,
    yamnet_path,
    empty_cache,
    tmp_path,
):
    """Time an empty cache, and then another file on the same clips, as in a later month."""
    class_map_path = require_weights("yamnet-hub/assets/yamnet_class_map.csv")
    labels = [
        row["display_name"] for row in csv.DictReader(class_map_path.read_text().splitlines())
    ]
    manifest_lines = require_dataset("esc50/meta/esc50.csv").read_text().splitlines()
    classes = sorted({row["category"] for row in csv.DictReader(manifest_lines)})
    class_indices = read_label_map(Path("audioset-esc50")).assign_classes(labels, classes)
    plain_seconds, scores = run_baseline("score_files_in_litert", yamnet_path, esc50_paths)
    scores[:, [index < 0 for index in class_indices]] = 0
    expected = {
        path.name: classes[class_indices[label_index]]
        for path, label_index in zip(esc50_paths, scores.argmax(axis=1), strict=True)
    }

    def measure_evaluation(name):
        options = {"labels": labels, "sample_rate": 16_000, "label_map": "audioset-esc50"}
        return measure_call_seconds(
            bench.evaluate, yamnet_path, "esc50", out=tmp_path / name, **options
        )

    cold_seconds = benchmark_once(measure_evaluation, "cold")
    yamnet_path.write_bytes(yamnet_path.read_bytes() + bytes(16))
    decoded_seconds = measure_evaluation("decoded")
    table = read_results(tmp_path / "cold").predictions["yamnet"]
    assert (
        dict(zip(table["clip"].map(lambda name: Path(name).name), table["predicted"], strict=True))
        == expected
    )
    record_metrics(
        plain_seconds=plain_seconds,
        cold_seconds=cold_seconds,
        cold_ratio=plain_seconds / cold_seconds,
        decoded_seconds=decoded_seconds,
        decoded_ratio=plain_seconds / decoded_seconds,
    )


def test_tflite_encoder_is_as_accurate_as_native_yamnet(
    benchmark_once, record_metrics, require_dataset, yamnet_path, tmp_path
):
    require_dataset("esc50")
    suite_path = tmp_path / "encoder.yaml"
    suite_path.write_text(
        "dataset: esc50\nmodel: {tflite: yamnet.tflite, embedding: 1, sample_rate: 16000}"
    )
    [row] = benchmark_once(lambda: bench.run(suite_path, out=tmp_path / "out")).rows
    native_rows = read_results(PUBLISHED_RESULTS_DIRECTORY, rows_only=True).rows
    [native] = [row for row in native_rows if row.id == "yamnet-5s-audioset-float32"]
    record_metrics(accuracy=row.accuracy, native_accuracy=native.accuracy)
    assert row.accuracy == pytest.approx(native.accuracy, abs=0.01)
