"""MobileNetV2 at width 1.0 (Sandler et al., 2018), on the log-mel repeated over three channels."""

from pathlib import Path

import keras

from bench.models.encoders.keras_applications import load_application_weights, repeat_to_rgb
from bench.models.layers import ConvBatchNorm

# Per stage of inverted residual blocks: filters, block count, and the stride of the first block.
STAGES = ((24, 2, 2), (32, 3, 2), (64, 4, 2), (96, 3, 1), (160, 3, 2), (320, 1, 1))
EXPANSION_FACTOR = 6


def build_mobilenet_v2(bands: int, weights: Path | None) -> keras.Model:
    log_mel = keras.Input((None, bands))
    x = ConvBatchNorm("Conv1", 32, 3, 2)(repeat_to_rgb(log_mel))
    x = ConvBatchNorm("expanded_conv_depthwise", None, 3)(x)
    x = ConvBatchNorm("expanded_conv_project", 16, 1, activation="linear")(x)
    blocks = [
        (filters, 1 if index else stride)
        for filters, block_count, stride in STAGES
        for index in range(block_count)
    ]
    for block_number, (filters, stride) in enumerate(blocks, 1):
        y = ConvBatchNorm(f"block_{block_number}_expand", EXPANSION_FACTOR * x.shape[-1], 1)(x)
        y = ConvBatchNorm(f"block_{block_number}_depthwise", None, 3, stride)(y)
        y = ConvBatchNorm(f"block_{block_number}_project", filters, 1, activation="linear")(y)
        x = x + y if filters == x.shape[-1] else y
    x = ConvBatchNorm("Conv_1", 1280, 1)(x)
    encoder = keras.Model(log_mel, keras.layers.GlobalAveragePooling2D()(x))
    if weights is not None:
        load_application_weights(encoder, keras.applications.MobileNetV2, weights)
    return encoder
