"""The acceptance test for a head that the server retrained on clips uploaded by clients."""

import numpy as np

from bench.arrays import Float32Array
from bench.studies.linear_head import Labels, LinearHead


def compute_mean_recall(head: LinearHead, vectors: Float32Array, labels: Labels) -> float:
    """Return the recall, macro-averaged over the classes present in `labels`."""
    correct = head(vectors).argmax(axis=1) == labels
    return float(np.mean([correct[labels == label].mean() for label in np.unique(labels)]))


def is_update_accepted(
    current_head: LinearHead,
    updated_head: LinearHead,
    validation_vectors: Float32Array,
    labels: Labels,
) -> bool:
    """Return whether the mean validation recall of `updated_head` is at least `current_head`'s."""
    return (
        compute_mean_recall(updated_head, validation_vectors, labels)
        >= compute_mean_recall(current_head, validation_vectors, labels) - 1e-9
    )
