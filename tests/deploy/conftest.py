from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest

from bench.deploy.export_spec import ExportSpec
from bench.features.frontend import Frontend
from bench.features.logmel import build_log_mel_model
from bench.litert.interpreter import LiteRtInterpreter
from bench.models.heads import pool_embeddings
from bench.models.registry import MODELS
from tests.audio_factories import generate_waveform

LABELS = ["train", "café", "001"]
SAMPLE_COUNT = 16_000


def get_model_frontend(model_name):
    return MODELS[model_name].frontend or Frontend()


@dataclass
class ExportedModel:
    path: Path
    waveforms: list
    keras_scores: np.ndarray
    parameter_count: int


@pytest.fixture(scope="session")
def export_model(tf, tmp_path_factory):
    """Exports a randomly initialised model, with batch norm statistics from the test waveforms."""
    from functools import cache

    from bench.deploy.export import export_network

    output_directory = tmp_path_factory.mktemp("exports")
    waveforms = [generate_waveform(seed, frequency_hz=300 * seed) for seed in range(6)]

    @cache
    def get_network(model_name):
        log_mel = LiteRtInterpreter(
            build_log_mel_model(get_model_frontend(model_name), SAMPLE_COUNT)
        )
        log_mels = np.stack([log_mel(waveform) for waveform in waveforms])
        return build_random_network(tf, model_name, log_mels), log_mels

    @cache
    def export_cached_model(model_name, precision):
        network, log_mels = get_network(model_name)
        path = output_directory / f"{model_name}-{precision}.tflite"
        spec = ExportSpec(get_model_frontend(model_name), SAMPLE_COUNT, tuple(LABELS), precision)
        path.write_bytes(export_network(network, spec, log_mels))
        return ExportedModel(path, waveforms, network(log_mels).numpy(), network.parameter_count)

    return export_cached_model


def build_random_network(tf, model_name, log_mels):
    from bench.models.layers import BatchNormLayer, ConvBatchNorm
    from bench.models.network import build_encoder
    from bench.training.batches import Scaler
    from bench.training.network import TrainedNetwork
    from bench.training.score_calibration import Prototypes, ScoreCalibration
    from bench.training.train import reset_keras_session
    from bench.training.trained_weights import TrainedWeights

    reset_keras_session(0)
    rng = np.random.default_rng(0)
    is_frozen, band_count = MODELS[model_name].encoders[0] == "frozen", log_mels.shape[-1]
    encoder, head = (
        build_encoder(MODELS[model_name].target, band_count, None),
        "pooled" if is_frozen else None,
    )
    scaler = None if is_frozen else Scaler.fit_standardisation(log_mels[:, None])
    for layer in encoder.layers:
        if isinstance(layer, BatchNormLayer):
            layer.momentum, layer.fixed_statistics, layer.trainable = 0.0, False, True
            # With a low beta, a deep random network amplifies rounding more than a trained one.
            layer.beta.assign(rng.normal(2, 0.2, layer.beta.shape))
            if not isinstance(layer, ConvBatchNorm):
                layer.gamma.assign(rng.choice([-1, 1], layer.gamma.shape))
    inputs = scaler(log_mels) if scaler else log_mels
    tf.config.run_functions_eagerly(True)
    try:
        encoder(inputs, training=True)
    finally:
        tf.config.run_functions_eagerly(False)
    features = pool_embeddings(encoder(inputs).numpy(), head)
    centred = features - features.mean(axis=0)
    kernel = centred[:3].T / (centred[:3] ** 2).sum(axis=1) * 2
    weights = [] if is_frozen else encoder.get_weights()
    trained_weights = TrainedWeights(
        scaler,
        weights,
        kernel,
        -features.mean(0) @ kernel,
        [],
        Prototypes.fit(features, np.arange(6) % 3, np.ones(6, "f"), 3),
        ScoreCalibration(temperature=1.0, gate_slope=1.0, gate_midpoint=-1.5),
    )
    return TrainedNetwork(encoder, head, trained_weights)
