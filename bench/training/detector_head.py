"""The head of a detector or a multi-label model, which scores each class on its own.

A class's score is a sigmoid, multiplied by a gate that closes as the embedding's cosine to the
nearest centre of that class falls below those of the training examples.
"""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from scipy import linalg, special

from bench.arrays import Float32Array

HIDDEN_WIDTH, MAX_COMPONENTS = 256, 512
EPOCHS, MIN_STEPS, BATCH_SIZE = 6, 300, 256
LEARNING_RATE, WEIGHT_DECAY, DROPOUT_RATE = 3e-3, 1.0, 0.3
CENTRES_PER_CLASS = 4
# The gate is half open at this percentile of the positives' cosines, and opens over this range.
GATE_PERCENTILE, GATE_WIDTH = 1, 0.03
_MAX_PCA_EXAMPLES, _MAX_GATE_EXAMPLES = 6000, 1500
_FILE_NAME = "detector.npz"


@dataclass(frozen=True)
class DetectorHead:
    # The mean embedding, with shape `[width]`.
    mean: Float32Array
    # Applied to the centred embedding of unit length. If there are 0 hidden units, `kernel` is
    # applied to the embedding itself.
    hidden_kernel: Float32Array
    hidden_bias: Float32Array
    kernel: Float32Array
    bias: Float32Array
    # `[width, classes * CENTRES_PER_CLASS]`, and `[classes]`.
    centres: Float32Array
    min_cosines: Float32Array

    @property
    def parameter_count(self) -> int:
        return sum(array.size for array in vars(self).values())

    def compute_scores(self, embeddings: Any, ops: Any = np, sigmoid: Any = special.expit) -> Any:
        """Map `[batch, width]` to `[batch, classes]`. `ops` and `sigmoid` may be those of Keras."""
        unit_vectors = _normalise_vectors(embeddings - self.mean, ops)
        features = embeddings
        if len(self.hidden_bias):
            features = ops.matmul(unit_vectors, self.hidden_kernel) + self.hidden_bias
            features = ops.maximum(features, 0.0)
        cosines = ops.reshape(
            ops.matmul(unit_vectors, self.centres), (-1, len(self.bias), CENTRES_PER_CLASS)
        )
        gates = sigmoid((ops.max(cosines, axis=-1) - self.min_cosines) * (1 / GATE_WIDTH))
        return sigmoid(ops.matmul(features, self.kernel) + self.bias) * gates

    def save(self, directory: Path) -> None:
        np.savez(directory / _FILE_NAME, **vars(self))

    @classmethod
    def load(cls, directory: Path) -> DetectorHead:
        with np.load(directory / _FILE_NAME) as arrays:
            return cls(**arrays)


def _normalise_vectors(vectors: Any, ops: Any = np) -> Any:
    return vectors / ops.sqrt(ops.sum(vectors * vectors, axis=-1, keepdims=True) + 1e-12)


def fit_detector_head(
    embeddings: Float32Array,
    targets: Float32Array,
    seed: int,
    dense_weights: tuple[Float32Array, Float32Array] | None = None,
) -> DetectorHead:
    """Fit on `[examples, width]` embeddings, which are overwritten, and soft `targets`.

    `dense_weights` are the kernel and bias of a trained network, which then gets only the gates.
    """
    rng, mean = np.random.default_rng(seed), embeddings.mean(axis=0)
    embeddings -= mean
    embeddings /= np.sqrt(np.einsum("ij,ij->i", embeddings, embeddings) + 1e-12)[:, None]
    gates = [_fit_gate(embeddings, class_targets, rng) for class_targets in targets.T]
    if dense_weights is None:
        projection = _fit_projection(embeddings, rng)
        hidden_kernel, hidden_bias, kernel, bias = _fit_perceptron(
            embeddings @ projection, targets, rng
        )
        hidden_kernel = projection @ hidden_kernel
    else:
        hidden_kernel, hidden_bias, (kernel, bias) = mean[:0], mean[:0], dense_weights
    centres = np.concatenate([centres for centres, _ in gates]).T
    min_cosines = np.array([min_cosine for _, min_cosine in gates], np.float32)
    return DetectorHead(mean, hidden_kernel, hidden_bias, kernel, bias, centres, min_cosines)


