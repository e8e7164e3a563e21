"""Keras layers that use fused batch norm in training and standard operators in inference."""

import math
from collections.abc import Callable, Sequence
from typing import Literal

import keras
import tensorflow as tf
from tensorflow import Tensor

from bench.models.convolution_ops import convolve_depthwise, convolve_pointwise
from bench.models.fused_batch_norm import apply_norm_clip

Shape = Sequence[int | None]
IntPair = tuple[int, int]
Activation = Literal["relu6", "relu", "hard_swish", "linear"]
ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "relu6": tf.nn.relu6,
    "relu": tf.nn.relu,
    # This exact form is the pattern that the TFLite converter fuses into HARD_SWISH.
    "hard_swish": lambda x: x * tf.nn.relu6(x + 3.0) * (1 / 6),
    "linear": lambda x: x,
}
_CLIP_BOUNDS = {"relu6": (0.0, 6.0), "relu": (0.0, math.inf)}


class MixedPrecisionLayer(keras.layers.Layer):
    """A layer with float32 weights that computes in the dtype of its Keras `dtype_policy`."""

    def add_kernel(self, shape: Shape, name: str = "kernel") -> keras.Variable:
        return self.add_weight(shape, "glorot_uniform", autocast=False, name=name)

    def add_vector(
        self, size: int, name: str, initialiser: str, trainable: bool = True
    ) -> keras.Variable:
        return self.add_weight((size,), initialiser, trainable=trainable, autocast=False, name=name)

    def cast_weights(self, weights: Tensor) -> Tensor:
        return tf.cast(tf.convert_to_tensor(weights), self.compute_dtype)


class BatchNormLayer(MixedPrecisionLayer):
    """Base class with batch norm's weights and moving statistics, using Keras's defaults."""

    def __init__(self, name: str | None = None, epsilon: float = 1e-3, scale: bool = True) -> None:
        super().__init__(name=name)
        self.momentum = 0.99
        self.epsilon = epsilon
        self.scale = scale

    def add_norm_weights(self, channel_count: int) -> None:
        self.gamma = self.add_vector(channel_count, "gamma", "ones") if self.scale else None
        self.beta = self.add_vector(channel_count, "beta", "zeros")
        self.moving_mean = self.add_vector(channel_count, "moving_mean", "zeros", False)
        self.moving_variance = self.add_vector(channel_count, "moving_variance", "ones", False)

    def get_gamma_and_beta(self) -> tuple[Tensor, Tensor]:
        beta = tf.convert_to_tensor(self.beta)
        return tf.ones_like(beta) if self.gamma is None else tf.convert_to_tensor(self.gamma), beta

    def update_moving_statistics(self, y: Tensor, mean: Tensor, variance: Tensor) -> Tensor:
        """Update the moving statistics with the batch's `mean` and `variance`, and return `y`."""
        for moving_statistic, batch_statistic in (
            (self.moving_mean, mean),
            (self.moving_variance, variance),
        ):
            moving_statistic.assign(
                moving_statistic * self.momentum
                + tf.stop_gradient(batch_statistic) * (1 - self.momentum)
            )
        return y

    def compute_factor_and_shift(self) -> tuple[Tensor, Tensor]:
        """Return inference-mode batch norm as the per-channel map `x * factor + shift`."""
        gamma, beta = self.get_gamma_and_beta()
        factor = gamma * tf.math.rsqrt(self.moving_variance + self.epsilon)
        return factor, beta - self.moving_mean * factor


