"""The loss, the activation and the linear probe that go with each type of target."""

import warnings
from typing import Any, Protocol

import numpy as np

from bench.arrays import Float32Array
from bench.data.targets import Targets

MAX_SOLVER_ITERATIONS = 200
# The bias of a class that has no positive example.
_ABSENT_CLASS_BIAS = -30.0


class Objective(Protocol):
    def compute_losses(
        self, logits: Any, targets: Any, class_weights: Any, label_smoothing: float
    ) -> Any:
        """Return the loss of each example, from tensors of shape `[examples, classes]`."""

    def apply_activation(self, logits: Any) -> Any:
        """Convert a tensor or an array of logits to scores along its last axis."""

    def fit_linear_head(
        self,
        features: Float32Array,
        targets: Targets,
        *,
        class_count: int,
        sample_weights: Float32Array,
        penalty: float,
    ) -> tuple[Float32Array, Float32Array]:
        """Return the kernel `[features, classes]` and the bias that minimise the weighted loss.

        The loss is summed over the examples, and `penalty` / 2 times the squared kernel is added.
        """


class SoftmaxObjective:
    """Exactly one class is present."""

    def compute_losses(
        self, logits: Any, targets: Any, class_weights: Any, label_smoothing: float
    ) -> Any:
        import tensorflow as tf

        smoothed_targets = targets * (1 - label_smoothing) + label_smoothing / logits.shape[1]
        losses = tf.nn.softmax_cross_entropy_with_logits(smoothed_targets, logits)
        return losses * tf.reduce_sum(targets * class_weights, axis=1)

    def apply_activation(self, logits: Any) -> Any:
        if isinstance(logits, np.ndarray):
            from scipy.special import softmax

            return softmax(logits, axis=-1)
        import tensorflow as tf

        return tf.nn.softmax(logits)

    def fit_linear_head(
        self,
        features: Float32Array,
        targets: Targets,
        *,
        class_count: int,
        sample_weights: Float32Array,
        penalty: float,
    ) -> tuple[Float32Array, Float32Array]:
        kernel = np.zeros((features.shape[1], class_count), np.float32)
        bias = np.full(class_count, _ABSENT_CLASS_BIAS, np.float32)
        present_classes = np.unique(targets)
        if len(present_classes) == 1:
            bias[present_classes] = 0
            return kernel, bias
        model = _fit_logistic_regression(features, targets, sample_weights, penalty)
        factors = np.array([-0.5, 0.5] if len(present_classes) == 2 else [1], np.float32)
        kernel[:, present_classes] = model.coef_.T * factors
        bias[present_classes] = model.intercept_ * factors
        return kernel, bias


class SigmoidObjective:
    """Each class is present or absent on its own."""

    def compute_losses(
        self, logits: Any, targets: Any, class_weights: Any, label_smoothing: float
    ) -> Any:
        import tensorflow as tf

        # Only positives are smoothed: raising every negative would raise the false alarm rate.
        losses = tf.nn.sigmoid_cross_entropy_with_logits(targets * (1 - label_smoothing), logits)
        return tf.reduce_sum(losses * (1 + targets * (class_weights - 1)), axis=1)

    def apply_activation(self, logits: Any) -> Any:
        if isinstance(logits, np.ndarray):
            from scipy.special import expit

            return expit(logits)
        import tensorflow as tf

        return tf.sigmoid(logits)

    def fit_linear_head(
        self,
        features: Float32Array,
        targets: Targets,
        *,
        class_count: int,
        sample_weights: Float32Array,
        penalty: float,
    ) -> tuple[Float32Array, Float32Array]:
        kernel = np.zeros((features.shape[1], class_count), np.float32)
        is_present = targets >= 0.5
        bias = np.where(is_present.any(axis=0), -1, 1).astype(np.float32) * _ABSENT_CLASS_BIAS
        for index in np.flatnonzero(is_present.any(axis=0) & ~is_present.all(axis=0)):
            model = _fit_logistic_regression(
                features, is_present[:, index], sample_weights, penalty
            )
            kernel[:, index], bias[index] = model.coef_[0], model.intercept_[0]
        return kernel, bias


# By `TaskSpec.target_type`. Events are trained on as the class sets of windows.
OBJECTIVES: dict[str, Objective] = {
    "class": SoftmaxObjective(),
    "class_set": SigmoidObjective(),
    "events": SigmoidObjective(),
}


def _fit_logistic_regression(
    features: Float32Array, labels: Any, sample_weights: Float32Array, penalty: float
) -> Any:
    from sklearn.linear_model import LogisticRegression

    # scikit-learn warns when it reaches `max_iter`, and when most classes have a single clip.
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        model = LogisticRegression(alpha=penalty, max_iter=MAX_SOLVER_ITERATIONS)
        return model.fit(features, labels, sample_weight=sample_weights)
