"""A trained encoder with a `DetectorHead`, for export."""

import keras
import tensorflow as tf

from bench.models.heads import pool_embeddings
from bench.training.detector_head import DetectorHead
from bench.training.network import TrainedNetwork
from bench.training.trained_weights import TrainedWeights


class DetectorNetwork(TrainedNetwork):
    def __init__(
        self,
        encoder: keras.Model,
        head: str | None,
        trained: TrainedWeights,
        detector_head: DetectorHead,
    ) -> None:
        super().__init__(encoder, head, trained, "class_set")
        self.detector_head = detector_head
        self._added_count = detector_head.parameter_count - int(self.dense.count_params())

    def compute_scores(self, embeddings: tf.Tensor) -> tf.Tensor:
        features = pool_embeddings(embeddings, self.head, keras.ops)
        return self.detector_head.compute_scores(features, keras.ops, keras.ops.sigmoid)

    @property
    def parameter_count(self) -> int:
        return super().parameter_count + self._added_count

    @property
    def trainable_parameter_count(self) -> int:
        return super().trainable_parameter_count + self._added_count
