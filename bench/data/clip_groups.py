"""Assigns clips to groups: the recordings, people or rooms that must each stay in one fold."""

import re
from collections import Counter
from dataclasses import replace
from itertools import takewhile

from bench.data.dataset import Clip, format_indented_list, normalise_text
from bench.data.split_names import get_split_role


def group_clips_by_directory(clips: tuple[Clip, ...]) -> tuple[Clip, ...]:
    """Group by each file's directory, without the path parts that name its class or its split.

    So `yes/george` and `no/george` are one group. If no other part distinguishes a directory,
    its whole path is the group.
    """
    keys = [(tuple(clip.name.split("/")[:-1]), clip.label, clip.fold) for clip in clips]
    class_depth = _find_class_depth({(parts, label) for parts, label, _ in keys})
    group_parts_by_key = {}
    for parts, label, fold in dict.fromkeys(keys):
        group_parts_by_key[parts, label, fold] = [
            normalise_text(part)
            for depth, part in enumerate(parts)
            if depth != class_depth
            and normalise_text(part).casefold() != label.casefold()
            and not (fold and get_split_role(part))
        ]
    levels = zip(*group_parts_by_key.values(), strict=False)
    shared_part_count = len(list(takewhile(lambda names: len(set(names)) == 1, levels)))
    return tuple(
        replace(clip, group="/".join(group_parts_by_key[key][shared_part_count:] or key[0]) or ".")
        for clip, key in zip(clips, keys, strict=True)
    )


def _find_class_depth(labelled_directories: set[tuple[tuple[str, ...], str]]) -> int | None:
    """Return the first depth whose directory names correspond one-to-one to the labels."""
    label_count = len({label for _, label in labelled_directories})
    for depth in range(min(len(parts) for parts, _ in labelled_directories)):
        pairs = {(parts[depth], label) for parts, label in labelled_directories}
        if len(pairs) == len(dict(pairs)) == label_count:
            return depth
    return None


def group_clips_by_pattern(clips: tuple[Clip, ...], pattern_text: str) -> tuple[Clip, ...]:
    """Group by what the pattern captures in each file name, or else by its whole match.

    Raises `ValueError` if the pattern is invalid, or matches no text in a file name.
    """
    try:
        pattern = re.compile(pattern_text)
    except re.error as error:
        raise ValueError(f"group_by {pattern_text!r} is not a valid pattern: {error}") from error
    grouped_clips, unmatched_names = [], []
    for clip in clips:
        match = pattern.search(normalise_text(clip.path.name))
        if match and (group := "/".join(match.groups("")) or match[0]):
            grouped_clips.append(replace(clip, group=group))
        else:
            unmatched_names.append(clip.name)
    if unmatched_names:
        raise ValueError(
            f"the pattern '{pattern_text}' is not found in {len(unmatched_names)} file names, "
            f"such as:{format_indented_list(unmatched_names[:5])}"
        )
    return tuple(grouped_clips)


def merge_group_spellings(clips: tuple[Clip, ...]) -> tuple[Clip, ...]:
    """Give groups that differ only in letter case or spacing the spelling of the first one."""
    spelling_by_key: dict[str, str] = {}
    spelling_by_group = {
        group: spelling_by_key.setdefault(normalise_text(group).casefold(), group)
        for group in dict.fromkeys(clip.group for clip in clips)
        if group is not None
    }
    if len(spelling_by_key) == len(spelling_by_group):
        return clips
    return tuple(replace(clip, group=spelling_by_group.get(clip.group or "")) for clip in clips)


def group_segments_by_file(clips: tuple[Clip, ...]) -> tuple[Clip, ...]:
    """If `clips` have no groups, assign the segments of each file to one group."""
    segment_counts = Counter(clip.path for clip in clips if clip.start or clip.end is not None)
    if clips[0].group is not None or max(segment_counts.values(), default=0) < 2:
        return clips
    return tuple(
        replace(
            clip,
            group=clip.name.rpartition("@")[0] if clip.start or clip.end is not None else clip.name,
        )
        for clip in clips
    )
