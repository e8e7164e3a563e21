"""Finds the classes that a property of the recording predicts, whatever the sound is."""

from collections import Counter
from collections.abc import Hashable, Sequence

import numpy as np

from bench.data.dataset import Dataset
from bench.data.decode import AudioStatistics
from bench.results.audit_schema import Shortcut

MIN_SHORTCUT_F1 = 0.8
# The levels of different classes always overlap, so level is also a shortcut if its F1 is this
# fraction of the way from chance to 1. With two balanced classes, that equals `MIN_SHORTCUT_F1`.
MIN_LEVEL_F1_GAIN = 0.6
LEVEL_GAP_DB = 6


def find_shortcuts(dataset: Dataset, clip_statistics: Sequence[AudioStatistics]) -> list[Shortcut]:
    """Test the format, the duration (to 0.01 s) and the RMS level (to 1 dB) of each clip."""
    if not clip_statistics:
        return []
    durations_seconds = np.round([clip.duration_seconds for clip in clip_statistics], 2)
    levels_dbfs = np.round([clip.level_dbfs for clip in clip_statistics])
    class_count = len(dataset.classes)
    return [
        *_find_predicted_classes("format", [clip.format for clip in clip_statistics], dataset),
        *_find_predicted_classes("duration", _bin_values(durations_seconds, class_count), dataset),
        *_find_predicted_classes("level", _bin_levels(levels_dbfs, class_count), dataset),
    ]


def _bin_levels(levels_dbfs: np.ndarray, class_count: int) -> list[tuple[int, int]]:
    """Bin by quantile, and divide a bin that spans `LEVEL_GAP_DB` without any clip."""
    sorted_levels = np.unique(levels_dbfs)
    gap_starts = sorted_levels[:-1][np.diff(sorted_levels) >= LEVEL_GAP_DB]
    cluster_indices = np.searchsorted(gap_starts, levels_dbfs).tolist()
    return list(zip(_bin_values(levels_dbfs, class_count), cluster_indices, strict=True))


def _bin_values(values: np.ndarray, class_count: int) -> list[int]:
    bin_count = max(2, min(4 * class_count, len(values) // 4))
    edges = np.quantile(values, np.linspace(0, 1, bin_count + 1), method="lower")
    # A value that spans several quantile edges gets a separate bin.
    edge_indices = [np.searchsorted(edges, values, side) for side in ("left", "right")]
    return [
        int(left + right if right - left > 1 else 2 * right)
        for left, right in zip(*edge_indices, strict=True)
    ]


def _find_predicted_classes(
    cue: str, values: Sequence[Hashable], dataset: Dataset
) -> list[Shortcut]:
    """Find the classes that `values` alone predict with a high F1 and a precision above chance.

    Each clip's label is predicted by a leave-one-out majority vote of the clips with its value.
    """
    label_counts_by_value: dict[Hashable, Counter[str]] = {}
    for value, clip in zip(values, dataset.clips, strict=True):
        label_counts_by_value.setdefault(value, Counter())[clip.label] += 1
    predicted_counts: Counter[str] = Counter()
    correct_counts: Counter[str] = Counter()
    for label_counts in label_counts_by_value.values():
        top_two = label_counts.most_common(2)
        for label, count in label_counts.items():
            vote_count, predicted_label = max(
                (
                    candidate_count - (candidate_label == label),
                    candidate_label != label,
                    candidate_label,
                )
                for candidate_label, candidate_count in top_two
            )[::2]
            if vote_count:
                predicted_counts[predicted_label] += count
                correct_counts[predicted_label] += count * (predicted_label == label)
    shortcuts = []
    for label, support in dataset.class_counts.items():
        f1 = 2 * correct_counts[label] / (support + predicted_counts[label])
        base_rate = support / len(dataset.clips)
        min_f1 = MIN_SHORTCUT_F1
        if cue == "level":
            min_f1 = min(min_f1, base_rate + MIN_LEVEL_F1_GAIN * (1 - base_rate))
        if f1 >= min_f1 and correct_counts[label] / predicted_counts[label] >= (1 + base_rate) / 2:
            shortcuts.append(Shortcut(cue=cue, label=label, f1=f1))
    return shortcuts
