import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bench.federated.partitioning import (
    add_public_clips,
    partition_by_group,
    partition_clips,
    split_public_clips,
)

NBAC_LABELS = np.repeat(np.arange(13, dtype=np.int32), 60)


def test_partition_sizes_match_thesis_for_780_clips():
    rng = np.random.default_rng(0)
    for client_indices in partition_clips("iid", NBAC_LABELS, np.arange(780), 6, 0, rng):
        assert np.bincount(NBAC_LABELS[client_indices]).tolist() == [10] * 13
    public_indices, private_indices = split_public_clips(NBAC_LABELS, 1 / 6, rng)
    assert np.bincount(NBAC_LABELS[public_indices]).tolist() == [10] * 13
    partitions = partition_clips("quantity", NBAC_LABELS, private_indices, 6, 0, rng)
    assert list(map(len, partitions)) == [60, 150, 100, 130, 90, 120]


def test_smaller_alpha_increases_label_skew():
    def compute_mean_largest_fraction(alpha):
        partitions = partition_clips(
            "dirichlet", NBAC_LABELS, np.arange(780), 6, alpha, np.random.default_rng(0)
        )
        return (
            np.max(
                [
                    np.bincount(NBAC_LABELS[client_indices], minlength=13)
                    for client_indices in partitions
                ],
                axis=0,
            ).mean()
            / 60
        )

    assert compute_mean_largest_fraction(0.05) > 0.8
    assert compute_mean_largest_fraction(100) < 0.22


@pytest.mark.parametrize(
    ("beta", "expected_counts"), [(0.5, [7, 7, 6]), (0, [5, 5, 5]), (9, [11, 8, 6])]
)
def test_add_public_clips_targets_largest_class_count_scaled_by_beta(beta, expected_counts):
    private_indices, public_indices = np.r_[0:5, 60:62], np.r_[10:16, 70:76, 130:136]
    assert (
        np.bincount(
            NBAC_LABELS[add_public_clips(NBAC_LABELS, private_indices, public_indices, beta)]
        ).tolist()
        == expected_counts
    )
    assert not len(add_public_clips(NBAC_LABELS, private_indices[:0], public_indices, beta))


def test_partition_by_group_creates_one_client_per_group():
    partitions = partition_by_group(["b", "a", "b", "c"], np.array([0, 1, 2]))
    assert {name: list(clip_indices) for name, clip_indices in partitions.items()} == {
        "a": [1],
        "b": [0, 2],
    }


@given(
    st.lists(st.integers(0, 5), min_size=1, max_size=60),
    st.sampled_from(["iid", "quantity", "dirichlet"]),
    st.integers(1, 12),
    st.floats(0, 0.99),
)
def test_every_clip_is_assigned_to_exactly_one_partition(
    labels, partition, client_count, public_fraction
):
    labels, rng = np.array(labels), np.random.default_rng(0)
    public_indices, private_indices = split_public_clips(labels, public_fraction, rng)
    partitions = partition_clips(partition, labels, private_indices, client_count, 0.3, rng)
    assert len(partitions) == client_count
    assert sorted(np.concatenate([public_indices, *partitions])) == list(range(len(labels)))
