"""Loads annotated recordings: audio files with an annotation file each, or with one table.

A recording is a `Clip` whose `events` are `SourcedEvent`s.
"""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path, PurePosixPath

from bench.data.annotations import (
    ANNOTATION_EXTENSIONS,
    Annotation,
    is_annotation_file,
    read_annotations,
)
from bench.data.clip_groups import merge_group_spellings
from bench.data.dataset import (
    Clip,
    Dataset,
    check_clip_count,
    format_indented_list,
    get_natural_sort_key,
    normalise_text,
)
from bench.data.dataset_registry import DATASET_NAMES
from bench.data.directory_reader import find_audio_files
from bench.data.index_groups import group_indices_by_key
from bench.data.load import (
    DatasetSettingError,
    assign_groups,
    check_class_count,
    load_dataset,
    resolve_class_names,
)
from bench.data.manifest import create_path_resolver
from bench.data.split_names import get_split_role, map_names_to_folds
from bench.data.targets import Event
from bench.errors import BadInputError
from bench.files import expand_user_path
from bench.suite.settings import DatasetSetting

# The class of a dataset in which no event has a label.
DEFAULT_LABEL = "event"
MAX_LISTED_RECORDINGS = 20


@dataclass(frozen=True)
class SourcedEvent(Event):
    # The annotation's file and line.
    source: str


def _get_name_key(name: str) -> str:
    return normalise_text(name).casefold()


class _AudioIndex:
    """Finds the audio files below `root` that an annotation file refers to."""

    def __init__(self, root: Path) -> None:
        self.root = root

    @cached_property
    def paths(self) -> list[Path]:
        return [self.root.joinpath(*parts) for parts in find_audio_files(self.root)]

    @cached_property
    def _indices_by_name(self) -> dict[str, list[int]]:
        return group_indices_by_key(_get_name_key(path.stem) for path in self.paths) | (
            group_indices_by_key(_get_name_key(path.name) for path in self.paths)
        )

    def find_by_name(self, name: str, directory: Path) -> list[Path]:
        """Return the files with the name or stem `name` that are nearest to `directory`."""
        paths = [self.paths[index] for index in self._indices_by_name.get(_get_name_key(name), [])]
        depths = [len(os.path.commonpath([path, directory])) for path in paths]
        nearest = [path for path, depth in zip(paths, depths, strict=True) if depth == max(depths)]
        return [path for path in nearest if path.parent == directory] or nearest

    def find_for_sidecar(self, path: Path) -> list[Path]:
        """Match `night.txt`, `night_labels.txt` or `night.Table.1.selections.txt` to `night`.

        A suffix that starts with a digit names another recording: `night_2.txt` is not `night`'s.
        """
        ends = [match.start() for match in re.finditer(r"[._ -]+(?=[^\W\d_])", path.name)]
        matches = (self.find_by_name(path.name[:end], path.parent) for end in reversed(ends))
        return next(filter(None, matches), [])


def _list_text_files(root: Path) -> list[Path]:
    paths = (
        Path(directory, name)
        for directory, _, names in os.walk(root)
        for name in names
        if os.path.splitext(name)[1].lower() in ANNOTATION_EXTENSIONS
    )
    return sorted(
        path
        for path in paths
        if not any(part.startswith((".", "__MACOSX")) for part in path.relative_to(root).parts)
    )


def find_annotation_files(path: Path) -> Iterator[Path]:
    """Yield the files with timed events in the directory `path`, or `path` if it is one."""
    return filter(is_annotation_file, _list_text_files(path) if path.is_dir() else [path])


def has_annotations(setting: DatasetSetting, base_directory: Path) -> bool:
    """Whether `setting` specifies annotated recordings instead of clips."""
    if setting.path is None or setting.name in DATASET_NAMES:
        return False
    return any(find_annotation_files(base_directory / expand_user_path(setting.path)))


def load_task_dataset(setting: DatasetSetting, base_directory: Path, target_type: str) -> Dataset:
    """Load the recordings or the clips for a task with `target_type`."""
    if target_type == "events" and has_annotations(setting, base_directory):
        return load_recordings(setting, base_directory)
    return load_dataset(setting, base_directory, is_multilabel=target_type != "class")


def load_recordings(setting: DatasetSetting, base_directory: Path) -> Dataset:
    """Load the directory or annotation file at `setting.path`.

    Every audio file of a directory must be annotated. An annotation file selects only the
    recordings that it names. `setting.classes` selects events, and keeps every recording. Raises
    `BadInputError`, which names the annotation's file and line.
    """
    path = Path(os.path.abspath(base_directory / expand_user_path(setting.path or "")))
    audio_index = _AudioIndex(path if path.is_dir() else path.parent)
    group_by = setting.group_by
    is_group_column = bool(group_by and group_by.isidentifier() and group_by.lower() != "folder")
    annotations_by_audio: dict[Path, list[Annotation]] = {}
    for file in _list_text_files(path) if path.is_dir() else [path]:
        sidecar_paths = audio_index.find_for_sidecar(file)
        # Other text files, such as notes, are skipped unless they have a recording's exact name.
        is_named_exactly = any(audio.stem == file.stem for audio in sidecar_paths)
        is_empty_sidecar = bool(sidecar_paths) and file.is_file() and file.stat().st_size == 0
        if is_named_exactly or is_empty_sidecar or is_annotation_file(file):
            annotations = read_annotations(
                file, setting.label_column, (is_group_column and group_by) or "group"
            )
            for audio_path, members in _match_audio(file, annotations, sidecar_paths, audio_index):
                annotations_by_audio.setdefault(audio_path, []).extend(members)
    if path.is_dir():
        _check_all_annotated(audio_index, annotations_by_audio)
    if not annotations_by_audio:
        raise BadInputError(f"{path}: no annotated recordings")
    check_clip_count(len(annotations_by_audio), path)

    root = Path(os.path.commonpath([audio_index.root, *annotations_by_audio]))
    clips = tuple(
        _create_recording(audio_path, root, annotations_by_audio[audio_path])
        for audio_path in sorted(annotations_by_audio, key=lambda p: get_natural_sort_key(str(p)))
    )
    if is_group_column and not any(clip.group for clip in clips):
        raise DatasetSettingError("group_by", f'no annotation has a value in column "{group_by}"')
    if group_by and not is_group_column:
        clips = assign_groups(clips, group_by)
    clips, fold_origin = _resolve_folds(merge_group_spellings(_resolve_labels(clips)))
    dataset = Dataset(setting.name or normalise_text(path.stem), clips, fold_origin)
    dataset = select_events(dataset, resolve_class_names(setting.classes, dataset.target_counts))
    check_class_count([*dataset.target_counts], 1, str(path))
    return dataset


