"""Normalisation, neighbour search and projection of `[clip_count, dimension]` embeddings."""

import numpy as np

from bench.arrays import Float32Array
from bench.data.index_groups import Indices

# The size of one block of the distance matrix, which keeps memory linear in the clip count.
_DISTANCE_BLOCK_MEBIBYTES = 64
MAX_PROJECTED_POINTS = 1500
WHITENED_DIMENSION, WHITENING_NEIGHBOUR_COUNT = 96, 10


def normalise_vectors(vectors: Float32Array, centre: Float32Array | None = None) -> Float32Array:
    """Subtract `centre`, by default the mean of `vectors`, and scale each row to unit L2 norm."""
    centred = vectors - (vectors.mean(axis=0) if centre is None else centre)
    unit_vectors: Float32Array = centred / np.maximum(
        np.linalg.norm(centred, axis=1, keepdims=True), 1e-12
    )
    return unit_vectors


def find_nearest_vectors(
    queries: Float32Array, candidates: Float32Array, neighbour_count: int
) -> tuple[Indices, Float32Array]:
    """Return indices into `candidates` and cosine similarities, by descending similarity.

    The inputs are unit vectors. Each output is `[len(queries), neighbour_count]`, with
    `neighbour_count` limited to `len(candidates)`.
    """
    from sklearn import config_context
    from sklearn.neighbors import NearestNeighbors

    search = NearestNeighbors(n_neighbors=min(neighbour_count, len(candidates)), metric="cosine")
    with config_context(working_memory=_DISTANCE_BLOCK_MEBIBYTES):
        distances, indices = search.fit(candidates).kneighbors(queries)
    # scikit-learn does not define the order of ties.
    order = np.lexsort((indices, distances))
    return np.take_along_axis(indices, order, 1), 1 - np.take_along_axis(distances, order, 1)


def find_neighbours(
    unit_vectors: Float32Array, neighbour_count: int, query_indices: Indices | None = None
) -> tuple[Indices, Float32Array]:
    """Apply `find_nearest_vectors` to the rows `query_indices` (default: all) of `unit_vectors`.

    A query's own index is excluded from its result, even if it has a duplicate.
    """
    self_indices = np.arange(len(unit_vectors)) if query_indices is None else query_indices
    indices, similarities = find_nearest_vectors(
        unit_vectors[self_indices], unit_vectors, neighbour_count + 1
    )
    columns = np.argsort(indices == self_indices[:, None], axis=1, kind="stable")[:, :-1]
    return np.take_along_axis(indices, columns, 1), np.take_along_axis(similarities, columns, 1)


def project_pca(unit_vectors: Float32Array, dimension: int) -> Float32Array:
    """Return `[clip_count, dimension]` principal components, zero-padded if there are fewer."""
    from sklearn.decomposition import PCA

    if not unit_vectors.any():
        return np.zeros((len(unit_vectors), dimension), np.float32)
    component_count = min(dimension, *unit_vectors.shape)
    components = PCA(component_count, svd_solver="randomized", random_state=0).fit_transform(
        unit_vectors
    )
    return np.pad(components, ((0, 0), (0, dimension - component_count))).astype(np.float32)


def whiten_vectors(unit_vectors: Float32Array, fit_indices: Indices | None = None) -> Float32Array:
    """Whiten by the covariance of neighbour differences, which seldom discriminate classes.

    The covariance is that of the rows `fit_indices`, by default all.
    Returns unit vectors of shape `[clip_count, WHITENED_DIMENSION]`.
    """
    points = project_pca(unit_vectors, WHITENED_DIMENSION)
    rows = slice(None) if fit_indices is None else fit_indices
    neighbour_indices, _ = find_neighbours(unit_vectors[rows], WHITENING_NEIGHBOUR_COUNT)
    fit_points = points[rows]
    deltas = (fit_points - fit_points[column] for column in neighbour_indices.T)
    variances, eigenvectors = np.linalg.eigh(
        sum(delta.T @ delta for delta in deltas) / neighbour_indices.size
    )
    return normalise_vectors(points @ eigenvectors / np.sqrt(variances + variances.mean() + 1e-12))


def project_tsne(unit_vectors: Float32Array) -> Float32Array:
    """Return `[clip_count, 2]` coordinates. Uses PCA for fewer than 5 clips or zero variance."""
    from sklearn.manifold import TSNE

    components = project_pca(unit_vectors, 50)
    if len(unit_vectors) < 5 or not components.any():
        return components[:, :2]
    tsne = TSNE(perplexity=min(30, (len(unit_vectors) - 1) / 3), max_iter=500, random_state=0)
    return np.asarray(tsne.fit_transform(components), np.float32)


def select_evenly_spaced_indices(start: int, end: int, max_count: int) -> Indices:
    """Return at most `max_count` indices in the range [`start`, `end`)."""
    return np.linspace(start, end - 1, min(max_count, end - start)).round().astype(int)


def scale_to_grid(points: Float32Array) -> list[list[int]]:
    """Return the x and y coordinate lists of `points`, min-max scaled to integers in [0, 999]."""
    span = np.maximum(np.ptp(points, axis=0), 1e-9)
    return list(((points - points.min(axis=0)) / span * 999).round().astype(int).T.tolist())
