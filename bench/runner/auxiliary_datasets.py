"""Loads and checks a suite's unknown sounds, noises and impulse responses, before any training."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

from bench.data.audio_io import SILENCE_THRESHOLD
from bench.data.dataset import Dataset, format_indented_list
from bench.data.directory_reader import read_unlabelled_directory
from bench.data.load import load_dataset
from bench.errors import BadInputError
from bench.planning.conditions import check_codec
from bench.planning.dataset_shards import ShardedDataset
from bench.planning.prepared_dataset import list_decode_errors
from bench.runner.dataset_scan import scan_datasets
from bench.suite.conditions import MAX_RT60_SECONDS
from bench.suite.load import SuiteFile
from bench.suite.matrix import Cell
from bench.suite.settings import DatasetSetting

_LOCATIONS = {
    "unknown": ["matrix", "unknown"],
    "augmentation": ["matrix", "augmentation"],
    "conditions": ["conditions"],
}


@dataclass(frozen=True)
class AuxiliarySource:
    # A directory as the suite writes it, or the label of `dataset`.
    key: str
    suite_key: Literal["unknown", "augmentation", "conditions"]
    kind: Literal["sounds", "noise", "reverb"]
    dataset: DatasetSetting | None = None

    def read_dataset(self, suite_file: SuiteFile) -> Dataset:
        try:
            if self.dataset:
                return load_dataset(self.dataset, suite_file.directory)
            path = suite_file.resolve_path(self.key)
            if not path.is_dir():
                alternatives = {"noise": ", or white, pink or brown", "reverb": ", or an RT60"}
                hint = alternatives[self.kind] if self.suite_key == "conditions" else ""
                raise BadInputError(f"{path}: expected a directory of audio files{hint}")
            return read_unlabelled_directory(path)
        except BadInputError as error:
            raise self.create_error(suite_file, str(error)) from error

    def create_error(self, suite_file: SuiteFile, message: str) -> BadInputError:
        location = _LOCATIONS[self.suite_key]
        return suite_file.source.create_error(location, f"{self.suite_key}: {message}")


def list_auxiliary_sources(suite_file: SuiteFile, cells: Sequence[Cell]) -> list[AuxiliarySource]:
    sources = []
    for cell in cells:
        if unknown := cell.study.get("unknown"):
            sources.append(
                AuxiliarySource(unknown.source_key, "unknown", "sounds", unknown.dataset)
            )
        if augmentation := cell.augmentation:
            sources.append(AuxiliarySource(augmentation.noise or "", "augmentation", "noise"))
            sources.append(AuxiliarySource(augmentation.reverb or "", "augmentation", "reverb"))
    for condition in suite_file.suite.conditions:
        sources.append(AuxiliarySource(condition.noise_directory or "", "conditions", "noise"))
        sources.append(AuxiliarySource(condition.reverb_directory or "", "conditions", "reverb"))
    return list({(s.key, s.suite_key, s.kind): s for s in sources if s.key}.values())


def load_auxiliary_datasets(
    suite_file: SuiteFile,
    cells: Sequence[Cell],
    datasets: Sequence[ShardedDataset],
    max_workers: int | None,
) -> dict[str | None, ShardedDataset]:
    """Return each source by its key. `datasets` are those that the cells train and test on.

    Raises `BadInputError` for an unusable file or codec, and for a file that would be both trained
    and tested on.
    """
    for index, condition in enumerate(suite_file.suite.conditions):
        try:
            check_codec(condition)
        except BadInputError as error:
            raise suite_file.source.create_error(["conditions", index], str(error)) from error
    sources = list_auxiliary_sources(suite_file, cells)
    loaded: dict[str | None, ShardedDataset] = {}
    for source in sources:
        dataset = loaded.get(source.key) or ShardedDataset(source.read_dataset(suite_file))
        loaded[source.key] = _check_files(suite_file, source, dataset, max_workers)
    for source in sources:
        others = [
            loaded[other.key]
            for other in sources
            if (other.suite_key == "augmentation") != (source.suite_key == "augmentation")
        ]
        if source.suite_key == "conditions" or _is_acoustic(source, cells):
            _check_disjoint(suite_file, source, loaded[source.key], [*others, *datasets])
    return loaded


def _is_acoustic(source: AuxiliarySource, cells: Sequence[Cell]) -> bool:
    return any(
        setting and setting.is_acoustic and source.key in (setting.noise, setting.reverb)
        for setting in (cell.augmentation for cell in cells)
    )


def _check_files(
    suite_file: SuiteFile, source: AuxiliarySource, dataset: ShardedDataset, max_workers: int | None
) -> ShardedDataset:
    [scan] = scan_datasets([dataset], max_workers)
    errors = list_decode_errors(dataset, scan)
    if errors and source.dataset and source.dataset.unreadable == "skip":
        clips = tuple(dataset.dataset.clips[index] for index in scan.readable_indices)
        return ShardedDataset(replace(dataset.dataset, clips=clips))
    for clip, statistics in zip(dataset.dataset.clips, scan.clip_statistics, strict=True):
        if statistics.error or source.kind == "sounds":
            continue
        if statistics.peak < SILENCE_THRESHOLD:
            errors.append(f"{clip.name}: the file is silent")
        elif source.kind == "reverb" and statistics.duration_seconds > 2 * MAX_RT60_SECONDS:
            errors.append(
                f"{clip.name}: longer than {2 * MAX_RT60_SECONDS} s, the limit for a room"
            )
    if errors:
        raise source.create_error(
            suite_file,
            f"{source.key}: repair or remove the files that cannot be read or used:"
            + format_indented_list(errors),
        )
    return dataset


def _check_disjoint(
    suite_file: SuiteFile,
    source: AuxiliarySource,
    dataset: ShardedDataset,
    others: Sequence[ShardedDataset],
) -> None:
    other_paths = {file.digest: path for other in others for path, file in other.files.items()}
    for path, file in dataset.files.items():
        if file.digest in other_paths:
            raise source.create_error(
                suite_file,
                f"{path} has the content of {other_paths[file.digest]}, so it would be both "
                "trained and tested on. Give training and testing separate recordings and rooms.",
            )
