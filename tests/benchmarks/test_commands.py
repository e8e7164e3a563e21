"""Benchmarks of the commands that read no audio."""

import shutil

import numpy as np
import pytest

import bench
from bench.results.results import write_results
from tests import factories
from tests.benchmarks.conftest import (
    PUBLISHED_RESULTS_DIRECTORY,
    measure_call_seconds,
    measure_command,
)


@pytest.mark.parametrize("command_line", ["--help", "list", "schema", "check-model dw"])
def test_duration_of_command_without_input(
    benchmark_once, record_metrics, empty_cache, command_line
):
    record_metrics(
        cold=benchmark_once(measure_command, *command_line.split())[0],
        warm=measure_command(*command_line.split())[0],
    )


def write_large_results(output_directory):
    """Write 200 rows on 20,000 clips in 500 classes, with distinct errors and training curves."""
    rng, clip_count = np.random.default_rng(0), 20_000
    rows = {
        f"model{index}": {
            "misclassified": rng.choice(clip_count, 2000 + 20 * index),
            "mmacs": 300.0 - index,
        }
        for index in range(200)
    }
    results = factories.create_results(rows, clip_count, [f"class {index}" for index in range(500)])
    for details in results.details.values():
        details.curves = [{key: rng.random(50).tolist() for key in ("loss", "accuracy")}]
    write_results(results, output_directory)


@pytest.mark.parametrize("size", ["esc50", "large"])
def test_gate_and_report_duration(benchmark_once, record_metrics, tmp_path, size):
    """With an empty chart cache, `bench report` renders every chart."""
    results_directory, baseline_directory = tmp_path / "results", tmp_path / "baseline"
    if size == "large":
        write_large_results(results_directory)
    else:
        shutil.copytree(
            PUBLISHED_RESULTS_DIRECTORY, results_directory, ignore=shutil.ignore_patterns("charts")
        )
    shutil.copytree(results_directory, baseline_directory)
    gate_seconds, gate_mb = measure_command(
        "gate", results_directory, "--baseline", baseline_directory
    )
    report_seconds, report_mb = benchmark_once(measure_command, "report", results_directory)
    record_metrics(
        gate=gate_seconds, gate_mb=gate_mb, cold_report=report_seconds, report_mb=report_mb
    )
    record_metrics(
        api_gate=measure_call_seconds(bench.gate, results_directory, baseline=baseline_directory),
        api_cached_report=measure_call_seconds(bench.report, results_directory),
        page_mb=(results_directory / "leaderboard.html").stat().st_size / 1e6,
    )
