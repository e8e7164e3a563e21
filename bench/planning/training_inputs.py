"""What a training needs to know of its clips: which to hold out, which are short, which silent."""

from dataclasses import replace

import numpy as np

from bench.data.index_groups import Indices
from bench.data.splits import assign_contiguous_folds, assign_grouped_folds
from bench.deploy.signal_gate import NO_SIGNAL_DBFS
from bench.features.padding import MIN_FILLED_FRACTION
from bench.planning.prepared_dataset import PreparedDataset

CROSS_VALIDATION_PARTS = 5
# A network holds out one of this many parts for calibration, and about this many clips at most.
HOLDOUT_PARTS, MAX_HOLDOUT_CLIPS = 10, 200
# Padding is a usable cue once it fills this fraction of the windows of some class.
MIN_PADDED_FRACTION = 0.1
# A class stands for "no signal" if this fraction of its clips has none.
MIN_NO_SIGNAL_FRACTION = 0.25


def assign_partitions(data: PreparedDataset, clip_indices: Indices, count: int) -> Indices:
    """Return each clip's partition index, stratified by class and grouped by recording."""
    return assign_grouped_folds(
        data.dataset.labels[clip_indices], data.split.recording_ids[clip_indices], count
    )


def assign_calibration_partitions(
    data: PreparedDataset, clip_indices: Indices, count: int
) -> Indices:
    """Partition by the rule for folds, so that held-out clips are as unfamiliar as test clips.

    Without groups that means contiguous blocks, which keep neighbouring cuts together.
    """
    clips = tuple(data.dataset.clips[index] for index in clip_indices)
    if clips[0].group is not None:
        return assign_partitions(data, clip_indices, count)
    _, first_indices, recording_indices = np.unique(
        data.split.recording_ids[clip_indices], return_index=True, return_inverse=True
    )
    block_indices = assign_contiguous_folds(replace(data.dataset, clips=clips), count)
    return np.asarray(block_indices[first_indices][recording_indices])


def split_calibration_clips(
    data: PreparedDataset, clip_indices: Indices
) -> tuple[Indices, Indices]:
    """Return the clips to train on and to calibrate on. No class loses over a third."""
    part_count = max(HOLDOUT_PARTS, -(-len(clip_indices) // MAX_HOLDOUT_CLIPS))
    labels, recording_ids = (
        data.dataset.labels[clip_indices],
        data.split.recording_ids[clip_indices],
    )
    partition_ids = assign_calibration_partitions(data, clip_indices, part_count)
    # With groups, the last part that is filled gets the smallest ones.
    is_held_out = partition_ids == partition_ids.max()
    is_depleted = (np.bincount(labels, is_held_out) > np.bincount(labels) / 3)[labels]
    is_held_out &= ~np.isin(recording_ids, recording_ids[is_depleted])
    return clip_indices[~is_held_out], clip_indices[is_held_out]


def find_short_fractions(
    data: PreparedDataset, clip_indices: Indices, window_seconds: float
) -> tuple[float, ...]:
    """Return typical fractions of the window that short clips fill, or `()` if padding is rare.

    They are rounded, so that folds usually share their copies.
    """
    fractions = np.minimum(np.array(data.durations_seconds)[clip_indices] / window_seconds, 1)
    is_short = fractions < MIN_FILLED_FRACTION
    padded_fractions = _average_by_class(data, clip_indices, (1 - fractions) * is_short)
    if padded_fractions.max() < MIN_PADDED_FRACTION:
        return ()
    quantiles = np.quantile(fractions[is_short], [1 / 6, 1 / 2, 5 / 6])
    return tuple(np.maximum(quantiles.round(1), 0.05).tolist())


def find_no_signal_labels(data: PreparedDataset, clip_indices: Indices) -> tuple[str, ...]:
    has_no_signal = np.array(data.levels_dbfs)[clip_indices] < NO_SIGNAL_DBFS
    fractions = _average_by_class(data, clip_indices, has_no_signal)
    return tuple(
        data.dataset.classes[index] for index in np.flatnonzero(fractions >= MIN_NO_SIGNAL_FRACTION)
    )


def _average_by_class(
    data: PreparedDataset, clip_indices: Indices, values: np.ndarray
) -> np.ndarray:
    labels = data.dataset.labels[clip_indices]
    return np.bincount(labels, values) / np.maximum(np.bincount(labels), 1)
