import logging
from pathlib import Path

from bench.data.annotations import is_manifest
from bench.data.audit import audit_dataset, select_readable_clips
from bench.data.dataset import Dataset
from bench.data.dataset_registry import DATASET_NAMES, detect_dataset_layout
from bench.data.label_sets import MultipleLabelsError, assign_strata
from bench.data.load import load_dataset
from bench.data.recordings import find_annotation_files, has_annotations, load_task_dataset
from bench.data.splits import create_split
from bench.errors import BadInputError, format_unknown_name
from bench.features.frontend import Frontend
from bench.files import expand_user_path
from bench.planning.dataset_shards import ShardedDataset
from bench.planning.recording_parts import scan_and_audit_recordings
from bench.results.audit_schema import Audit
from bench.runner.dataset_scan import open_job_runner, scan_datasets
from bench.suite.settings import DatasetSetting, SplitSetting
from bench.suite.task_registry import DEFAULT_TASK, TASKS

logger = logging.getLogger("bench")


def audit(
    dataset: str | Path,
    *,
    group_by: str | None = None,
    task: str | None = None,
    label_column: str | None = None,
) -> Audit:
    """Audit clips or annotated recordings, using the default split of a run.

    `dataset` is a directory, a table or a registered name. `task` defaults to the one that its
    labels imply.
    """
    setting = create_dataset_setting(dataset, group_by, label_column)
    return scan_and_audit_dataset(load_dataset_and_task(setting, task)[0])


def load_dataset_and_task(setting: DatasetSetting, task: str | None) -> tuple[Dataset, str]:
    """Load the dataset for `task`, or if that is None, for the task that its labels imply."""
    if task is not None:
        if task not in TASKS:
            raise BadInputError(format_unknown_name("task", task, TASKS))
        return load_task_dataset(setting, Path(), TASKS[task].target_type), task
    is_annotated = has_annotations(setting, Path())
    if is_annotated and not all(map(is_manifest, find_annotation_files(Path(setting.path or "")))):
        return load_dataset_and_task(setting, "detection")
    try:
        dataset = load_dataset(setting, Path())
    except BadInputError as error:
        if not (is_annotated or isinstance(error, MultipleLabelsError)):
            raise
        return load_dataset_and_task(setting, "detection" if is_annotated else "multilabel")
    if is_annotated:
        logger.info("The rows are read as clips. If they mark all events, use `--task detection`.")
    return dataset, DEFAULT_TASK


def create_dataset_setting(
    dataset: str | Path, group_by: str | None, label_column: str | None = None
) -> DatasetSetting:
    """Resolve a path or name. A directory in a registered dataset's layout gets its name."""
    path = expand_user_path(dataset)
    if path.exists():
        return DatasetSetting(
            name=detect_dataset_layout(path),
            path=str(path),
            group_by=group_by,
            label_column=label_column,
        )
    if str(dataset).lower() not in DATASET_NAMES:
        cause = format_unknown_name("dataset", dataset, DATASET_NAMES)
        raise BadInputError(f"{dataset}: no such directory or file, and {cause}")
    return DatasetSetting(name=str(dataset), group_by=group_by)


def scan_and_audit_dataset(dataset: Dataset) -> Audit:
    band_hz, label_counts = (Frontend.fmin, Frontend.fmax), dataset.target_counts
    if any(clip.events for clip in dataset.clips):
        with open_job_runner(max_workers=None) as run_jobs:
            return scan_and_audit_recordings(dataset, band_hz, run_jobs)[1]
    if label_counts:
        dataset = assign_strata(dataset, SplitSetting().count)
    [scan] = scan_datasets([ShardedDataset(dataset)], max_workers=None)
    try:
        readable_dataset = select_readable_clips(dataset, scan)
        duplicates = scan.select_readable().duplicates
        split = (
            create_split(readable_dataset, SplitSetting(), duplicates)
            if readable_dataset.clips
            else None
        )
    except BadInputError as error:
        logger.warning("The dataset cannot be split, so no folds were audited. %s", error)
        split = None
    result = audit_dataset(dataset, scan, split, band_hz)
    return result.model_copy(update={"classes": label_counts}) if label_counts else result
