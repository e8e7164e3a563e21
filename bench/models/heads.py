"""Pooling of encoder embeddings into dense-layer inputs, for both NumPy and Keras."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bench.arrays import Float32Array


def pool_embeddings(embeddings: Any, head: str | None, ops: Any = np) -> Any:
    """Pool `[batch, patches, width]` embeddings as `head` requires. `ops` may be `keras.ops`.

    `[batch, width]` input is returned unchanged. The `embeddings` head keeps every patch, and
    `native` takes their mean. `pooled` concatenates the mean and the maximum of their square roots,
    giving `[batch, 2 * width]`, so that averaging does not suppress a short sound.
    """
    if len(embeddings.shape) == 2 or head == "embeddings":
        return embeddings
    if head == "native":
        return ops.mean(embeddings, axis=1)
    # A signed square root, because a TF Hub encoder may output negative values.
    signed_roots = ops.sqrt(ops.maximum(embeddings, 0.0)) - ops.sqrt(ops.maximum(-embeddings, 0.0))
    return ops.concatenate([ops.mean(signed_roots, axis=1), ops.max(signed_roots, axis=1)], axis=-1)


def compute_head_probabilities(
    pooled_embeddings: Float32Array, kernel: Float32Array, bias: Float32Array
) -> Float32Array:
    """Apply a dense layer and softmax in NumPy: `[..., width]` to `[..., classes]`."""
    from scipy.special import softmax

    return np.asarray(softmax(pooled_embeddings @ kernel + bias, axis=-1))


def compute_window_outputs(
    pooled_embeddings: Any, dense: Callable[[Any], Any], ops: Any = np
) -> tuple[Any, Any]:
    """Return each window's features `[batch, width]` and softmax logits `[batch, classes]`.

    With patches, the features are their mean, and the logits those of their mean probabilities.
    """
    logits = dense(pooled_embeddings)
    if len(logits.shape) == 2:
        return pooled_embeddings, logits
    exponentials = ops.exp(logits - ops.max(logits, axis=-1, keepdims=True))
    probabilities = exponentials / ops.sum(exponentials, axis=-1, keepdims=True)
    return ops.mean(pooled_embeddings, axis=1), ops.log(ops.mean(probabilities, axis=1) + 1e-12)


def compute_clip_embedding(embeddings: NDArray[Any], head: str | None) -> Float32Array:
    """Return one vector for a clip: the mean of the pooled `embeddings` of its windows."""
    pooled_embeddings = pool_embeddings(embeddings.astype(np.float32), head)
    return np.asarray(pooled_embeddings.reshape(-1, pooled_embeddings.shape[-1]).mean(axis=0))
