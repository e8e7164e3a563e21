"""Recognises an output of logits, and converts logits to scores in [0, 1]."""

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from bench.arrays import Float32Array
from bench.litert.model_file import TfliteFile, get_builtin_code

ACTIVATIONS = "softmax", "sigmoid", "none"
_RANGE_TOLERANCE = 1e-3
# Independent classes are all unlikely in noise, whereas a softmax's logits have no fixed offset.
_MIN_NEGATIVE_FRACTION = 0.9
_MIN_INDEPENDENT_CLASSES = 10


def infer_activation(file: TfliteFile, tensor_index: int, noise_frames: Float32Array) -> str:
    """Return `softmax`, `sigmoid` or `none` for an output of `file`.

    `noise_frames` are that output's values for white noise, with shape `[frames, classes]`.
    """
    if file.metadata.provenance or np.all(abs(noise_frames - 0.5) <= 0.5 + _RANGE_TOLERANCE):
        return "none"
    is_log_softmax = any(
        get_builtin_code(file.model, operator) == schema.BuiltinOperator.LOG_SOFTMAX
        for operator in file.model.subgraphs[0].operators
        if tensor_index in operator.outputs
    )
    class_count = noise_frames.shape[1]
    is_independent = class_count == 1 or (
        class_count >= _MIN_INDEPENDENT_CLASSES
        and np.mean(noise_frames < 0) >= _MIN_NEGATIVE_FRACTION
    )
    return "sigmoid" if is_independent and not is_log_softmax else "softmax"


def apply_activation(frames: Float32Array, activation: str) -> Float32Array:
    if activation == "sigmoid":
        return np.asarray(np.exp(-np.logaddexp(0, -frames)))
    if activation == "softmax":
        return np.asarray(np.exp(frames - np.logaddexp.reduce(frames, axis=1, keepdims=True)))
    return frames
