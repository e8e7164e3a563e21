"""EfficientAT's mn04 (Schmid et al.): MobileNetV3-Large at width 0.4, trained on AudioSet.

The checkpoint's axes are (mel, time) and the encoder's are (time, mel), so kernels are transposed.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import keras
import tensorflow as tf
from numpy.typing import NDArray

from bench.models.layers import ACTIVATIONS, Activation, ConvBatchNorm
from bench.models.torch_checkpoint import read_state_dict

StateDict = Mapping[str, NDArray[Any]]
# Per block: kernel size, stride, expanded channels, output channels, and squeeze-and-excitation
# width (0 for none).
BLOCKS = (
    (3, 1, 8, 8, 0),
    (3, 2, 24, 16, 0),
    (3, 1, 32, 16, 0),
    (5, 2, 32, 16, 8),
    (5, 1, 48, 16, 16),
    (5, 1, 48, 16, 16),
    (3, 2, 96, 32, 0),
    (3, 1, 80, 32, 0),
    (3, 1, 72, 32, 0),
    (3, 1, 72, 32, 0),
    (3, 1, 192, 48, 48),
    (3, 1, 272, 48, 72),
    (5, 2, 272, 64, 72),
    (5, 1, 384, 64, 96),
    (5, 1, 384, 64, 96),
)
FIRST_HARD_SWISH_BLOCK = 7
# Earlier blocks contain 5% of the weights and most of the activations, and are always frozen.
FIRST_TUNED_BLOCK = 8
POOLED_WIDTH, HIDDEN_WIDTH = 384, 512
# The channel means of the last squeeze-and-excitation blocks are already computed, and retain
# information that AudioSet's classes do not use. `SQUEEZE_GAIN` matches their scale to that of the
# other features.
SQUEEZE_FEATURE_COUNT, SQUEEZE_GAIN = 4, 2.5


class _LayerBuilder:
    """Creates layers named after their checkpoint keys, and loads `state_dict` if it is given."""

    def __init__(self, state_dict: StateDict | None) -> None:
        self.state_dict = state_dict
        self.trainable = False
        self.squeeze_means: list[tf.Tensor] = []

    def add_convolution(
        self,
        name: str,
        x: tf.Tensor,
        filters: int | None,
        activation: Activation,
        kernel_size: int = 1,
        stride: int = 1,
    ) -> tf.Tensor:
        layer = ConvBatchNorm(
            name.replace(".", "_"),
            filters,
            kernel_size,
            stride,
            "symmetric",
            activation,
            fixed_statistics=True,
        )
        y = layer(x)
        if self.state_dict is not None:
            kernel = self.state_dict[f"{name}.0.weight"]
            norm_keys = ("weight", "bias", "running_mean", "running_var")
            layer.set_weights(
                [
                    kernel.transpose((3, 2, 1, 0) if filters else (3, 2, 0, 1)),
                    *(self.state_dict[f"{name}.1.{key}"] for key in norm_keys),
                ]
            )
        layer.trainable = self.trainable
        return y

    def add_dense(self, name: str, x: tf.Tensor, width: int, activation: object) -> tf.Tensor:
        """Add a dense layer as a 1×1 convolution, so that int8 quantises it like the others."""
        layer = keras.layers.Conv2D(width, 1, activation=activation, name=name.replace(".", "_"))
        y = layer(x)
        if self.state_dict is not None:
            kernel, bias = self.state_dict[f"{name}.weight"], self.state_dict[f"{name}.bias"]
            layer.set_weights([kernel.T[None, None], bias])
        layer.trainable = self.trainable
        return y

    def add_block(self, block_number: int, x: tf.Tensor) -> tf.Tensor:
        kernel_size, stride, expanded_channels, filters, squeeze_width = BLOCKS[block_number - 1]
        activation: Activation = "hard_swish" if block_number >= FIRST_HARD_SWISH_BLOCK else "relu"
        layer_names = (f"features.{block_number}.block.{index}" for index in range(4))
        y = (
            x
            if expanded_channels == x.shape[-1]
            else self.add_convolution(next(layer_names), x, expanded_channels, activation)
        )
        y = self.add_convolution(next(layer_names), y, None, activation, kernel_size, stride)
        if squeeze_width:
            name = f"{next(layer_names)}.conc_se_layers.0"
            self.squeeze_means.append(_apply_global_average_pool(y))
            gate = self.add_dense(f"{name}.fc1", self.squeeze_means[-1], squeeze_width, "relu")
            y = y * self.add_dense(f"{name}.fc2", gate, expanded_channels, "sigmoid")
        y = self.add_convolution(next(layer_names), y, filters, "linear")
        return x + y if stride == 1 and filters == x.shape[-1] else y


def _apply_global_average_pool(x: tf.Tensor) -> tf.Tensor:
    return keras.layers.GlobalAveragePooling2D(keepdims=True)(x)


def build_mn04(bands: int, weights: Path | None) -> keras.Model:
    """The embedding concatenates 384 pooled features, 512 hidden units and the squeeze means."""
    builder = _LayerBuilder(read_state_dict(weights) if weights else None)
    log_mel = keras.Input((None, bands))
    x = builder.add_convolution(
        "features.0", keras.ops.expand_dims(log_mel, -1), 8, "hard_swish", 3, 2
    )
    for block_number in range(1, len(BLOCKS) + 1):
        builder.trainable = block_number >= FIRST_TUNED_BLOCK
        x = builder.add_block(block_number, x)
    pooled = _apply_global_average_pool(
        builder.add_convolution("features.16", x, POOLED_WIDTH, "hard_swish")
    )
    hidden = builder.add_dense("classifier.2", pooled, HIDDEN_WIDTH, ACTIVATIONS["hard_swish"])
    squeeze_means = [
        squeeze * SQUEEZE_GAIN for squeeze in builder.squeeze_means[-SQUEEZE_FEATURE_COUNT:]
    ]
    embedding = keras.ops.concatenate([pooled, hidden, *squeeze_means], axis=-1)
    return keras.Model(log_mel, keras.ops.squeeze(embedding, (1, 2)))
