"""Training-mode batch norm, fused with adjacent operations.

Tensors are `[batch, time, bands, channels]`. Apart from convolutions, a small network's run time is
dominated by passes over its activations. These functions minimise the passes and are compiled with
XLA. Convolutions stay outside XLA, whose CPU kernels are several times slower than oneDNN's.

Activations are float32 or bfloat16, and all arithmetic on them is float32. Each public norm
function returns `(output, batch_mean, batch_variance)` and matches the Keras layers within rounding
error.
"""

from collections.abc import Callable

import numpy as np
import tensorflow as tf
from tensorflow import Tensor

from bench.models.convolution_ops import compute_bias_gradient

TensorTriple = tuple[Tensor, Tensor, Tensor]
ClipBounds = tuple[float, float]
_compile_with_xla = tf.function(jit_compile=True, autograph=False)


def _cast_to_float32(x: Tensor) -> Tensor:
    return tf.cast(x, tf.float32)


def _sum_per_channel(x: Tensor) -> Tensor:
    return tf.reduce_sum(x, [0, 1, 2])


def _count_positions(x: Tensor) -> int:
    return int(np.prod(x.shape[:3]))


@_compile_with_xla
def _compute_raw_moment(x: Tensor, power: int) -> Tensor:
    """Compute one moment per call: for two sums, XLA would allocate a float32 copy of `x`."""
    return _sum_per_channel(
        _cast_to_float32(x) if power == 1 else _cast_to_float32(x) * _cast_to_float32(x)
    ) / _count_positions(x)


def _compute_norm_gradients(
    x: Tensor,
    scattered_upstream: Tensor,
    upstream: Tensor,
    selected_x: Tensor,
    gamma: Tensor,
    stats: TensorTriple,
) -> TensorTriple:
    """Return the gradients of `x`, gamma and beta when only `selected_x` reaches the output.

    `upstream` is the gradient of those outputs, and `scattered_upstream` is the same gradient
    scattered to the shape of `x`.
    """
    mean, _, inverse_std = stats
    d_beta = _sum_per_channel(upstream)
    d_gamma = (
        _sum_per_channel(upstream * _cast_to_float32(selected_x)) - mean * d_beta
    ) * inverse_std
    scale = gamma * inverse_std
    slope = scale * inverse_std * d_gamma / _count_positions(x)
    offset = slope * mean - scale * d_beta / _count_positions(x)
    return scale * scattered_upstream - slope * _cast_to_float32(x) + offset, d_gamma, d_beta


def _compute_batch_statistics(x: Tensor, epsilon: float) -> TensorTriple:
    mean = _compute_raw_moment(x, 1)
    variance = tf.maximum(_compute_raw_moment(x, 2) - mean * mean, 0.0)
    return mean, variance, tf.math.rsqrt(variance + epsilon)


def _apply_norm(x: Tensor, gamma: Tensor, beta: Tensor, stats: TensorTriple) -> Tensor:
    mean, _, inverse_std = stats
    return x * (gamma * inverse_std) + (beta - mean * gamma * inverse_std)


@_compile_with_xla
def _compute_norm_clip_output(
    x: Tensor, gamma: Tensor, beta: Tensor, stats: TensorTriple, bounds: ClipBounds
) -> Tensor:
    y = tf.minimum(
        tf.maximum(_apply_norm(_cast_to_float32(x), gamma, beta, stats), bounds[0]), bounds[1]
    )
    return tf.cast(y, x.dtype)


@_compile_with_xla
def _mask_clipped_gradient(
    upstream: Tensor,
    x: Tensor,
    gamma: Tensor,
    beta: Tensor,
    stats: TensorTriple,
    bounds: ClipBounds,
) -> Tensor:
    normalised = _apply_norm(_cast_to_float32(x), gamma, beta, stats)
    is_unclipped = (normalised > bounds[0]) & (normalised < bounds[1])
    return tf.cast(tf.where(is_unclipped, _cast_to_float32(upstream), 0.0), x.dtype)


