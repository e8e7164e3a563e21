"""What a model is trained to predict: one class, a set of classes, or events in time."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bench.arrays import Float32Array

# One class index for each example, with shape `[examples]`.
ClassIndices = NDArray[np.int32]
# The presence of each class in each example, from 0 to 1, with shape `[examples, classes]`.
ClassSets = Float32Array
# `ClassIndices` or `ClassSets`, told apart by their rank.
Targets = NDArray[Any]


@dataclass(frozen=True, order=True)
class Event:
    onset_seconds: float
    offset_seconds: float
    label: str


def encode_targets(targets: Targets, class_count: int) -> ClassSets:
    """Return `targets` with shape `[examples, class_count]`."""
    is_encoded = targets.ndim == 2
    return np.asarray(targets if is_encoded else targets[:, None] == np.arange(class_count), "f")


def compute_event_overlaps(
    events: Sequence[Event],
    class_names: Sequence[str],
    window_starts: NDArray[np.floating],
    window_seconds: float,
) -> ClassSets:
    """Convert `events` to the class sets of windows that start at the sorted `window_starts` (s).

    A value is the overlap with an event, divided by the shorter of the event and the window.
    """
    class_indices = {name: index for index, name in enumerate(class_names)}
    overlaps = np.zeros((len(window_starts), len(class_names)), np.float32)
    for event in events:
        onset, offset = event.onset_seconds, event.offset_seconds
        first, stop = np.searchsorted(window_starts, [onset - window_seconds, offset])
        starts = window_starts[first:stop]
        seconds = np.minimum(starts + window_seconds, offset) - np.maximum(starts, onset)
        overlaps[first:stop, class_indices[event.label]] += seconds / np.clip(
            offset - onset, 1e-9, window_seconds
        )
    return overlaps.clip(0, 1)
