"""Turns a classifier's probabilities into scores that are calibrated, and low for unknown sounds.

A score is a temperature-scaled probability times a gate between 0 and 1. The gate is a logistic
function of the cosine between the centred features and the prototype of the predicted class. It is
the same for every class, so the top class does not change.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bench.arrays import Float32Array
from bench.data.targets import ClassIndices

# The within-class covariance gets this multiple of its mean eigenvalue added to its diagonal.
COVARIANCE_SHRINKAGE = 15
# Unknown sounds are assumed to have any cosine below a typical known one. Their total weight is the
# first of these at which the mean score of known sounds stays this close to their accuracy.
UNKNOWN_PRIORS = (0.16, 0.08, 0.04, 0.03, 0.02, 0.015, 0.01)
MAX_UNDERCONFIDENCE = 0.012
# The default threshold accepts this fraction of the held-out windows that are predicted correctly.
ACCEPTED_FRACTION = 0.93
THRESHOLD_RANGE = (0.5, 0.98)


@dataclass(frozen=True)
class Prototypes:
    # `[width]` and `[width, classes]`. A class without training examples has a zero direction.
    centre: Float32Array
    directions: Float32Array

    @classmethod
    def fit(
        cls, features: Float32Array, labels: ClassIndices, weights: Float32Array, class_count: int
    ) -> Prototypes:
        """Each direction is a shrunk linear discriminant of one class against the mean of all."""
        from scipy.linalg import solve

        memberships = (labels[:, None] == np.arange(class_count)) * weights[:, None]
        class_totals = memberships.sum(axis=0)
        means = memberships.T @ features / np.maximum(class_totals, 1e-9)[:, None]
        centre = means[class_totals > 0].mean(axis=0)
        residuals = (features - means[labels]) * np.sqrt(weights)[:, None]
        offsets = ((means - centre) * (class_totals > 0)[:, None]).T
        ridge = COVARIANCE_SHRINKAGE * np.einsum("ij,ij", residuals, residuals) / len(centre) + 1e-9
        # By Woodbury's identity, the smaller of the two Gram matrices suffices.
        is_wide = len(residuals) < len(centre)
        gram = residuals @ residuals.T if is_wide else residuals.T @ residuals
        gram[np.diag_indices_from(gram)] += ridge
        solution = solve(gram / ridge, residuals @ offsets if is_wide else offsets, assume_a="pos")
        directions = offsets - residuals.T @ solution / ridge if is_wide else solution
        directions /= np.maximum(np.linalg.norm(directions, axis=0), 1e-12)
        unscaled = cls(centre.astype(np.float32), directions.astype(np.float32))
        # Classes differ in how tight they are, so each is scaled to a mean cosine of 1.
        cosine_sums = (unscaled.compute_cosines(features) * memberships).sum(axis=0)
        mean_cosines = np.maximum(cosine_sums / np.maximum(class_totals, 1e-9), 0.05)
        return cls(unscaled.centre, (directions / mean_cosines).astype(np.float32))

    def compute_cosines(self, features: Any, ops: Any = np) -> Any:
        """Map `[windows, width]` to scaled cosines `[windows, classes]`, with NumPy or Keras."""
        centred = features - self.centre
        norms = ops.sqrt(ops.sum(centred * centred, axis=-1, keepdims=True) + 1e-12)
        return ops.matmul(centred / norms, self.directions)


@dataclass(frozen=True)
class HeldOutWindows:
    """The outputs of a model on windows of clips that it was not fitted on."""

    # Both `[windows, classes]`.
    logits: Float32Array
    cosines: Float32Array
    labels: ClassIndices
    weights: Float32Array

    @classmethod
    def concatenate(cls, parts: Sequence[HeldOutWindows]) -> HeldOutWindows:
        return cls(**{k: np.concatenate([vars(part)[k] for part in parts]) for k in vars(parts[0])})


@dataclass(frozen=True)
class ScoreCalibration:
    temperature: float
    gate_slope: float
    gate_midpoint: float
    threshold: float = THRESHOLD_RANGE[0]

    def compute_scores(
        self, logits: Any, cosines: Any, softmax: Any, sigmoid: Any, ops: Any
    ) -> Any:
        """Map `[windows, classes]` logits and cosines to scores, in NumPy or in Keras."""
        probabilities = softmax(logits * (1 / self.temperature), axis=-1)
        similarity = ops.sum(probabilities * cosines, axis=-1, keepdims=True)
        return probabilities * sigmoid((similarity - self.gate_midpoint) * self.gate_slope)


def fit_score_calibration(windows: HeldOutWindows) -> ScoreCalibration:
    """Minimise the log loss of the top score as the probability that its class is correct."""
    from scipy.optimize import minimize
    from scipy.special import expit, log_expit, softmax

    logits, cosines = windows.logits.astype(float), windows.cosines.astype(float)
    is_correct = logits.argmax(axis=1) == windows.labels
    clip_count = float(windows.weights.sum())
    weights = windows.weights / clip_count
    # Platt's targets keep the fit finite if every held-out window is correct.
    targets = np.where(is_correct, (clip_count + 1) / (clip_count + 2), 1 / (clip_count + 2))
    true_cosines = cosines[np.arange(len(cosines)), windows.labels]
    typical_cosine = max(_compute_quantile(true_cosines, weights, 0.5), 1e-3)
    unknown_cosines = np.linspace(0, typical_cosine, 32)

    def create_calibration(parameters: NDArray[np.float64]) -> ScoreCalibration:
        return ScoreCalibration(
            temperature=float(np.exp(parameters[0])),
            gate_slope=float(np.exp(parameters[1]) / typical_cosine),
            gate_midpoint=float(parameters[2] * typical_cosine),
        )

    def compute_top_scores(calibration: ScoreCalibration) -> NDArray[np.float64]:
        scores = calibration.compute_scores(logits, cosines, softmax, expit, np)
        return np.asarray(scores.max(axis=1).clip(1e-6, 1 - 1e-6))

    def compute_loss(parameters: NDArray[np.float64], unknown_prior: float) -> float:
        calibration = create_calibration(parameters)
        scores = compute_top_scores(calibration)
        known_loss = -weights @ (targets * np.log(scores) + (1 - targets) * np.log1p(-scores))
        gate_logits = (unknown_cosines - calibration.gate_midpoint) * calibration.gate_slope
        return float(known_loss - unknown_prior * log_expit(-gate_logits).mean())

    # Relative to the typical lead of the top logit, whose scale depends on the regularisation.
    log_margin = np.log(max(np.median(np.diff(np.sort(logits)[:, -2:])), 1e-3))
    bounds = [(log_margin - np.log(25), log_margin + 1), (np.log(6), np.log(30)), (0.1, 0.9)]
    initial_parameters = [log_margin - np.log(5), np.log(10), 0.4]
    for prior in UNKNOWN_PRIORS:
        solution = minimize(compute_loss, initial_parameters, args=(prior,), bounds=bounds)
        calibration = create_calibration(solution.x)
        top_scores = compute_top_scores(calibration)
        if weights @ (targets - top_scores) <= MAX_UNDERCONFIDENCE:
            break
    threshold = _compute_quantile(top_scores, weights * is_correct + 1e-12, 1 - ACCEPTED_FRACTION)
    if clip_count * (1 - ACCEPTED_FRACTION) < 2:
        # Too few clips to estimate that quantile: their lowest score would be far above it.
        threshold = THRESHOLD_RANGE[0]
    return replace(calibration, threshold=round(float(np.clip(threshold, *THRESHOLD_RANGE)), 3))


def _compute_quantile(values: NDArray[Any], weights: NDArray[Any], fraction: float) -> float:
    return float(np.quantile(values, fraction, weights=weights, method="inverted_cdf"))
