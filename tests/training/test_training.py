from dataclasses import replace

import numpy as np
import pytest

from bench.features.frontend import Frontend
from bench.models.heads import compute_head_probabilities, pool_embeddings
from bench.models.registry import MODELS
from bench.runner.machine import get_local_machine
from bench.suite.settings import RecipeSetting
from bench.training.batches import EveryWindowBatches, Examples, OneWindowBatches, Scaler
from bench.training.config import TrainingConfig
from bench.training.linear_probe import fit_probe
from bench.training.recipes import ModelVariant, resolve_recipe
from bench.training.trained_weights import TrainedWeights


def resolve_config(
    model_name, recipe, window_seconds=5, head=None, clip_count=1600, frontend=None, bfloat16=False
):
    model = MODELS[model_name]
    initialisation = model.initialisations[model.inits[-1]]
    setting = RecipeSetting.model_validate(recipe)
    variant = ModelVariant(model, initialisation, frontend or Frontend(), window_seconds, head)
    return resolve_recipe(setting, variant, clip_count, False, bfloat16)


def test_thesis_recipe_matches_published_hyperparameters():
    default = resolve_config("dw", "thesis")
    assert (default.epochs, default.batch_size, default.learning_rate) == (50, 32, 1e-3)
    assert default.early_stopping_epochs is None
    assert (default.waveform_noise, default.masked_copy) == (0.025, False)
    external = resolve_config("cnn", "thesis", 2, frontend=Frontend(rescale=True))
    assert (external.batch_size, external.masked_copy) == (128, True)
    mobilenet = resolve_config("mobilenet_v1", "thesis")
    assert (mobilenet.learning_rate, mobilenet.early_stopping_epochs) == (5e-4, 20)
    native = resolve_config("yamnet", "thesis", head="native")
    assert (native.embedding_noise, native.waveform_noise) == (0.2, 0.015)


def test_bfloat16_requires_processor_support_and_model_speedup_and_can_be_disabled():
    assert resolve_config("dw", "fast", bfloat16=True).bfloat16
    assert resolve_config("mobilenet_v1", "thesis", bfloat16=True).bfloat16
    assert not resolve_config("dw", {"bfloat16": True}).bfloat16
    assert not resolve_config("dw", {"bfloat16": False}, bfloat16=True).bfloat16
    assert not resolve_config("tiny", "fast", bfloat16=True).bfloat16
    assert not resolve_config("mobilenet_v1", "thesis", head="pooled", bfloat16=True).bfloat16


def test_small_datasets_get_more_epochs_unless_recipe_sets_epochs():
    default_epochs = resolve_config("dw", "fast").epochs
    assert resolve_config("dw", "fast", clip_count=160).epochs == 4 * default_epochs
    assert resolve_config("dw", {"epochs": 3}, clip_count=160).epochs == 3


def test_epoch_holds_one_window_per_clip_or_every_window():
    clips = [np.ones((window_count, 20, 16)) for window_count in (1, 30, 2, 7)]
    examples = Examples(clips, np.arange(4), 4)
    config, scaler = (
        TrainingConfig("one_window", epochs=1, batch_size=2),
        Scaler.create_identity(16),
    )

    def count_examples_per_class(source_class, config):
        batches = source_class(examples, config, scaler, 0).iter_epoch(0)
        return np.concatenate([targets for _, targets in batches]).sum(axis=0).tolist()

    assert count_examples_per_class(OneWindowBatches, config) == [1, 1, 1, 1]
    masked_config = replace(config, masked_copy=True)
    assert count_examples_per_class(EveryWindowBatches, masked_config) == [2, 60, 4, 14]


def test_crops_contain_loud_frames():
    clip = np.full((1, 400, 16), -6.9)
    clip[0, 100:108] = 3
    config = TrainingConfig("one_window", epochs=1, cropped_epoch_fraction=1, crop_frames=32)
    examples = Examples([clip], np.zeros(1, int), 1)
    [(crops, _)] = OneWindowBatches(examples, config, Scaler.create_identity(16), 0).iter_epoch(0)
    assert crops.shape == (32, 32, 16)
    assert (crops.max(axis=(1, 2)) == 3).all()


