"""Detects dataset defects, and leakage or shortcuts that could bias its metrics."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from bench.data.audio_io import SILENCE_THRESHOLD
from bench.data.dataset import Dataset
from bench.data.decode import SPECTRUM_EDGES_HZ, AudioStatistics
from bench.data.shortcuts import find_shortcuts
from bench.data.splits import Split
from bench.results.audit_schema import MIN_CLIP_SECONDS, Audit, CrossFoldGroup

MAX_CLIPPED_FRACTION = 0.01
MAX_OUT_OF_BAND_FRACTION = 0.75


@dataclass(frozen=True)
class DatasetScan:
    """Per-clip audio statistics, and sets of duplicates as lists of clip indices."""

    clip_statistics: list[AudioStatistics]
    duplicates: list[list[int]]
    exact_duplicates: list[list[int]]

    @property
    def readable_indices(self) -> list[int]:
        return [
            index
            for index, statistics in enumerate(self.clip_statistics)
            if statistics.error is None
        ]

    def select_readable(self) -> DatasetScan:
        """Drop the unreadable clips and renumber the indices in the duplicate sets."""
        new_index_by_old = {
            old_index: new_index for new_index, old_index in enumerate(self.readable_indices)
        }
        duplicates, exact_duplicates = (
            [[new_index_by_old[index] for index in members] for members in index_sets]
            for index_sets in (self.duplicates, self.exact_duplicates)
        )
        return DatasetScan(
            [self.clip_statistics[index] for index in new_index_by_old],
            duplicates,
            exact_duplicates,
        )


def select_readable_clips(dataset: Dataset, scan: DatasetScan) -> Dataset:
    return replace(dataset, clips=tuple(dataset.clips[index] for index in scan.readable_indices))


def audit_dataset(
    dataset: Dataset, scan: DatasetScan, split: Split | None, band_hz: tuple[float, float]
) -> Audit:
    """Audit `dataset`, including its unreadable clips.

    `split` indexes the readable clips only. `band_hz` is the front end's frequency range.
    """
    pairs = zip(dataset.clips, scan.clip_statistics, strict=True)
    unreadable = {
        clip.name: statistics.error for clip, statistics in pairs if statistics.error is not None
    }
    all_classes = dataset.classes
    dataset, scan = select_readable_clips(dataset, scan), scan.select_readable()
    clips, clip_statistics = dataset.clips, scan.clip_statistics
    durations_seconds = np.array(
        [statistics.duration_seconds for statistics in clip_statistics] or [0.0]
    )

    def select_clip_names(predicate: Callable[[AudioStatistics], bool]) -> list[str]:
        pairs = zip(clips, clip_statistics, strict=True)
        return [clip.name for clip, statistics in pairs if predicate(statistics)]

    def get_clip_names(index_sets: list[list[int]]) -> list[list[str]]:
        return [[clips[index].name for index in members] for members in index_sets]

    partitions = _get_clip_partitions(split, len(clips))
    return Audit(
        clips=len(clips),
        classes=dataset.class_counts,
        formats=dict(Counter(statistics.format for statistics in clip_statistics).most_common()),
        seconds={
            "min": durations_seconds.min(),
            "median": np.median(durations_seconds),
            "max": durations_seconds.max(),
            "total": durations_seconds.sum(),
        },
        unreadable=unreadable,
        unreadable_classes=[label for label in all_classes if label not in dataset.class_counts],
        damaged={
            clip.name: statistics.damage
            for clip, statistics in zip(clips, clip_statistics, strict=True)
            if statistics.damage
        },
        ignored_inputs=list(dataset.ignored_inputs),
        too_short=select_clip_names(lambda clip: clip.duration_seconds < MIN_CLIP_SECONDS),
        silent=select_clip_names(lambda clip: clip.peak < SILENCE_THRESHOLD),
        clipped=select_clip_names(lambda clip: clip.clipped_fraction > MAX_CLIPPED_FRACTION),
        duplicates=get_clip_names(scan.duplicates),
        exact_duplicates=get_clip_names(scan.exact_duplicates),
        conflicting_labels=get_clip_names(
            [members for members in scan.duplicates if len({clips[i].label for i in members}) > 1]
        ),
        duplicates_across_folds=get_clip_names(
            [members for members in scan.duplicates if _spans_partitions(partitions, members)]
        ),
        groups_across_folds=_find_crossing_groups(dataset, partitions),
        band_hz=band_hz,
        out_of_band=_find_out_of_band_classes(dataset, clip_statistics, band_hz),
        shortcuts=find_shortcuts(dataset, clip_statistics),
    )


def _get_clip_partitions(split: Split | None, clip_count: int) -> list[str]:
    """Return each clip's test fold name, "train" if it is never tested, or "" if it is unused."""
    partitions = np.full(clip_count, "", object)
    for fold in split.folds if split else []:
        partitions[fold.train] = "train"
    for fold in split.folds if split else []:
        partitions[fold.test] = fold.name
    return list(partitions)


def _spans_partitions(partitions: list[str], members: list[int]) -> bool:
    return len({partitions[index] for index in members} - {""}) > 1


def _find_crossing_groups(dataset: Dataset, partitions: list[str]) -> list[CrossFoldGroup]:
    groups: dict[str, dict[str, list[int]]] = {}
    for index, clip in enumerate(dataset.clips):
        if clip.group is not None:
            groups.setdefault(clip.group, {}).setdefault(clip.label, []).append(index)
    return [
        CrossFoldGroup(
            group=group,
            folds=sorted({partitions[index] for index in members} - {""}),
            same_label=any(
                _spans_partitions(partitions, label_indices)
                for label_indices in indices_by_label.values()
            ),
        )
        for group, indices_by_label in groups.items()
        for members in [
            [index for label_indices in indices_by_label.values() for index in label_indices]
        ]
        if _spans_partitions(partitions, members)
    ]


def _find_out_of_band_classes(
    dataset: Dataset, clip_statistics: list[AudioStatistics], band_hz: tuple[float, float]
) -> dict[str, float]:
    """Map each class to its median fraction of energy outside `band_hz`, ignoring silent clips.

    Only classes above `MAX_OUT_OF_BAND_FRACTION` are returned.
    """
    fractions_by_label: dict[str, list[float]] = {}
    for clip, statistics in zip(dataset.clips, clip_statistics, strict=True):
        if statistics.peak >= SILENCE_THRESHOLD:
            energy_below_low, energy_below_high = np.interp(
                band_hz, SPECTRUM_EDGES_HZ, statistics.cumulative_energy, left=0
            )
            fractions_by_label.setdefault(clip.label, []).append(
                1 - (energy_below_high - energy_below_low)
            )
    medians = {
        label: float(np.median(fractions)) for label, fractions in fractions_by_label.items()
    }
    return {
        label: fraction
        for label, fraction in medians.items()
        if fraction > MAX_OUT_OF_BAND_FRACTION
    }