@_compile_with_xla
def _backpropagate_float32(
    upstream: Tensor,
    x: Tensor,
    gamma: Tensor,
    beta: Tensor,
    stats: TensorTriple,
    bounds: ClipBounds,
) -> TensorTriple:
    masked_upstream = _mask_clipped_gradient(upstream, x, gamma, beta, stats, bounds)
    return _compute_norm_gradients(x, masked_upstream, masked_upstream, x, gamma, stats)


def _backpropagate_bfloat16(
    masked_upstream: Tensor, x: Tensor, gamma: Tensor, stats: TensorTriple, epsilon: float
) -> TensorTriple:
    """Use oneDNN's kernel, because XLA would sum over float32 copies.

    bfloat16 training runs only on CPUs.
    """
    d_x, d_gamma, d_beta, *_ = tf.raw_ops.FusedBatchNormGradV3(
        y_backprop=masked_upstream,
        x=x,
        scale=gamma,
        reserve_space_1=stats[0],
        reserve_space_2=stats[1],
        reserve_space_3=tf.zeros(0),
        epsilon=epsilon,
    )
    return d_x, d_gamma, d_beta


def apply_norm_clip(
    x: Tensor, gamma: Tensor, beta: Tensor, epsilon: float, bounds: ClipBounds
) -> TensorTriple:
    """Apply batch norm and clip the output to `bounds`. Bounds of (0, 6) give ReLU6."""

    @tf.custom_gradient
    def apply_fused(
        x: Tensor, gamma: Tensor, beta: Tensor
    ) -> tuple[TensorTriple, Callable[..., object]]:
        stats = _compute_batch_statistics(x, epsilon)
        y = _compute_norm_clip_output(x, gamma, beta, stats, bounds)

        def compute_gradients(upstream: Tensor, *_: Tensor) -> object:
            forward_inputs = x, gamma, beta, stats, bounds
            if x.dtype == tf.float32:
                return _backpropagate_float32(upstream, *forward_inputs)
            return _backpropagate_bfloat16(
                _mask_clipped_gradient(upstream, *forward_inputs), x, gamma, stats, epsilon
            )

        return (y, stats[0], stats[1]), compute_gradients

    y, mean, variance = apply_fused(x, gamma, beta)
    return y, mean, variance


@_compile_with_xla
def _compute_norm_pool_output(
    x: Tensor, gamma: Tensor, beta: Tensor, stats: TensorTriple
) -> tuple[Tensor, Tensor, Tensor]:
    """Pool before normalising, so that only a quarter of the values are normalised.

    Channels with a negative `gamma` pool the minimum.
    """
    row_count, column_count = x.shape[1] // 2 * 2, x.shape[2] // 2 * 2
    sign = tf.where(gamma < 0, -1.0, 1.0)
    a, b, c, d = (
        _cast_to_float32(x[:, i:row_count:2, j:column_count:2]) * sign
        for i in (0, 1)
        for j in (0, 1)
    )
    upper, lower = tf.maximum(a, b), tf.maximum(c, d)
    argmax_index = tf.where(upper >= lower, tf.where(a >= b, 0, 1), tf.where(c >= d, 2, 3))
    pooled = tf.maximum(upper, lower) * sign
    y = tf.cast(_apply_norm(pooled, gamma, beta, stats), x.dtype)
    return y, pooled, tf.cast(argmax_index, tf.int8)


