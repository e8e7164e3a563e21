"""Xception (Chollet, 2017), on the log-mel repeated over three channels."""

from pathlib import Path

import keras
import tensorflow as tf
from keras import layers

from bench.models.encoders.keras_applications import load_application_weights, repeat_to_rgb
from bench.models.layers import Activation, ConvBatchNorm

# The filters of each separable convolution in blocks 2 to 13. A block with two convolutions
# downsamples by 2.
BLOCKS = ((128, 128), (256, 256), (728, 728), *[(728, 728, 728)] * 8, (728, 1024))


def _add_separable_convolution(
    name: str, x: tf.Tensor, filters: int, activation: Activation
) -> tf.Tensor:
    x = layers.DepthwiseConv2D(3, padding="same", use_bias=False, name=f"{name}_depthwise")(x)
    return ConvBatchNorm(name, filters, 1, activation=activation)(x)


def build_xception(bands: int, weights: Path | None) -> keras.Model:
    log_mel = keras.Input((None, bands))
    x = ConvBatchNorm("block1_conv1", 32, 3, 2, "valid", "relu")(repeat_to_rgb(log_mel))
    x = ConvBatchNorm("block1_conv2", 64, 3, 1, "valid", "relu")(x)
    shortcut_count = 0
    for block_number, filters in enumerate(BLOCKS, 2):
        y = x if block_number == 2 else layers.ReLU()(x)
        for layer_number, filter_count in enumerate(filters, 1):
            activation: Activation = "relu" if layer_number < len(filters) else "linear"
            y = _add_separable_convolution(
                f"block{block_number}_sepconv{layer_number}", y, filter_count, activation
            )
        if len(filters) == 2:
            shortcut_count += 1
            x = ConvBatchNorm(f"shortcut_{shortcut_count}", filters[-1], 1, 2, activation="linear")(
                x
            )
            y = layers.MaxPooling2D(3, 2, "same")(y)
        x = x + y
    for layer_number, filter_count in enumerate((1536, 2048), 1):
        x = _add_separable_convolution(f"block14_sepconv{layer_number}", x, filter_count, "relu")
    encoder = keras.Model(log_mel, layers.GlobalAveragePooling2D()(x))
    if weights is not None:
        load_application_weights(encoder, keras.applications.Xception, weights)
    return encoder
