"""A `.tflite` file as a frozen encoder. Its own operators are copied into the export."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from bench.errors import BadInputError
from bench.litert.graph_builder import GraphBuilder
from bench.litert.graph_splicing import append_graph
from bench.litert.model_file import TfliteFile
from bench.litert.static_graph import prune_graph, resolve_shapes
from bench.litert.waveform_model import WaveformModel, find_output, report_litert_errors

_FLOAT32 = schema.TensorType.FLOAT32


@dataclass
class TfliteEncoder:
    """A graph from `[1, samples, 1]` to `[1, patches, width]`, in place of a `keras.Model`."""

    content: bytes
    input_shape: tuple[int, ...]
    output_shape: tuple[int, ...]
    trainable: bool = False
    trainable_weights: tuple[()] = ()

    def count_params(self) -> int:
        """The weights are counted in the exported file instead."""
        return 0


def build_tflite_encoder(frames: int, weights: Path, embedding: str) -> TfliteEncoder:
    """`frames` is the sample count, and `embedding` names an output or an intermediate tensor.

    Raises `BadInputError` if the file cannot run, or cannot be part of an export.
    """
    file = TfliteFile.read(weights)
    sample_count = file.sample_count or frames
    tensor_index = find_embedding(file, sample_count, embedding)
    with report_litert_errors(file):
        model = resolve_shapes(file, sample_count).model
    subgraph = model.subgraphs[0]
    prune_graph(subgraph, tensor_index)
    shape = subgraph.tensors[tensor_index].shape
    width = next((size for size in reversed(shape) if size > 1), 0)
    if not (width and subgraph.operators and math.prod(shape)):
        raise BadInputError(f'{weights}: "{embedding}" is not an embedding: its shape is {shape}')

    graph = GraphBuilder("waveform", [1, frames, 1])
    x = graph.add_pad_or_trim(graph.add_reshape(graph.input, [1, frames]), sample_count)
    x = graph.add_reshape(x, file.get_input_shape(sample_count))
    if normalisation := file.metadata.normalisation:
        x = graph.add_binary_operator("SUB", x, graph.add_constant([normalisation.mean]))
        x = graph.add_binary_operator("DIV", x, graph.add_constant([normalisation.std]))
    x = _add_input_conversion(graph, x, subgraph.tensors[subgraph.inputs[0]])
    try:
        x = append_graph(graph, model, x)
    except ValueError as error:
        raise BadInputError(f"{weights}: it cannot be an encoder: {error}") from error
    if graph.subgraph.tensors[x].type != _FLOAT32:
        x = graph.add_unary_operator("DEQUANTIZE", x)
    output_shape = 1, math.prod(shape) // width, width
    content = graph.serialise_model(graph.add_reshape(x, output_shape), "embedding")
    return TfliteEncoder(content, (1, frames, 1), output_shape)


def find_embedding(file: TfliteFile, sample_count: int, name: str) -> int:
    """Return the index of the output or tensor `name`. Raises `BadInputError` with the choices."""
    model = WaveformModel(file, sample_count)
    with report_litert_errors(file):
        model.invoke(np.zeros(sample_count, np.float32))
    try:
        return find_output(file, model.list_outputs(), name).tensor_index
    except BadInputError as error:
        graph = file.model.subgraphs[0]
        # The name of a fused operator's output joins several names with semicolons.
        names = {
            int(index): (graph.tensors[index].name or b"").decode(errors="replace").split(";")[0]
            for operator in graph.operators or []
            for index in operator.outputs
        }
        if indices := [index for index in names if names[index] == name.split(";")[0]]:
            return indices[-1]
        last_tensors = ", ".join(
            f"{names[index]} {np.array(graph.tensors[index].shape).tolist()}"
            for index in list(names)[-5:]
        )
        raise BadInputError(f"{error} Its last tensors are {last_tensors}.") from error


def _add_input_conversion(graph: GraphBuilder, x: int, input_tensor: Any) -> int:
    """Convert the float32 `x` to the type of `input_tensor`, as `quantise_input` does."""
    if input_tensor.type == _FLOAT32:
        return x
    quantisation = input_tensor.quantization
    if quantisation is not None and quantisation.scale is not None and len(quantisation.scale):
        x = graph.add_unary_operator("QUANTIZE", x)
        graph.subgraph.tensors[x].quantization = quantisation
    elif input_tensor.type == schema.TensorType.INT16:
        for name, value in (("MINIMUM", 1.0), ("MAXIMUM", -1.0), ("MUL", 32_767.0)):
            x = graph.add_binary_operator(name, x, graph.add_constant([value]))
        x = graph.add_unary_operator("CAST", graph.add_unary_operator("ROUND", x))
    else:
        x = graph.add_unary_operator("CAST", x)
    graph.subgraph.tensors[x].type = input_tensor.type
    return x
