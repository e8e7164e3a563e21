"""Three unsupervised methods that cluster unit vectors of shape `[clip_count, dimension]`."""

import warnings

import numpy as np

from bench.arrays import Float32Array
from bench.data.index_groups import Indices
from bench.models.heads import compute_head_probabilities
from bench.studies.embedding_space import find_neighbours, project_pca, whiten_vectors

SCAN_DIMENSION, SCAN_NEIGHBOUR_COUNT = 64, 5
# The default neighbour count is the mean cluster size, clipped to this range.
SPECTRAL_NEIGHBOUR_RANGE = (3, 100)
ENTROPY_WEIGHT = 5.0
SCAN_STEP_COUNT, SCAN_LEARNING_RATE, SCAN_WEIGHT_DECAY, SCAN_RESTART_COUNT = 300, 0.05, 0.01, 5


def cluster_vectors(
    unit_vectors: Float32Array,
    method: str,
    cluster_count: int,
    seed: int,
    neighbour_count: int | None = None,
) -> tuple[Indices, Float32Array]:
    """Return each clip's cluster index and confidence, both `[clip_count]`.

    `method` is `scan`, `spectral` or `kmeans`. Only `scan` gives confidences below 1.
    `neighbour_count` is the k of the nearest-neighbour graph of `scan` and `spectral`.
    """
    confidences = np.ones(len(unit_vectors), np.float32)
    if cluster_count in (1, len(unit_vectors)):
        return np.arange(len(unit_vectors)) % cluster_count, confidences
    if method == "scan":
        probabilities = _fit_scan(
            unit_vectors, cluster_count, seed, neighbour_count or SCAN_NEIGHBOUR_COUNT
        )
        return probabilities.argmax(axis=1), probabilities.max(axis=1)
    points = whiten_vectors(unit_vectors)
    if method == "spectral":
        default_neighbour_count = np.clip(
            round(len(unit_vectors) / cluster_count), *SPECTRAL_NEIGHBOUR_RANGE
        )
        points = _compute_spectral_embedding(
            points, cluster_count, seed, neighbour_count or int(default_neighbour_count)
        )
    return fit_kmeans(points, cluster_count, seed), confidences


def fit_kmeans(points: Float32Array, cluster_count: int, seed: int) -> Indices:
    from sklearn.cluster import KMeans

    # KMeans warns if duplicates leave fewer than `cluster_count` distinct points.
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        return np.asarray(
            KMeans(cluster_count, n_init=10, random_state=seed).fit_predict(points), int
        )


def rank_cluster_members(unit_vectors: Float32Array, assignments: Indices) -> dict[int, Indices]:
    """Map each cluster index to its clip indices, by descending similarity to its centroid."""
    members = {
        int(cluster_index): np.flatnonzero(assignments == cluster_index)
        for cluster_index in np.unique(assignments)
    }
    return {
        cluster_index: indices[
            np.argsort(-unit_vectors[indices] @ unit_vectors[indices].mean(axis=0), kind="stable")
        ]
        for cluster_index, indices in members.items()
    }


def _compute_spectral_embedding(
    unit_vectors: Float32Array, cluster_count: int, seed: int, neighbour_count: int
) -> Float32Array:
    """Return the leading eigenvectors of the normalised affinity matrix (Ng, Jordan and Weiss)."""
    from scipy import sparse
    from scipy.sparse.linalg import lobpcg

    neighbour_indices, _ = find_neighbours(unit_vectors, neighbour_count)
    row_indices = np.repeat(np.arange(len(unit_vectors)), neighbour_indices.shape[1])
    rank_weights = np.tile(
        np.linspace(1, 0, neighbour_indices.shape[1], endpoint=False), len(unit_vectors)
    )
    affinity = sparse.csr_array(
        (rank_weights, (row_indices, neighbour_indices.ravel())), (len(unit_vectors),) * 2
    )
    affinity = affinity + affinity.T
    degree_scale = sparse.diags_array(affinity.sum(axis=1) ** -0.5)
    initial_vectors = np.random.default_rng(seed).standard_normal(
        (len(unit_vectors), cluster_count)
    )
    # A block solver is needed: the largest eigenvalue repeats once per connected component.
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        _, eigenvectors = lobpcg(
            degree_scale @ affinity @ degree_scale, initial_vectors, tol=1e-5, maxiter=300
        )
    norms = np.maximum(np.linalg.norm(eigenvectors, axis=1, keepdims=True), 1e-12)
    return np.asarray(eigenvectors / norms, np.float32)


def compute_scan_loss(
    probabilities: Float32Array, neighbour_indices: Indices
) -> tuple[float, Float32Array]:
    """Return the SCAN loss and its gradient with respect to the logits of `probabilities`.

    The loss is the neighbour consistency term minus `ENTROPY_WEIGHT` times the entropy of the
    cluster sizes. `probabilities` is `[clip_count, cluster_count]`, and `neighbour_indices` is
    `[clip_count, neighbour_count]`.
    """
    from scipy import sparse

    clip_count, neighbour_count = neighbour_indices.shape
    agreement = np.maximum(
        np.einsum("nk,nlk->nl", probabilities, probabilities[neighbour_indices]), 1e-9
    )
    cluster_fractions = np.maximum(probabilities.mean(axis=0), 1e-9)
    loss = -np.log(agreement).mean() + ENTROPY_WEIGHT * cluster_fractions @ np.log(
        cluster_fractions
    )
    csr_layout = neighbour_indices.ravel(), np.arange(clip_count + 1) * neighbour_count
    edge_weights = sparse.csr_array((1 / agreement.ravel(), *csr_layout), (clip_count, clip_count))
    gradient = (
        ENTROPY_WEIGHT * np.log(cluster_fractions)
        - (edge_weights @ probabilities + edge_weights.T @ probabilities) / neighbour_count
    ) / clip_count
    return float(loss), probabilities * (
        gradient - (gradient * probabilities).sum(axis=1, keepdims=True)
    )


def _fit_scan(
    unit_vectors: Float32Array, cluster_count: int, seed: int, neighbour_count: int
) -> Float32Array:
    """Train a softmax head with AdamW, and return the probabilities of the lowest-loss restart."""
    neighbour_indices, _ = find_neighbours(unit_vectors, neighbour_count)
    points = np.pad(
        4 * project_pca(unit_vectors, SCAN_DIMENSION), ((0, 0), (0, 1)), constant_values=1
    )
    rng, zero_bias, restart_results = (
        np.random.default_rng(seed),
        np.zeros(cluster_count, np.float32),
        [],
    )
    for _ in range(SCAN_RESTART_COUNT):
        kernel = rng.normal(0, 0.01, (points.shape[1], cluster_count)).astype(np.float32)
        first_moment, second_moment = np.zeros((2, *kernel.shape), np.float32)
        for step in range(1, SCAN_STEP_COUNT + 1):
            probabilities = compute_head_probabilities(points, kernel, zero_bias)
            loss, logit_gradient = compute_scan_loss(probabilities, neighbour_indices)
            gradient = points.T @ logit_gradient
            first_moment += 0.1 * (gradient - first_moment)
            second_moment += 0.001 * (gradient**2 - second_moment)
            update = (
                first_moment / (1 - 0.9**step) / (np.sqrt(second_moment / (1 - 0.999**step)) + 1e-8)
            )
            kernel -= SCAN_LEARNING_RATE * (update + SCAN_WEIGHT_DECAY * kernel)
        restart_results.append((loss, probabilities))
    return min(restart_results, key=lambda result: result[0])[1]