def _fit_gate(
    unit_vectors: Float32Array, targets: Float32Array, rng: np.random.Generator
) -> tuple[Float32Array, float]:
    """Run spherical k-means on a class's positives. Without any, the gate never opens."""
    positives = unit_vectors[rng.permutation(np.flatnonzero(targets >= 0.5))[:_MAX_GATE_EXAMPLES]]
    if not len(positives):
        return np.zeros((CENTRES_PER_CLASS, unit_vectors.shape[1]), np.float32), 1.0
    centres = np.resize(positives, (CENTRES_PER_CLASS, positives.shape[1]))
    for _ in range(8):
        is_member = (positives @ centres.T).argmax(axis=1) == np.arange(len(centres))[:, None]
        centres = _normalise_vectors(is_member.astype(np.float32) @ positives + 1e-6 * centres)
    return centres, float(np.percentile((positives @ centres.T).max(axis=1), GATE_PERCENTILE))


def _fit_projection(vectors: Float32Array, rng: np.random.Generator) -> Float32Array:
    """Return the leading principal axes, half whitened and scaled to a mean variance of 1."""
    sample = vectors[rng.permutation(len(vectors))[:_MAX_PCA_EXAMPLES]]
    basis = sample.T @ rng.standard_normal((len(sample), min(MAX_COMPONENTS, *sample.shape)), "f")
    basis = linalg.qr(basis, mode="economic")[0]
    basis = linalg.qr(sample.T @ (sample @ basis), mode="economic")[0]
    coordinates = sample @ basis
    variances, rotation = linalg.eigh(coordinates.T @ coordinates / len(sample))
    variances = np.maximum(variances, 1e-5 * variances.max() + 1e-12)
    scales = variances**-0.25 / np.sqrt(np.sqrt(variances).mean())
    return np.asarray(basis @ rotation * scales, np.float32)


def _fit_perceptron(
    features: Float32Array, targets: Float32Array, rng: np.random.Generator
) -> list[Float32Array]:
    """Train one hidden layer with dropout and AdamW. Return each layer's kernel and bias.

    It is written in NumPy because importing TensorFlow would take longer than the training.
    """
    width, class_count = features.shape[1], targets.shape[1]
    weights = [
        rng.standard_normal((width, HIDDEN_WIDTH), np.float32) * np.float32(width**-0.5),
        np.zeros(HIDDEN_WIDTH, np.float32),
        np.zeros((HIDDEN_WIDTH, class_count), np.float32),
        special.logit(targets.mean(axis=0).clip(1e-3, 0.5)),
    ]
    moments = [(np.zeros_like(array), np.zeros_like(array)) for array in weights]
    step_count = max(MIN_STEPS, EPOCHS * len(features) // BATCH_SIZE)
    epoch_count = math.ceil(step_count * BATCH_SIZE / len(features))
    order = np.concatenate([rng.permutation(len(features)) for _ in range(epoch_count)])
    for step, indices in enumerate(np.resize(order, (step_count, BATCH_SIZE)), 1):
        inputs = features[indices]
        hidden = inputs @ weights[0] + weights[1]
        is_kept = (hidden > 0) & (rng.random(hidden.shape, np.float32) > DROPOUT_RATE)
        slopes = is_kept * np.float32(1 / (1 - DROPOUT_RATE))
        hidden *= slopes
        errors = (special.expit(hidden @ weights[2] + weights[3]) - targets[indices]) / BATCH_SIZE
        hidden_errors = errors @ weights[2].T * slopes
        gradients = inputs.T @ hidden_errors, hidden_errors.sum(0), hidden.T @ errors, errors.sum(0)
        progress = step / step_count
        rate = LEARNING_RATE * min(1, 10 * progress) * (1 + math.cos(math.pi * progress)) / 2
        step_size = rate * math.sqrt(1 - 0.99**step) / (1 - 0.9**step)
        for array, gradient, (mean, mean_square) in zip(weights, gradients, moments, strict=True):
            mean += 0.1 * (gradient - mean)
            mean_square += 0.01 * (gradient * gradient - mean_square)
            array *= 1 - rate * WEIGHT_DECAY * (array.ndim == 2)
            array -= step_size * mean / (np.sqrt(mean_square) + 1e-8)
    return weights
