"""Loads the sounds that belong to no class, and gives each part its own."""

import json
from dataclasses import dataclass, replace

import numpy as np

from bench.data import duplicates
from bench.data.audio_io import MIN_LEVEL_DBFS
from bench.data.dataset import Dataset, format_indented_list
from bench.data.directory_reader import find_audio_files, read_unlabelled_directory
from bench.data.index_groups import find_connected_components, group_indices_by_key
from bench.data.load import DatasetSettingError, load_dataset
from bench.data.splits import assign_grouped_folds
from bench.features.soundscapes import ClipExtent, SourceClip
from bench.files import compute_json_digest
from bench.planning.dataset_shards import ShardedDataset, read_dataset_scan
from bench.planning.finished_files import JobRunner
from bench.planning.partitioned_dataset import DatasetRequest
from bench.planning.prepared_dataset import list_decode_errors
from bench.stages.job import Job
from bench.stages.recordings import ClipExtentJob
from bench.suite.load import SuiteFile


@dataclass(frozen=True)
class Distractors:
    sharded_dataset: ShardedDataset | None
    # By part name.
    clips: dict[str, list[SourceClip]]
    # How they are divided, for the report.
    rule: str = ""
    fingerprint: str = ""

    def get_decode_jobs(self, sample_rate: int) -> tuple[Job, ...]:
        return self.sharded_dataset.get_decode_jobs(sample_rate) if self.sharded_dataset else ()

    def get_clip_name(self, index: int) -> str:
        assert self.sharded_dataset
        clip = self.sharded_dataset.dataset.clips[index]
        return f"{clip.name} ({clip.label})" if clip.label not in clip.name else clip.name


def measure_clip_extents(sharded_dataset: ShardedDataset, run_jobs: JobRunner) -> list[ClipExtent]:
    jobs = list(map(ClipExtentJob, sharded_dataset.get_decode_jobs(duplicates.RATE)))
    return [
        ClipExtent(**values)
        for directory in run_jobs(jobs)
        for values in json.loads((directory / "extents.json").read_text())
    ]


def load_distractor_dataset(suite_file: SuiteFile) -> Dataset | None:
    """Load a dataset with classes, or a directory with audio files directly in it."""
    setting = suite_file.suite.distractors
    if setting is None:
        return None
    path = suite_file.resolve_path(setting.path) if setting.path and not setting.name else None
    if path and path.is_dir() and any(len(parts) == 1 for parts in find_audio_files(path)):
        return read_unlabelled_directory(path)
    try:
        dataset = load_dataset(setting, suite_file.directory, is_multilabel=True)
    except DatasetSettingError as error:
        raise suite_file.source.create_error(["distractors", error.key], str(error)) from error
    return replace(dataset, clips=tuple(clip for clip in dataset.clips if clip.label_set))


def prepare_distractors(
    request: DatasetRequest, data: ShardedDataset, class_names: list[str], part_names: list[str]
) -> Distractors:
    """Divide the suite's distractors by class, or by source if there are too few classes.

    So a model is tested on kinds of sound that it has never been trained on. Silent clips, and
    copies of a file of `data`, are left out. Raises `BadInputError` if a distractor is unreadable
    or has one of `class_names`.
    """
    dataset = load_distractor_dataset(request.suite_file)
    if dataset is None:
        return Distractors(None, {name: [] for name in part_names})
    create_error, setting = (
        request.suite_file.source.create_error,
        request.suite_file.suite.distractors,
    )
    assert setting
    class_keys = {name.casefold() for name in class_names}
    if shared_names := [name for name in dataset.target_counts if name.casefold() in class_keys]:
        raise create_error(
            ["distractors"],
            f"these are classes of both the dataset and the distractors: {', '.join(shared_names)}."
            " Select the others with `distractors: {classes: [...]}`.",
        )
    sharded = ShardedDataset(dataset)
    scan = read_dataset_scan(*request.run_jobs([sharded.scan_job]))
    if (errors := list_decode_errors(sharded, scan)) and setting.unreadable == "stop":
        message = "repair or remove the distractors that cannot be read, or set `unreadable: skip`:"
        raise create_error(["distractors"], message + format_indented_list(errors))

    is_by_class = len(dataset.classes) >= len(part_names)
    keys = (clip.label if is_by_class else clip.group or clip.path for clip in dataset.clips)
    groups = find_connected_components(
        len(dataset.clips), [*group_indices_by_key(keys).values(), *scan.duplicates]
    )
    part_indices = assign_grouped_folds(np.zeros(len(groups), np.int32), groups, len(part_names))
    own_digests = {file.digest for file in data.files.values()}
    clips: dict[str, list[SourceClip]] = {name: [] for name in part_names}
    for index, extent in enumerate(measure_clip_extents(sharded, request.run_jobs)):
        is_copy = sharded.files[dataset.clips[index].path].digest in own_digests
        if extent.level_dbfs > MIN_LEVEL_DBFS and not is_copy:
            clips[part_names[part_indices[index]]].append(SourceClip(index, extent))
    if not all(clips.values()):
        raise create_error(
            ["distractors"],
            f"at least {len(part_names)} separate distractors are needed, so that those which "
            "test a model never train it",
        )
    rule = (
        f" Distractors from {dataset.name} are divided by {'class' if is_by_class else 'source'}."
    )
    identities = [
        (clip.name if dataset.synthetic else sharded.files[clip.path].digest, clip.start, clip.end)
        for clip in dataset.clips
    ]
    return Distractors(
        sharded, clips, rule, compute_json_digest([identities, part_indices.tolist()])
    )
