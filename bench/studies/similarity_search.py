"""Scores embeddings by their similarity to a few examples."""

from collections.abc import Sequence

import numpy as np

from bench.arrays import Float32Array
from bench.studies.embedding_space import (
    normalise_vectors,
    select_evenly_spaced_indices,
    whiten_vectors,
)

# The whitening is estimated from a number of vectors in this range. Among fewer, most neighbours
# are other sounds, whose differences it would suppress. The neighbour search is quadratic.
MIN_WHITENING_VECTORS, MAX_WHITENING_VECTORS = 200, 4000
EXPANSION_COUNT = 3


def compute_example_similarities(
    vectors: Float32Array, examples: Sequence[Float32Array]
) -> Float32Array:
    """Return `[len(vectors), len(examples)]` cosine similarities.

    Each example is `[windows, dimension]`, and its query is the mean of its windows. A query is
    averaged with its `EXPANSION_COUNT` best matches, which adapts it to the recordings' acoustics.
    """
    all_vectors = np.vstack([vectors, *(example.mean(axis=0) for example in examples)])
    points = _scale_to_unit_norm(all_vectors)
    if len(vectors) >= MIN_WHITENING_VECTORS:
        fit_indices = select_evenly_spaced_indices(0, len(vectors), MAX_WHITENING_VECTORS)
        points = whiten_vectors(points, fit_indices)
    candidates, queries = points[: len(vectors)], points[len(vectors) :]
    best_indices = np.argsort(-queries @ candidates.T, kind="stable")[:, :EXPANSION_COUNT]
    return candidates @ _scale_to_unit_norm(queries + candidates[best_indices].mean(axis=1)).T


def _scale_to_unit_norm(vectors: Float32Array) -> Float32Array:
    return normalise_vectors(vectors, centre=np.zeros(vectors.shape[1], np.float32))
