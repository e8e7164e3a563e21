"""Single-label metrics, from tables with `label` and `predicted` columns.

Row metrics have shape `[resample_count]`. Class means include only classes that have test clips.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bench.metrics.weighted_table import FloatArray, WeightedTable


class _ClassCounts(NamedTuple):
    """Clip counts of shape `[resample_count, class_count]`."""

    correct: FloatArray
    support: FloatArray
    predicted: FloatArray


@lru_cache(maxsize=1)
def _encode_labels(data: WeightedTable) -> tuple[NDArray[np.intp], NDArray[np.intp], list[str]]:
    """Return true indices, predicted indices (-1 if no clip has that label) and class names."""
    true, class_names = data.table["label"].factorize()
    predicted, predicted_names = data.table["predicted"].factorize()
    index_by_name = {str(name): index for index, name in enumerate(class_names.tolist())}
    class_indices = np.array(
        [index_by_name.get(str(name), -1) for name in predicted_names.tolist()]
    )
    return true, class_indices[predicted], list(index_by_name)


@lru_cache(maxsize=1)
def _count_by_class(data: WeightedTable) -> _ClassCounts:
    true, predicted, class_names = _encode_labels(data)
    return _ClassCounts(
        correct=data.sum_by_group(true, len(class_names), true == predicted),
        support=data.sum_by_group(true, len(class_names)),
        predicted=data.sum_by_group(predicted, len(class_names)),
    )


def _compute_recalls(counts: _ClassCounts) -> FloatArray:
    return counts.correct / np.maximum(counts.support, 1)


def _compute_f1_scores(counts: _ClassCounts) -> FloatArray:
    return 2 * counts.correct / np.maximum(counts.support + counts.predicted, 1)


def _label_values(data: WeightedTable, values: FloatArray) -> dict[str, float]:
    return dict(zip(_encode_labels(data)[2], values[0].tolist(), strict=True))


def compute_accuracy(data: WeightedTable) -> FloatArray:
    true, predicted, _ = _encode_labels(data)
    return data.sum_values(true == predicted) / data.sum_values()


def compute_balanced_accuracy(data: WeightedTable) -> FloatArray:
    counts = _count_by_class(data)
    return np.asarray(_compute_recalls(counts).sum(-1) / (counts.support > 0).sum(-1))


def compute_macro_f1(data: WeightedTable) -> FloatArray:
    counts = _count_by_class(data)
    return np.asarray(_compute_f1_scores(counts).sum(-1) / (counts.support > 0).sum(-1))


def count_class_clips(data: WeightedTable) -> dict[str, float]:
    clip_counts = _count_by_class(data).support / data.table["seed"].nunique()
    return _label_values(data, clip_counts.round().astype(int))


def compute_class_recalls(data: WeightedTable) -> dict[str, float]:
    return _label_values(data, _compute_recalls(_count_by_class(data)))


def compute_class_precisions(data: WeightedTable) -> dict[str, float]:
    """A class that is never predicted has a precision of 0."""
    counts = _count_by_class(data)
    return _label_values(data, counts.correct / np.maximum(counts.predicted, 1))


def compute_class_f1_scores(data: WeightedTable) -> dict[str, float]:
    return _label_values(data, _compute_f1_scores(_count_by_class(data)))
