"""Convolution and bias operations whose gradients use oneDNN's fast paths."""

from collections.abc import Callable

import tensorflow as tf
from tensorflow import Tensor


def convolve_pointwise(x: Tensor, kernel: Tensor) -> Tensor:
    """Compute a 1×1 convolution as a matrix product."""
    product = tf.reshape(x, [-1, x.shape[-1]]) @ tf.reshape(kernel, kernel.shape[2:])
    return tf.reshape(product, [*x.shape[:-1], -1])


def convolve_depthwise(x: Tensor, kernel: Tensor, strides: list[int], padding: str) -> Tensor:
    """Compute a depthwise convolution.

    For strided bfloat16 input, the input gradient is computed in float32, because oneDNN's bfloat16
    implementation is 20 times slower.
    """
    if x.dtype == tf.float32 or max(strides) == 1:
        return tf.nn.depthwise_conv2d(x, kernel, strides, padding)

    @tf.custom_gradient
    def convolve(x: Tensor, kernel: Tensor) -> tuple[Tensor, Callable[[Tensor], object]]:
        def compute_gradients(upstream: Tensor) -> tuple[Tensor, Tensor]:
            float32_operands = tf.cast(kernel, tf.float32), tf.cast(upstream, tf.float32)
            d_x = tf.nn.depthwise_conv2d_backprop_input(
                x.shape, *float32_operands, strides, padding
            )
            d_kernel = tf.nn.depthwise_conv2d_backprop_filter(
                x, kernel.shape, upstream, strides, padding
            )
            return tf.cast(d_x, x.dtype), d_kernel

        return tf.nn.depthwise_conv2d(x, kernel, strides, padding), compute_gradients

    return convolve(x, kernel)


def compute_bias_gradient(upstream: Tensor) -> Tensor:
    """Sum `upstream` over all axes but the last, as a matrix product.

    The convolution's own bias gradient costs more than its kernel gradient.
    """
    rows = tf.reshape(upstream, [-1, upstream.shape[-1]])
    return tf.reshape(tf.ones([1, rows.shape[0]], rows.dtype) @ rows, [-1])