def select_events(dataset: Dataset, labels: set[str]) -> Dataset:
    clips = (
        replace(clip, events=tuple(event for event in clip.events if event.label in labels))
        for clip in dataset.clips
    )
    return replace(dataset, clips=tuple(clips))


def _match_audio(
    file: Path, annotations: list[Annotation], sidecar_paths: list[Path], audio_index: _AudioIndex
) -> Iterator[tuple[Path, list[Annotation]]]:
    resolve_path = create_path_resolver(file.parent)
    indices_by_name = group_indices_by_key(annotation.audio_name for annotation in annotations)
    for name, indices in (indices_by_name or {"": []}).items():
        posix_name, paths = name.replace("\\", "/"), sidecar_paths
        if name and os.path.isfile(resolve_path(posix_name)):
            paths = [resolve_path(posix_name)]
        elif name:
            paths = audio_index.find_by_name(PurePosixPath(posix_name).name, file.parent)
        if len(paths) != 1:
            source = annotations[indices[0]].source if indices else f"{file}:1"
            subject = f'named "{name}"' if name else "with this file's name"
            raise BadInputError(
                f"{source}: {len(paths)} audio files {subject}:"
                f"{format_indented_list(list(map(str, paths)))}"
                if paths
                else f"{source}: an annotation without audio. "
                f"There is no audio file {subject} in {audio_index.root}."
            )
        yield paths[0], [annotations[index] for index in indices]


def _check_all_annotated(audio_index: _AudioIndex, annotated: dict[Path, list[Annotation]]) -> None:
    root = audio_index.root
    if names := [str(p.relative_to(root)) for p in audio_index.paths if p not in annotated]:
        raise BadInputError(
            f"{root}: {len(names)} of {len(audio_index.paths)} recordings have no annotation. If "
            "a recording has no events, give it an empty .txt file of the same name, or a row with "
            "only its name in the table. Otherwise annotate it, or move it out of the directory:"
            f"{format_indented_list(names[:MAX_LISTED_RECORDINGS])}"
        )


def _create_recording(path: Path, root: Path, annotations: Sequence[Annotation]) -> Clip:
    def get_common_value(field: str) -> str | None:
        values = [(getattr(a, field), a.source) for a in annotations if getattr(a, field)]
        for value, source in values:
            if _get_name_key(value) != _get_name_key(values[0][0]):
                raise BadInputError(
                    f'{source}: {path.name} has the {field} "{value}" here and "{values[0][0]}" at '
                    f"{values[0][1]}. A recording has one {field}."
                )
        return values[0][0] if values else None

    return Clip(
        path,
        path.relative_to(root).as_posix().encode(errors="replace").decode(),
        label="",
        group=get_common_value("group"),
        fold=get_common_value("fold"),
        events=tuple(
            SourcedEvent(event.onset_seconds, event.offset_seconds, event.label, annotation.source)
            for annotation in annotations
            if (event := annotation.event)
        ),
    )


def _resolve_labels(clips: tuple[Clip, ...]) -> tuple[Clip, ...]:
    events = [event for clip in clips for event in clip.events if isinstance(event, SourcedEvent)]
    if not any(event.label for event in events):
        return tuple(
            replace(clip, events=tuple(replace(e, label=DEFAULT_LABEL) for e in clip.events))
            for clip in clips
        )
    first_events: dict[str, SourcedEvent] = {}
    for event in events:
        first_event = first_events.setdefault(event.label.casefold(), event)
        if not event.label:
            raise BadInputError(f"{event.source}: this event has no label, but others have one")
        if first_event.label != event.label:
            raise BadInputError(
                f'{event.source}: the label "{event.label}" differs only in letter case from '
                f'"{first_event.label}" at {first_event.source}. Use one spelling if they are the '
                "same class, or rename one."
            )
    return clips


def _resolve_folds(clips: tuple[Clip, ...]) -> tuple[tuple[Clip, ...], str]:
    """Take the folds from the annotations, or else from directories such as train and test."""
    names, origin = [clip.fold for clip in clips], "the annotations' fold column"
    if not any(names):
        names = [
            next(filter(get_split_role, PurePosixPath(clip.name).parts[:-1]), None)
            for clip in clips
        ]
        origin = "the directories of the splits"
        if not all(names) or len(set(names)) < 2:
            return clips, ""
    if unassigned_names := [clip.name for clip in clips if not clip.fold and not all(names)]:
        raise BadInputError(
            "other recordings have a fold, but these have none:"
            f"{format_indented_list(unassigned_names[:MAX_LISTED_RECORDINGS])}"
        )
    fold_by_name = map_names_to_folds(filter(None, names))
    pairs = zip(clips, names, strict=True)
    return tuple(replace(clip, fold=fold_by_name[name or ""]) for clip, name in pairs), origin
