"""Converts a network to TFLite graphs at a given precision, with float32 inputs and outputs.

At `int8` the head has int8 weights but float activations: an int8 softmax has only 256 levels,
which would produce tied class scores on ambiguous clips.
"""

from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf
from ai_edge_litert import schema_py_generated as schema

from bench.arrays import Float32Array
from bench.deploy.int8_correction import correct_int8_graph
from bench.models.convert import create_tflite_converter
from bench.models.encoders.tflite import TfliteEncoder
from bench.training.network import TrainedNetwork


def convert_network(
    network: TrainedNetwork,
    input_shape: Sequence[int],
    precision: str,
    representative_inputs: Sequence[Float32Array],
) -> list[Any]:
    """Return unpacked TFLite models in execution order.

    `representative_inputs` are encoder inputs of shape `input_shape`, without a batch axis. They
    are used only if `precision` is `int8`.
    """
    if isinstance(encoder := network.encoder, TfliteEncoder):
        convert_head = _create_conversion_function(network.compute_scores, encoder.output_shape[1:])
        return [_unpack_model(encoder.content), _unpack_model(convert_head(precision, ()))]
    traced_encoder = tf.function(network.encoder, autograph=False)
    embedding_shape = traced_encoder.get_concrete_function(
        tf.TensorSpec([1, *input_shape])
    ).output_shapes[1:]
    convert_encoder, convert_head = (
        _create_conversion_function(network.encoder, input_shape),
        _create_conversion_function(network.compute_scores, embedding_shape),
    )
    if precision != "int8":
        return [
            _unpack_model(convert(precision, ())) for convert in (convert_encoder, convert_head)
        ]
    encoder_models = correct_int8_graph(
        _unpack_model(convert_encoder("int8", representative_inputs)),
        convert_encoder("float32", ()),
        representative_inputs,
    )
    return [*encoder_models, _unpack_model(convert_head("dynamic", ()))]


def _unpack_model(content: bytes) -> Any:
    return schema.ModelT.InitFromPackedBuf(content, 0)


def _create_conversion_function(
    function: Callable[[tf.Tensor], tf.Tensor], input_shape: Sequence[int]
) -> Callable[[str, Sequence[Float32Array]], bytes]:
    def convert_function(precision: str, representative_inputs: Sequence[Float32Array]) -> bytes:
        converter = create_tflite_converter(function, input_shape)
        if precision != "float32":
            converter.optimizations = [tf.lite.Optimize.DEFAULT]
        if precision == "float16":
            converter.target_spec.supported_types = [tf.float16]
        if precision == "int8":
            converter.representative_dataset = lambda: ([x[None]] for x in representative_inputs)
            converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS_INT8]
        return bytes(converter.convert())

    return convert_function
