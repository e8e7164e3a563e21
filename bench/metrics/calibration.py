"""How far scores can be read as probabilities, and what a threshold accepts.

Each argument has one value per prediction. A confidence is the score of the predicted class.
"""

import numpy as np
from numpy.typing import NDArray

FloatArray = NDArray[np.floating]
BIN_COUNT = 10


def compute_reliability_bins(
    is_correct: NDArray[np.bool_], confidences: FloatArray, weights: FloatArray
) -> tuple[FloatArray, FloatArray, FloatArray]:
    """Return the weight fraction, mean confidence and accuracy of each non-empty bin.

    The `BIN_COUNT` bins divide [0, 1] equally.
    """
    bin_indices = np.clip(confidences * BIN_COUNT, 0, BIN_COUNT - 1).astype(int)
    bin_weights, confidence_sums, correct_sums = (
        np.bincount(bin_indices, values, BIN_COUNT)
        for values in (weights, weights * confidences, weights * is_correct)
    )
    is_used = bin_weights > 0
    return (
        bin_weights[is_used] / bin_weights.sum(),
        confidence_sums[is_used] / bin_weights[is_used],
        correct_sums[is_used] / bin_weights[is_used],
    )


def compute_calibration_error(
    is_correct: NDArray[np.bool_], confidences: FloatArray, weights: FloatArray
) -> float:
    """Return the expected calibration error: the mean gap between confidence and accuracy."""
    fractions, mean_confidences, accuracies = compute_reliability_bins(
        is_correct, confidences, weights
    )
    return float(fractions @ np.abs(mean_confidences - accuracies))


def compute_acceptance_curve(
    confidences: FloatArray, weights: FloatArray, thresholds: FloatArray
) -> FloatArray:
    """Return the fraction of the weight whose confidence reaches each of `thresholds`."""
    order = np.argsort(confidences)
    weight_below = np.concatenate([[0], np.cumsum(weights[order])])
    return np.asarray(
        1 - weight_below[np.searchsorted(confidences[order], thresholds)] / weight_below[-1]
    )
