"""The package as users install it: into a clean environment, and run outside the checkout."""

import csv
import json
import subprocess
import sys
from pathlib import Path

import pytest

from tests.audio_factories import encode_audio_file, generate_waveform

ROOT = Path(__file__).parents[1]
UV = Path(sys.executable).with_name("uv")
pytestmark = pytest.mark.install


def run_command(*arguments, **options):
    return subprocess.check_output(arguments, text=True, **options)


def install_package(directory, *requirements):
    """Return a function that runs a program of the new environment in `directory`."""
    environment = directory / "env"
    run_command(UV, "venv", "--quiet", "--python", sys.executable, environment)
    run_command(UV, "pip", "install", "--quiet", "--python", environment, *requirements)
    return lambda program, *arguments: run_command(
        environment / "bin" / program, *arguments, cwd=directory
    )


def check_demo_and_phone_recordings(run_program, directory, *options):
    run_program("bench", "run", "demo", *options)
    rows = json.loads((directory / "reports/demo/results.json").read_text())["rows"]
    assert [row["status"] for row in rows] == ["ok"] * (1 if options else 4)
    for name, codec in (("a.m4a", "aac"), ("b.webm", "libopus")):
        encode_audio_file(directory / "phone" / name, generate_waveform(0, 3), codec, 48_000)
    output = run_program("bench", "predict", f"reports/demo/{rows[0]['tflite']}", "phone")
    end_times = {tag["file"]: float(tag["end"]) for tag in csv.DictReader(output.splitlines())}
    assert end_times == pytest.approx({"phone/a.m4a": 3, "phone/b.webm": 3}, abs=0.1)


def test_wheel_runs_demo_and_holds_image_build_context(tmp_path):
    run_command(UV, "build", "--quiet", "--wheel", "--out-dir", tmp_path, ROOT)
    run_program = install_package(
        tmp_path, "--constraint", ROOT / "constraints.txt", next(tmp_path.glob("*.whl"))
    )
    check_demo_and_phone_recordings(run_program, tmp_path)
    program = (
        "from bench.runner.container import _list_build_context; "
        "print(sorted((name, path.stat().st_size) for name, path in _list_build_context().items()))"
    )
    assert run_program("python", "-c", program) == run_command(sys.executable, "-c", program)


def test_git_url_installs_without_constraints(tmp_path):
    """Installs the last commit, with the latest release of each library."""
    run_program = install_package(tmp_path, f"bench @ git+{ROOT.as_uri()}")
    check_demo_and_phone_recordings(run_program, tmp_path, "--only", "id=dw-1s-random-float32")
