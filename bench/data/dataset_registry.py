"""The registry of public datasets that a suite can reference by name."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from bench.data.csv_reader import read_csv_table
from bench.data.dataset import Clip, Dataset
from bench.data.directory_reader import find_audio_files, read_class_directories
from bench.data.download import DownloadSource, download_resource
from bench.errors import BadInputError
from bench.files import get_storage_directory

ESC50_METADATA_MD5 = "54a0d0055a10bb7df84ad340a148722e"
NBAC_CLIP_COUNT = 780
URBANSOUND8K_CLIP_COUNT = 8732


def _read_esc50_clips(root: Path, only_esc10: bool = False) -> tuple[Clip, ...]:
    table = read_csv_table(
        root / "meta/esc50.csv", ("filename", "fold", "category", "esc10", "src_file")
    )
    return tuple(
        Clip(root / name, name, row["category"], row["src_file"], row["fold"])
        for _, row in table.rows
        for name in [f"audio/{row['filename']}"]
        if not only_esc10 or row["esc10"].lower() == "true"
    )


def _is_official_esc50(root: Path) -> bool:
    metadata_bytes = (root / "meta/esc50.csv").read_bytes()
    return hashlib.md5(metadata_bytes, usedforsecurity=False).hexdigest() == ESC50_METADATA_MD5


def _read_nbac_clips(root: Path) -> tuple[Clip, ...]:
    return tuple(
        replace(clip, name=f"audio/{clip.name}")
        for clip in read_class_directories(root / "audio").clips
    )


def _read_urbansound8k_clips(root: Path) -> tuple[Clip, ...]:
    columns = ("slice_file_name", "fsid", "fold", "class")
    return tuple(
        Clip(root / name, name, row["class"], row["fsid"], row["fold"])
        for _, row in read_csv_table(root / "metadata/UrbanSound8K.csv", columns).rows
        for name in [f"audio/fold{row['fold']}/{row['slice_file_name']}"]
    )


def _has_wav_count(root: Path, expected_count: int) -> bool:
    files = find_audio_files(root / "audio")
    return len(files) == expected_count and all(
        parts[-1].lower().endswith(".wav") for parts in files
    )


@dataclass(frozen=True)
class DatasetSpec:
    summary: str
    directory_name: str
    # A relative path whose existence identifies the dataset's root directory.
    marker_path: str
    read_clips: Callable[[Path], tuple[Clip, ...]]
    is_official: Callable[[Path], bool]
    source: DownloadSource

    def find_directory(self, directory: Path | None = None) -> Path | None:
        """Return the dataset root, or None. An extracted archive may nest it one level deeper."""
        root = directory or get_storage_directory("data") / self.directory_name
        candidates = [root, *sorted(root.glob("*"))]
        return next((path for path in candidates if (path / self.marker_path).exists()), None)

    def fetch_directory(self, directory: Path | None = None) -> Path:
        """Return the dataset root, after a download if it is missing and `directory` is None.

        Raises `BadInputError` if the download fails or `marker_path` does not exist.
        """
        root = directory or get_storage_directory("data") / self.directory_name
        if directory is None and self.find_directory() is None:
            download_resource(self.source, root, self._is_complete)
        dataset_root = self.find_directory(root)
        if dataset_root is None:
            raise BadInputError(
                f"{root}: not the {self.directory_name} dataset: {self.marker_path} is missing"
            )
        return dataset_root

    def read_dataset(self, name: str, root: Path) -> Dataset:
        clips = self.read_clips(root)
        return Dataset(
            name,
            clips,
            fold_origin="the official folds" if any(clip.fold for clip in clips) else "",
            licence=self.source.licence,
            citation=self.source.citation,
            official=self.is_official(root),
        )

    def _is_complete(self, root: Path) -> bool:
        return (
            (root / self.marker_path).exists()
            and self.is_official(root)
            and all(clip.path.is_file() for clip in self.read_clips(root))
        )


_ESC50 = DatasetSpec(
    "2,000 clips of 5 s in 50 classes, five official folds",
    "esc50",
    "meta/esc50.csv",
    _read_esc50_clips,
    _is_official_esc50,
    DownloadSource(
        "https://github.com/karolpiczak/ESC-50/archive/33c8ce9eb2cf0b1c2f8bcf322eb349b6be34dbb6.zip",
        "CC BY-NC 3.0",
        "K. J. Piczak, ESC: Dataset for Environmental Sound Classification, ACM Multimedia, 2015",
    ),
)

DATASET_REGISTRY = {
    "esc50": _ESC50,
    "esc10": replace(
        _ESC50,
        summary="400 clips of ESC-50 in 10 classes, five official folds",
        read_clips=lambda root: _read_esc50_clips(root, only_esc10=True),
    ),
    "nbac": DatasetSpec(
        "780 clips of night-time bedroom sounds in 13 classes",
        "nbac",
        "audio",
        _read_nbac_clips,
        lambda root: _has_wav_count(root, NBAC_CLIP_COUNT),
        DownloadSource(
            "https://github.com/DavidCastello/NBAC/archive/26683e47e04c46ac63b2aa835df4448a173e1f58.zip",
            "Apache-2.0; 175 clips come from ESC-50 (CC BY-NC 3.0)",
            "D. Castelló Tejera, Using Deep Learning for Sound Classification in Citizen Science: "
            "A Practical Approach with Soundless, master's thesis, URV and UOC, 2023",
        ),
    ),
    "urbansound8k": DatasetSpec(
        "8,732 clips of up to 4 s in 10 classes, ten official folds (6 GB)",
        "urbansound8k",
        "metadata/UrbanSound8K.csv",
        _read_urbansound8k_clips,
        lambda root: _has_wav_count(root, URBANSOUND8K_CLIP_COUNT),
        DownloadSource(
            "https://zenodo.org/records/1203745/files/UrbanSound8K.tar.gz",
            "CC BY-NC 3.0",
            "J. Salamon, C. Jacoby and J. P. Bello, A Dataset and Taxonomy for Urban Sound "
            "Research, ACM Multimedia, 2014",
            "md5:9aa69802bbf37fb986f71ec1483a196e",
        ),
    ),
}
DATASET_NAMES = (*DATASET_REGISTRY, "synthetic")


def detect_dataset_layout(directory: Path) -> str | None:
    """Return the name of the registered dataset whose metadata CSV is in `directory`, or None."""
    metadata_paths = {
        name: spec.marker_path
        for name, spec in DATASET_REGISTRY.items()
        if spec.marker_path.endswith(".csv")
    }
    return next(
        (
            name
            for name, metadata_path in metadata_paths.items()
            if (directory / metadata_path).is_file()
        ),
        None,
    )
