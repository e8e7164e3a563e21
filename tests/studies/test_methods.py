import numpy as np
import pytest
from sklearn import metrics

from bench.metrics.clustering import (
    build_contingency_table,
    compute_auroc,
    compute_nmi,
    compute_purity,
    match_clusters_to_classes,
)
from bench.results.learning_curves import estimate_doubling_gain, find_plateau_index
from bench.studies.central_update import is_update_accepted
from bench.studies.clustering import cluster_vectors, compute_scan_loss
from bench.studies.embedding_space import (
    find_neighbours,
    normalise_vectors,
    project_tsne,
    whiten_vectors,
)
from bench.studies.label_propagation import propagate_labels, select_query_indices
from bench.studies.linear_head import LinearHead
from bench.studies.open_set import create_open_set_evaluator


def generate_blobs(class_count=4, clips_per_class=20, seed=0):
    labels = np.repeat(np.arange(class_count, dtype=np.int32), clips_per_class)
    noise = np.random.default_rng(seed).normal(0, 0.1, (len(labels), 12))
    return (np.eye(12)[labels] + noise).astype("f"), labels


def create_unit_vectors(*angles_degrees):
    return np.stack(
        [np.cos(np.radians(angles_degrees)), np.sin(np.radians(angles_degrees))], axis=1
    )


def test_purity_counts_every_cluster_but_matching_is_one_to_one():
    assignments, labels = np.array([0, 0, 0, 1, 1, 1, 2, 2]), [0, 0, 1, 0, 0, 0, 1, 1]
    table = build_contingency_table(assignments, labels, 2)
    assert table.tolist() == [[2, 1], [3, 0], [0, 2]]
    assert compute_purity(table) == 7 / 8
    assert match_clusters_to_classes(table).tolist() == [-1, 0, 1]


def test_cluster_matching_is_optimal_not_greedy():
    assert match_clusters_to_classes(np.array([[5, 4], [4, 0]])).tolist() == [1, 0]


def test_nmi_and_auroc_match_known_values():
    assert [compute_nmi(np.array(t)) for t in ([[3, 0], [0, 3]], [[2, 2], [2, 2]], [[4]])] == [
        1,
        0,
        1,
    ]
    assert [compute_auroc([2, 3], [0, 1]), compute_auroc([0], [1]), compute_auroc([1, 1], [1])] == [
        1,
        0,
        0.5,
    ]
    assert compute_auroc([1, 3], [0, 1, 2]) == 4.5 / 6
    a, b = np.random.default_rng(0).integers(0, 5, (2, 100))
    assert compute_nmi(build_contingency_table(a, b, 5)) == pytest.approx(
        metrics.normalized_mutual_info_score(a, b)
    )
    assert compute_auroc(a[b > 2], a[b <= 2]) == pytest.approx(metrics.roc_auc_score(b > 2, a))


def test_find_neighbours_excludes_query_index_with_duplicates():
    neighbour_indices, similarities = find_neighbours(create_unit_vectors(0, 0, 60, 180), 2)
    assert neighbour_indices[:3].tolist() == [[1, 2], [0, 2], [0, 1]]
    np.testing.assert_allclose(similarities[0], [1, 0.5])


@pytest.mark.parametrize("method", ["scan", "kmeans", "spectral"])
def test_cluster_vectors_separates_blobs_and_handles_degenerate_input(method):
    vectors, labels = generate_blobs()
    assert (
        compute_nmi(
            build_contingency_table(
                cluster_vectors(normalise_vectors(vectors), method, 4, 0)[0], labels, 4
            )
        )
        == 1
    )
    for degenerate_vectors in (np.ones((6, 12), "f"), vectors[:3], vectors[:2]):
        assert set(cluster_vectors(normalise_vectors(degenerate_vectors), method, 2, 0)[0]) <= {
            0,
            1,
        }
        assert np.isfinite(project_tsne(normalise_vectors(degenerate_vectors))).all()


