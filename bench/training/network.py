"""A trained Keras model that maps log-mels to class probabilities."""

import keras
import numpy as np
import tensorflow as tf

from bench.arrays import Float32Array
from bench.models.heads import compute_window_outputs, pool_embeddings
from bench.training.objectives import OBJECTIVES
from bench.training.trained_weights import TrainedWeights


class TrainedNetwork:
    def __init__(
        self,
        encoder: keras.Model,
        head: str | None,
        trained: TrainedWeights,
        target_type: str = "class",
    ) -> None:
        """Load `trained.encoder_weights` into `encoder`, or freeze `encoder` if there are none."""
        self.encoder, self.head, self.scaler = encoder, head, trained.scaler
        self.prototypes, self.calibration = trained.prototypes, trained.calibration
        self.objective = OBJECTIVES[target_type]
        if trained.encoder_weights:
            encoder.set_weights(trained.encoder_weights)
        else:
            encoder.trainable = False
        self.dense = keras.layers.Dense(len(trained.bias), name="classes")
        self.dense.build((None, len(trained.kernel)))
        self.dense.set_weights([trained.kernel, trained.bias])

    def compute_scores(self, embeddings: tf.Tensor) -> tf.Tensor:
        """Map the encoder's outputs to `[batch, classes]` scores, averaged over any patches."""
        features = pool_embeddings(embeddings, self.head, keras.ops)
        if self.prototypes and self.calibration:
            features, logits = compute_window_outputs(features, self.dense, keras.ops)
            cosines = self.prototypes.compute_cosines(features, keras.ops)
            return self.calibration.compute_scores(
                logits, cosines, keras.ops.softmax, keras.ops.sigmoid, keras.ops
            )
        scores = self.objective.apply_activation(self.dense(features))
        return scores if scores.shape.rank == 2 else tf.reduce_mean(scores, axis=1)

    def __call__(self, log_mel: Float32Array) -> tf.Tensor:
        return self.compute_scores(self.encoder(self.scaler(log_mel) if self.scaler else log_mel))

    @property
    def parameter_count(self) -> int:
        return int(self.encoder.count_params() + self.dense.count_params())

    @property
    def trainable_parameter_count(self) -> int:
        weights = [*self.encoder.trainable_weights, *self.dense.weights]
        return sum(int(np.prod(weight.shape)) for weight in weights)
