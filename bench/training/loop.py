"""The training loop that all gradient-based recipes use."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Protocol

import keras
import numpy as np
import tensorflow as tf

from bench.arrays import Float32Array
from bench.models.layers import ConvBatchNorm, MixedPrecisionLayer
from bench.training.batches import Batch, Scaler
from bench.training.config import TrainingConfig
from bench.training.objectives import OBJECTIVES
from bench.training.optimiser import build_optimiser

# Batch-norm momentum is capped so that training spans at least this many time constants of the
# moving statistics.
MIN_NORM_TIME_CONSTANTS = 8
History = list[dict[str, float]]
StepFunction = Callable[[Float32Array, object], tuple[tf.Tensor, tf.Tensor]]


class BatchSource(Protocol):
    steps_per_epoch: int

    def iter_epoch(self, epoch: int) -> Iterator[Batch]: ...


class Trainer:
    """Trains a model that outputs logits, with the objective of `config.target_type`.

    Outputs after the class logits regress a teacher's features, in the same target columns.
    """

    def __init__(
        self,
        model: keras.Model,
        config: TrainingConfig,
        total_steps: int | None,
        class_weights: Float32Array,
    ) -> None:
        """If `total_steps` is None, the caller sets the learning rate during training."""
        self.model, self.config = model, config
        self.class_weights = tf.Variable(class_weights, trainable=False)
        proximal_variables = model.trainable_variables if config.proximal_mu else []
        self.proximal_references = [
            (variable, tf.Variable(variable.value, trainable=False))
            for variable in proximal_variables
        ]
        max_momentum = max(0.0, 1 - MIN_NORM_TIME_CONSTANTS / total_steps) if total_steps else 1.0
        for layer in model._flatten_layers():
            if hasattr(layer, "moving_mean"):
                layer.momentum = min(config.norm_momentum, max_momentum)
            # A frozen layer cannot adapt to rounding error, which MobileNet's first layers amplify.
            if config.bfloat16 and isinstance(layer, MixedPrecisionLayer) and layer.trainable:
                layer.dtype_policy = "mixed_bfloat16"
        self.optimiser = build_optimiser(config, total_steps, model.trainable_variables)
        self.train_step = tf.function(self._run_train_step, autograph=False)
        self.test_step = tf.function(self._run_test_step, autograph=False)

    def update_proximal_reference(self) -> None:
        """Make the current weights the reference point of the FedProx proximal term."""
        for variable, reference in self.proximal_references:
            reference.assign(variable.value)

    def _compute_metrics(
        self, outputs: tf.Tensor, targets: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """Return the batch's mean loss and accuracy."""
        class_count = self.class_weights.shape[0]
        logits, labels = outputs[:, :class_count], targets[:, :class_count]
        loss = tf.reduce_mean(
            OBJECTIVES[self.config.target_type].compute_losses(
                logits, labels, self.class_weights, self.config.label_smoothing
            )
        )
        if outputs.shape[1] > class_count:
            feature_errors = outputs[:, class_count:] - targets[:, class_count:]
            feature_loss = tf.reduce_mean(tf.square(feature_errors))
            loss += self.config.feature_loss_weight * feature_loss
        is_correct = tf.argmax(logits, axis=-1) == tf.argmax(labels, axis=-1)
        return loss, tf.reduce_mean(tf.cast(is_correct, tf.float32))

    def _run_train_step(self, inputs: tf.Tensor, targets: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        with tf.GradientTape() as tape:
            loss, accuracy = self._compute_metrics(self.model(inputs, training=True), targets)
            distances = [
                tf.nn.l2_loss(variable - reference)
                for variable, reference in self.proximal_references
            ]
            total_loss = loss + self.config.proximal_mu * tf.add_n(distances) if distances else loss
        variables = self.model.trainable_variables
        self.optimiser.apply(tape.gradient(total_loss, variables), variables)
        return loss, accuracy

    def _run_test_step(self, inputs: tf.Tensor, targets: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        return self._compute_metrics(self.model(inputs, training=False), targets)


def run_epoch(step_function: StepFunction, batches: Iterable[Batch]) -> tuple[float, float]:
    """Return the mean loss and accuracy over all examples in `batches`."""
    totals = np.zeros(3)
    for inputs, targets in batches:
        loss, accuracy = step_function(inputs, targets)
        totals += np.array([float(loss), float(accuracy), 1]) * len(targets)
    return float(totals[0] / totals[2]), float(totals[1] / totals[2])


def map_clip_windows(
    function: Callable[[Float32Array], Any],
    clips: Sequence[Float32Array],
    scaler: Scaler | None,
    batch_size: int = 16,
) -> list[Float32Array]:
    """Apply `function` to batches of windows, and return one `[windows, ...]` array per clip.

    The last batch is padded to `batch_size`: `function` is then traced once, and oneDNN is very
    slow at a batch size of 1.
    """
    windows = [window for clip in clips for window in clip]
    batch_indices = np.resize(np.arange(len(windows)), (-(-len(windows) // batch_size), batch_size))
    batches = (
        np.stack([windows[index] for index in indices]).astype(np.float32)
        for indices in batch_indices
    )
    outputs = np.concatenate([function(scaler(batch) if scaler else batch) for batch in batches])
    return np.split(outputs, np.cumsum(list(map(len, clips))))[:-1]


def fit_model(
    model: keras.Model,
    config: TrainingConfig,
    training: BatchSource,
    validation: BatchSource | None,
    class_weights: Float32Array,
) -> History:
    """Train `model` in place, and return each epoch's loss and accuracy.

    Raises `FloatingPointError` if the loss or the weights are not finite.
    """
    trainer = Trainer(model, config, training.steps_per_epoch * config.epochs, class_weights)
    history: History = []
    best_loss, best_epoch, best_weights = math.inf, 0, None
    # A deep network predicts a constant until its batch-norm statistics converge, which on a small
    # dataset takes longer than `early_stopping_epochs`. Stopping then would keep an untrained
    # model, so early stopping also requires a loss below that of a uniform prediction.
    chance_loss = math.log(len(class_weights))
    for epoch in range(config.epochs):
        loss, accuracy = run_epoch(trainer.train_step, training.iter_epoch(epoch))
        if not math.isfinite(loss):
            raise FloatingPointError(f"the loss became NaN or infinite in epoch {epoch + 1}")
        history.append({"loss": loss, "accuracy": accuracy})
        if validation is None:
            continue
        loss, accuracy = run_epoch(trainer.test_step, validation.iter_epoch(0))
        history[-1] |= {"validation_loss": loss, "validation_accuracy": accuracy}
        if config.early_stopping_epochs is None:
            continue
        if loss < best_loss:
            best_loss, best_epoch, best_weights = loss, epoch, model.get_weights()
        elif epoch - best_epoch >= config.early_stopping_epochs and best_loss < chance_loss:
            break
    if best_weights is not None:
        model.set_weights(best_weights)
    for layer in model._flatten_layers():
        if isinstance(layer, ConvBatchNorm):
            layer.round_kernel()
        # What follows training must compute as the export does.
        if config.bfloat16 and isinstance(layer, MixedPrecisionLayer):
            layer.dtype_policy = "float32"
    if not all(np.isfinite(weights).all() for weights in model.get_weights()):
        raise FloatingPointError("the weights became NaN")
    return history
