"""Lists and prunes cache entries. Only directories that bench itself writes are touched."""

import os
import re
import shutil
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from filelock import Timeout

from bench.files import get_storage_directory
from bench.runner.cache_locks import acquire_exclusive_lock
from bench.runner.errors import RunError

_CACHE_ENTRY_PATTERN = re.compile(r"[0-9a-f]{32}(\.partial|\.resume|\.lock)?")


@dataclass(frozen=True)
class CacheEntry:
    kind: str
    path: Path
    size_bytes: int


def get_size_bytes(path: Path) -> int:
    """Return the size of a file, or the total size of the files below a directory."""
    if path.is_file():
        return path.stat().st_size
    return sum(
        Path(directory, name).lstat().st_size
        for directory, _, file_names in os.walk(path)
        for name in file_names
    )


def iter_cache_entries(older_than_days: float = 0) -> Iterator[CacheEntry]:
    """Yield the entries that were last modified at least `older_than_days` ago."""
    root, cutoff_time = get_storage_directory("cache"), time.time() - older_than_days * 86_400
    for directory in (
        *sorted(root.glob("jobs/*")),
        root / "synthetic",
        root / "hashes",
        root / "gpus",
        root / "plugins",
    ):
        for path in directory.glob("*"):
            if _CACHE_ENTRY_PATTERN.fullmatch(path.name) and path.stat().st_mtime <= cutoff_time:
                yield CacheEntry(directory.name, path, get_size_bytes(path))


def prune_cache(older_than_days: float = 0) -> list[CacheEntry]:
    """Delete and return the entries older than `older_than_days`.

    Raises `RunError` if a running job holds a cache lock.
    """
    try:
        with acquire_exclusive_lock(get_storage_directory("cache"), timeout=1):
            expired_entries = list(iter_cache_entries(older_than_days))
            for entry in expired_entries:
                (shutil.rmtree if entry.path.is_dir() else os.unlink)(entry.path)
    except Timeout as error:
        raise RunError("A run is using the cache. Prune it after the run has finished.") from error
    return expired_entries
