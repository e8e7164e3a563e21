"""Storage directories, atomic writes and content digests."""

import json
import os
import sys
import uuid
from contextlib import suppress
from pathlib import Path
from stat import S_IMODE, S_ISREG
from typing import Literal

import xxhash
from platformdirs import user_cache_path

_PACKAGE_DIRECTORY = Path(__file__).parent
# Contains the bundled suites and the image's build context. It is inside the package in a wheel,
# and the package's parent in a checkout.
PROJECT_DIRECTORY = (
    _PACKAGE_DIRECTORY / "project"
    if (_PACKAGE_DIRECTORY / "project").is_dir()
    else _PACKAGE_DIRECTORY.parent
)


def expand_user_path(path: str | Path) -> Path:
    """Expand a leading `~` or `~user`. As in a shell, `~name` is literal if no such user exists."""
    return Path(os.path.expanduser(path))


def get_storage_directory(kind: Literal["data", "weights", "cache"]) -> Path:
    """Return the directory in `BENCH_DATA`, `BENCH_WEIGHTS` or `BENCH_CACHE`, or its default."""
    configured_path = os.environ.get(f"BENCH_{kind.upper()}")
    return (
        expand_user_path(configured_path).absolute()
        if configured_path
        else user_cache_path("bench") / kind
    )


def write_atomically(path: Path, content: str | bytes) -> None:
    """Write `path` by renaming a temporary file, so a full disk or a crash cannot truncate it.

    A symbolic link is followed, and an existing file keeps its permissions. A FIFO, a device, and
    the file that standard output or standard error is redirected to are written in place.
    """
    data = content.encode() if isinstance(content, str) else content
    try:
        status = path.stat()
    except FileNotFoundError:
        status = None
    if status and (descriptor := _find_output_descriptor(status)):
        sys.stdout.flush()
        with open(descriptor, "wb", closefd=False) as stream:
            stream.write(data)
    elif status and not S_ISREG(status.st_mode):
        path.write_bytes(data)
    else:
        _replace_file(path.resolve(), data, S_IMODE(status.st_mode) if status else None)


def _find_output_descriptor(status: os.stat_result) -> int | None:
    """Return 1 or 2 if standard output or standard error is the file with `status`."""
    for descriptor in (1, 2):
        with suppress(OSError):
            if os.path.samestat(status, os.fstat(descriptor)):
                return descriptor
    return None


def _replace_file(path: Path, data: bytes, mode: int | None) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        temporary_path.write_bytes(data)
        if mode is not None:
            # Some file systems, such as FAT, have no permissions.
            with suppress(OSError):
                temporary_path.chmod(mode)
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)


def compute_file_digest(path: Path) -> str:
    hasher = xxhash.xxh3_128()
    # A single 128 KiB buffer, reused so that it stays in the CPU cache.
    buffer = memoryview(bytearray(1 << 17))
    with path.open("rb", buffering=0) as file:
        while byte_count := file.readinto(buffer):
            hasher.update(buffer[:byte_count])
    return hasher.hexdigest()


def get_file_signature(path: Path) -> str:
    """Return a `stat` signature that changes whenever `path` is written, moved or replaced."""
    try:
        stat = path.stat()
    except OSError as error:
        return f"{path} {error.errno}"
    return f"{path} {stat.st_size} {stat.st_mtime_ns} {stat.st_ctime_ns} {stat.st_ino}"


def list_files_recursively(path: Path) -> list[Path]:
    """Return the sorted files below the directory `path`, or `[path]` if it is not a directory."""
    return sorted(filter(Path.is_file, path.rglob("*"))) if path.is_dir() else [path]


def compute_json_digest(value: object) -> str:
    """Hash a JSON-serialisable `value`, independently of the order of its keys."""
    return xxhash.xxh3_128_hexdigest(json.dumps(value, sort_keys=True).encode())
