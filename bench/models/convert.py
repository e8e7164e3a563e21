"""Conversion of a Keras model to a TFLite graph with a batch size of 1."""

import re
from collections.abc import Callable, Sequence

import tensorflow as tf
from tensorflow.lite.python.convert_phase import ConverterError
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

from bench.errors import BadInputError


def create_tflite_converter(
    function: Callable[[tf.Tensor], tf.Tensor], shape: Sequence[int]
) -> tf.lite.TFLiteConverter:
    """Create a float32, builtin-operator converter for `function` with input `[1, *shape]`."""
    concrete_function = tf.function(function, autograph=False).get_concrete_function(
        tf.TensorSpec([1, *shape])
    )
    # Freeze the variables first: conversion through a SavedModel takes several times as long.
    return tf.lite.TFLiteConverter.from_concrete_functions(
        [convert_variables_to_constants_v2(concrete_function)]
    )


def convert_to_tflite(function: Callable[[tf.Tensor], tf.Tensor], shape: Sequence[int]) -> bytes:
    """Raise `BadInputError` if `function` uses an operator that has no TFLite builtin."""
    try:
        return bytes(create_tflite_converter(function, shape).convert())
    except ConverterError as error:
        if not (
            unsupported_ops := sorted(set(re.findall(r"'tf\.(\w+)' op is neither", str(error))))
        ):
            raise
        raise BadInputError(
            f"TFLite has no builtin operator for {', '.join(unsupported_ops)}"
        ) from error