class ConvBatchNorm(BatchNormLayer):
    """A convolution without bias, batch norm and an activation. `filters=None` is depthwise.

    `padding="end"` is Keras MobileNet's rule for strided layers: one zero at the end of each axis.
    `padding="symmetric"` is PyTorch's: half the kernel size on both sides. With `fixed_statistics`,
    training normalises with the moving mean and variance and does not update them.
    """

    def __init__(
        self,
        name: str,
        filters: int | None,
        size: int | IntPair,
        stride: int | IntPair = 1,
        padding: Literal["same", "valid", "end", "symmetric"] = "same",
        activation: Activation = "relu6",
        epsilon: float = 1e-3,
        scale: bool = True,
        fixed_statistics: bool = False,
    ) -> None:
        super().__init__(name, epsilon, scale)
        self.size, self.stride = (
            (value, value) if isinstance(value, int) else value for value in (size, stride)
        )
        self.filters, self.padding, self.activation = filters, padding, activation
        self.fixed_statistics = fixed_statistics
        # True if `fixed_statistics` is set only because batch norm was folded into the kernel.
        self.is_folded = False

    def build(self, input_shape: Shape) -> None:
        channel_count = input_shape[-1] or 0
        self.kernel = self.add_kernel((*self.size, channel_count, self.filters or 1))
        self.add_norm_weights(self.filters or channel_count)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        batch_size, *lengths, channel_count = input_shape
        row_count, column_count = (
            length
            and (length + sum(self._compute_padding(length, size, stride)) - size) // stride + 1
            for length, size, stride in zip(lengths, self.size, self.stride, strict=True)
        )
        return batch_size, row_count, column_count, self.filters or channel_count

    def call(self, x: Tensor, training: bool = False) -> Tensor:
        is_training = training and self.trainable
        is_pointwise = self.filters and self.size == self.stride == (1, 1)
        convolve = convolve_pointwise if is_training and is_pointwise else self._convolve
        if is_training and not self.fixed_statistics:
            x = convolve(x, self.cast_weights(self.kernel))
            bounds = _CLIP_BOUNDS.get(self.activation, (-math.inf, math.inf))
            y = self.update_moving_statistics(
                *apply_norm_clip(x, *self.get_gamma_and_beta(), self.epsilon, bounds)
            )
            return y if self.activation in _CLIP_BOUNDS else ACTIVATIONS[self.activation](y)
        factor, shift = self.compute_factor_and_shift()
        folded_kernel = self.cast_weights(
            self.kernel * (factor if self.filters else factor[:, None])
        )
        return ACTIVATIONS[self.activation](
            tf.nn.bias_add(convolve(x, folded_kernel), self.cast_weights(shift))
        )

    def unfold_batch_norm(self, x: Tensor) -> None:
        """Restore batch norm with statistics estimated from `x`. Outputs are unchanged."""
        factor, shift = self.compute_factor_and_shift()
        squared_norm = tf.reduce_sum(self.kernel**2, [0, 1, 2 if self.filters else 3])
        # Batch norm is invariant to the kernel norm, which then only scales the learning rate.
        kernel_norm = tf.sqrt(squared_norm) + 1e-9
        self.kernel.assign(self.kernel / (kernel_norm if self.filters else kernel_norm[:, None]))
        mean, variance = tf.nn.moments(self._convolve(x, self.kernel.value), [0, 1, 2])
        gamma = factor * kernel_norm * tf.sqrt(variance + self.epsilon)
        self.set_weights([self.kernel, gamma, shift + factor * kernel_norm * mean, mean, variance])
        self.is_folded = self.fixed_statistics = False

    def round_kernel(self) -> None:
        """Round the kernel to the compute dtype, in which the moving statistics were measured."""
        self.kernel.assign(tf.cast(self.cast_weights(self.kernel), tf.float32))

    def initialise_near_identity(self) -> None:
        if self.filters is None:
            kernel = keras.random.normal(self.kernel.shape, stddev=0.045).numpy()
            kernel[self.size[0] // 2, self.size[1] // 2] += 0.3
            self.kernel.assign(kernel)

    def _compute_padding(self, length: int, size: int, stride: int) -> IntPair:
        fixed_paddings = {"valid": (0, 0), "end": (0, 1), "symmetric": (size // 2, size // 2)}
        return fixed_paddings.get(self.padding) or _compute_same_padding(length, size, stride)

    def _convolve(self, x: Tensor, kernel: Tensor) -> Tensor:
        padding = "VALID" if self.padding == "valid" else "SAME"
        if self.padding in ("end", "symmetric"):
            axes = x.shape[1:3], self.size, self.stride
            # If "SAME" gives identical padding, use it to avoid the copy that `tf.pad` makes.
            if (pad_widths := list(map(self._compute_padding, *axes, strict=True))) != list(
                map(_compute_same_padding, *axes, strict=True)
            ):
                x, padding = tf.pad(x, [(0, 0), *pad_widths, (0, 0)]), "VALID"
        convolve = tf.nn.conv2d if self.filters else convolve_depthwise
        return convolve(x, kernel, [1, *self.stride, 1], padding)


def _compute_same_padding(length: int, size: int, stride: int) -> IntPair:
    total_padding = max(0, size - (length % stride or stride))
    return total_padding // 2, total_padding - total_padding // 2
