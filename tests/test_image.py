"""Builds the real image with the local container engine, and runs it without a network."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

import bench
from bench.runner.container import ensure_image, find_container_engine
from tests.audio_factories import write_tone_dataset

pytestmark = pytest.mark.container


@pytest.fixture(scope="module")
def run_engine(isolated_environment):
    """A function that runs the engine, with `{tag}` in an argument replaced by the image's tag."""
    engine = find_container_engine()
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("BENCH_OFFLINE")
        tag = ensure_image(engine)
    return lambda *arguments: subprocess.check_output(
        [engine.program, *(argument.format(tag=tag) for argument in arguments)], text=True
    )


def test_image_runs_as_non_root_user_and_includes_extras(run_engine):
    script = "import os, flwr, distributed; print(os.getuid())"
    run_arguments = "run", "--rm", "--network=none"
    assert run_engine(*run_arguments, "--entrypoint", "python", "{tag}", "-c", script) == "1000\n"
    assert "yamnet_model_maker" in run_engine(*run_arguments, "{tag}", "list", "models")


def test_demo_runs_and_calling_user_owns_output_files(run_engine, tmp_path):
    results = bench.run("demo", container=True, out=tmp_path / "my reports, 1")
    assert [row.status for row in results.rows] == ["ok"] * 4
    assert {path.stat().st_uid for path in tmp_path.rglob("*")} == {os.getuid()}


def test_model_maker_trains_on_short_clips_and_is_evaluated(run_engine, tmp_path):
    assert Path(os.environ["BENCH_WEIGHTS"], "yamnet-hub").is_dir(), (
        "bench fetch yamnet_model_maker"
    )
    write_tone_dataset(tmp_path / "my sounds", ["low é", "mid", "high"])
    (tmp_path / "my suite.yaml").write_text(
        "dataset: {path: my sounds}\nsplit: {only: 1}\nmodel: yamnet_model_maker\naudio_length: 1"
    )
    [row] = bench.run(tmp_path / "my suite.yaml", container=True, out=tmp_path / "out").rows
    assert row.accuracy > 0.8
    assert row.latency_ms > 0
    model_path = tmp_path / "out" / row.tflite
    assert bench.profile(model_path)["params"] == row.params > 3_000_000
    predictions = bench.predict(model_path, tmp_path / "my sounds/low é", threshold=0)
    assert "low é" in str(list(predictions)[-1])


def test_sigint_stops_run_and_removes_container(run_engine, tmp_path):
    program = Path(sys.executable).with_name("bench")
    arguments = [program, "run", "demo", "--container", "--fresh", "--out", tmp_path / "out"]
    with subprocess.Popen(
        arguments, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
    ) as process:
        while not (tmp_path / "out/results.json").exists():
            assert process.poll() is None
            time.sleep(0.1)
        process.send_signal(signal.SIGINT)
        assert process.wait(20) == 130
    assert not run_engine("ps", "--quiet", "--filter", "ancestor={tag}")
