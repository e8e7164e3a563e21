"""Validates annotated recordings against their audio, and audits them."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from bench.data.audio_io import SILENCE_THRESHOLD
from bench.data.dataset import Clip, Dataset
from bench.data.events import merge_events, resolve_event_times
from bench.data.index_groups import find_connected_components, group_indices_by_key
from bench.results.audit_schema import AnnotationAudit, Audit, CrossFoldGroup


@dataclass(frozen=True)
class RecordingStatistics:
    error: str | None = None
    damage: str = ""
    format: str = ""
    duration_seconds: float = 0.0
    peak: float = 0.0


def audit_recordings(
    dataset: Dataset,
    statistics: Sequence[RecordingStatistics],
    digests: Sequence[str],
    band_hz: tuple[float, float],
) -> tuple[Dataset, Audit]:
    """Return the readable recordings of `dataset`, and their audit.

    Each returned recording has its `end`, its merged events, and a `group` that it shares with its
    copies. Raises `BadInputError` if an event is past the end of its audio.
    """
    all_pairs = list(zip(dataset.clips, statistics, strict=True))
    pairs = [(clip, values) for clip, values in all_pairs if not values.error]
    originals = [clip for clip, _ in pairs]
    indices_by_digest = group_indices_by_key(
        digest for digest, values in zip(digests, statistics, strict=True) if not values.error
    )
    copies = [indices for indices in indices_by_digest.values() if len(indices) > 1]
    groups = list(group_indices_by_key(clip.group or clip.path for clip in originals).values())
    first_indices = find_connected_components(len(originals), [*groups, *copies])
    recordings, merged_counts = [], {}
    for (clip, values), first_index in zip(pairs, first_indices, strict=True):
        events = resolve_event_times(clip, values.duration_seconds)
        merged_events = tuple(merge_events(events))
        if len(merged_events) < len(events):
            merged_counts[clip.name] = len(events) - len(merged_events)
        group = originals[first_index].name
        recordings.append(
            replace(clip, end=values.duration_seconds, events=merged_events, group=group)
        )
    readable = replace(dataset, clips=tuple(recordings))

    def list_names(index_sets: Sequence[Sequence[int]]) -> list[list[str]]:
        return [[originals[index].name for index in indices] for indices in index_sets]

    def list_folds(indices: Sequence[int]) -> list[str]:
        return sorted({originals[index].fold or "" for index in indices})

    durations = [values.duration_seconds for _, values in pairs] or [0.0]
    audit = Audit(
        clips=len(recordings),
        classes=readable.target_counts,
        formats=dict(Counter(values.format for _, values in pairs).most_common()),
        seconds={
            "min": min(durations),
            "median": float(np.median(durations)),
            "max": max(durations),
            "total": sum(durations),
        },
        unreadable={clip.name: values.error for clip, values in all_pairs if values.error},
        damaged={clip.name: values.damage for clip, values in pairs if values.damage},
        silent=[clip.name for clip, values in pairs if values.peak < SILENCE_THRESHOLD],
        clipped=[],
        duplicates=list_names(copies),
        exact_duplicates=list_names(copies),
        conflicting_labels=list_names(
            [indices for indices in copies if len({recordings[i].events for i in indices}) > 1]
        ),
        duplicates_across_folds=list_names([item for item in copies if len(list_folds(item)) > 1]),
        groups_across_folds=[
            CrossFoldGroup(
                group=originals[item[0]].group or "", folds=list_folds(item), same_label=True
            )
            for item in groups
            if len(list_folds(item)) > 1
        ],
        band_hz=band_hz,
        out_of_band={},
        shortcuts=[],
        annotations=_audit_annotations(originals, recordings, merged_counts),
    )
    return readable, audit


def _audit_annotations(
    originals: Sequence[Clip], recordings: Sequence[Clip], merged_counts: dict[str, int]
) -> AnnotationAudit:
    point_counts = Counter(
        clip.name for clip in originals for e in clip.events if e.onset_seconds == e.offset_seconds
    )
    groups_by_label: dict[str, set[str | None]] = {}
    for clip in recordings:
        for event in clip.events:
            groups_by_label.setdefault(event.label, set()).add(clip.group)
    has_several_groups = len({clip.group for clip in recordings}) > 1
    durations = [e.offset_seconds - e.onset_seconds for clip in recordings for e in clip.events]
    return AnnotationAudit(
        median_event_seconds=float(np.median(durations or [0])),
        merged_events=merged_counts,
        point_labels=dict(point_counts),
        without_events=[clip.name for clip in recordings if not clip.events],
        single_group_classes=[
            label
            for label, groups in groups_by_label.items()
            if has_several_groups and len(groups) == 1
        ],
    )
