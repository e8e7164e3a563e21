"""DenseNet-169 (Huang et al., 2017), with group norm and standardised kernels (Qiao et al., 2019).

Each layer normalises the concatenation of all preceding features. Their per-channel moments do not
change, so they are computed once and propagated as `[batch, 2, channels]`: the mean and the mean
square.
"""

import keras
import tensorflow as tf
from keras import layers, ops
from tensorflow import Tensor

from bench.models.convolution_ops import convolve_pointwise
from bench.models.encoders.keras_applications import repeat_to_rgb
from bench.models.layers import Shape

BLOCK_LAYER_COUNTS = (6, 12, 32, 32)
GROWTH_RATE, BOTTLENECK_CHANNELS, GROUP_COUNT = 32, 128, 32
EPSILON = 1e-5


def standardise_kernel(kernel: Tensor) -> Tensor:
    """Scale each output filter of `kernel` to mean 0 and variance 1."""
    centred = kernel - tf.reduce_mean(kernel, [0, 1, 2])
    return centred * tf.math.rsqrt(tf.reduce_mean(centred * centred, [0, 1, 2]) + 1e-10)


class StandardisedConv(layers.Layer):
    def __init__(self, filters: int, size: int, stride: int = 1) -> None:
        super().__init__()
        self.filters, self.size, self.stride = filters, size, stride

    def build(self, input_shape: Shape) -> None:
        shape = self.size, self.size, input_shape[-1], self.filters
        self.kernel = self.add_weight(shape, "glorot_uniform", name="kernel")

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        batch_size, *lengths, _ = input_shape
        return (
            batch_size,
            *(length and -(-length // self.stride) for length in lengths),
            self.filters,
        )

    def call(self, x: Tensor, training: bool = False) -> Tensor:
        kernel = standardise_kernel(tf.convert_to_tensor(self.kernel))
        if training and self.size == 1:
            return convolve_pointwise(x, kernel)
        pad_width = self.size // 2
        padding = [(0, 0), (pad_width, pad_width), (pad_width, pad_width), (0, 0)]
        return tf.nn.conv2d(x, kernel, self.stride, "SAME" if self.stride == 1 else padding)


class Moments(layers.Layer):
    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return input_shape[0], 2, input_shape[-1]

    def call(self, x: Tensor) -> Tensor:
        return tf.stack([tf.reduce_mean(x, [1, 2]), tf.reduce_mean(x * x, [1, 2])], axis=1)


class GroupNormRelu(layers.Layer):
    def build(self, x_shape: Shape) -> None:
        self.gamma = self.add_weight(x_shape[-1:], "ones", name="gamma")
        self.beta = self.add_weight(x_shape[-1:], "zeros", name="beta")

    def compute_output_shape(self, x_shape: Shape) -> Shape:
        return x_shape

    def call(self, x: Tensor, moments: Tensor) -> Tensor:
        channel_count = x.shape[-1]
        grouped = tf.reshape(moments, [-1, 2, GROUP_COUNT, channel_count // GROUP_COUNT])
        mean, mean_square = tf.split(tf.reduce_mean(grouped, 3, keepdims=True), 2, axis=1)
        gamma, beta = (tf.reshape(weight, [GROUP_COUNT, -1]) for weight in (self.gamma, self.beta))
        factor = gamma * tf.math.rsqrt(tf.nn.relu(mean_square - mean * mean) + EPSILON)
        factor, shift = (
            tf.reshape(vector, [-1, 1, 1, channel_count])
            for vector in (factor, beta - mean * factor)
        )
        return tf.nn.relu(x * factor + shift)


def _apply_group_norm(x: Tensor) -> Tensor:
    return GroupNormRelu()(x, Moments()(x))


def build_densenet169(bands: int) -> keras.Model:
    log_mel = keras.Input((None, bands))
    x = _apply_group_norm(StandardisedConv(64, 7, 2)(repeat_to_rgb(log_mel)))
    x = layers.MaxPooling2D(3, 2)(layers.ZeroPadding2D(1)(x))
    for block_index, layer_count in enumerate(BLOCK_LAYER_COUNTS):
        if block_index:
            # Average pooling commutes with a 1×1 convolution, and pooling first needs a quarter of
            # the operations.
            x = StandardisedConv(x.shape[-1] // 2, 1)(layers.AveragePooling2D(2)(x))
        moments = Moments()(x)
        for _ in range(layer_count):
            y = StandardisedConv(BOTTLENECK_CHANNELS, 1)(GroupNormRelu()(x, moments))
            y = StandardisedConv(GROWTH_RATE, 3)(_apply_group_norm(y))
            x, moments = (
                ops.concatenate([x, y], -1),
                ops.concatenate([moments, Moments()(y)], -1),
            )
        x = GroupNormRelu()(x, moments)
    return keras.Model(log_mel, layers.GlobalAveragePooling2D()(x))
