"""End-to-end runs of every task with injected faults. Each must match a fault-free run."""

import os
import random
import re
import resource
import shutil
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from bench.results.results import read_results
from tests.audio_factories import write_tone_dataset

pytestmark = pytest.mark.slow
BENCH_EXECUTABLE = Path(sys.executable).with_name("bench")
SETTINGS_BY_TASK = {
    "classification": "precision: [float32, int8]\nrecipe: {epochs: 20}",
    "sample_size": "clips_per_class: [2, 5]\nrecipe: {epochs: 20}",
    "clustering": "method: kmeans\nunknown: {classes: low}\nrecipe: {epochs: 20}",
    "labelling": "questions: 3\nneighbours: 2\nrecipe: {epochs: 20}",
    "central_update": "new_class: low\nclips_sent: 2\nrecipe: {epochs: 20}",
    "federated": "clients: 2\nrounds: 30\nlocal_epochs: 1",
}


class SuiteRunner:
    def __init__(self, root, task):
        self.root = root
        write_tone_dataset(root / "sounds", clips_per_class=20)
        (root / "s.yaml").write_text(
            f"task: {task}\ndataset: {{path: sounds}}\nsplit: {{count: 2}}\nmodel: dw\n"
            f"audio_length: 0.5\n{SETTINGS_BY_TASK[task]}"
        )
        start_time = time.time()
        self.expected_outputs = self.run_to_completion("baseline")
        self.baseline_seconds = time.time() - start_time

    def start_process(self, run_name, *command_prefix, **popen_options):
        """Start `bench run`. Each `run_name` has a separate cache and output directory."""
        arguments = [*command_prefix, BENCH_EXECUTABLE, "run", "s.yaml", "--out", run_name]
        environment = os.environ | {"BENCH_CACHE": str(self.root / f"{run_name}.cache")}
        return psutil.Popen(
            arguments, cwd=self.root, env=environment, stdout=subprocess.DEVNULL, **popen_options
        )

    def run_to_completion(self, run_name):
        assert self.start_process(run_name).wait() == 0
        return self.read_outputs(run_name)

    def read_outputs(self, run_name):
        results = read_results(self.root / run_name)
        timing_fields = {
            key for key in type(results.rows[0]).model_fields if re.match("latency|train_s", key)
        }
        rows = [row.model_dump(exclude=timing_fields) for row in results.rows]
        return rows, (self.root / run_name / "predictions.csv").read_text()


@pytest.fixture(scope="module", params=SETTINGS_BY_TASK)
def runner(request, tmp_path_factory):
    return SuiteRunner(tmp_path_factory.mktemp(request.param), request.param)


def test_run_resumes_after_sigkill_at_random_times(runner):
    rng = random.Random(0)
    for _ in range(3):
        process, workers = runner.start_process("killed"), []
        with suppress(psutil.TimeoutExpired):
            process.wait(rng.uniform(0.1, 0.6) * runner.baseline_seconds)
        with suppress(psutil.NoSuchProcess):
            workers = process.children(recursive=True)
            process.kill()
        process.wait()
        _, surviving_workers = psutil.wait_procs(workers, 5)
        assert all(worker.status() == psutil.STATUS_ZOMBIE for worker in surviving_workers)
    assert runner.run_to_completion("killed") == runner.expected_outputs


def test_run_recovers_from_corruption_of_a_third_of_cache_files(runner):
    rng, cache_directory = random.Random(0), runner.root / "corrupted.cache"
    shutil.copytree(runner.root / "baseline.cache", cache_directory)
    files = sorted(path for path in cache_directory.rglob("*") if path.is_file())
    for path in rng.sample(files, len(files) // 3):
        content = path.read_bytes()
        path.write_bytes(rng.choice([content[: len(content) // 2], bytes(len(content)), b"{"]))
    assert runner.run_to_completion("corrupted") == runner.expected_outputs


def test_run_resumes_after_writes_exceed_file_size_limit(runner):
    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))

    process = runner.start_process(
        "full", preexec_fn=limit_file_size, stderr=subprocess.PIPE, text=True
    )
    assert "rerun the command to resume" in process.communicate()[1]
    assert process.returncode == 1
    assert runner.run_to_completion("full") == runner.expected_outputs


def test_concurrent_runs_with_shared_cache_match_baseline(runner):
    processes = [runner.start_process("shared") for _ in range(2)]
    assert [process.wait() for process in processes] == [0, 0]
    assert runner.read_outputs("shared") == runner.expected_outputs


def test_run_connects_only_to_loopback(runner):
    if not shutil.which("strace"):
        pytest.skip("needs strace")
    trace_path = runner.root / "calls"
    strace_command = (
        "strace",
        "-f",
        "--seccomp-bpf",
        "-e",
        "trace=execve,connect,sendto,sendmmsg",
        "-o",
        trace_path,
    )
    assert runner.start_process("traced", *strace_command).wait() == 0
    assert trace_path.read_text().count("execve(") > 2
    addresses = re.findall(r'AF_INET6?,.*?"([^"]+)"', trace_path.read_text())
    assert set(addresses) <= {"127.0.0.1", "::1"}
