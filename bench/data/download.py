"""Downloads a file or an archive to a staging directory, validates it, and moves it atomically."""

import logging
import os
import shutil
import tarfile
import zipfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from urllib.parse import urlsplit

from filelock import FileLock

from bench.data.http_transfer import describe_transfer_error, transfer_file
from bench.errors import BadInputError

log = logging.getLogger("bench")

MAX_UNPACKED_BYTES = 20_000_000_000
# With this query string, TF Hub and Kaggle serve a model handle as a .tar.gz.
HUB_QUERY = "tf-hub-format=compressed"


@dataclass(frozen=True)
class DownloadSource:
    url: str
    licence: str
    citation: str
    # `sha256:...` or `md5:...`. None if the upstream file has no stable checksum.
    checksum: str | None = None


def download_resource(
    source: DownloadSource, target: Path, is_valid: Callable[[Path], bool]
) -> None:
    """Download `source` to `target`, unless `target` is a file or a non-empty directory.

    An archive is extracted, without its top-level directory if it has only one. Raises
    `BadInputError` if `BENCH_OFFLINE` is set, the transfer or extraction fails, or `is_valid`
    rejects the content.
    """
    try:
        if os.environ.get("BENCH_OFFLINE"):
            raise ValueError("BENCH_OFFLINE is set")
        target.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(target.with_name(f".{target.name}.lock")):
            if not (target.is_file() or any(target.glob("*"))):
                _download_and_validate(source, target, is_valid)
    except (OSError, ValueError, EOFError, tarfile.TarError, zipfile.BadZipFile) as error:
        instruction = (
            "unpack it so that its contents are in" if _is_archive(source) else "save it as"
        )
        raise BadInputError(
            f"{target.name} is not in {target.parent}, and could not be downloaded "
            f"({describe_transfer_error(error)}).\nGet {source.url} and {instruction} {target}"
        ) from error


def _download_and_validate(
    source: DownloadSource, target: Path, is_valid: Callable[[Path], bool]
) -> None:
    log.info("Downloading %s from %s", target.name, source.url)
    log.info("  Licence: %s\n  Cite: %s", source.licence, source.citation)
    staging_directory = target.with_name(f".{target.name}.partial")
    staging_directory.mkdir(exist_ok=True)
    downloaded_path = staging_directory / (
        PurePosixPath(urlsplit(source.url).path).name or "download"
    )
    # A failed transfer leaves the staging directory, so that the next call resumes it.
    transfer_file(source.url, downloaded_path, source.checksum)
    try:
        if _is_archive(source):
            downloaded_path = _extract_archive(downloaded_path, staging_directory / "unpacked")
        if not is_valid(downloaded_path):
            raise ValueError("the downloaded content failed validation")
        downloaded_path.replace(target)
    finally:
        shutil.rmtree(staging_directory, ignore_errors=True)


def _extract_archive(archive_path: Path, output_directory: Path) -> Path:
    shutil.rmtree(output_directory, ignore_errors=True)
    if archive_path.suffix == ".zip":
        with zipfile.ZipFile(archive_path) as zip_file:
            _check_archive_members(
                [(member.filename, member.file_size) for member in zip_file.infolist()]
            )
            zip_file.extractall(output_directory)
    else:
        with tarfile.open(archive_path) as tar_file:
            _check_archive_members([(member.name, member.size) for member in tar_file])
            tar_file.extractall(output_directory, filter="data")
    top_level_paths = [
        path for path in output_directory.iterdir() if not path.name.startswith((".", "__"))
    ]
    return (
        top_level_paths[0]
        if len(top_level_paths) == 1 and top_level_paths[0].is_dir()
        else output_directory
    )


def _check_archive_members(members: list[tuple[str, int]]) -> None:
    for name, _ in members:
        if name.startswith("/") or ".." in PurePosixPath(name).parts:
            raise ValueError(f"an archive member is outside the extraction directory: {name}")
    if sum(size for _, size in members) > MAX_UNPACKED_BYTES:
        raise ValueError(f"the archive unpacks to more than {MAX_UNPACKED_BYTES:,} bytes")


def _is_archive(source: DownloadSource) -> bool:
    return source.url.endswith((".zip", ".tar.gz", HUB_QUERY))
