"""Estimation of cyclic learning rate bounds from a learning rate range test."""

from dataclasses import dataclass

import numpy as np

# The standard deviation of the Gaussian smoothing kernel, in log10(learning rate).
SMOOTHING_SIGMA_DECADES = 0.25
# The lower bound is where the loss has completed this fraction of its total decrease.
DECREASE_ONSET_FRACTION = 0.1
# A decrease is significant if it exceeds this multiple of the noise that remains after smoothing.
MIN_DECREASE_TO_NOISE_RATIO = 5


@dataclass(frozen=True)
class RangeTestResult:
    learning_rates: list[float]
    losses: list[float]
    smoothed_losses: list[float]
    # The learning rates at which the loss starts to decrease and at which it is minimal.
    # None if the decrease is not significant.
    bounds: tuple[float, float] | None


def analyse_range_test(learning_rates: list[float], losses: list[float]) -> RangeTestResult:
    if len(learning_rates) < 3:
        return RangeTestResult(learning_rates, losses, losses, None)
    # The kernel is centred, because a trailing mean would shift both bounds to higher rates.
    log_rates = np.log10(learning_rates)
    weights = np.exp(-0.5 * ((log_rates[:, None] - log_rates) / SMOOTHING_SIGMA_DECADES) ** 2)
    weights /= weights.sum(axis=1, keepdims=True)
    smoothed_losses = weights @ losses
    minimum_index = int(smoothed_losses.argmin())
    initial_loss = smoothed_losses[log_rates <= log_rates[0] + 1].mean()
    decrease = initial_loss - smoothed_losses[minimum_index]
    noise = np.median(np.abs(np.diff(losses))) * np.linalg.norm(weights[minimum_index])
    plateau_indices = np.flatnonzero(
        smoothed_losses[:minimum_index] > initial_loss - DECREASE_ONSET_FRACTION * decrease
    )
    bounds = None
    if len(plateau_indices) and decrease > MIN_DECREASE_TO_NOISE_RATIO * noise + 1e-6:
        bounds = (
            float(f"{learning_rates[plateau_indices[-1]]:.3g}"),
            float(f"{learning_rates[minimum_index]:.3g}"),
        )
    return RangeTestResult(learning_rates, losses, smoothed_losses.tolist(), bounds)
