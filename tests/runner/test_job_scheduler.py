import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import psutil
import pytest
from filelock import Timeout

from bench.files import compute_file_digest
from bench.runner import pool, store
from bench.runner.cache_locks import acquire_exclusive_lock, acquire_shared_lock
from bench.runner.job_scheduler import JobScheduler
from bench.runner.machine import Machine
from bench.runner.store import ARTIFACT_MANIFEST_FILE, JobStore
from tests.runner.jobs import FaultInjectionJob

MACHINE = Machine("test", core_count=2, memory_bytes=16 * 10**9, gpus=())
REPOSITORY_ROOT = Path(__file__).parents[2]


class SchedulerHarness:
    def __init__(self, directory):
        self.store, self.execution_log = JobStore(directory / "cache"), directory / "execution_log"
        self.execution_log.touch()

    def create_job(self, name, *input_jobs, fault="", estimated_seconds=1):
        return FaultInjectionJob(
            name, str(self.execution_log), input_jobs, fault, estimated_seconds=estimated_seconds
        )

    def run_jobs(self, *jobs, max_workers=1):
        with JobScheduler(self.store, MACHINE, max_workers) as scheduler:
            return dict(scheduler.run_goals("test", {job.name: [job] for job in jobs}))

    @property
    def executed_names(self):
        return self.execution_log.read_text().split()[::2]

    @property
    def worker_pids(self):
        return list(map(int, self.execution_log.read_text().split()[1::2]))


@pytest.fixture
def harness(tmp_path):
    return SchedulerHarness(tmp_path)


def test_scheduler_runs_cheapest_goal_first_and_each_job_once(harness):
    base = harness.create_job("base")
    slow = harness.create_job("slow", base, estimated_seconds=9)
    fast = harness.create_job("fast", base)
    assert list(harness.run_jobs(slow, fast).items()) == [("fast", None), ("slow", None)]
    assert harness.run_jobs(slow, fast) == {"fast": None, "slow": None}
    assert harness.executed_names == ["base", "fast", "slow"]
    assert (harness.store.get_directory(slow) / "text").read_text() == "baseslow"


def test_job_failure_fails_only_dependent_goals(harness):
    jobs = [
        harness.create_job("a", harness.create_job("input", fault="out_of_memory")),
        harness.create_job("b", fault="crash"),
        harness.create_job("c", fault="crash_once"),
        harness.create_job("d"),
    ]
    assert harness.run_jobs(*jobs, max_workers=2) == {
        "a": "faultinjection: out of memory",
        "b": "faultinjection: the worker process was killed by SIGKILL, "
        "most likely for lack of memory",
        "c": None,
        "d": None,
    }
    assert not any(map(psutil.pid_exists, harness.worker_pids))


def test_full_disk_aborts_run_and_next_run_resumes(harness):
    job = harness.create_job("last", harness.create_job("first"), fault="disk_full_once")
    with pytest.raises(OSError, match="No space left"):
        harness.run_jobs(job)
    assert not list(harness.store.root.rglob("*.partial"))
    assert harness.run_jobs(job) == {"last": None}
    assert harness.executed_names == ["first", "last", "last"]


@pytest.mark.parametrize(
    "corrupt_entry",
    [
        lambda directory: (directory / "text").write_text("jab"),
        lambda directory: (directory / "text").unlink(),
        lambda directory: (directory / ARTIFACT_MANIFEST_FILE).write_text("{"),
        lambda directory: (directory / ARTIFACT_MANIFEST_FILE).write_text('["", {"files": {}}]'),
    ],
)
def test_corrupt_entry_is_recomputed(harness, corrupt_entry):
    job = harness.create_job("job")
    harness.run_jobs(job)
    corrupt_entry(harness.store.get_directory(job))
    harness.run_jobs(job)
    assert (harness.store.get_directory(job) / "text").read_text() == "job"
    assert harness.executed_names == ["job", "job"]


