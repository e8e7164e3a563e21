"""Reads a dataset from a directory tree with one subdirectory per class."""

import os
import re
from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path

from bench.data.audio_io import is_audio_filename
from bench.data.dataset import (
    Clip,
    Dataset,
    check_clip_count,
    format_indented_list,
    get_natural_sort_key,
    normalise_text,
)
from bench.data.directory_layout import DirectoryLayout, PathParts, infer_directory_layout
from bench.data.split_names import map_names_to_folds
from bench.errors import BadInputError

_IGNORED_PREFIXES = (".", "__MACOSX", "@eaDir")
_FILE_EXTENSION_PATTERN = re.compile(r"\.[A-Za-z]{2,4}$")


@dataclass
class _DirectoryScan:
    """Paths relative to `root`."""

    root: Path
    audio_files: list[PathParts] = field(default_factory=list)
    # Symbolic links without a target, whose names may be those of directories.
    broken_links: list[PathParts] = field(default_factory=list)
    # The outermost directories with no audio file and no broken link below them.
    empty_directories: list[PathParts] = field(default_factory=list)

    def visit_directory(self, parts: PathParts, ancestors: frozenset[Path]) -> None:
        directory = self.root.joinpath(*parts)
        resolved_directory = directory.resolve()
        if resolved_directory in ancestors:
            return
        try:
            entries = list(os.scandir(directory))
        except OSError as error:
            raise BadInputError(f"{directory}: {error.strerror}") from error
        initial_counts = len(self.audio_files), len(self.broken_links)
        initial_empty_count = len(self.empty_directories)
        for entry in entries:
            is_broken_link = entry.is_symlink() and not os.path.exists(entry)
            if not is_broken_link and entry.is_dir():
                if not entry.name.startswith(_IGNORED_PREFIXES):
                    self.visit_directory((*parts, entry.name), ancestors | {resolved_directory})
            elif is_audio_filename(entry.name):
                self.audio_files.append((*parts, entry.name))
                check_clip_count(len(self.audio_files), self.root)
            elif is_broken_link and not (
                entry.name.startswith(_IGNORED_PREFIXES)
                or _FILE_EXTENSION_PATTERN.search(entry.name)
            ):
                self.broken_links.append((*parts, entry.name))
        if parts and initial_counts == (len(self.audio_files), len(self.broken_links)):
            self.empty_directories[initial_empty_count:] = [parts]


def _scan_directory(root: Path) -> _DirectoryScan:
    scan = _DirectoryScan(root)
    scan.visit_directory((), frozenset())
    return scan


def _sort_paths(paths: list[PathParts]) -> list[PathParts]:
    return sorted(paths, key=lambda parts: get_natural_sort_key("/".join(parts)))


def find_audio_files(root: Path) -> list[PathParts]:
    """Return the relative path parts of every audio file under `root`, in natural sort order.

    A broken link to a directory is listed too, so that it is reported as an unreadable file.
    """
    scan = _scan_directory(root)
    return _sort_paths(scan.audio_files + scan.broken_links)


def read_unlabelled_directory(root: Path) -> Dataset:
    files = find_audio_files(root)
    if not files:
        raise BadInputError(f"{root}: no audio files in this directory")
    clips = tuple(
        Clip(root.joinpath(*parts), normalise_text("/".join(parts)), "") for parts in files
    )
    return Dataset(normalise_text(root.resolve().name), clips)


def read_class_directories(
    root: Path, *, class_names: Collection[str] = (), is_grouped: bool = False
) -> Dataset:
    """Label each file by its class directory, in which it may be nested at any depth.

    `class_names` and `is_grouped` are passed to `infer_directory_layout`. Raises `BadInputError`
    if there are no audio files, a file is in no class directory, or a class or split directory
    is a broken link.
    """
    scan = _scan_directory(root)
    if not scan.audio_files:
        _reject_broken_links(root, scan.broken_links)
        raise BadInputError(f"{root}: no audio files. Expected one subdirectory per class.")
    layout = infer_directory_layout(root, scan.audio_files, class_names, is_grouped)
    label_depth, split_depth = layout.label_depth, layout.split_depth
    layout_depth = max(label_depth, split_depth or 0)
    unlabelled_files = [parts for parts in scan.audio_files if len(parts) <= label_depth + 1]
    if unlabelled_files:
        raise BadInputError(
            f"{root}: these files are in no class directory. Move each into its class directory, "
            "or list them with their labels in a manifest:"
            + format_indented_list(["/".join(parts) for parts in _sort_paths(unlabelled_files)])
        )
    _reject_broken_links(root, _select_layout_paths(scan.broken_links, layout, class_names))
    # A broken link inside a class directory becomes an unreadable clip of that class.
    files = _sort_paths(
        scan.audio_files + [parts for parts in scan.broken_links if len(parts) > layout_depth + 1]
    )
    fold_by_name = map_names_to_folds(
        () if split_depth is None else {parts[split_depth] for parts in files}
    )
    clips = tuple(
        Clip(
            root.joinpath(*parts),
            _format_path(parts),
            normalise_text(parts[label_depth]),
            fold=None if split_depth is None else fold_by_name[parts[split_depth]],
        )
        for parts in files
    )
    return Dataset(
        normalise_text(root.resolve().name),
        clips,
        fold_origin=_format_fold_origin(fold_by_name.values()),
        ignored_inputs=tuple(
            f"the directory {_format_path(parts)}, which has no audio files"
            for parts in _select_layout_paths(scan.empty_directories, layout, class_names)
        ),
    )


def _select_layout_paths(
    paths: list[PathParts], layout: DirectoryLayout, class_names: Collection[str]
) -> list[PathParts]:
    """Select the `paths` that may be a split directory, or the directory of a requested class."""
    requested_labels = {normalise_text(name).casefold() for name in class_names}
    return [
        parts
        for parts in _sort_paths(paths)
        if len(parts) <= max(layout.label_depth, layout.split_depth or 0) + 1
        and (
            not requested_labels
            or len(parts) <= layout.label_depth
            or normalise_text(parts[layout.label_depth]).casefold() in requested_labels
        )
    ]


def _reject_broken_links(root: Path, links: list[PathParts]) -> None:
    if links:
        raise BadInputError(
            f"{root}: these symbolic links have no target, so a class or a split may be missing. "
            "Repair or remove them:"
            + format_indented_list(
                [f"{_format_path(parts)} -> {root.joinpath(*parts).readlink()}" for parts in links]
            )
        )


def _format_path(parts: PathParts) -> str:
    return "/".join(parts).encode(errors="replace").decode()


def _format_fold_origin(folds: Collection[str]) -> str:
    names = sorted(set(folds), key=lambda fold: (fold != "train", get_natural_sort_key(fold)))
    if len(names) > 2:
        return f"the {len(names)} directories from {names[0]} to {names[-1]}"
    return f"the {' and '.join(names)} directories" if names else ""
