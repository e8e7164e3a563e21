"""Groups of clips, represented as lists of indices."""

from collections.abc import Hashable, Iterable, Sequence

import numpy as np
from numpy.typing import NDArray

Indices = NDArray[np.int_]


def group_indices_by_key[Key: Hashable](keys: Iterable[Key]) -> dict[Key, list[int]]:
    indices_by_key: dict[Key, list[int]] = {}
    for index, key in enumerate(keys):
        indices_by_key.setdefault(key, []).append(index)
    return indices_by_key


def find_connected_components(item_count: int, index_sets: Iterable[Sequence[int]]) -> Indices:
    """Return the smallest index in each item's connected component, with shape `[item_count]`.

    Each of `index_sets` connects all of its members.
    """
    edges = [(members[0], member) for members in index_sets for member in members[1:]]
    if not edges:
        return np.arange(item_count)
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    adjacency = coo_array(
        (np.ones(len(edges), bool), tuple(np.transpose(edges))), shape=(item_count, item_count)
    )
    _, component_ids = connected_components(adjacency, directed=False)
    _, smallest_indices = np.unique(component_ids, return_index=True)
    return np.asarray(smallest_indices[component_ids])
