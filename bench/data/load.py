"""Loads the `Dataset` that a suite's `dataset` setting specifies."""

import logging
from collections.abc import Collection, Iterable
from dataclasses import replace
from pathlib import Path

from bench.data.clip_groups import (
    group_clips_by_directory,
    group_clips_by_pattern,
    group_segments_by_file,
    merge_group_spellings,
)
from bench.data.csv_reader import CsvTable, normalise_column_name
from bench.data.dataset import MAX_CLASSES, Clip, Dataset, format_indented_list, normalise_text
from bench.data.dataset_registry import DATASET_NAMES, DATASET_REGISTRY
from bench.data.directory_reader import read_class_directories
from bench.data.label_sets import check_single_labels, parse_label_sets, select_labels
from bench.data.manifest import read_manifest, read_manifest_table
from bench.data.manifest_columns import get_column_field
from bench.data.synthetic import create_synthetic_dataset
from bench.errors import BadInputError, format_unknown_name
from bench.files import expand_user_path
from bench.suite.settings import DatasetSetting

log = logging.getLogger("bench")


class DatasetSettingError(BadInputError):
    """An error in the value of `key` in the `dataset` setting, rather than in the data."""

    def __init__(self, key: str, message: str) -> None:
        super().__init__(message)
        self.key = key


def check_dataset_name(setting: DatasetSetting) -> None:
    if setting.path is None and setting.name not in DATASET_NAMES:
        message = format_unknown_name("dataset", setting.name, DATASET_NAMES)
        raise DatasetSettingError("name", f"{message} For a custom dataset, use {{path: ...}}.")


def is_download_required(setting: DatasetSetting) -> bool:
    return (
        setting.path is None
        and setting.name in DATASET_REGISTRY
        and DATASET_REGISTRY[setting.name].find_directory() is None
    )


def load_dataset(
    setting: DatasetSetting, base_directory: Path, *, is_multilabel: bool = False
) -> Dataset:
    """Load the dataset, resolving `setting.path` relative to `base_directory`.

    A registered name with a path reads that dataset's layout from the path. If `is_multilabel`,
    the clips have a `label_set`, and `classes` selects labels instead of clips. Raises
    `DatasetSettingError` for an invalid setting, and `BadInputError` for invalid data.
    """
    check_dataset_name(setting)
    path = base_directory / expand_user_path(setting.path) if setting.path else None
    group_by = setting.group_by
    if path is not None and not path.exists():
        raise DatasetSettingError("path", f"{path} does not exist")
    if setting.name in DATASET_REGISTRY:
        dataset = DATASET_REGISTRY[setting.name].read_dataset(
            setting.name, DATASET_REGISTRY[setting.name].fetch_directory(path)
        )
    elif path is None:
        dataset = create_synthetic_dataset(setting.seed, setting.clips_per_class)
    elif path.is_dir():
        dataset = read_class_directories(
            path,
            class_names=() if is_multilabel else setting.classes or (),
            is_grouped=(group_by or "").lower() == "folder",
        )
    else:
        table = read_manifest_table(path)
        if group_column := _find_group_column(table, group_by):
            group_by = None
        dataset = read_manifest(path, table, group_column, is_multilabel=is_multilabel)
    if dataset.ignored_inputs:
        log.warning("%s: not used:%s", path, format_indented_list([*dataset.ignored_inputs]))

    source_name, clips = str(path or dataset.name), dataset.clips
    if is_multilabel:
        dataset = replace(dataset, clips=parse_label_sets(clips))
        check_label_spellings(dataset.target_counts, source_name)
        labels = resolve_class_names(setting.classes, dataset.target_counts)
        clips = select_labels(dataset.clips, labels)
    elif setting.classes:
        labels = resolve_class_names(setting.classes, dataset.classes)
        clips = tuple(clip for clip in clips if clip.label in labels)
    if not is_multilabel:
        check_single_labels(clips, source_name)
    if group_by is not None:
        clips = assign_groups(clips, group_by)
    clips = group_segments_by_file(merge_group_spellings(clips))
    dataset = replace(dataset, name=setting.name or dataset.name, clips=clips)
    class_names = [*dataset.target_counts] if is_multilabel else dataset.classes
    check_class_count(class_names, 1 if is_multilabel else 2, source_name)
    check_label_spellings(class_names, source_name)
    return dataset


def resolve_class_names(requested_names: list[str] | None, classes: Collection[str]) -> set[str]:
    """Return those of `classes` that match `requested_names` in any letter case, or all if None."""
    if requested_names is None:
        return set(classes)
    available_keys = {label.casefold() for label in classes}
    for name in requested_names:
        if normalise_text(name).casefold() not in available_keys:
            raise DatasetSettingError("classes", format_unknown_name("class", name, classes))
    requested_keys = {normalise_text(name).casefold() for name in requested_names}
    return {label for label in classes if label.casefold() in requested_keys}


def _find_group_column(table: CsvTable, group_by: str | None) -> str | None:
    """Return the column that `group_by` names, or None if it is unset, "folder" or a pattern."""
    if group_by is None:
        return None
    name = normalise_column_name(group_by)
    aliases = [column for column in table.columns if get_column_field(column) == name]
    if name in table.columns or len(aliases) == 1:
        column = name if name in table.columns else aliases[0]
        if not any(row[column] for _, row in table.rows):
            raise DatasetSettingError(
                "group_by", f'group_by: the column "{column}" is empty in every row'
            )
        return column
    if name != "folder" and group_by.isidentifier():
        raise DatasetSettingError(
            "group_by", format_unknown_name("column", group_by, table.columns)
        )
    return None


def assign_groups(clips: tuple[Clip, ...], group_by: str) -> tuple[Clip, ...]:
    if group_by.lower() == "folder":
        return group_clips_by_directory(clips)
    try:
        return group_clips_by_pattern(clips, group_by)
    except ValueError as error:
        raise DatasetSettingError("group_by", str(error)) from error


def check_class_count(classes: list[str], min_count: int, source_name: str) -> None:
    if not min_count <= len(classes) <= MAX_CLASSES:
        raise BadInputError(
            f"{source_name}: a dataset needs {min_count} to {MAX_CLASSES:,} classes, got "
            f"{len(classes):,} ({', '.join(classes[:3])}{', ...' if len(classes) > 3 else ''})"
        )


def check_label_spellings(classes: Iterable[str], source_name: str) -> None:
    label_by_casefold: dict[str, str] = {}
    for label in classes:
        first_spelling = label_by_casefold.setdefault(label.casefold(), label)
        if first_spelling != label:
            raise BadInputError(
                f'{source_name}: the labels "{first_spelling}" and "{label}" differ only in '
                "letter case. Use one spelling if they are the same class, or rename one."
            )
