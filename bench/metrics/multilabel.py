"""Metrics of independent per-class decisions, as pure functions on arrays.

Counts have the classes on their last axis. A ratio with a denominator of 0 is 0, so a class that is
wholly missed scores 0.
"""

import numpy as np
from numpy.typing import ArrayLike, NDArray

Float64Array = NDArray[np.float64]


def divide_or_zero(numerator: ArrayLike, denominator: ArrayLike) -> Float64Array:
    denominator = np.asarray(denominator, np.float64)
    return np.asarray(np.where(denominator > 0, numerator, 0) / np.maximum(denominator, 1e-300))


def compute_f1(hits: ArrayLike, false_alarms: ArrayLike, references: ArrayLike) -> Float64Array:
    """`references` counts the hits and the misses."""
    return divide_or_zero(np.multiply(hits, 2), np.add(hits, false_alarms) + references)


def average_classes(values: Float64Array, is_included: NDArray[np.bool_]) -> Float64Array:
    """Return the mean of `values` over the included classes, or 0 if there are none."""
    return divide_or_zero((values * is_included).sum(axis=-1), is_included.sum(axis=-1))


def compute_average_precision(
    reference: NDArray[np.bool_], scores: ArrayLike, weights: NDArray[np.floating] | None = None
) -> Float64Array:
    """Return the uninterpolated average precision of one class. Tied scores share one threshold.

    `reference` and `scores` have shape `[examples]`. `weights` has shape `[..., examples]`, and the
    result has its leading axes.
    """
    scores = np.asarray(scores)
    order = np.argsort(-scores, kind="stable")
    weights = np.ones(len(order)) if weights is None else weights[..., order]
    is_last_of_tie = np.diff(scores[order], append=-np.inf) != 0
    hits = np.cumsum(weights * reference[order], axis=-1)[..., is_last_of_tie]
    precisions = divide_or_zero(hits, np.cumsum(weights, axis=-1)[..., is_last_of_tie])
    new_hits = np.diff(hits, prepend=0, axis=-1)
    return divide_or_zero((new_hits * precisions).sum(axis=-1), new_hits.sum(axis=-1))


def compute_mean_average_precision(reference: NDArray[np.bool_], scores: ArrayLike) -> float:
    """Average over the classes with a positive example. Both shapes are `[examples, classes]`."""
    class_pairs = zip(reference.T, np.asarray(scores).T, strict=True)
    precisions = np.array([compute_average_precision(*pair) for pair in class_pairs])
    return float(average_classes(precisions, np.asarray(reference.any(axis=0))))
