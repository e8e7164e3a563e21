"""The commands that `--container` builds, tested with a fake engine that records its arguments."""

import csv
import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

import bench
from tests.audio_factories import write_tone_dataset

FAKE_ENGINE_SCRIPT = """#!{python}
import json, os, sys
from pathlib import Path
call_log = Path(__file__).with_name("calls")
files = [str(path) for path in Path().rglob("*")] if sys.argv[1] == "build" else []
with call_log.open("a") as file:
    print(json.dumps([sys.argv[1:], files]), file=file)
if sys.argv[1] == "info":
    print(os.environ.get("INFO_OUTPUT", ""))
    sys.exit("no daemon" if Path(__file__).name == os.environ.get("UNAVAILABLE_ENGINE") else 0)
if sys.argv[1] == "image":
    sys.exit('"build"' not in call_log.read_text())
if sys.argv[1] == "run":
    if os.environ.get("BLOCK_ON_STDIN"):
        sys.stdin.read()
        call_log.with_name("stopped").touch()
    sys.exit(int(os.environ.get("EXIT_STATUS", 0)))
"""


@pytest.fixture
def engine_calls(tmp_path, monkeypatch):
    """A function that returns the recorded calls of a subcommand. No real engine is on PATH."""
    (tmp_path / "bin").mkdir()
    for name in ("docker", "podman"):
        (tmp_path / "bin" / name).write_text(FAKE_ENGINE_SCRIPT.format(python=sys.executable))
        (tmp_path / "bin" / name).chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    for name in ("BENCH_OFFLINE", "BENCH_CONTAINER_ENGINE", "BENCH_BASE", "BENCH_BASE_39"):
        monkeypatch.delenv(name, raising=False)
    write_tone_dataset(tmp_path / "my sounds, 2", clips_per_class=5)
    (tmp_path / "my suite.yaml").write_text("dataset: {path: 'my sounds, 2'}\nmodel: dw")

    def read_calls(subcommand):
        calls = map(json.loads, (tmp_path / "bin/calls").read_text().splitlines())
        return [files or arguments for arguments, files in calls if arguments[0] == subcommand]

    return read_calls


def parse_mounts(arguments):
    """Map each mounted path to whether it is read-only."""
    mounts = csv.reader(
        arguments[index + 1] for index, argument in enumerate(arguments) if argument == "--mount"
    )
    return {Path(mount[1].removeprefix("source=")): "readonly" in mount for mount in mounts}


def test_container_builds_once_and_runs_offline_as_caller_with_read_only_data(
    engine_calls, cli, tmp_path
):
    options = "--container", "--only", "model=dw", "--set", "seeds=[1, 2]", "--out", "my out"
    assert [cli("run", "my suite.yaml", *options).exit_code for _ in range(2)] == [0, 0]
    [context], [arguments, _] = engine_calls("build"), engine_calls("run")
    assert {"Dockerfile.wsl", "constraints.txt", "bench/files.py", "suites/demo.yaml"} < {*context}
    assert parse_mounts(arguments) == {
        Path(os.environ["BENCH_CACHE"]): False,
        tmp_path / "my out": False,
        tmp_path / "my sounds, 2": True,
        tmp_path / "my suite.yaml": True,
    }
    assert {"--network=none", "--rm", f"{os.getuid()}:{os.getgid()}"} < {*arguments}
    suite_path, output_directory = tmp_path / "my suite.yaml", tmp_path / "my out"
    assert arguments[-5:] == [
        "run",
        str(suite_path),
        f"--out={output_directory}",
        "--only=model=dw",
        "--set=seeds=[1, 2]",
    ]


def test_manifest_entries_and_symlink_targets_are_mounted(engine_calls, cli, tmp_path):
    for directory in ("lists", "links", "code"):
        (tmp_path / directory).mkdir()
    (tmp_path / "links/a.wav").symlink_to(tmp_path / "my sounds, 2/low/1.wav")
    (tmp_path / "lists/m.csv").write_text(
        'path,label\n../links/a.wav,a\n"../my sounds, 2/high/1.wav",b'
    )
    (tmp_path / "code/plugin.py").write_text("def build(): pass")
    (tmp_path / "s.yaml").write_text("dataset: {path: lists/m.csv}\nmodel: code/plugin.py:build")
    assert cli("run", "s.yaml", "--container").exit_code == 0
    read_only_paths = {
        str(path.relative_to(tmp_path))
        for path, is_read_only in parse_mounts(engine_calls("run")[0]).items()
        if is_read_only
    }
    assert read_only_paths >= {"code", "links", "my sounds, 2/low", "my sounds, 2/high", "s.yaml"}


@pytest.mark.parametrize(
    ("info_output", "expected_option"),
    [("  rootless", "0:0"), ("buildahVersion: 1\n rootless: true", "--userns=keep-id")],
)
def test_rootless_engine_maps_calling_user(
    engine_calls, cli, monkeypatch, info_output, expected_option
):
    monkeypatch.setattr(os, "getuid", lambda: 1234)
    monkeypatch.setenv("INFO_OUTPUT", info_output)
    cli("run", "my suite.yaml", "--container")
    assert expected_option in engine_calls("run")[0]


@pytest.mark.parametrize(("status", "error"), [(1, bench.RunError), (2, bench.BadInputError)])
def test_container_exit_status_is_propagated(engine_calls, cli, monkeypatch, status, error):
    monkeypatch.setenv("EXIT_STATUS", str(status))
    assert cli("run", "my suite.yaml", "--container").exit_code == status
    with pytest.raises(error):
        bench.run("my suite.yaml", container=True)


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGKILL])
def test_container_stops_when_driver_is_terminated(engine_calls, tmp_path, signal_number):
    script = (
        "import signal; signal.signal(signal.SIGINT, signal.default_int_handler); "
        "from bench.cli import main; main()"
    )
    command = [sys.executable, "-c", script, "run", "my suite.yaml", "--container"]
    (tmp_path / "bin/calls").touch()
    with subprocess.Popen(
        command, cwd=tmp_path, env=os.environ | {"BLOCK_ON_STDIN": "1"}
    ) as driver:
        while not engine_calls("run"):
            assert driver.poll() is None
            time.sleep(0.05)
        driver.send_signal(signal_number)
    assert driver.returncode == (130 if signal_number == signal.SIGINT else -signal_number)
    for _ in range(200):
        time.sleep(0.05 * (not (tmp_path / "bin/stopped").exists()))
    assert (tmp_path / "bin/stopped").exists()


def test_missing_engine_error_gives_install_command(engine_calls, cli, tmp_path, monkeypatch):
    monkeypatch.setenv("UNAVAILABLE_ENGINE", "docker")
    assert cli("run", "my suite.yaml", "--container").exit_code == 0
    (tmp_path / "bin/podman").unlink()
    result = cli("run", "my suite.yaml", "--container")
    assert result.exit_code == 2
    assert "apt install podman" in result.stderr
    assert "`docker info` failed: no daemon" in result.stderr
