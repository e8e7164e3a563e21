import time

import numpy as np
import pytest
import soundfile

import bench
from bench.api.options import open_session
from bench.runner.run import create_training_scheduler
from tests.benchmarks.conftest import measure_command


@pytest.fixture(scope="module")
def cached_embeddings(require_dataset, tmp_path_factory):
    """Caches the NBAC embeddings of the three frozen encoders, but no study results."""
    require_dataset("nbac")
    directory = tmp_path_factory.mktemp("embedded")
    (directory / "s.yaml").write_text(
        "dataset: nbac\nsplit: {only: 1}\nmodel: [mobilenet_v1, yamnet, mn04]\nencoder: frozen"
    )
    assert bench.run(directory / "s.yaml", out=directory / "out").ok


@pytest.mark.parametrize(
    "command_line",
    [
        "clustering",
        "labelling",
        "central_update",
        "sample_size --only dataset=nbac --only model=yamnet,mn04",
        "federated --only model=mn04 --only partition=iid --only balance=none "
        "--only strategy=fedavg --set clients=100 --set split.only=1",
    ],
    ids=lambda command_line: command_line.split()[0],
)
def test_frozen_study_duration_with_cached_embeddings(
    benchmark_once, record_metrics, cached_embeddings, tmp_path, command_line
):
    seconds, peak_mb = benchmark_once(
        measure_command, "run", *command_line.split(), "--out", tmp_path
    )
    record_metrics(seconds=seconds, megabytes=peak_mb)


def test_discover_duration_on_eight_hour_recording(
    benchmark_once, record_metrics, esc50_paths, empty_cache, tmp_path
):
    """Every window is distinct, and almost none is below the minimum level."""
    recording_path, rng = tmp_path / "night.wav", np.random.default_rng(0)
    sources = [soundfile.read(path, dtype="float32")[0] for path in esc50_paths[::5]]
    with soundfile.SoundFile(recording_path, "w", 16_000, 1, "PCM_16", format="RF64") as file:
        for source_index in rng.integers(len(sources), size=8 * 3600 // 5):
            file.write(np.roll(sources[source_index], rng.integers(80_000)) / 2)
    seconds, peak_mb = benchmark_once(
        measure_command, "discover", recording_path, "--out", tmp_path / "discovery"
    )
    recording_path.unlink()
    record_metrics(seconds=seconds, megabytes=peak_mb)


def test_federated_dw_throughput(
    benchmark_once, record_metrics, run_baseline, esc50_paths, require_dataset, tmp_path
):
    """Time one federation of eight rounds on 5 s clips, with start-up and per-round evaluation."""
    require_dataset("nbac")
    baseline = run_baseline("measure_training_throughput", "dw", esc50_paths[:960])
    (tmp_path / "s.yaml").write_text(
        "task: federated\ndataset: nbac\nsplit: {only: 1}\nmodel: dw\nrecipe: thesis\nrounds: 8"
    )
    session = open_session(tmp_path / "s.yaml", (), (), None)
    [job] = session.create_plans()[0].training_jobs
    with create_training_scheduler(session, [job]) as scheduler:
        scheduler.run_jobs("Features", job.inputs)
        start = time.time()
        benchmark_once(scheduler.run_jobs, "Federating", [job])
    throughput = (
        2
        * len(job.training_clips.clip_indices)
        * job.training_config.epochs
        / (time.time() - start)
    )
    record_metrics(plain=baseline, bench=throughput, ratio=throughput / baseline)
