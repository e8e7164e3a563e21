"""Detection and multi-label metrics, from prediction tables with a line for each clip and class.

A function returns `[resample_count, class_count]` values, with NaN where a class has no value.
`ClassMetric` turns it into the mean over the classes, or into the value of each.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from bench.metrics import multilabel
from bench.metrics.multilabel import average_classes, divide_or_zero
from bench.metrics.weighted_table import FloatArray, WeightedTable

# For one class in one block of a recording. An event or detection is in the block of its onset.
DETECTION_COLUMNS: dict[str, type] = {
    "start": float,
    "label": str,
    "seconds": float,
    "events": int,
    "found": int,
    "detections": int,
    "false_alarms": int,
    "collar_matches": int,
    "segments": int,
    "found_segments": int,
    "false_segments": int,
}
MULTILABEL_COLUMNS: dict[str, type] = {
    "label": str,
    "present": int,
    "predicted": int,
    "score": float,
}


@dataclass(frozen=True)
class ClassMetric:
    compute_values: Callable[[WeightedTable], FloatArray]
    # Whether the row's value is the sum over the classes instead of their mean.
    is_additive: bool = False

    def compute_row(self, data: WeightedTable) -> FloatArray:
        values = self.compute_values(data)
        if self.is_additive:
            return np.asarray(values.sum(axis=-1))
        is_defined = np.isfinite(values)
        means = average_classes(np.nan_to_num(values), is_defined)
        return np.where(is_defined.any(axis=-1), means, np.nan)

    def compute_by_class(self, data: WeightedTable) -> dict[str, float]:
        labels = map(str, data.table["label"].unique())
        return dict(zip(labels, self.compute_values(data)[0].tolist(), strict=True))


def _sum_by_class(data: WeightedTable, values: str | ArrayLike) -> FloatArray:
    class_indices, labels = data.table["label"].factorize()
    line_values = data.table[values] if isinstance(values, str) else values
    return data.sum_by_group(class_indices, len(labels), np.asarray(line_values))


@dataclass(frozen=True)
class Counts:
    hits: FloatArray
    false_alarms: FloatArray
    references: FloatArray

    @property
    def f1(self) -> FloatArray:
        return self._mask_absent(
            multilabel.compute_f1(self.hits, self.false_alarms, self.references)
        )

    @property
    def precision(self) -> FloatArray:
        return self._mask_absent(divide_or_zero(self.hits, self.hits + self.false_alarms))

    @property
    def recall(self) -> FloatArray:
        return np.where(self.references > 0, divide_or_zero(self.hits, self.references), np.nan)

    def _mask_absent(self, values: FloatArray) -> FloatArray:
        return np.where(self.references + self.false_alarms > 0, values, np.nan)


type CountFunction = Callable[[WeightedTable], Counts]


def count_events(data: WeightedTable) -> Counts:
    return Counts(*(_sum_by_class(data, name) for name in ("found", "false_alarms", "events")))


def count_segments(data: WeightedTable) -> Counts:
    names = "found_segments", "false_segments", "segments"
    return Counts(*(_sum_by_class(data, name) for name in names))


def count_collar_matches(data: WeightedTable) -> Counts:
    hits = _sum_by_class(data, "collar_matches")
    false_alarms = np.maximum(_sum_by_class(data, "detections") - hits, 0)
    return Counts(hits, false_alarms, _sum_by_class(data, "events"))


def count_labels(data: WeightedTable) -> Counts:
    hits = _sum_by_class(data, data.table["present"] * data.table["predicted"])
    return Counts(hits, _sum_by_class(data, "predicted") - hits, _sum_by_class(data, "present"))


def count_references_per_seed(count: CountFunction) -> ClassMetric:
    return ClassMetric(lambda data: count(data).references / data.table["seed"].nunique())


def compute_false_alarm_rates(data: WeightedTable) -> FloatArray:
    return 3600 * divide_or_zero(
        _sum_by_class(data, "false_alarms"), _sum_by_class(data, "seconds")
    )


def compute_count_errors(data: WeightedTable) -> FloatArray:
    """The mean of `|detections - events| / max(events, 1)` over the clips that have either.

    A clip is a recording, or its part in one fold, with all of its blocks.
    """
    blocks = data.table.groupby(["seed", "fold", "clip", "label"], sort=False)
    events, detections = (blocks[name].transform("sum") for name in ("events", "detections"))
    weights = (events + detections > 0) / blocks["events"].transform("size")
    errors = (detections - events).abs() / events.clip(lower=1)
    weight_sums = _sum_by_class(data, weights)
    means = divide_or_zero(_sum_by_class(data, errors * weights), weight_sums)
    return np.where(weight_sums > 0, means, np.nan)


def compute_average_precisions(data: WeightedTable) -> FloatArray:
    class_indices, labels = data.table["label"].factorize()
    is_present, scores = data.table["present"].to_numpy() > 0, data.table["score"].to_numpy()
    precisions = [
        multilabel.compute_average_precision(
            is_present[mask], scores[mask], data.weights[:, data.recording_indices[mask]]
        )
        for mask in (class_indices == index for index in range(len(labels)))
    ]
    return np.where(_sum_by_class(data, is_present) > 0, np.transpose(precisions), np.nan)


def compute_exact_match(data: WeightedTable) -> FloatArray:
    """The fraction of the clips whose predicted set of labels is the true one."""
    table = data.table
    is_correct = table["present"] == table["predicted"]
    is_exact = is_correct.groupby([table["seed"], table["clip"]]).transform("all")
    return data.sum_values(is_exact.to_numpy()) / data.sum_values()
