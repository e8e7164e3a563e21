"""Fixes the input length of a `.tflite` graph, and selects the operators behind one tensor."""

from dataclasses import replace
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter, OpResolverType

from bench.litert.model_file import TfliteFile, get_builtin_code


def resolve_shapes(file: TfliteFile, sample_count: int) -> TfliteFile:
    """Return `file` with a `model` whose tensors have their shapes for `sample_count` samples.

    Tensors that depend only on shapes become constants, and their operators are removed. `content`
    is unchanged. Raises `RuntimeError` if the graph cannot run.
    """
    model = TfliteFile.unpack_model(file.content)
    graph = model.subgraphs[0]
    # A delegate would hide the intermediate tensors.
    interpreter = Interpreter(
        model_content=file.content,
        experimental_op_resolver_type=OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES,
        experimental_preserve_all_tensors=True,
    )
    interpreter.resize_tensor_input(int(graph.inputs[0]), file.get_input_shape(sample_count))
    interpreter.allocate_tensors()
    details = interpreter.get_input_details()[0]
    interpreter.set_tensor(details["index"], np.zeros(details["shape"], details["dtype"]))
    interpreter.invoke()
    for details in interpreter.get_tensor_details():
        if details["index"] < len(graph.tensors):
            tensor = graph.tensors[details["index"]]
            tensor.shape, tensor.shapeSignature = details["shape"].tolist(), None

    folded_indices: set[int] = set()
    operators = []
    for operator in graph.operators:
        inputs = [int(index) for index in operator.inputs if index >= 0]
        is_shape = get_builtin_code(model, operator) == schema.BuiltinOperator.SHAPE
        is_constant = all(model.buffers[graph.tensors[i].buffer].data is not None for i in inputs)
        if not (is_shape or (is_constant and folded_indices.intersection(inputs))):
            operators.append(operator)
            continue
        for index in map(int, operator.outputs):
            # An empty tensor has no data to read.
            is_empty = 0 in graph.tensors[index].shape
            data = b"" if is_empty else interpreter.get_tensor(index).tobytes()
            model.buffers.append(schema.BufferT(data=np.frombuffer(data, np.uint8)))
            graph.tensors[index].buffer = len(model.buffers) - 1
            folded_indices.add(index)
    graph.operators = operators
    return replace(file, model=model)


def prune_graph(graph: Any, output_index: int) -> None:
    """Make the tensor `output_index` the only output of `graph`, and remove unused operators."""
    required_indices, operators = {output_index}, []
    for operator in reversed(graph.operators):
        if required_indices.intersection(map(int, operator.outputs)):
            required_indices.update(map(int, operator.inputs))
            operators.append(operator)
    graph.operators, graph.outputs = operators[::-1], [output_index]