def test_large_entry_is_rehashed_only_after_modification(harness, monkeypatch):
    job, hashed_paths = harness.create_job("large" * 300_000), []
    harness.run_jobs(job)
    monkeypatch.setattr(
        store,
        "compute_file_digest",
        lambda path: hashed_paths.append(path) or compute_file_digest(path),
    )
    assert [harness.store.has_outputs(job), len(hashed_paths)] == [True, 2]
    assert [harness.store.has_outputs(job), len(hashed_paths)] == [True, 2]
    text_path = harness.store.get_directory(job) / "text"
    original_stat = text_path.stat()
    text_path.write_text("small" * 300_000)
    os.utime(text_path, ns=(original_stat.st_atime_ns, original_stat.st_mtime_ns))
    assert not harness.store.has_outputs(job)


def test_concurrent_runs_on_one_cache_execute_each_job_once(harness):
    jobs = [harness.create_job(f"job{index}") for index in range(20)]
    with ThreadPoolExecutor() as executor:
        results = list(executor.map(lambda _: harness.run_jobs(*jobs), range(2)))
    assert results == [{job.name: None for job in jobs}] * 2
    assert sorted(harness.executed_names) == sorted(job.name for job in jobs)


def test_worker_above_memory_limit_is_replaced(harness, monkeypatch):
    monkeypatch.setattr(pool, "MAX_RETAINED_BYTES", 150_000_000)
    leaking_job = harness.create_job("b", harness.create_job("a"), fault="memory_leak")
    harness.run_jobs(harness.create_job("c", leaking_job))
    first_pid, second_pid, third_pid = harness.worker_pids
    assert first_pid == second_pid != third_pid


def test_worker_count_is_capped_by_memory_and_remaining_cores_become_threads(harness):
    machine = replace(MACHINE, core_count=16, memory_bytes=13 * 10**9)
    with JobScheduler(harness.store, machine, 16) as scheduler:
        assert (scheduler.worker_count, scheduler.thread_count) == (4, 4)


def wait_until(condition):
    deadline = time.monotonic() + 50
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def has_exited(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGKILL])
def test_interrupted_run_stops_workers_and_repeats_only_running_job(
    harness, tmp_path, signal_number
):
    script = (
        "import signal, sys, pathlib\n"
        "from tests.runner.test_job_scheduler import SchedulerHarness\n"
        "signal.signal(signal.SIGINT, signal.default_int_handler)\n"
        "harness = SchedulerHarness(pathlib.Path(sys.argv[1]))\n"
        "input_job = harness.create_job('done')\n"
        "harness.run_jobs(harness.create_job('slow', input_job, fault='hang_once'))"
    )
    command = [sys.executable, "-c", script, str(tmp_path)]
    with subprocess.Popen(command, cwd=REPOSITORY_ROOT, stderr=subprocess.DEVNULL) as driver:
        wait_until(lambda: "slow" in harness.executed_names)
        os.kill(driver.pid, signal_number)
    wait_until(lambda: has_exited(harness.worker_pids[-1]))
    subprocess.run(command, cwd=REPOSITORY_ROOT, check=True)
    assert harness.executed_names == ["done", "slow", "slow"]


def test_run_succeeds_when_every_cache_file_is_corrupt(harness):
    job = harness.create_job("job", harness.create_job("base"))
    harness.run_jobs(job)
    for path in filter(Path.is_file, harness.store.root.rglob("*")):
        path.write_bytes(b"\xff" * 5000)
    assert harness.run_jobs(job) == {"job": None}
    assert (harness.store.get_directory(job) / "text").read_text() == "basejob"


def test_exclusive_lock_waits_for_shared_locks(tmp_path):
    with (
        acquire_shared_lock(tmp_path),
        pytest.raises(Timeout),
        acquire_exclusive_lock(tmp_path, timeout=0.1),
    ):
        pass
    with acquire_exclusive_lock(tmp_path, timeout=0.1):
        assert not list(tmp_path.rglob("*.busy"))
