"""`tiny`: at most 128,000 bytes of int8 weights and 30 MMACs for 5 s of audio and 50 classes.

Early layers have large feature maps and few weights, and late layers the reverse. The early layers
are therefore standard convolutions, which also train fastest, and the late ones are separable.
"""

import keras
import tensorflow as tf
from keras import ops

from bench.models.layers import ConvBatchNorm, IntPair

# Per separable block: filters, kernel size (time, bands) and stride.
BLOCKS = ((56, (3, 3), 1), (112, (3, 3), 2), *[(112, (5, 3), 1)] * 3)
EMBEDDING_WIDTH = 176


def _add_convolution(
    name: str,
    x: tf.Tensor,
    filters: int | None,
    kernel_size: int | IntPair,
    stride: int | IntPair = 1,
) -> tf.Tensor:
    return ConvBatchNorm(name, filters, kernel_size, stride, activation="relu")(x)


def build_tiny(bands: int) -> keras.Model:
    log_mel = keras.Input((None, bands))
    x = _add_convolution("stem", ops.expand_dims(log_mel, -1), 16, 5, (4, 2))
    x = _add_convolution("down_1", x, 32, 3, 2)
    x = x + _add_convolution(
        "along_bands", _add_convolution("along_time", x, 32, (3, 1)), 32, (1, 3)
    )
    x = _add_convolution("down_2", x, 56, 3, 2)
    for block_number, (filters, kernel_size, stride) in enumerate(BLOCKS, 1):
        y = _add_convolution(f"depthwise_{block_number}", x, None, kernel_size, stride)
        y = _add_convolution(f"pointwise_{block_number}", y, filters, 1)
        x = x + y if stride == 1 else y
    x = ops.mean(_add_convolution("top", x, EMBEDDING_WIDTH, 1), axis=2)
    # Max pooling preserves a short sound that the mean would suppress.
    return keras.Model(log_mel, ops.mean(x, axis=1) + ops.max(x, axis=1))
