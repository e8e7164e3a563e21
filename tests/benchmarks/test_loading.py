import time

import numpy as np
import psutil
import pytest
import soundfile

import bench
from bench.data.load import load_dataset
from bench.features.ragged import read_ragged
from bench.files import get_storage_directory
from bench.models.registry import MODELS
from bench.planning.dataset_shards import ShardedDataset
from bench.runner.store import JobStore
from bench.suite.settings import DatasetSetting
from tests.audio_factories import write_audio_file
from tests.benchmarks.conftest import measure_call_seconds, measure_command


def write_mixture_dataset(esc50_paths, root, clip_count):
    """Write distinct 5 s clips, 40 per class, each the mean of two circularly shifted clips."""
    rng = np.random.default_rng(0)
    sources = [soundfile.read(path, dtype="float32")[0] for path in esc50_paths[::5]]
    for clip_index in range(clip_count):
        pair = (np.roll(sources[i], rng.integers(80_000)) for i in rng.choice(len(sources), 2))
        write_audio_file(
            root / f"class {clip_index % (clip_count // 40)}/{clip_index}.wav", sum(pair) / 2
        )
    return root


def test_cached_load_duration(
    benchmark_once, record_metrics, run_baseline, esc50_paths, empty_cache, tmp_path
):
    """Time loading a dataset by name, verifying its cached shards and memory-mapping them."""
    baseline_seconds = run_baseline("measure_load_seconds", esc50_paths)
    cpu_percent = psutil.cpu_percent()
    cold_seconds, _ = measure_command("audit", "esc50")
    cpu_percent = psutil.cpu_percent()

    def measure_cached_load():
        start, store = time.perf_counter(), JobStore(get_storage_directory("cache"))
        shards = ShardedDataset(
            load_dataset(DatasetSetting(name="esc50"), tmp_path)
        ).get_decode_jobs(16_000)
        assert all(store.has_each(shards))
        assert len(read_ragged([store.get_directory(shard) for shard in shards])) == 2000
        return time.perf_counter() - start

    measure_cached_load()
    cached_seconds = benchmark_once(measure_cached_load)
    record_metrics(
        plain=baseline_seconds,
        cold_with_audit=cold_seconds,
        cpu_percent=cpu_percent,
        cached=cached_seconds,
        ratio=baseline_seconds / cached_seconds,
    )


@pytest.mark.parametrize("clip_count", [2000, 20_000])
def test_command_durations_by_clip_count(
    benchmark_once, record_metrics, esc50_paths, require_weights, empty_cache, tmp_path, clip_count
):
    """A cold audit, then one epoch of `dw` and a frozen `mn04` on two folds, then all cached."""
    require_weights(MODELS["mn04"].initialisations["audioset"].weights.file_name)
    dataset_directory, suite_path = (
        write_mixture_dataset(esc50_paths, tmp_path / "sounds", clip_count),
        tmp_path / "s.yaml",
    )
    suite_path.write_text(
        "dataset: {path: sounds}\nmodel: [dw, mn04]\nrecipe: {epochs: 1}\nsplit: {only: [1, 2]}"
    )
    run_arguments = "run", suite_path, "--out", tmp_path / "out"
    arguments_by_step = {
        "audit": ("audit", dataset_directory),
        "dw": (*run_arguments, "--only", "model=dw"),
        "mn04": (*run_arguments, "--only", "model=mn04"),
        "cached_run": (*run_arguments, "--only", "model=mn04"),
        "cached_audit": ("audit", dataset_directory),
        "init": ("init", dataset_directory, "--out", tmp_path / "starter.yaml"),
        "dry_run": (*run_arguments, "--dry-run"),
        "export": ("export", suite_path, "--only", "model=mn04", "--out", tmp_path / "m.tflite"),
        "cache": ("cache",),
    }
    for name, (seconds, peak_mb) in benchmark_once(
        lambda: {step: measure_command(*arguments) for step, arguments in arguments_by_step.items()}
    ).items():
        record_metrics(**{f"{name}_seconds": seconds, f"{name}_mb": peak_mb})
    record_metrics(
        api_cached_run=measure_call_seconds(
            bench.run, suite_path, out=tmp_path / "out", only={"model": "mn04"}
        ),
        api_cached_audit=measure_call_seconds(bench.audit, dataset_directory),
    )
