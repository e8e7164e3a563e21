"""Partitioning of training clips across clients. A clip is identified by its index in `labels`."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from bench.data.index_groups import Indices, group_indices_by_key

Labels = NDArray[np.int32]
# The clip count of each client in the thesis. The sequence is repeated or truncated for other
# client counts.
THESIS_CLIENT_SIZES = (60, 150, 100, 130, 90, 120)


def _shuffle_within_classes(
    labels: Labels, clip_indices: Indices, rng: np.random.Generator
) -> list[Indices]:
    return [
        rng.permutation(clip_indices[labels[clip_indices] == label])
        for label in np.unique(labels[clip_indices])
    ]


def _split_proportionally(clip_indices: Indices, proportions: NDArray[np.float64]) -> list[Indices]:
    end_indices = np.round(np.cumsum(proportions) / proportions.sum() * len(clip_indices)).astype(
        int
    )
    return np.split(clip_indices, end_indices[:-1])


def split_public_clips(
    labels: Labels, public_fraction: float, rng: np.random.Generator
) -> tuple[Indices, Indices]:
    """Return `(public_indices, private_indices)`, with `public_fraction` of each class public.

    At least one clip of each class stays private.
    """
    all_indices = np.arange(len(labels))
    indices_by_class = _shuffle_within_classes(labels, all_indices, rng)
    public_indices = np.concatenate(
        [
            indices[: min(round(public_fraction * len(indices)), len(indices) - 1)]
            for indices in indices_by_class
        ]
    )
    return public_indices, np.setdiff1d(all_indices, public_indices)


def partition_clips(
    partition: str,
    labels: Labels,
    clip_indices: Indices,
    client_count: int,
    alpha: float,
    rng: np.random.Generator,
) -> list[Indices]:
    """Split `clip_indices` into one index array per client, according to `partition`.

    `iid` distributes every class evenly. `quantity` assigns clips at random, in proportion to
    `THESIS_CLIENT_SIZES`. `dirichlet` samples each class's proportions from Dirichlet(`alpha`): a
    smaller `alpha` gives a stronger label skew.
    """
    if partition == "quantity":
        return _split_proportionally(
            rng.permutation(clip_indices),
            np.resize(THESIS_CLIENT_SIZES, client_count).astype(float),
        )
    indices_by_class = _shuffle_within_classes(labels, clip_indices, rng)
    if partition == "iid":
        return [
            np.concatenate(indices_by_class)[client_index::client_count]
            for client_index in range(client_count)
        ]
    class_partitions = [
        _split_proportionally(class_indices, rng.dirichlet(np.full(client_count, alpha)))
        for class_indices in indices_by_class
    ]
    return [np.concatenate(parts) for parts in zip(*class_partitions, strict=True)]


def partition_by_group(groups: Sequence[str | None], clip_indices: Indices) -> dict[str, Indices]:
    indices_by_group = group_indices_by_key(str(groups[clip_index]) for clip_index in clip_indices)
    return {name: clip_indices[indices] for name, indices in sorted(indices_by_group.items())}


def add_public_clips(
    labels: Labels, private_indices: Indices, public_indices: Indices, beta: float
) -> Indices:
    """Return `private_indices` extended with clips from `public_indices`.

    Each class is filled up to `m + floor(beta * m)` clips, where `m` is the client's largest class
    count. Public clips are taken in order until they are exhausted.
    """
    class_counts = np.bincount(labels[private_indices], minlength=labels.max() + 1)
    target_count = class_counts.max() + int(beta * class_counts.max() + 1e-9)
    added_indices = [
        public_indices[labels[public_indices] == label][: target_count - count]
        for label, count in enumerate(class_counts)
    ]
    return np.concatenate([private_indices, *added_indices])
