"""Digests that are kept in the cache between runs, because computing them again is slow."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any

from bench.files import compute_json_digest, get_storage_directory, write_atomically


def _get_memo_path(key: object) -> Path:
    return get_storage_directory("cache") / "hashes" / compute_json_digest(key)


def read_memo(key: object) -> Any:
    """Return the JSON value stored under `key`, or None if it is missing or corrupt."""
    with suppress(OSError, ValueError, TypeError):
        checksum, value = json.loads(_get_memo_path(key).read_bytes())
        if checksum == compute_json_digest(value):
            return value
    return None


def write_memo(key: object, value: object) -> None:
    write_atomically(_get_memo_path(key), json.dumps([compute_json_digest(value), value]))
