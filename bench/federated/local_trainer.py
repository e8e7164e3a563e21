"""One compiled model, reused for every client by swapping its weights and optimiser state."""

from collections.abc import Callable
from dataclasses import dataclass

import keras
import numpy as np
import tensorflow as tf
from scipy.special import softmax

from bench.arrays import Float32Array
from bench.training.batches import Examples, Scaler
from bench.training.config import TrainingConfig
from bench.training.loop import Trainer, map_clip_windows, run_epoch
from bench.training.optimiser import compute_learning_rate
from bench.training.train import (
    adapt_config_to_encoder,
    build_classifier,
    build_head_classifier,
    create_batch_source,
    reset_keras_session,
)
from bench.training.trained_weights import TrainedWeights

WeightArrays = list[Float32Array]
# Log-mel values lie roughly in [-7, 3]. The scaling is fixed, because no statistic may be
# aggregated across clients.
LOG_MEL_SCALE, LOG_MEL_SHIFT = 0.25, 0.5


@dataclass(frozen=True)
class LocalTrainingResult:
    weights: WeightArrays
    # The optimiser and random seed variables. They are never sent to the server.
    state: WeightArrays
    loss: float
    accuracy: float


class LocalTrainer:
    def __init__(self, model: keras.Model, config: TrainingConfig, frozen: bool) -> None:
        """`model` outputs logits. If `frozen`, it is only the head for a frozen encoder."""
        self.model, self.config, self.frozen = model, config, frozen
        input_width, class_count = model.input_shape[-1], model.output_shape[-1]
        self.scaler = Scaler.create_identity(input_width)
        if config.standardise:
            self.scaler = Scaler(
                *np.full((input_width, 2), [LOG_MEL_SCALE, LOG_MEL_SHIFT], "f").T.copy()
            )
        # The learning rate is set per epoch, because the steps per epoch differ between clients.
        self.trainer = Trainer(model, config, None, np.ones(class_count, np.float32))
        weight_ids = {id(weight) for weight in model.weights}
        seed_variables = [
            variable for variable in model.variables if id(variable) not in weight_ids
        ]
        self._variables = [
            variable.value
            for variable in (*model.weights, *self.trainer.optimiser.variables, *seed_variables)
        ]
        self._weight_count = len(model.weights)
        self._assign_variables = tf.function(self._assign_values, autograph=False)
        self._compute_logits = tf.function(model, autograph=False)
        self.initial_result = self._create_result(0, 0)

    def _assign_values(self, values: list[tf.Tensor]) -> None:
        for variable, value in zip(self._variables, values, strict=True):
            variable.assign(value)
        self.trainer.update_proximal_reference()

    def _create_result(self, loss: float, accuracy: float) -> LocalTrainingResult:
        values = [np.asarray(variable.numpy()) for variable in self._variables]
        return LocalTrainingResult(
            values[: self._weight_count], values[self._weight_count :], loss, accuracy
        )

    def train_epochs(
        self,
        weights: WeightArrays,
        state: WeightArrays | None,
        examples: Examples,
        epochs: range,
        seed: int,
    ) -> LocalTrainingResult:
        """Train from `weights` for the epoch indices in `epochs`.

        `state=None` selects the initial optimiser state. The returned loss and accuracy are those
        of the last epoch.
        """
        config, trainer = self.config, self.trainer
        self._assign_variables([*weights, *(state or self.initial_result.state)])
        trainer.class_weights.assign(examples.compute_class_weights(config.balance_classes))
        batches = create_batch_source(examples, config, self.scaler, seed)
        for epoch in epochs:
            trainer.optimiser.learning_rate = compute_learning_rate(
                config, (epoch + 0.5) / config.epochs
            )
            loss_and_accuracy = run_epoch(trainer.train_step, batches.iter_epoch(epoch))
        return self._create_result(*loss_and_accuracy)

    def predict_probabilities(
        self, weights: WeightArrays, clips: list[Float32Array]
    ) -> Float32Array:
        """Return `[clips, classes]` probabilities, averaged over each clip's windows."""
        self._assign_variables([*weights, *self.initial_result.state])
        logits = map_clip_windows(
            self._compute_logits, clips, self.scaler, 256 if self.frozen else 16
        )
        return np.stack([softmax(clip_logits, axis=1).mean(axis=0) for clip_logits in logits])

    def create_trained_model(
        self, weights: WeightArrays, history: list[dict[str, float]]
    ) -> TrainedWeights:
        *encoder_weights, kernel, bias = weights
        scaler = self.scaler if self.config.standardise else None
        return TrainedWeights(scaler, encoder_weights, kernel, bias, history)


def create_local_trainer(
    build_encoder: Callable[[], keras.Model] | None,
    input_width: int,
    class_count: int,
    config: TrainingConfig,
    seed: int,
) -> LocalTrainer:
    """Create a trainer for the encoder from `build_encoder` and a classification head.

    If `build_encoder` is None, only a head is trained, on pooled embeddings of `input_width`.
    """
    reset_keras_session(seed)
    if build_encoder is None:
        return LocalTrainer(
            build_head_classifier(input_width, class_count, config), config, frozen=True
        )
    encoder = build_encoder()
    return LocalTrainer(
        build_classifier(encoder, class_count, config),
        adapt_config_to_encoder(config, encoder),
        frozen=False,
    )
