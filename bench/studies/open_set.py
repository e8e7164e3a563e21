"""Open-set detection of unknown classes, by nearest-neighbour similarity and by confidence."""

from collections.abc import Callable
from typing import Any

import numpy as np

from bench.arrays import Float32Array
from bench.metrics.clustering import compute_auroc
from bench.studies.embedding_space import find_nearest_vectors, normalise_vectors
from bench.studies.linear_head import Labels, LinearHead

OPEN_SET_NEIGHBOUR_COUNT = 5


def create_open_set_evaluator(
    training_vectors: Float32Array,
    labels: Labels,
    class_count: int,
    known_vectors: Float32Array,
    threshold: float,
) -> Callable[[Float32Array], dict[str, Any]]:
    """Return a function that computes open-set metrics for vectors of unknown classes.

    The negatives are `known_vectors`, the test clips of known classes. Only `training_vectors` and
    `labels` are used for fitting. A clip is accepted if its confidence is at least `threshold`.
    """
    head, unit_vectors, training_mean = (
        LinearHead.fit(training_vectors, labels, class_count),
        normalise_vectors(training_vectors),
        training_vectors.mean(0),
    )

    def score_vectors(vectors: Float32Array) -> tuple[Labels, Float32Array, Float32Array]:
        """Return the nearest neighbour's class, the mean neighbour similarity, and confidence."""
        indices, similarities = find_nearest_vectors(
            normalise_vectors(vectors, training_mean), unit_vectors, OPEN_SET_NEIGHBOUR_COUNT
        )
        return labels[indices[:, 0]], similarities.mean(axis=1), head(vectors).max(axis=1)

    _, known_similarity, known_confidence = score_vectors(known_vectors)

    def evaluate_unknown_vectors(unknown_vectors: Float32Array) -> dict[str, Any]:
        nearest_classes, similarity, confidence = score_vectors(unknown_vectors)
        return {
            "unknown_auroc": compute_auroc(-similarity, -known_similarity),
            "confidence_auroc": compute_auroc(-confidence, -known_confidence),
            "unknown_let_through": float(np.mean(confidence >= threshold)),
            "known_let_through": float(np.mean(known_confidence >= threshold)),
            # Per class, the number of `unknown_vectors` whose nearest training clip has that class.
            "nearest": np.bincount(nearest_classes, minlength=class_count).tolist(),
        }

    return evaluate_unknown_vectors