def generate_gaussian_examples(clip_counts, standard_deviation, seed=0):
    rng = np.random.default_rng(seed)
    labels = np.repeat(np.arange(len(clip_counts)), clip_counts).astype(np.int32)
    clips = [
        np.abs(rng.normal(5 + np.eye(8)[label], standard_deviation, (1, 3, 8))) for label in labels
    ]
    return Examples(clips, labels, len(clip_counts))


def fit_head(head, training, validation, config):
    from bench.training.train import reset_keras_session, train_head

    def pool_examples(examples):
        pooled_clips = (pool_embeddings(clip, head) for clip in examples.clips)
        return replace(examples, clips=[clip.reshape(-1, clip.shape[-1]) for clip in pooled_clips])

    if config.method == "probe":
        return TrainedWeights(None, [], *fit_probe(pool_examples(training), config), [])
    reset_keras_session(0)
    return train_head(pool_examples(training), validation and pool_examples(validation), config, 0)


def predict_labels(weights, head, examples):
    import keras

    from bench.training.network import TrainedNetwork

    embeddings = keras.ops.convert_to_tensor(np.concatenate(examples.clips), "float32")
    network = TrainedNetwork(keras.layers.Identity(), head, weights)
    return network.compute_scores(embeddings).numpy().argmax(axis=1)


@pytest.mark.parametrize("class_count", [2, 4])
@pytest.mark.parametrize(
    ("head", "config"),
    [
        ("pooled", TrainingConfig("probe")),
        ("embeddings", TrainingConfig("every_window", 40, 16, 0.05, early_stopping_epochs=40)),
        ("native", TrainingConfig("every_window", 60, 16, 0.05, embedding_noise=0.2)),
    ],
)
def test_heads_learn_separable_embeddings(tf, head, config, class_count):
    training, validation, test = (
        generate_gaussian_examples([16] * class_count, 0.1, seed) for seed in range(3)
    )
    weights = fit_head(head, training, validation, config)
    assert (predict_labels(weights, head, test) == test.labels).all()


def test_class_balancing_increases_minority_recall(tf):
    def measure_recall(balanced):
        config = TrainingConfig("probe", balance_classes=balanced, probe_c=0.1)
        weights = fit_head("pooled", generate_gaussian_examples([200, 10], 1.2), None, config)
        minority_examples = generate_gaussian_examples([0, 200], 1.2, seed=1)
        return predict_labels(weights, "pooled", minority_examples).mean()

    assert measure_recall(balanced=True) > measure_recall(balanced=False) + 0.3


def test_validation_does_not_affect_weights_without_early_stopping(tf):
    training = generate_gaussian_examples([16, 16], 0.1)
    inverted_examples = Examples(training.clips, 1 - training.labels, 2)
    config = TrainingConfig("every_window", 6, 32, 0.01)
    with_validation, without_validation = (
        fit_head("native", training, validation, config) for validation in (inverted_examples, None)
    )
    assert ["validation_accuracy" in epoch for epoch in with_validation.history] == [True] * 6
    np.testing.assert_array_equal(with_validation.kernel, without_validation.kernel)


def test_early_stopping_restores_best_epoch(tf):
    training = generate_gaussian_examples([16, 16], 0.1)
    noisy_validation = replace(training, labels=training.labels ^ (np.arange(32) % 4 == 0))
    config = TrainingConfig("every_window", 200, 32, 0.03, early_stopping_epochs=3)

    def fit_native_head(config):
        return fit_head("native", training, noisy_validation, config)

    early_stopped = fit_native_head(config)
    best_epoch = int(np.argmin([epoch["validation_loss"] for epoch in early_stopped.history]))
    assert len(early_stopped.history) == best_epoch + 4 < 200
    expected = fit_native_head(replace(config, epochs=best_epoch + 1, early_stopping_epochs=None))
    np.testing.assert_array_equal(early_stopped.kernel, expected.kernel)


def test_early_stopping_requires_loss_below_chance(tf):
    training = generate_gaussian_examples([16, 16], 0.1)
    # Every clip has both labels, so no model can reach a loss below chance.
    validation = Examples([*training.clips] * 2, np.repeat([0, 1], 32), 2)
    config = TrainingConfig("every_window", 12, 32, 0.03, early_stopping_epochs=2)
    history = fit_head("native", training, validation, config).history
    losses = [epoch["validation_loss"] for epoch in history]
    assert np.argmin(losses) < 8
    assert len(losses) == 12


