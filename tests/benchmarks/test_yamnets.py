"""Compares the native YAMNet with Model Maker's and TF Hub's on the five ESC-50 folds."""

import os
import shutil

import pytest

import bench
from bench.files import get_storage_directory
from tests.benchmarks.conftest import measure_command


@pytest.mark.skipif("BENCH_MODEL_MAKER_PYTHON" not in os.environ, reason="needs Model Maker")
def test_run_duration_against_model_maker(
    benchmark_once, record_metrics, require_dataset, require_weights, empty_cache, tmp_path
):
    """Time a run from an empty cache to five evaluated exports."""
    require_dataset("esc50")
    require_weights("yamnet-hub")

    def measure_cold_run(model):
        shutil.rmtree(get_storage_directory("cache"), ignore_errors=True)
        return measure_command("run", "model_maker", "--only", f"model={model}", "--out", tmp_path)[
            0
        ]

    model_maker_seconds, bench_seconds = (
        measure_cold_run("yamnet_model_maker"),
        benchmark_once(measure_cold_run, "yamnet"),
    )
    record_metrics(
        model_maker_seconds=model_maker_seconds,
        bench_seconds=bench_seconds,
        ratio=model_maker_seconds / bench_seconds,
    )


def test_hub_yamnet_accuracy_matches_native(
    benchmark_once, record_metrics, require_dataset, require_weights, tmp_path
):
    require_dataset("esc50")
    models = ["yamnet", {"hub": str(require_weights("yamnet-hub"))}]
    results = benchmark_once(lambda: bench.run("model_maker", set={"model": models}, out=tmp_path))
    native_row, hub_row = results.rows
    record_metrics(native=native_row.accuracy, hub=hub_row.accuracy)
    assert abs(native_row.accuracy - hub_row.accuracy) <= 0.005
