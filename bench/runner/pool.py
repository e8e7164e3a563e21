"""An Executor of worker processes that start on demand and fail independently.

`ProcessPoolExecutor` fails every pending call when one worker dies, re-executes the user's script
in each worker, and cannot set the environment variables that TensorFlow reads at import.
"""

import os
import pickle
import queue
import subprocess
import sys
import tempfile
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import suppress
from typing import Any

import psutil

# TensorFlow leaks memory for every graph that it builds, so a worker whose private resident memory
# exceeds this after a call is replaced.
MAX_RETAINED_BYTES = 1_500_000_000


class WorkerError(Exception):
    """A call raised an exception in its worker process."""

    def __init__(
        self, type_name: str, message: str, errno: int | None, traceback_text: str
    ) -> None:
        super().__init__(message)
        self.type_name, self.errno, self.traceback_text = type_name, errno, traceback_text


class WorkerDiedError(Exception):
    """A worker process exited during a call."""


class _Worker:
    def __init__(self, environment: Mapping[str, str]) -> None:
        self.environment = environment
        self.process: subprocess.Popen[bytes] | None = None
        self.closed = False

    def call_function(self, function: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
        request = pickle.dumps((function, arguments))
        process = self.process = self.process or self._start_process()
        assert process.stdin
        assert process.stdout
        try:
            if self.closed:
                raise EOFError
            pickle.dump(request, process.stdin)
            process.stdin.flush()
            result, failure = pickle.load(process.stdout)
            memory = psutil.Process(process.pid).memory_info()
        except OSError, EOFError, pickle.UnpicklingError, psutil.Error:
            raise WorkerDiedError(self._stop_process()) from None
        if failure or memory.rss - getattr(memory, "shared", 0) > MAX_RETAINED_BYTES:
            self._stop_process()
        if failure:
            raise WorkerError(*failure)
        return result

    def _start_process(self) -> subprocess.Popen[bytes]:
        self.stderr_file = tempfile.TemporaryFile()  # noqa: SIM115
        # Pass on the driver's `sys.path`, so that workers import the code that the driver hashed.
        python_path = os.pathsep.join(map(os.path.abspath, sys.path))
        return subprocess.Popen(
            [sys.executable, "-P", "-m", "bench.runner.worker"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self.stderr_file,
            env={**os.environ, **self.environment, "PYTHONPATH": python_path},
        )

    def kill_process(self) -> None:
        """Safe to call from another thread while `call_function` is running."""
        self.closed = True
        if process := self.process:
            process.kill()

    def _stop_process(self) -> str:
        """Kill and reap the process, and return a description of its exit status."""
        process, self.process = self.process, None
        if process is None:
            return ""
        process.kill()
        with suppress(OSError), process:
            pass
        with self.stderr_file:
            self.stderr_file.seek(max(0, self.stderr_file.tell() - 300))
            last_line = self.stderr_file.read().decode(errors="replace").strip().rpartition("\n")[2]
        if process.wait() == -9:
            return "the worker process was killed by SIGKILL, most likely for lack of memory"
        return f"the worker process exited with status {process.returncode}: {last_line}"


class WorkerPool(Executor):
    """Has one worker process for each mapping of variables in `environments`."""

    def __init__(self, environments: Sequence[Mapping[str, str]]) -> None:
        self._workers = [_Worker(environment) for environment in environments]
        self._thread_pool = ThreadPoolExecutor(len(self._workers))
        # LIFO order reuses a running process before it starts another.
        self._idle_workers: queue.LifoQueue[_Worker] = queue.LifoQueue()
        for worker in self._workers:
            self._idle_workers.put(worker)

    def count_slots(self) -> int:
        return len(self._workers)

    def submit(self, fn: Callable[..., Any], /, *args: Any, **_: Any) -> Future[Any]:
        return self._thread_pool.submit(self._call_on_idle_worker, fn, args)

    def _call_on_idle_worker(self, function: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
        worker = self._idle_workers.get()
        try:
            return worker.call_function(function, arguments)
        finally:
            self._idle_workers.put(worker)

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """Kill the workers without waiting for running calls, whatever the value of `wait`."""
        for worker in self._workers:
            worker.kill_process()
        self._thread_pool.shutdown(cancel_futures=True)
        for worker in self._workers:
            worker._stop_process()
