"""Builds the optimiser and the learning-rate schedule of a `TrainingConfig`."""

from functools import cache
from typing import Any

import keras
import tensorflow as tf

from bench.training.config import TrainingConfig

WARM_UP_FRACTION = 0.1
# K. Jordan et al., Muon, 2024: a quintic iteration that moves every singular value towards 1.
_NEWTON_SCHULZ_COEFFICIENTS = (3.4445, -4.7750, 2.0315)
_NEWTON_SCHULZ_ITERATIONS = 5
# The RMS of a typical Adam update, so that Muon and Adam can use the same learning rate.
_UPDATE_RMS = 0.2
MIN_MUON_CHANNELS = 16


def orthogonalise_matrix(matrix: tf.Tensor) -> tf.Tensor:
    """Return a matrix with the singular vectors of `matrix` and singular values near 1."""
    if matrix.shape[0] > matrix.shape[1]:
        return tf.transpose(orthogonalise_matrix(tf.transpose(matrix)))
    a, b, c = _NEWTON_SCHULZ_COEFFICIENTS
    x = matrix / (tf.norm(matrix) + 1e-12)
    for _ in range(_NEWTON_SCHULZ_ITERATIONS):
        gram = tf.matmul(x, x, transpose_b=True)
        x = a * x + (b * gram + c * gram @ gram) @ x
    return x


class Muon(keras.optimizers.Adam):
    """Updates channel-mixing convolution kernels by orthogonalised momentum, and the rest by Adam.

    `keras.optimizers.Muon` handles only matrices, and would update every kernel by Adam.
    """

    def update_step(
        self, gradient: tf.Tensor, variable: tf.Variable, learning_rate: tf.Tensor
    ) -> None:
        if len(variable.shape) != 4 or min(variable.shape[2:]) < MIN_MUON_CHANNELS:
            super().update_step(gradient, variable, learning_rate)
            return
        momentum = self._momentums[self._get_variable_index(variable)]
        self.assign(momentum, self.beta_1 * momentum + gradient)
        nesterov_update = tf.reshape(gradient + self.beta_1 * momentum, [-1, variable.shape[-1]])
        step_size = learning_rate * _UPDATE_RMS * max(nesterov_update.shape) ** 0.5
        direction = tf.reshape(orthogonalise_matrix(nesterov_update), variable.shape)
        self.assign_sub(variable, step_size * direction)


class TriangularSchedule(keras.optimizers.schedules.LearningRateSchedule):
    def __init__(self, config: TrainingConfig, total_steps: int) -> None:
        self.max_learning_rate, self.min_fraction = config.learning_rate, config.min_lr_fraction
        self.half_cycle_steps = total_steps * (config.half_cycle or 0) / config.epochs

    def __call__(self, step: tf.Tensor) -> tf.Tensor:
        triangle = 1 - tf.abs(tf.cast(step, tf.float32) / self.half_cycle_steps % 2 - 1)
        return self.max_learning_rate * (self.min_fraction + (1 - self.min_fraction) * triangle)


def build_optimiser(
    config: TrainingConfig, total_steps: int | None, variables: list[keras.Variable]
) -> keras.Optimizer:
    """The learning rate is constant if `total_steps` is None. Vectors get no weight decay."""
    optimiser_class = Muon if config.orthogonal_updates else keras.optimizers.Adam
    optimiser = optimiser_class(
        _build_lr_schedule(config, total_steps), weight_decay=config.weight_decay or None
    )
    optimiser.exclude_from_weight_decay(
        [variable for variable in variables if len(variable.shape) < 2]
    )
    optimiser.build(variables)
    return optimiser


@cache
def compute_learning_rate(config: TrainingConfig, progress: float) -> float:
    """Return the learning rate at `progress`, the completed fraction of training in [0, 1]."""
    schedule = _build_lr_schedule(config, 1000)
    return float(schedule(1000 * progress) if callable(schedule) else schedule)


def _build_lr_schedule(config: TrainingConfig, total_steps: int | None) -> Any:
    if config.half_cycle and total_steps:
        return TriangularSchedule(config, total_steps)
    if not (config.anneal and total_steps):
        return config.learning_rate
    warm_up_steps = max(1, round(WARM_UP_FRACTION * total_steps))
    return keras.optimizers.schedules.CosineDecay(
        config.learning_rate / warm_up_steps,
        max(1, total_steps - warm_up_steps),
        warmup_target=config.learning_rate,
        warmup_steps=warm_up_steps,
    )
