import numpy as np
import pytest
from scipy.special import expit, softmax

from bench.metrics.calibration import compute_acceptance_curve, compute_calibration_error
from bench.training.batches import Examples
from bench.training.config import TrainingConfig
from bench.training.held_out_calibration import calibrate_probe
from bench.training.linear_probe import fit_probe
from bench.training.score_calibration import Prototypes
from bench.training.trained_weights import TrainedWeights

CLASS_MEANS = np.random.default_rng(0).normal(0, 0.45, (40, 96))


def sample_features(labels, seed):
    noise = np.random.default_rng(seed).standard_normal((len(labels), CLASS_MEANS.shape[1]))
    return (CLASS_MEANS[labels] + noise).astype("f")


def test_calibration_error_and_acceptance_curve_match_known_answers():
    confidences, weights = np.array([0.95, 0.95, 0.25, 0.25]), np.array([1, 1, 1, 3.0])
    is_correct = np.array([True, False, True, False])
    assert compute_calibration_error(is_correct, confidences, weights) == pytest.approx(0.45 / 3)
    curve = compute_acceptance_curve(confidences, weights, np.array([0, 0.25, 0.5, 1]))
    assert curve == pytest.approx([1, 1, 1 / 3, 0])


def test_scores_are_calibrated_keep_the_top_class_and_reject_other_classes():
    labels, config = np.arange(600) % 6, TrainingConfig("probe", probe_c=1e-3)
    examples = Examples(list(sample_features(labels, 1)[:, None]), labels, 6)
    kernel, bias = fit_probe(examples, config)
    weights = calibrate_probe(
        TrainedWeights(None, [], kernel, bias, []), examples, np.arange(600) // 120, config
    )

    def compute_scores(features):
        cosines = weights.prototypes.compute_cosines(features)
        logits = features @ kernel + bias
        return weights.calibration.compute_scores(logits, cosines, softmax, expit, np)

    test_labels = np.arange(3000) % 6
    features = sample_features(test_labels, 2)
    scores, probabilities = compute_scores(features), softmax(features @ kernel + bias, axis=1)
    assert np.array_equal(scores.argmax(axis=1), probabilities.argmax(axis=1))
    is_correct, ones = scores.argmax(axis=1) == test_labels, np.ones(3000)
    assert compute_calibration_error(is_correct, probabilities.max(axis=1), ones) > 0.2
    assert compute_calibration_error(is_correct, scores.max(axis=1), ones) < 0.03
    threshold = weights.calibration.threshold
    assert 0.88 < np.mean(scores.max(axis=1) >= threshold) < 0.96
    unknown_scores = compute_scores(sample_features(6 + np.arange(3000) % 34, 3))
    assert np.mean(unknown_scores.max(axis=1) >= threshold) < 0.15
    assert np.median(unknown_scores.sum(axis=1)) < 0.75


def test_prototypes_are_equal_in_both_forms_of_the_solution():
    labels = np.arange(60, dtype="i") % 3
    features, weights = sample_features(labels, 1), np.ones(60, "f")
    wide = Prototypes.fit(features, labels, weights, 4)
    tall = Prototypes.fit(np.tile(features, (2, 1)), np.tile(labels, 2), np.tile(weights, 2), 4)
    np.testing.assert_allclose(wide.directions, tall.directions, atol=1e-5)
    assert not wide.directions[:, 3].any()
