"""Input conversion and weight loading for the architectures from `keras.applications`."""

from collections.abc import Callable
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
from numpy.typing import NDArray


def repeat_to_rgb(log_mel: tf.Tensor) -> tf.Tensor:
    """Repeat `[batch, frames, bands]` over 3 channels, giving `[batch, frames, bands, 3]`."""
    return keras.ops.concatenate([keras.ops.expand_dims(log_mel, -1)] * 3, axis=-1)


def unfold_batch_norms(
    encoder: keras.Model, load_log_mels: Callable[[], NDArray[np.float32]]
) -> None:
    """Restore batch norm in folded layers, with statistics estimated from `load_log_mels()`.

    Weights extracted from a deployed model have batch norm folded into their kernels, and train
    poorly without it.
    """
    if folded_layers := [layer for layer in encoder.layers if getattr(layer, "is_folded", False)]:
        inputs = keras.Model(encoder.input, [layer.input for layer in folded_layers])(
            load_log_mels()
        )
        for layer, x in zip(folded_layers, inputs, strict=True):
            layer.unfold_batch_norm(x)


def load_application_weights(
    encoder: keras.Model, application: Callable[..., keras.Model], path: Path
) -> None:
    """Load the weights at `path` into the `encoder` layers named after `application`'s.

    The official files use different layer names, so they are first loaded into `application`, which
    defines the layer order.
    """
    reference_model = application(include_top=False, weights=None)
    reference_model.load_weights(path)
    norm_by_input_id = {
        id(layer.input): layer for layer in reference_model.layers if hasattr(layer, "moving_mean")
    }
    unloaded_layers = {layer.name: layer for layer in encoder.layers if layer.weights}
    shortcut_count = 0
    for layer in (
        layer for layer in reference_model.layers if id(layer.output) in norm_by_input_id
    ):
        name, weights = layer.name, layer.get_weights()
        if name.startswith("conv2d"):
            shortcut_count += 1
            name = f"shortcut_{shortcut_count}"
        if isinstance(layer, keras.layers.SeparableConv2D):
            unloaded_layers.pop(f"{name}_depthwise").set_weights([weights.pop(0)])
        target_layer, norm_layer = unloaded_layers.pop(name), norm_by_input_id[id(layer.output)]
        target_layer.set_weights(weights + norm_layer.get_weights())
        target_layer.is_folded = (
            target_layer.fixed_statistics
        ) = not norm_layer.moving_mean.numpy().any()
    assert not unloaded_layers
