"""Assisted labelling: query the labels of a few clips, and propagate them to their neighbours."""

import numpy as np

from bench.arrays import Float32Array
from bench.data.index_groups import Indices
from bench.studies.clustering import cluster_vectors, rank_cluster_members
from bench.studies.embedding_space import find_neighbours


def select_query_indices(
    unit_vectors: Float32Array, method: str, query_count: int, seed: int
) -> Indices:
    """Select up to `query_count` clips to label.

    If `method` is `random` they are sampled uniformly. Otherwise they are the clips nearest to the
    centroids of `query_count` k-means clusters.
    """
    if method == "random":
        return np.random.default_rng(seed).permutation(len(unit_vectors))[:query_count]
    assignments, _ = cluster_vectors(unit_vectors, "kmeans", query_count, seed)
    return np.array(
        [members[0] for members in rank_cluster_members(unit_vectors, assignments).values()]
    )


def propagate_labels(
    unit_vectors: Float32Array, query_indices: Indices, neighbour_count: int
) -> dict[int, int]:
    """Map the index of each newly labelled clip to the query index that supplies its label.

    Each queried clip labels its `neighbour_count` nearest neighbours, except other queried clips.
    Conflicts are resolved by the highest cosine similarity.
    """
    neighbour_indices, similarities = find_neighbours(
        unit_vectors, neighbour_count, query_indices=query_indices
    )
    edges = zip(
        similarities.ravel(),
        neighbour_indices.ravel(),
        np.repeat(query_indices, neighbour_indices.shape[1]),
        strict=True,
    )
    source_by_target = {int(target): int(source) for _, target, source in sorted(edges)}
    return {
        target: source_by_target[target]
        for target in sorted(source_by_target.keys() - set(query_indices.tolist()))
    }
