"""The thesis's two small networks, `cnn` and `dw`."""

from pathlib import Path

import keras
import tensorflow as tf
from tensorflow import Tensor

from bench.models.convolution_ops import convolve_depthwise
from bench.models.fused_batch_norm import apply_relu_dropout_mean, apply_relu_norm_pool
from bench.models.layers import BatchNormLayer, MixedPrecisionLayer, Shape


class PooledConv(BatchNormLayer):
    """A 3×3 convolution with a bias, ReLU, batch norm and a 2×2 max pool."""

    def __init__(self, filters: int, stride: int, separable: bool) -> None:
        super().__init__()
        self.filters, self.stride, self.separable = filters, stride, separable

    def build(self, input_shape: Shape) -> None:
        channel_count, kernel_size = input_shape[-1], 1 if self.separable else 3
        if self.separable:
            self.depthwise = self.add_kernel((3, 3, channel_count, 1), "depthwise")
        self.kernel = self.add_kernel((kernel_size, kernel_size, channel_count, self.filters))
        self.bias = self.add_vector(self.filters, "bias", "zeros")
        self.add_norm_weights(self.filters)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        batch_size, *lengths, _ = input_shape
        return (
            batch_size,
            *(length and -(-length // self.stride) // 2 for length in lengths),
            self.filters,
        )

    def call(self, x: Tensor, training: bool = False) -> Tensor:
        if training and self.trainable:
            x, bias = self._convolve(x, self.kernel, training=True), self.cast_weights(self.bias)
            return self.update_moving_statistics(
                *apply_relu_norm_pool(x, bias, *self.get_gamma_and_beta(), self.epsilon)
            )
        factor, shift = self.compute_factor_and_shift()
        # Fold `abs(factor)` into the convolution, which also equalises the channel ranges for int8.
        # `shift` is added after pooling, to a quarter of the values.
        x, bias = self._convolve(x, self.kernel * tf.abs(factor)), self.bias * tf.abs(factor)
        scaled = tf.nn.relu(tf.nn.bias_add(x, self.cast_weights(bias))) * self.cast_weights(
            tf.sign(factor)
        )
        return tf.nn.max_pool2d(scaled, 2, 2, "VALID") + self.cast_weights(shift)

    def _convolve(self, x: Tensor, kernel: Tensor, training: bool = False) -> Tensor:
        strides = [1, self.stride, self.stride, 1]
        if self.separable and training and x.shape[-1] == 1:
            # Merge both kernels into one convolution, which avoids a full-resolution gradient.
            kernel = self.depthwise * kernel
        elif self.separable:
            x = convolve_depthwise(x, self.cast_weights(self.depthwise), strides, "SAME")
            strides = [1] * 4
        return tf.nn.conv2d(x, self.cast_weights(kernel), strides, "SAME")


class GlobalPooledConv(MixedPrecisionLayer):
    """A 1×1 convolution with a bias, ReLU, dropout and global average pooling."""

    def __init__(self, filters: int, dropout: float) -> None:
        super().__init__(name="summary")
        self.filters, self.dropout = filters, dropout
        self.seed_generator = keras.random.SeedGenerator()

    def build(self, input_shape: Shape) -> None:
        self.kernel = self.add_kernel((1, 1, input_shape[-1], self.filters))
        self.bias = self.add_vector(self.filters, "bias", "zeros")

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return input_shape[0], self.filters

    def call(self, x: Tensor, training: bool = False) -> Tensor:
        x, bias = (
            tf.nn.conv2d(x, self.cast_weights(self.kernel), 1, "VALID"),
            self.cast_weights(self.bias),
        )
        if training:
            return apply_relu_dropout_mean(
                x, bias, self.dropout, tf.cast(self.seed_generator.next(), tf.int32)
            )
        return tf.reduce_mean(tf.cast(tf.nn.relu(tf.nn.bias_add(x, bias)), tf.float32), [1, 2])


def _build_convnet(bands: int, separable: bool) -> keras.Model:
    log_mel = keras.Input((None, bands))
    x = keras.ops.expand_dims(log_mel, -1)
    for filters, stride in ((32, 2), (64, 1), (128, 1)):
        x = PooledConv(filters, stride, separable)(x)
    return keras.Model(log_mel, GlobalPooledConv(256, dropout=0.2)(x))


def build_cnn(bands: int, weights: Path | None) -> keras.Model:
    return _build_convnet(bands, separable=False)


def build_dw(bands: int, weights: Path | None) -> keras.Model:
    return _build_convnet(bands, separable=True)
