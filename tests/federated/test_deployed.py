"""A real SuperLink and two SuperNodes, on loopback and over TLS."""

import os
import shutil
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import numpy as np

from bench.api.options import open_session
from bench.litert.model_file import TfliteFile
from bench.runner.job_scheduler import JobScheduler
from bench.runner.machine import build_worker_environment
from bench.training.trained_weights import TrainedWeights
from tests.audio_factories import write_tone_dataset
from tests.servers import find_free_port, kill_process_tree, wait_for_port

APP_DIRECTORY = Path(__file__).parents[2] / "examples/flower"


def run_in_process(root):
    """Run a suite in process, copy client i's clips to `root/node<i>`, and return the weights."""
    write_tone_dataset(root / "sounds", clips_per_class=8)
    (root / "s.yaml").write_text(
        "task: federated\ndataset: {path: sounds}\nsplit: {count: 2, only: 1}\nmodel: dw\n"
        "audio_length: 0.5\npartition: quantity\nclients: 2\nrounds: 2\nlocal_epochs: 1"
    )
    session = open_session(root / "s.yaml", (), (), None)
    [plan] = session.create_plans()
    job = plan.trials[0].train_job
    with JobScheduler(session.store, session.machine, 2) as scheduler:
        scheduler.run_jobs("Federating", [job])
    for client_index, indices in enumerate(job.client_indices):
        for clip in (
            plan.data.dataset.clips[index] for index in job.training_clips.clip_indices[indices]
        ):
            (root / f"node{client_index}" / clip.label).mkdir(parents=True, exist_ok=True)
            shutil.copy(clip.path, root / f"node{client_index}" / clip.name)
    return TrainedWeights.load(session.store.get_directory(job))


def create_self_signed_certificate(directory):
    """Return the paths of a new self-signed loopback certificate and its private key."""
    certificate, key = directory / "server.crt", directory / "server.key"
    command = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=localhost"]
    command += ["-addext", "subjectAltName=IP:127.0.0.1", "-out", certificate, "-keyout", key]
    subprocess.run(command, check=True, capture_output=True)
    return certificate, key


def test_deployed_weights_match_in_process_run(tmp_path):
    expected, port = run_in_process(tmp_path), find_free_port()
    certificate, key = create_self_signed_certificate(tmp_path)
    (tmp_path / "flwr").mkdir()
    (tmp_path / "flwr/config.toml").write_text(
        f'[superlink]\ndefault = "here"\n[superlink.here]\n'
        f'address = "127.0.0.1:{port}"\nroot-certificates = "{certificate}"'
    )
    environment = (
        os.environ
        | build_worker_environment(1)
        | {
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
            "FLWR_HOME": str(tmp_path / "flwr"),
            "FLWR_TELEMETRY_ENABLED": "0",
            "FLWR_DISABLE_UPDATE_CHECK": "1",
            "FLWR_DISABLE_RUNTIME_DEPENDENCY_INSTALLATION": "1",
        }
    )
    run_config = (
        f'classes="high/low/mid" out="{tmp_path / "out"}" model="dw" audio-length=0.5 rounds=2 '
        "local-epochs=1 timeout=200"
    )
    with ExitStack() as exit_stack:

        def start_server(program, listen_port, *options):
            command = [program, "--host", "127.0.0.1", "--port", str(listen_port), *options]
            exit_stack.callback(
                kill_process_tree, subprocess.Popen(command, env=environment, cwd=tmp_path)
            )

        tls_options = (
            "--ssl-ca-certfile",
            certificate,
            "--ssl-certfile",
            certificate,
            "--ssl-keyfile",
            key,
        )
        start_server("flower-superlink", port, *tls_options)
        wait_for_port(port)
        for client_index in range(2):
            node_config = f'sounds="{tmp_path}/node{client_index}" client={client_index}'
            superlink_options = (
                "--superlink",
                f"127.0.0.1:{port}",
                "--root-certificates",
                certificate,
            )
            start_server(
                "flower-supernode",
                find_free_port(),
                *superlink_options,
                "--node-config",
                node_config,
            )
        run_command = ["flwr", "run", APP_DIRECTORY, "here", "--stream", "--run-config", run_config]
        subprocess.run(run_command, env=environment, check=True, timeout=400)

    deployed = TrainedWeights.load(tmp_path / "out")
    assert [entry["left_out"] for entry in deployed.history] == [0, 0]
    for actual_array, expected_array in zip(
        *([*weights.encoder_weights, weights.kernel] for weights in (deployed, expected)),
        strict=True,
    ):
        np.testing.assert_allclose(actual_array, expected_array, atol=1e-5)
    assert TfliteFile.read(tmp_path / "out/model.tflite").metadata.labels == ["high", "low", "mid"]
