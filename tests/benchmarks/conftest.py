"""Benchmark fixtures. Each ratio uses a baseline from the same run. No timing is asserted."""

import importlib
import os
import sys
import time
from pathlib import Path

import psutil
import pytest

from bench.runner.pool import WorkerPool

SUMMARY_LINES = []
PUBLISHED_RESULTS_DIRECTORY = Path(__file__).parents[2] / "reports/published/esc50"


def pytest_itemcollected(item):
    item.add_marker("benchmarks")


def _call_baseline_function(name, arguments):
    return getattr(importlib.import_module("tests.benchmarks.plain"), name)(*arguments)


@pytest.fixture
def run_baseline(isolated_environment):
    """Calls a function of `plain.py` by name, in a separate process with default settings."""
    with WorkerPool([{}]) as pool:
        yield lambda name, *arguments: pool.submit(
            _call_baseline_function, name, arguments
        ).result()


@pytest.fixture
def record_metrics(benchmark, request):
    def record_metrics(**metrics):
        benchmark.extra_info.update(metrics)
        formatted_metrics = ", ".join(f"{name} {value:,.4g}" for name, value in metrics.items())
        SUMMARY_LINES.append(f"{request.node.name}: {formatted_metrics}")

    return record_metrics


@pytest.fixture
def benchmark_once(benchmark):
    return lambda function, *arguments: benchmark.pedantic(function, arguments, rounds=1)


@pytest.fixture
def esc50_paths(require_dataset):
    return sorted(require_dataset("esc50/audio").iterdir())


@pytest.fixture
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("BENCH_CACHE", str(tmp_path / "cache"))


def measure_command(*arguments):
    """Run `bench`. Return the elapsed seconds and the peak RSS in MB, including its workers."""
    executable = Path(sys.executable).with_name("bench")
    start, peak_rss_bytes = time.perf_counter(), 0
    with open(os.devnull, "w") as null_device:
        process = psutil.Popen([executable, *map(str, arguments)], stdout=null_device)
    while True:
        try:
            exit_status = process.wait(0.2)
            assert exit_status == 0
            return time.perf_counter() - start, peak_rss_bytes / 1e6
        except psutil.TimeoutExpired:
            try:
                peak_rss_bytes = max(
                    peak_rss_bytes,
                    sum(member.memory_info().rss for member in (process, *process.children())),
                )
            except psutil.NoSuchProcess:
                continue


def measure_call_seconds(function, *arguments, **options):
    """Return the elapsed seconds of a Python API call, which exclude start-up imports."""
    start = time.perf_counter()
    function(*arguments, **options)
    return time.perf_counter() - start


def pytest_terminal_summary(terminalreporter):
    if SUMMARY_LINES:
        terminalreporter.section("metrics")
    for line in SUMMARY_LINES:
        terminalreporter.line(line)
