"""Functions that the benchmarks run in bench's worker processes."""

import time

import numpy as np

from bench.data.decode import decode_clips
from bench.features.frontend import Frontend
from bench.features.logmel import build_log_mel_model
from bench.litert.interpreter import LiteRtInterpreter
from bench.models.registry import MODELS
from bench.suite.settings import RecipeSetting
from bench.training.batches import EveryWindowBatches, Examples, Scaler
from bench.training.recipes import ModelVariant, resolve_recipe

WORKER_STATE = {}


def prepare_training(model_name, paths, bfloat16):
    import keras

    from bench.models.network import build_encoder
    from bench.training.loop import Trainer
    from bench.training.train import reset_keras_session

    model, frontend = MODELS[model_name], Frontend()
    log_mel = LiteRtInterpreter(build_log_mel_model(frontend, 80_000))
    waveforms = (next(decode_clips(path, [(0, None)], 16_000))[0] for path in paths)
    clips = [log_mel(waveform)[None].astype("float16") for waveform in waveforms]
    recipe, initialisation = RecipeSetting(name="thesis"), model.initialisations["random"]
    config = resolve_recipe(
        recipe, ModelVariant(model, initialisation, frontend, 5), len(clips), False, bfloat16
    )
    reset_keras_session(0)
    encoder = build_encoder(model.target, 64, None)
    network = keras.Model(encoder.input, keras.layers.Dense(50)(encoder.output))
    examples = Examples(clips, np.arange(len(clips), dtype=np.int32) % 50, 50)
    WORKER_STATE["batches"] = EveryWindowBatches(examples, config, Scaler.create_identity(64), 0)
    WORKER_STATE["train_step"] = Trainer(network, config, 10_000, np.ones(50, "f")).train_step
    for _ in range(2):
        WORKER_STATE["train_step"](*next(WORKER_STATE["batches"].iter_epoch(0)))


def measure_peak_gflops(dtype):
    """Return the GFLOP/s of a 2048 x 2048 matrix multiplication in `dtype`."""
    import tensorflow as tf

    size, round_count = 2048, 12
    matrix = tf.cast(tf.random.normal((size, size)), dtype)
    square = tf.function(lambda x: x @ x)
    square(matrix)
    start = time.time()
    for _ in range(round_count):
        square(matrix)
    return round_count * 2 * size**3 / 1e9 / (time.time() - start)


def measure_training_throughput():
    from bench.training.loop import run_epoch

    start = time.time()
    run_epoch(WORKER_STATE["train_step"], WORKER_STATE["batches"].iter_epoch(1))
    return WORKER_STATE["batches"].size / (time.time() - start)
