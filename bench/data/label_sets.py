"""Clips with several labels: `train;snoring` in one row, or one row for each label."""

import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from bench.data.dataset import Clip, Dataset
from bench.data.index_groups import group_indices_by_key
from bench.errors import BadInputError

LABEL_SEPARATOR = ";"
# The stratum of the clips without a label.
NO_LABEL = "(no label)"


class MultipleLabelsError(BadInputError):
    """A clip has several labels, but the task predicts one."""


def _split_label(text: str, known_labels: Collection[str]) -> list[str]:
    """Split at `;` and `|`, and at `,` and `+` if each part is one of `known_labels`.

    Commas also occur within one label, as in AudioSet's "Gull, seagull".
    """
    labels: list[str] = []
    for label in filter(None, map(str.strip, re.split(r"[;|]", text))):
        parts = [part.strip() for part in re.split(r"[,+]", label)]
        labels += parts if all(part in known_labels for part in parts) else [label]
    return labels


def _collect_label_sets(clips: Sequence[Clip]) -> dict[int, set[str]]:
    """Return the labels of each distinct clip, by the index of its first row."""
    texts = {clip.label for clip in clips}
    known_labels = {label for text in texts for label in _split_label(text, ())}
    labels_by_text = {text: _split_label(text, known_labels) for text in texts}
    rows_by_clip = group_indices_by_key((clip.path, clip.start, clip.end) for clip in clips)
    return {
        indices[0]: {label for index in indices for label in labels_by_text[clips[index].label]}
        for indices in rows_by_clip.values()
    }


def check_single_labels(clips: Sequence[Clip], source_name: str) -> None:
    """Raise `MultipleLabelsError` if a clip has several labels."""
    for index, labels in _collect_label_sets(clips).items():
        # Labels that differ only in case have a message of their own.
        if len({label.casefold() for label in labels}) > 1:
            raise MultipleLabelsError(
                f"{source_name}: {clips[index].name} has {len(labels)} labels "
                f"({', '.join(sorted(labels))}), but this task predicts one for each clip. "
                "Use `task: multilabel`, or give each clip one label."
            )


def parse_label_sets(clips: Sequence[Clip]) -> tuple[Clip, ...]:
    """Return each distinct clip once, with its `label_set`."""
    return tuple(
        replace(clips[index], label_set=tuple(sorted(labels)))
        for index, labels in _collect_label_sets(clips).items()
    )


def unite_labels_of_copies(clips: Sequence[Clip], digests: Mapping[Path, str]) -> tuple[Clip, ...]:
    """Give each clip the labels of its copies, such as one file in two class directories."""
    labels_by_audio: dict[object, set[str]] = {}
    for clip in clips:
        labels_by_audio.setdefault((digests[clip.path], clip.start, clip.end), set()).update(
            clip.label_set
        )
    return tuple(
        replace(
            clip, label_set=tuple(sorted(labels_by_audio[digests[clip.path], clip.start, clip.end]))
        )
        for clip in clips
    )


def select_labels(clips: Sequence[Clip], labels: Collection[str]) -> tuple[Clip, ...]:
    return tuple(
        replace(clip, label_set=tuple(label for label in clip.label_set if label in labels))
        for clip in clips
    )


def assign_strata(dataset: Dataset, min_clip_count: int) -> Dataset:
    """Set each clip's `label` to its rarest label, by which the folds are stratified.

    A stratum with fewer than `min_clip_count` clips joins the largest one, unless its class is
    itself that small: the split reports such a class.
    """
    counts = dataset.target_counts
    strata = [
        min(clip.label_set, key=counts.__getitem__, default=NO_LABEL) for clip in dataset.clips
    ]
    sizes = Counter(strata)
    largest_stratum = max(sizes, key=sizes.__getitem__)
    merged_strata = {
        stratum
        for stratum, size in sizes.items()
        if size < min_clip_count <= counts.get(stratum, min_clip_count)
    }
    clips = (
        replace(clip, label=largest_stratum if stratum in merged_strata else stratum)
        for clip, stratum in zip(dataset.clips, strata, strict=True)
    )
    return replace(dataset, clips=tuple(clips))
