"""A readers-writer lock across all processes that use one cache directory.

A shared holder locks a per-process file, which it may acquire only while it holds the admission
lock. An exclusive holder keeps the admission lock and waits for every per-process lock. The
operating system releases a lock when its process exits, and the lock files are empty.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock


def _create_admission_lock(cache_directory: Path, timeout: float = -1) -> FileLock:
    (cache_directory / "locks").mkdir(parents=True, exist_ok=True)
    return FileLock(cache_directory / "locks/admission.lock", timeout)


@contextmanager
def acquire_shared_lock(cache_directory: Path) -> Iterator[None]:
    process_lock = FileLock(cache_directory / f"locks/{os.getpid()}.busy")
    with _create_admission_lock(cache_directory):
        process_lock.acquire()
    try:
        yield
    finally:
        process_lock.release()


@contextmanager
def acquire_exclusive_lock(cache_directory: Path, timeout: float = -1) -> Iterator[None]:
    """Raises `filelock.Timeout` if any lock is not released within `timeout` seconds."""
    with _create_admission_lock(cache_directory, timeout):
        for lock_path in cache_directory.glob("locks/*.busy"):
            with FileLock(lock_path, timeout):
                pass
            lock_path.unlink(missing_ok=True)
        yield
