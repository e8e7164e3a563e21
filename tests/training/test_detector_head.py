import numpy as np
import pytest

from bench.metrics.multilabel import compute_mean_average_precision
from bench.training.detector_head import fit_detector_head

DIRECTIONS = 3 * np.eye(32, dtype=np.float32)


def sample_examples(seed, count=600):
    """Each of three classes adds its own direction to the embedding."""
    rng = np.random.default_rng(seed)
    targets = (rng.uniform(size=(count, 3)) < 0.3).astype(np.float32)
    return targets @ DIRECTIONS[:3] + 0.2 * rng.standard_normal((count, 32), np.float32), targets


@pytest.fixture(scope="module")
def head():
    return fit_detector_head(*sample_examples(0), seed=0)


def test_two_classes_are_high_at_once(head):
    scores = head.compute_scores(DIRECTIONS[:1] + DIRECTIONS[1:2])
    assert scores[0] == pytest.approx([1, 1, 0], abs=0.1)


def test_an_unknown_sound_is_rejected_although_a_dense_layer_accepts_it():
    dense_weights = 2 * DIRECTIONS[:, :3], np.full(3, -9, np.float32)
    gated_head = fit_detector_head(*sample_examples(0), seed=0, dense_weights=dense_weights)
    known, unknown = DIRECTIONS[0], DIRECTIONS[0] + 4 * DIRECTIONS[9]
    assert gated_head.compute_scores(np.stack([known, unknown]))[:, 0] == pytest.approx(
        [1, 0], abs=0.05
    )


def test_shuffled_targets_score_at_chance(head):
    embeddings, targets = sample_examples(0)
    shuffled_head = fit_detector_head(embeddings, np.random.default_rng(0).permutation(targets), 0)
    embeddings, targets = sample_examples(1)
    assert compute_mean_average_precision(targets > 0, head.compute_scores(embeddings)) > 0.99
    precision = compute_mean_average_precision(
        targets > 0, shuffled_head.compute_scores(embeddings)
    )
    assert precision == pytest.approx(targets.mean(), abs=0.08)


def test_a_class_without_examples_is_never_detected():
    embeddings, targets = sample_examples(0, count=100)
    head = fit_detector_head(embeddings, targets * np.array([1, 1, 0], "f"), 0)
    assert head.compute_scores(sample_examples(1)[0])[:, 2].max() < 1e-6
