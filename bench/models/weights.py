"""Pretrained weights: their download source, local path and verification."""

import hashlib
from dataclasses import dataclass
from pathlib import Path

from bench.data.download import HUB_QUERY, DownloadSource, download_resource
from bench.files import get_storage_directory, list_files_recursively

UNKNOWN_SOURCE = DownloadSource("", "licence not stated", "")


@dataclass(frozen=True)
class PretrainedWeights:
    """A weights file or a SavedModel directory."""

    file_name: str
    source: DownloadSource
    # Used for verification if the publisher provides no checksum.
    size_bytes: int | None = None
    # The parent directory of a user-supplied file. None selects the weights storage directory.
    directory: Path | None = None

    @classmethod
    def from_local_path(cls, path: Path) -> PretrainedWeights:
        return cls(path.name, UNKNOWN_SOURCE, directory=path.parent)

    @classmethod
    def from_hub(
        cls, file_name: str, handle: str, licence: str, citation: str
    ) -> PretrainedWeights:
        url = f"{handle}{'&' if '?' in handle else '?'}{HUB_QUERY}"
        return cls(file_name, DownloadSource(url, licence, citation))

    @property
    def path(self) -> Path:
        return (self.directory or get_storage_directory("weights")) / self.file_name

    def ensure_downloaded(self) -> Path:
        """Return `path`, downloading it if it is missing. Existing files are not verified."""
        if not (self.path.is_file() or any(self.path.glob("*"))):
            download_resource(self.source, self.path, self._is_complete)
        return self.path

    def _is_complete(self, path: Path) -> bool:
        return bool(self.is_official(path)) or (path / "saved_model.pb").is_file()

    def is_official(self, path: Path) -> bool | None:
        """Return whether `path` matches the published checksum or size, or None without either."""
        if self.source.checksum is not None:
            algorithm, _, expected = self.source.checksum.partition(":")
            return compute_checksum(path, algorithm) == expected
        return None if self.size_bytes is None else path.stat().st_size == self.size_bytes


def compute_checksum(path: Path, algorithm: str = "sha256") -> str:
    """Return the hex digest of a file, or of the concatenated files of a directory."""
    hasher = hashlib.new(algorithm, usedforsecurity=False)
    for file_path in list_files_recursively(path):
        with file_path.open("rb") as stream:
            hashlib.file_digest(stream, lambda: hasher)
    return hasher.hexdigest()
