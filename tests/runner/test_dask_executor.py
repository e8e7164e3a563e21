"""A real Dask scheduler and two workers on loopback, each with its own cache."""

import os
import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import pandas as pd
import pytest

import bench
from tests.audio_factories import generate_waveform, write_audio_file, write_tone_dataset
from tests.servers import find_free_port, kill_process_tree, wait_for_port


@pytest.fixture
def start_worker(tmp_path, monkeypatch):
    """A function that starts a worker and returns its process. `.address` is the scheduler's.

    The workers' data directory differs from the driver's.
    """
    port, dask = find_free_port(), Path(sys.executable).with_name("dask")
    address, network_options = f"tcp://127.0.0.1:{port}", ["--host", "127.0.0.1", "--no-dashboard"]
    write_tone_dataset(tmp_path / "driver_data/sounds")
    shutil.copytree(tmp_path / "driver_data", tmp_path / "worker_data")
    monkeypatch.setenv("BENCH_DATA", str(tmp_path / "driver_data"))
    monkeypatch.setenv("BENCH_CACHE", str(tmp_path / "driver"))
    with ExitStack() as exit_stack:

        def start_dask(*arguments, **variables):
            options = [*network_options, "--dashboard-address", "127.0.0.1:0"]
            process = subprocess.Popen([dask, *arguments, *options], env=os.environ | variables)
            exit_stack.callback(kill_process_tree, process)
            return process

        def start_worker_process(name):
            variables = {
                "BENCH_DATA": str(tmp_path / "worker_data"),
                "BENCH_CACHE": str(tmp_path / name),
            }
            return start_dask("worker", address, "--nthreads", "1", "--no-nanny", **variables)

        start_dask("scheduler", "--port", str(port))
        wait_for_port(port)
        start_worker_process.address = address
        yield start_worker_process


def write_suite(directory, dataset="{path: driver_data/sounds}"):
    (directory / "s.yaml").write_text(
        f"dataset: {dataset}\nsplit: {{count: 2}}\nmodel: dw\naudio_length: 0.5\n"
        "recipe: {epochs: 8, batch_size: 8}\nseeds: [0, 1]"
    )
    return directory / "s.yaml"


def test_cluster_predictions_equal_local_predictions_after_worker_is_killed(
    start_worker, tmp_path, monkeypatch
):
    killed_worker, _ = start_worker("killed"), start_worker("surviving")
    with ThreadPoolExecutor() as executor:
        future = executor.submit(
            bench.run,
            write_suite(tmp_path),
            out=tmp_path / "cluster_results",
            scheduler=start_worker.address,
        )
        while not (partial_outputs := list(tmp_path.glob("killed/jobs/train/*.partial"))):
            assert not future.done(), future.result()
            time.sleep(0.05)
        killed_worker.kill()
        cluster_results = future.result()
    assert (tmp_path / "surviving/jobs/train" / partial_outputs[0].stem).is_dir()
    assert not (tmp_path / "driver/jobs/featureextraction").exists()
    assert cluster_results.rows[0].latency_ms
    assert not list(tmp_path.glob("surviving/jobs/latency/*"))

    monkeypatch.setenv("BENCH_CACHE", str(tmp_path / "local"))
    local_results = bench.run(write_suite(tmp_path), out=tmp_path / "local_results")
    pd.testing.assert_frame_equal(
        *(results.predictions[results.rows[0].id] for results in (cluster_results, local_results))
    )


def test_worker_rejects_mismatched_data_and_needs_no_synthetic_clips(start_worker, tmp_path):
    start_worker("worker")
    address = start_worker.address
    write_audio_file(tmp_path / "worker_data/sounds/low/1.wav", generate_waveform(99, 0.5))
    [row] = bench.run(write_suite(tmp_path), out=tmp_path / "a", scheduler=address).rows
    assert "1.wav differs from the driver's" in row.error
    synthetic_suite = write_suite(tmp_path, "{name: synthetic, clips_per_class: 2}")
    overrides = {"seeds": 0, "split.only": 1, "recipe.epochs": 1}
    assert bench.run(synthetic_suite, out=tmp_path / "b", set=overrides, scheduler=address).ok
    assert not (tmp_path / "worker/synthetic").exists()


def test_worker_rejects_job_on_library_version_mismatch(monkeypatch):
    from bench.runner import dask_worker
    from tests.runner.jobs import FaultInjectionJob

    job = FaultInjectionJob("a", "execution_log")
    assert job.key
    monkeypatch.setattr("bench.stages.job.get_library_version", lambda name: "0")
    _, failure = dask_worker.run_serialised_job(dask_worker.serialise_job(job), {}, False)
    assert "version of bench or of a library differs from the driver's" in failure[1]


def test_unreachable_scheduler_is_bad_input(cli, monkeypatch):
    monkeypatch.setattr("bench.runner.dask_executor.CONNECT_TIMEOUT_SECONDS", 0.2)
    result = cli("run", "demo", "--scheduler", f"tcp://127.0.0.1:{find_free_port()}")
    assert (result.exit_code, "cannot connect" in result.stderr) == (2, True)
    monkeypatch.setitem(sys.modules, "distributed", None)
    assert '".[cluster]"' in cli("run", "demo", "--scheduler", "tcp://127.0.0.1:1").stderr
