"""Transfers one file over HTTP, resuming a partial file where the server allows it."""

import hashlib
import logging
import time
from importlib.metadata import version
from pathlib import Path

log = logging.getLogger("bench")

ATTEMPT_COUNT = 3
RETRY_SECONDS = 1.0
TIMEOUT_SECONDS = 30
_CHUNK_BYTES = 1 << 16
_PARTIAL_CONTENT, _RANGE_NOT_SATISFIABLE = 206, 416


def transfer_file(url: str, path: Path, checksum: str | None) -> None:
    """Download `url` to `path`, with retries. `checksum` has the form `algorithm:hex`.

    Raises OSError if the transfer fails, and keeps the partial file for the next call. Raises
    ValueError if the checksum differs, and deletes the file.
    """
    for attempt in range(1, ATTEMPT_COUNT + 1):
        try:
            _append_remaining_bytes(url, path, has_checksum=checksum is not None)
            if checksum:
                _verify_checksum(path, checksum)
            return
        except (OSError, ValueError) as error:
            if attempt == ATTEMPT_COUNT:
                raise
            log.info("  %s; retrying", describe_transfer_error(error))
            time.sleep(RETRY_SECONDS * attempt)


def describe_transfer_error(error: Exception) -> str:
    if type(error).__name__.endswith(("ConnectionError", "Timeout", "ProxyError")):
        return "no connection"
    return str(getattr(error, "strerror", None) or error)[:200]


def _append_remaining_bytes(url: str, path: Path, *, has_checksum: bool) -> None:
    import requests

    validator_path = path.with_name(f"{path.name}.validator")
    validator = validator_path.read_text() if validator_path.exists() else ""
    # Without a validator or a checksum, parts of two versions of the file could be joined unseen.
    offset = path.stat().st_size if path.exists() and (validator or has_checksum) else 0
    headers = {"User-Agent": f"bench/{version('bench')}", "Accept-Encoding": "identity"}
    if offset:
        headers |= {"Range": f"bytes={offset}-"} | ({"If-Range": validator} if validator else {})
    with requests.get(url, headers=headers, stream=True, timeout=TIMEOUT_SECONDS) as response:
        content_range = response.headers.get("Content-Range", "")
        if offset and response.status_code == _RANGE_NOT_SATISFIABLE:
            if content_range == f"bytes */{offset}":
                return
            path.unlink()
        response.raise_for_status()
        if response.status_code != _PARTIAL_CONTENT:
            offset = 0
        elif not content_range.startswith(f"bytes {offset}-"):
            path.unlink(missing_ok=True)
            raise ValueError(f"requested bytes from {offset}, got {content_range!r}")
        total_bytes = offset + int(response.headers.get("Content-Length", 0))
        report_interval = max(total_bytes // 10, 1_000_000) if total_bytes else 50_000_000
        total_text = f" of {total_bytes / 1e6:.0f}" if total_bytes > offset else ""
        with path.open("ab" if offset else "wb") as file:
            # If-Range does not accept a weak entity tag.
            tag = response.headers.get("ETag", "W/")
            modified = response.headers.get("Last-Modified", "")
            validator_path.write_text(modified if tag.startswith("W/") else tag)
            for chunk in response.iter_content(_CHUNK_BYTES):
                previous_offset, offset = offset, offset + file.write(chunk)
                if previous_offset // report_interval < offset // report_interval:
                    log.info("  %.0f%s MB", offset / 1e6, total_text)


def _verify_checksum(path: Path, checksum: str) -> None:
    algorithm, _, expected = checksum.partition(":")
    with path.open("rb") as file:
        actual = hashlib.file_digest(file, algorithm).hexdigest()
    if actual != expected:
        path.unlink()
        raise ValueError(f"the checksum is wrong: expected {checksum}, got {actual}")
