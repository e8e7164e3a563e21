"""L. N. Smith's range test: the loss of each step while the learning rate grows geometrically."""

import itertools
import math

import keras
import numpy as np

from bench.arrays import Float32Array
from bench.training.config import TrainingConfig
from bench.training.loop import BatchSource, History, Trainer

MIN_LEARNING_RATE, MAX_LEARNING_RATE = 1e-7, 1.0
# The sweep stops when the loss exceeds this multiple of the first step's loss.
DIVERGENCE_FACTOR = 4


def sweep_learning_rate(
    model: keras.Model, config: TrainingConfig, training: BatchSource, class_weights: Float32Array
) -> History:
    """Train `model` for at most `config.range_test_steps`, and return each `rate` and `loss`."""
    trainer = Trainer(model, config, None, class_weights)
    batches = itertools.chain.from_iterable(map(training.iter_epoch, range(config.epochs)))
    history: History = []
    learning_rates = np.geomspace(MIN_LEARNING_RATE, MAX_LEARNING_RATE, config.range_test_steps)
    for learning_rate, batch in zip(learning_rates, batches, strict=False):
        trainer.optimiser.learning_rate = learning_rate
        loss = float(trainer.train_step(*batch)[0])
        if not math.isfinite(loss) or (history and loss > DIVERGENCE_FACTOR * history[0]["loss"]):
            break
        history.append({"rate": float(learning_rate), "loss": loss})
    return history
