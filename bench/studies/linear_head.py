"""A linear softmax classifier on vectors of shape `[clip_count, dimension]`."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from bench.arrays import Float32Array
from bench.models.heads import compute_head_probabilities
from bench.training.batches import Examples
from bench.training.config import TrainingConfig
from bench.training.linear_probe import fit_probe

Labels = NDArray[np.int32]


@dataclass(frozen=True)
class LinearHead:
    kernel: Float32Array
    bias: Float32Array

    @classmethod
    def fit(cls, vectors: Float32Array, labels: Labels, class_count: int) -> LinearHead:
        """Fit a linear probe in which every class has the same total weight."""
        examples = Examples(list(vectors[:, None]), labels, class_count)
        return cls(*fit_probe(examples, TrainingConfig("probe", balance_classes=True)))

    def __call__(self, vectors: Float32Array) -> Float32Array:
        return compute_head_probabilities(vectors, self.kernel, self.bias)

    def predict_classes(self, vectors: Float32Array) -> list[tuple[int, float]]:
        """Return `(class index, probability)` for each vector, rounded to 4 decimal places."""
        return [(int(row.argmax()), round(float(row.max()), 4)) for row in self(vectors)]
