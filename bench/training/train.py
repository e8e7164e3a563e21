"""Trains a whole network on log-mels, or a head on a frozen encoder's embeddings."""

from dataclasses import replace
from functools import partial

import keras
import tensorflow as tf

from bench.models.encoders.keras_applications import unfold_batch_norms
from bench.models.layers import ConvBatchNorm
from bench.training.augmented_batches import AugmentedBatches
from bench.training.batches import EveryWindowBatches, Examples, OneWindowBatches, Scaler
from bench.training.config import TrainingConfig
from bench.training.distillation import DistillationBatches, Teacher
from bench.training.held_out_calibration import calibrate_on_held_out_clips, embed_examples
from bench.training.linear_probe import fit_probe
from bench.training.loop import BatchSource, History, fit_model, map_clip_windows
from bench.training.lr_range_test import sweep_learning_rate
from bench.training.trained_weights import TrainedWeights


def reset_keras_session(seed: int) -> None:
    """Call before building a model, so that initialisation and training depend only on `seed`."""
    keras.backend.clear_session()
    keras.utils.set_random_seed(seed)
    tf.config.experimental.enable_op_determinism()


def adapt_config_to_encoder(config: TrainingConfig, encoder: keras.Model) -> TrainingConfig:
    """Disable cropping if `encoder` has a fixed input length."""
    return config if encoder.input_shape[1] is None else replace(config, cropped_epoch_fraction=0.0)


def create_batch_source(
    examples: Examples, config: TrainingConfig, scaler: Scaler, seed: int
) -> BatchSource:
    source_classes = {"one_window": OneWindowBatches, "every_window": EveryWindowBatches}
    source_class = (
        source_classes[config.method] if config.augmentation is None else AugmentedBatches
    )
    return source_class(examples, config, scaler, seed)  # type: ignore[return-value]


def build_classifier(
    encoder: keras.Model, output_count: int, config: TrainingConfig
) -> keras.Model:
    """Initialise `encoder` for training, and append a dense layer of `output_count` logits."""
    for layer in encoder.layers if config.identity_initialisation else []:
        if isinstance(layer, ConvBatchNorm):
            layer.initialise_near_identity()
    return keras.Model(encoder.inputs[0], keras.layers.Dense(output_count)(encoder.outputs[0]))


def build_head_classifier(
    input_width: int, class_count: int, config: TrainingConfig
) -> keras.Model:
    embeddings = keras.Input((input_width,))
    noisy_embeddings = keras.layers.GaussianNoise(config.embedding_noise)(embeddings)
    return keras.Model(embeddings, keras.layers.Dense(class_count)(noisy_embeddings))


def train_network(
    encoder: keras.Model,
    training: Examples,
    validation: Examples | None,
    config: TrainingConfig,
    seed: int,
    teacher: Teacher | None = None,
    *,
    held_out: Examples | None = None,
) -> TrainedWeights:
    """Train `encoder` in place, with a new head, on clips of shape `[windows, frames, bands]`.

    The outputs that regress the features of `teacher` are dropped from the returned head. The
    scores are calibrated on `held_out`.
    """
    class_count, config = training.class_count, adapt_config_to_encoder(config, encoder)
    output_count = class_count + (teacher.component_count if teacher else 0)
    model = build_classifier(encoder, output_count, config)
    scaler = Scaler.fit_standardisation(training.clips) if config.standardise else None
    batch_scaler = scaler or Scaler.create_identity(model.input_shape[-1])
    unfold_batch_norms(
        encoder,
        lambda: next(create_batch_source(training, config, batch_scaler, seed).iter_epoch(0))[0],
    )
    embed_windows, initial_weights = tf.function(encoder, autograph=False), encoder.get_weights()

    embed_clips = partial(map_clip_windows, embed_windows, scaler=scaler)

    def fit_head_as_probe() -> None:
        model.layers[-1].set_weights(fit_probe(embed_examples(training, embed_clips), config))

    if config.probe_initialisation:
        fit_head_as_probe()
    history = _run_training(model, training, validation, batch_scaler, config, seed, teacher)
    if config.probe_initialisation and not config.range_test_steps:
        weight_pairs = zip(initial_weights, encoder.get_weights(), strict=True)
        encoder.set_weights([(initial + final) / 2 for initial, final in weight_pairs])
        fit_head_as_probe()
    kernel, bias = model.layers[-1].get_weights()
    weights = TrainedWeights(
        scaler, encoder.get_weights(), kernel[:, :class_count], bias[:class_count], history
    )
    if held_out is None:
        return weights
    return calibrate_on_held_out_clips(weights, training, held_out, config, embed_clips)


def train_head(
    training: Examples,
    validation: Examples | None,
    config: TrainingConfig,
    seed: int,
    *,
    held_out: Examples | None = None,
) -> TrainedWeights:
    """Train a dense layer on pooled embeddings: `[windows, features]`, or with a patch axis."""
    input_width = training.clips[0].shape[-1]
    model = build_head_classifier(input_width, training.class_count, config)
    scaler = Scaler.create_identity(input_width)
    history = _run_training(
        model,
        training.flatten_patches(),
        validation and validation.flatten_patches(),
        scaler,
        config,
        seed,
    )
    kernel, bias = model.layers[-1].get_weights()
    weights = TrainedWeights(None, [], kernel, bias, history)
    if held_out is None:
        return weights
    return calibrate_on_held_out_clips(weights, training, held_out, config, None)


def _run_training(
    model: keras.Model,
    training: Examples,
    validation: Examples | None,
    scaler: Scaler,
    config: TrainingConfig,
    seed: int,
    teacher: Teacher | None = None,
) -> History:
    training_batches = (
        DistillationBatches(teacher, training, config, scaler, seed)
        if teacher
        else create_batch_source(training, config, scaler, seed)
    )
    class_weights = training.compute_class_weights(config.balance_classes)
    if config.range_test_steps:
        return sweep_learning_rate(model, config, training_batches, class_weights)
    validation_config = replace(config, masked_copy=False)
    validation_batches = (
        EveryWindowBatches(validation, validation_config, scaler, seed) if validation else None
    )
    return fit_model(model, config, training_batches, validation_batches, class_weights)
