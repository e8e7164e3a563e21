"""Tests of repeated latency measurements, with scripted timings instead of a clock."""

from itertools import cycle
from types import SimpleNamespace

import pytest

from bench.litert import latency
from bench.runner.latency import measure_model_latencies
from bench.runner.store import JobStore

STABLE_MS, NOISY_MS, VERY_NOISY_MS = (2, 2.1), (2, 4), (1, 61)


@pytest.fixture
def script_timings(tmp_path, monkeypatch):
    """A function that takes, by model name, the alternating round times of each attempt.

    It returns the model paths, and a list that receives the model's name at each attempt.
    """

    def install_script(**attempts_by_name):
        measured_names = []

        def prepare_timings(model_path, threads, input_shape):
            measured_names.append(model_path.name)
            return cycle(attempts_by_name[model_path.name].pop(0))

        monkeypatch.setattr(latency, "_prepare_interpreter", prepare_timings)
        monkeypatch.setattr(latency, "_time_round", lambda timings: [next(timings)])
        for name in attempts_by_name:
            (tmp_path / name).write_text(name)
        return {name: tmp_path / name for name in attempts_by_name}, measured_names

    return install_script


def test_only_noisy_models_are_measured_again_and_least_noisy_attempt_is_kept(script_timings):
    paths, measured_names = script_timings(
        stable=[STABLE_MS],
        recovers=[VERY_NOISY_MS, STABLE_MS],
        noisy=[VERY_NOISY_MS, NOISY_MS, VERY_NOISY_MS],
    )
    measurements = latency.measure_latency(list(paths.values()))
    assert [entry["latency_ms"] for entry in measurements] == [2.05, 2.05, 3]
    assert [entry["latency_noise_ms"] for entry in measurements] == [0.1, 0.1, 2]
    assert [measured_names.count(name) for name in paths] == [1, 2, 3]


def test_stored_measurement_is_reused_only_if_it_is_not_noisy(script_timings, tmp_path):
    paths, measured_names = script_timings(stable=[STABLE_MS], noisy=[*[NOISY_MS] * 6, STABLE_MS])
    store = JobStore(tmp_path / "cache")
    in_process_scheduler = SimpleNamespace(
        store=store, run_jobs=lambda title, jobs: [store.ensure_outputs(job, 1) for job in jobs]
    )
    runs = [measure_model_latencies(in_process_scheduler, paths) for _ in range(4)]
    assert [run["noisy"]["latency_ms"] for run in runs] == [3, 3, 2.05, 2.05]
    assert [run["stable"]["latency_ms"] for run in runs] == [2.05] * 4
    assert [measured_names.count(name) for name in paths] == [1, 7]
