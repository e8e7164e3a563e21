"""Divides clips or recordings into parts: the units of training, validation and testing.

Mixtures draw on one part only, so every fold that trains on a part shares its mixtures and their
embeddings. A fold's thresholds are chosen by holding out its training parts.
"""

import functools
import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from bench.data.dataset import TRAIN_ONLY_FOLD, Clip, Dataset, get_natural_sort_key
from bench.data.events import crop_events
from bench.data.index_groups import Indices, group_indices_by_key
from bench.data.splits import Split, assign_grouped_folds
from bench.errors import BadInputError

# Folds are subdivided until each one trains on this many parts.
MIN_TRAINING_PARTS = 4
# A cut moves by up to this fraction of a block's length, to avoid an event.
MAX_CUT_SHIFT = 0.25


def _count_subparts(fold_name: str, fold_names: set[str]) -> int:
    if TRAIN_ONLY_FOLD in fold_names:
        return MIN_TRAINING_PARTS if fold_name == TRAIN_ONLY_FOLD else 1
    return math.ceil(MIN_TRAINING_PARTS / max(len(fold_names) - 1, 1))


def _format_part_name(fold_name: str, index: int, count: int) -> str:
    return fold_name if count == 1 else f"{fold_name}.{index + 1}"


def partition_clips(dataset: Dataset, split: Split) -> dict[str, Indices]:
    """Return the clip indices of each part, by name. `split` must test on all of its folds."""
    indices_by_fold = {fold.name: fold.test for fold in split.folds}
    untested = functools.reduce(np.intersect1d, (fold.train for fold in split.folds))
    if len(untested):
        indices_by_fold[TRAIN_ONLY_FOLD] = untested
    parts = {}
    for fold_name, indices in indices_by_fold.items():
        count = _count_subparts(fold_name, set(indices_by_fold))
        labels, recording_ids = dataset.labels[indices], split.recording_ids[indices]
        if dataset.clips[0].group is not None:
            part_indices = assign_grouped_folds(labels, recording_ids, count)
        else:
            # As in the folds, neighbouring clips may be cuts of one recording, and stay together.
            part_indices = np.zeros(len(indices), int)
            for members in group_indices_by_key(labels.tolist()).values():
                part_indices[members] = np.arange(len(members)) * count // len(members)
            _, first, inverse = np.unique(recording_ids, return_index=True, return_inverse=True)
            part_indices = part_indices[first][inverse]
        for index in np.unique(part_indices).tolist():
            parts[_format_part_name(fold_name, index, count)] = indices[part_indices == index]
    return parts


def partition_recordings(
    dataset: Dataset, fold_count: int, gap_seconds: float
) -> tuple[Dataset, dict[str, Indices]]:
    """Return a dataset of segments with predefined folds, and the segment indices of each part.

    The recordings of `dataset` must have an `end` and a `group`. Raises `BadInputError` if they are
    too short to divide.
    """
    recordings, origin = dataset.clips, dataset.fold_origin
    if origin:
        indices_by_fold = group_indices_by_key(clip.fold or "" for clip in recordings)
        segments_by_fold = {
            name: [recordings[index] for index in indices_by_fold[name]]
            for name in sorted(indices_by_fold, key=get_natural_sort_key)
        }
    else:
        folds = _divide_segments(recordings, fold_count, gap_seconds)
        segments_by_fold = {str(number): members for number, members in enumerate(folds, 1)}
        origin = f"recording, into {fold_count} folds that keep groups and copies together"
        if _count_groups(recordings) < fold_count:
            origin = (
                f"time, into {fold_count} blocks of each recording with gaps of {gap_seconds:g} s, "
                f"because there are fewer than {fold_count} separate recordings or groups"
            )
    segments: list[Clip] = []
    parts = {}
    for fold_name, members in segments_by_fold.items():
        count = _count_subparts(fold_name, set(segments_by_fold))
        for index, part in enumerate(_divide_segments(members, count, gap_seconds)):
            parts[_format_part_name(fold_name, index, count)] = len(segments) + np.arange(len(part))
            segments += [replace(segment, fold=fold_name) for segment in part]
    return replace(dataset, clips=tuple(segments), fold_origin=origin), parts


def get_duration_seconds(segment: Clip) -> float:
    assert segment.end is not None
    return segment.end - segment.start


def _count_groups(segments: Sequence[Clip]) -> int:
    return len({segment.group for segment in segments})


def _divide_segments(segments: Sequence[Clip], count: int, gap_seconds: float) -> list[list[Clip]]:
    """Divide by group, balancing each class and the duration, or else cut each segment in time."""
    if _count_groups(segments) < count:
        blocks = [_cut_into_blocks(segment, count, gap_seconds) for segment in segments]
        divisions = [[row[index] for row in blocks if index < len(row)] for index in range(count)]
        if not all(divisions):
            raise BadInputError(
                f"{segments[0].name}: {sum(map(get_duration_seconds, segments)):.0f} s of audio "
                f"cannot be divided into {count} blocks with gaps of {gap_seconds:g} s. "
                "Add recordings, or use a shorter audio_length."
            )
        return divisions
    # Each event is an item of its class, and each started 10 s an item of one more class.
    items = [
        (label, segment.group or "")
        for segment in segments
        for label in [event.label for event in segment.events]
        + [""] * max(1, math.ceil(get_duration_seconds(segment) / 10))
    ]
    labels, groups = (
        np.unique(column, return_inverse=True)[1] for column in zip(*items, strict=True)
    )
    indices = assign_grouped_folds(labels.astype(np.int32), groups, count).tolist()
    index_by_group = dict(zip((group for _, group in items), indices, strict=True))
    return [
        [segment for segment in segments if index_by_group[segment.group or ""] == index]
        for index in range(count)
    ]


def _cut_into_blocks(segment: Clip, count: int, gap_seconds: float) -> list[Clip]:
    """Return `count` blocks with gaps between them, or `[segment]` if it is too short."""
    duration = get_duration_seconds(segment)
    block_seconds = duration / count
    if block_seconds < 3 * gap_seconds:
        return [segment]
    shifts = np.linspace(-MAX_CUT_SHIFT, MAX_CUT_SHIFT, 501) * block_seconds
    shifts = shifts[np.argsort(np.abs(shifts), kind="stable")]
    onsets = np.sort([event.onset_seconds for event in segment.events])
    offsets = np.sort([event.offset_seconds for event in segment.events])
    starts, ends = [0.0], []
    for index in range(1, count):
        gap_starts = (index * block_seconds + shifts - gap_seconds / 2).round(2)
        event_counts = np.searchsorted(onsets, gap_starts + gap_seconds) - np.searchsorted(
            offsets, gap_starts, "right"
        )
        ends.append(float(gap_starts[event_counts.argmin()]))
        starts.append(ends[-1] + gap_seconds)
    return [
        replace(
            segment,
            start=segment.start + start,
            end=segment.start + end,
            events=tuple(crop_events(segment.events, start, end)),
        )
        for start, end in zip(starts, [*ends, duration], strict=True)
    ]