def test_whiten_vectors_increases_within_class_similarity():
    vectors, labels = generate_blobs(2)
    noisy = np.hstack([vectors, np.random.default_rng(0).normal(0, 0.25, (40, 6)).astype("f")])
    noisy[:, :2] *= 1.5

    def compute_within_class_similarity(unit_vectors):
        return (unit_vectors @ unit_vectors.T)[labels[:, None] == labels].mean()

    assert (
        compute_within_class_similarity(whiten_vectors(normalise_vectors(noisy)))
        > compute_within_class_similarity(normalise_vectors(noisy)) + 0.05
    )


def test_scan_gradient_matches_finite_difference():
    from scipy.special import softmax

    rng = np.random.default_rng(0)
    logits, direction, neighbour_indices = *rng.normal(size=(2, 9, 3)), rng.integers(0, 9, (9, 2))
    forward_loss, backward_loss = (
        compute_scan_loss(softmax(logits + h * direction, axis=1), neighbour_indices)[0]
        for h in (1e-6, -1e-6)
    )
    _, gradient = compute_scan_loss(softmax(logits, axis=1), neighbour_indices)
    assert (gradient * direction).sum() == pytest.approx(
        (forward_loss - backward_loss) / 2e-6, rel=1e-5
    )


def test_open_set_evaluator_detects_unknown_class_but_not_known_class():
    training_vectors, labels = generate_blobs(3)
    test_vectors = generate_blobs(4, seed=1)[0]
    evaluate_open_set = create_open_set_evaluator(
        training_vectors, labels, 4, test_vectors[:60], 0.7
    )
    unknown_metrics = evaluate_open_set(test_vectors[60:])
    assert (unknown_metrics["unknown_auroc"], unknown_metrics["confidence_auroc"]) == (1, 1)
    assert (unknown_metrics["unknown_let_through"], unknown_metrics["known_let_through"]) == (0, 1)
    known_metrics = evaluate_open_set(generate_blobs(2, seed=2)[0][20:])
    assert 0.3 < known_metrics["unknown_auroc"] < 0.7
    assert (known_metrics["nearest"], known_metrics["unknown_let_through"]) == ([0, 20, 0, 0], 1)


def test_queries_cover_every_cluster_and_labels_propagate_from_nearest_query():
    vectors, labels = generate_blobs()
    assert sorted(labels[select_query_indices(normalise_vectors(vectors), "centres", 4, 0)]) == [
        0,
        1,
        2,
        3,
    ]
    unit_vectors = create_unit_vectors(0, 10, 25, 40, 120)
    assert propagate_labels(unit_vectors, np.array([0, 3]), 3) == {1: 0, 2: 3}


def test_update_is_accepted_only_if_validation_recall_does_not_decrease():
    vectors, labels = generate_blobs(3)
    current_head, updated_head = (
        LinearHead.fit(vectors[:40], labels[:40], 3),
        LinearHead.fit(vectors, labels, 3),
    )
    mislabelled_head = LinearHead.fit(vectors, (labels + 1) % 3, 3)
    assert [
        is_update_accepted(current_head, head, vectors, labels)
        for head in (updated_head, current_head, mislabelled_head)
    ] == [
        True,
        True,
        False,
    ]


def test_find_plateau_index_requires_small_gain_from_much_larger_sample():
    sample_sizes = [5, 10, 20, 25]
    assert find_plateau_index(sample_sizes, [0.5, 0.79, 0.8, 0.81], 0.02) == 1
    assert find_plateau_index(sample_sizes, [0.5, 0.7, 0.8, 0.81], 0.02) is None


def test_estimate_doubling_gain_follows_power_law():
    sample_sizes = [4, 9, 16, 25]
    scores = 1 - 0.8 / np.sqrt(sample_sizes)
    assert estimate_doubling_gain(sample_sizes, scores) == pytest.approx(0.16 - 0.8 / 50**0.5)
