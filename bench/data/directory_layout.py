"""Infers which level of a directory tree holds the classes, and which holds the split."""

import re
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from bench.data.dataset import format_indented_list, get_natural_sort_key, normalise_text
from bench.data.split_names import get_split_role
from bench.errors import BadInputError

PathParts = tuple[str, ...]
# A date, or a numbered name such as `night1` or `p07`, but not `class1`.
_RECORDING_NAME_PATTERN = re.compile(r"(?!class|label|categor)[^\W\d]\D*\d|\d{4}\D?\d\d\D?\d\d")


@dataclass(frozen=True)
class DirectoryLayout:
    """Indices into a file's path parts."""

    label_depth: int
    split_depth: int | None = None


def infer_directory_layout(
    root: Path, files: list[PathParts], class_names: Collection[str], is_grouped: bool
) -> DirectoryLayout:
    """Infer the layout of `files`, whose paths are relative to `root`.

    Names alone cannot distinguish `site/class/` from `class/speaker/`. That case is decided by
    `class_names`, or by `is_grouped`, which states that each file's directory is its group.
    Raises `BadInputError` if it remains ambiguous, or if a split is incomplete.
    """
    depth = _skip_shared_levels(files, 0)
    children_by_name = _list_subdirectories(files, depth)
    if _is_split_level(children_by_name):
        return _create_split_layout(root, files, depth, children_by_name)
    child_names = set().union(*children_by_name.values())
    if len(children_by_name) < 2 or any(len(parts) <= depth + 2 for parts in files):
        return DirectoryLayout(depth)
    expected_labels = {_normalise_name(name) for name in class_names}
    names_top_level = bool(expected_labels & set(map(_normalise_name, children_by_name)))
    if len(child_names) > 1 and all(map(get_split_role, child_names)):
        return DirectoryLayout(depth, split_depth=depth + 1)
    if names_top_level:
        return DirectoryLayout(depth)
    if expected_labels & child_names:
        return DirectoryLayout(depth + 1, split_depth=depth)
    parent_counts = Counter(name for names in children_by_name.values() for name in names)
    shared_names = [name for name in child_names if parent_counts[name] > len(children_by_name) / 2]
    holds_recordings = _are_recording_names(child_names) and not _are_recording_names(
        children_by_name
    )
    if len(shared_names) < 2 or is_grouped or holds_recordings:
        return DirectoryLayout(depth)
    top_text, shared_text = _format_names(children_by_name), _format_names(shared_names)
    raise BadInputError(
        f"{root}: the directories {top_text} hold the same subdirectories ({shared_text}), so "
        "they may be a split or the classes."
        + format_indented_list(
            [
                "If they are a split, name them train and test, or fold1, fold2 and so on, or set "
                f"`dataset: {{classes: [{shared_text}]}}` to test on each in turn.",
                "If they are the classes, set `group_by: folder` (--group-by folder) to keep each "
                f"subdirectory in one fold, or `dataset: {{classes: [{top_text}]}}`.",
            ]
        )
    )


def _skip_shared_levels(files: list[PathParts], depth: int) -> int:
    """Return the first depth from `depth` at which `files` differ, or the last directory level."""
    while all(len(parts) > depth + 2 and parts[depth] == files[0][depth] for parts in files):
        depth += 1
    return depth


def _list_subdirectories(files: list[PathParts], depth: int) -> dict[str, set[str]]:
    """Map each name at `depth` to the normalised names of its subdirectories that hold audio."""
    children_by_name: dict[str, set[str]] = {}
    for parts in files:
        if len(parts) > depth:
            children_by_name.setdefault(parts[depth], set()).update(parts[depth + 1 : -1][:1])
    return {name: set(map(_normalise_name, names)) for name, names in children_by_name.items()}


def _is_split_level(children_by_name: dict[str, set[str]]) -> bool:
    """`train` and `test` can be class names, so these two names alone do not define a split."""
    splits = {name: names for name, names in children_by_name.items() if get_split_role(name)}
    if len(splits) < 2:
        return False
    nested_roles = [get_split_role(name) for name, names in splits.items() if names]
    if len(nested_roles) > 1:
        return True
    return len(splits) == len(children_by_name) and (
        set(map(_normalise_name, splits)) != {"train", "test"}
        or any(len(names) > 1 for names in splits.values())
    )


def _create_split_layout(
    root: Path, files: list[PathParts], depth: int, children_by_name: dict[str, set[str]]
) -> DirectoryLayout:
    if other_names := [name for name in children_by_name if not get_split_role(name)]:
        raise BadInputError(
            f"{root}: these paths contain audio outside the training and test directories. "
            f"Move it into one of them:{format_indented_list(sorted(other_names))}"
        )
    label_depth = _skip_shared_levels(files, depth + 1)
    labels = _list_subdirectories(files, label_depth)
    if _is_split_level(labels):
        raise BadInputError(
            f"{root}: the split directories {_format_names(children_by_name)} hold another split "
            f"({_format_names(labels)}). Set `path` to one of them, or list the files in a "
            "manifest with a `fold` column."
        )
    return DirectoryLayout(label_depth, split_depth=depth)


def _are_recording_names(names: Collection[str]) -> bool:
    return all(_RECORDING_NAME_PATTERN.match(name.casefold()) for name in names)


def _normalise_name(name: str) -> str:
    return normalise_text(name).casefold()


def _format_names(names: Collection[str]) -> str:
    return ", ".join(sorted(names, key=get_natural_sort_key)[:8]) + ", ..." * (len(names) > 8)