@_compile_with_xla
def _backpropagate_relu_norm_pool(
    upstream: Tensor,
    x: Tensor,
    pooled: Tensor,
    argmax_index: Tensor,
    gamma: Tensor,
    stats: TensorTriple,
) -> TensorTriple:
    upstream, (batch_size, row_count, column_count, channel_count) = (
        _cast_to_float32(upstream),
        pooled.shape,
    )
    window_indices = np.arange(4, dtype=np.int8).reshape(2, 1, 2, 1)
    scattered_upstream = tf.where(
        argmax_index[:, :, None, :, None] == window_indices, upstream[:, :, None, :, None], 0.0
    )
    scattered_upstream = tf.reshape(
        scattered_upstream, [batch_size, 2 * row_count, 2 * column_count, channel_count]
    )
    scattered_upstream = tf.pad(
        scattered_upstream, [[0, 0], [0, x.shape[1] % 2], [0, x.shape[2] % 2], [0, 0]]
    )
    d_x, d_gamma, d_beta = _compute_norm_gradients(
        x, scattered_upstream, upstream, pooled, gamma, stats
    )
    return tf.cast(tf.where(_cast_to_float32(x) > 0, d_x, 0.0), x.dtype), d_gamma, d_beta


def apply_relu_norm_pool(
    x: Tensor, bias: Tensor, gamma: Tensor, beta: Tensor, epsilon: float
) -> TensorTriple:
    """Apply `bias`, ReLU, batch norm and a 2×2 max pool, in that order."""

    @tf.custom_gradient
    def apply_fused(
        x: Tensor, bias: Tensor, gamma: Tensor, beta: Tensor
    ) -> tuple[TensorTriple, object]:
        # Kept outside XLA, so that oneDNN fuses it into the preceding convolution.
        rectified = tf.nn.relu(tf.nn.bias_add(x, bias))
        stats = _compute_batch_statistics(rectified, epsilon)
        y, pooled, argmax_index = _compute_norm_pool_output(rectified, gamma, beta, stats)

        def compute_gradients(upstream: Tensor, *_: Tensor) -> object:
            d_x, *norm_gradients = _backpropagate_relu_norm_pool(
                upstream, rectified, pooled, argmax_index, gamma, stats
            )
            return d_x, compute_bias_gradient(d_x), *norm_gradients

        return (y, stats[0], stats[1]), compute_gradients

    y, mean, variance = apply_fused(x, bias, gamma, beta)
    return y, mean, variance


@_compile_with_xla
def _compute_dropout_mean(x: Tensor, random_bytes: Tensor, drop_threshold: int) -> Tensor:
    return tf.reduce_mean(
        tf.where(random_bytes >= drop_threshold, _cast_to_float32(x), 0.0), [1, 2]
    ) / (1 - drop_threshold / 256)


@_compile_with_xla
def _backpropagate_dropout_mean(
    upstream: Tensor, x: Tensor, random_bytes: Tensor, drop_threshold: int
) -> Tensor:
    element_gradient = upstream[:, None, None] / (
        x.shape[1] * x.shape[2] * (1 - drop_threshold / 256)
    )
    return tf.cast(
        tf.where(
            (random_bytes >= drop_threshold) & (_cast_to_float32(x) > 0), element_gradient, 0.0
        ),
        x.dtype,
    )


def apply_relu_dropout_mean(x: Tensor, bias: Tensor, rate: float, seed: Tensor) -> Tensor:
    """Apply `bias`, ReLU, dropout and global average pooling, giving `[batch, channels]`.

    Random number generation is slow, so each element uses one random byte and `rate` is rounded to
    a multiple of 1/256.
    """
    random_words = tf.random.stateless_uniform(
        [x.shape.num_elements() // 4], seed, None, None, tf.uint32
    )
    random_bytes, drop_threshold = (
        tf.reshape(tf.bitcast(random_words, tf.uint8), x.shape),
        round(256 * rate),
    )

    @tf.custom_gradient
    def apply_fused(x: Tensor, bias: Tensor) -> tuple[Tensor, Callable[..., object]]:
        rectified = tf.nn.relu(tf.nn.bias_add(x, bias))

        def compute_gradients(upstream: Tensor) -> object:
            d_x = _backpropagate_dropout_mean(upstream, rectified, random_bytes, drop_threshold)
            return d_x, compute_bias_gradient(d_x)

        return _compute_dropout_mean(rectified, random_bytes, drop_threshold), compute_gradients

    return apply_fused(x, bias)