def test_subspace_probe_matches_full_logistic_regression():
    from sklearn.linear_model import LogisticRegression

    rng = np.random.default_rng(0)
    labels = np.arange(60, dtype=np.int32) % 3
    features = (rng.normal(size=(60, 200)) + np.eye(200)[labels] * 3).astype("f")
    training, test = features[:30], features[30:]
    examples = Examples(list(training[:, None]), labels[:30], 3)
    kernel, bias = fit_probe(examples, TrainingConfig("probe"))
    mean, scale = training.mean(axis=0), np.sqrt(training.var(axis=0).mean())
    reference = LogisticRegression(alpha=10, tol=1e-8).fit((training - mean) / scale, labels[:30])
    expected = reference.predict_proba((test - mean) / scale)
    np.testing.assert_allclose(compute_head_probabilities(test, kernel, bias), expected, atol=5e-3)


def test_mixing_adds_linear_amplitudes_and_interpolates_targets():
    low_tone, high_tone = np.full((2, 1, 20, 16), -20.0)
    low_tone[..., 2], high_tone[..., 12] = 0, 0
    config = TrainingConfig("one_window", epochs=1, mixed_fraction=0.5)
    examples = Examples([low_tone, high_tone], np.arange(2), 2)
    source = OneWindowBatches(examples, config, Scaler.create_identity(16), 0)
    [(batch, targets)] = source.iter_epoch(0)
    assert 0 < (targets.max(axis=1) < 1).sum() <= 16
    np.testing.assert_allclose(targets.sum(axis=1), 1, rtol=1e-6)
    np.testing.assert_allclose(np.exp(batch[:, 0, [2, 12]]), targets, atol=1e-5)


def test_orthogonalise_matrix_keeps_singular_vectors_and_equalises_singular_values(tf):
    from bench.training.optimiser import orthogonalise_matrix

    u, _, vh = np.linalg.svd(np.random.default_rng(0).normal(size=(40, 16)), False)
    matrix = u * np.geomspace(1, 0.03, 16) @ vh
    projected = u.T @ orthogonalise_matrix(tf.constant(matrix)).numpy() @ vh.T
    np.testing.assert_allclose(projected, np.diag(np.diag(projected)), atol=1e-6)
    np.testing.assert_allclose(np.diag(projected), 0.93, atol=0.3)


def test_batch_norm_statistics_converge_in_short_training(tf):
    """With Keras's default momentum, 20 steps would leave the moving mean near its initial 0."""
    import keras

    from bench.training.train import reset_keras_session, train_network

    reset_keras_session(0)
    log_mel = keras.Input((None, 16))
    normalised = keras.layers.BatchNormalization()(log_mel)
    encoder = keras.Model(log_mel, keras.layers.GlobalAveragePooling1D()(normalised))
    examples = Examples(list(np.full((4, 1, 8, 16), -5.0)), np.arange(4) % 2, 2)
    weights = train_network(encoder, examples, None, TrainingConfig("every_window", 20), 0)
    np.testing.assert_allclose(weights.encoder_weights[2], -5, atol=0.01)


@pytest.mark.skipif(not get_local_machine().bfloat16, reason="the processor has no bfloat16")
def test_bfloat16_training_rounds_only_trainable_kernels(tf):
    import keras

    from bench.models.layers import ConvBatchNorm
    from bench.training.train import train_network

    frozen, tuned = ConvBatchNorm("a", 4, 3), ConvBatchNorm("b", 4, 3)
    log_mel = keras.Input((None, 8))
    activations = tuned(frozen(keras.ops.expand_dims(log_mel, -1)))
    encoder = keras.Model(log_mel, keras.ops.mean(activations, (1, 2)))
    initial_kernel = frozen.kernel.numpy()
    frozen.trainable = False
    clips = list(np.random.default_rng(0).normal(size=(8, 1, 8, 8)))
    config = TrainingConfig("every_window", 2, 8, bfloat16=True)
    train_network(encoder, Examples(clips, np.arange(8) % 2, 2), None, config, 0)
    assert (frozen.compute_dtype, tuned.compute_dtype) == ("float32", "bfloat16")
    np.testing.assert_array_equal(frozen.kernel.numpy(), initial_kernel)
    assert not (tuned.kernel.numpy().view(np.uint32) & 0xFFFF).any()
