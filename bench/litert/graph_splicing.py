"""Appends the graph of another `.tflite` model to a graph under construction."""

from typing import Any

from bench.litert.graph_builder import GraphBuilder
from bench.litert.model_file import get_builtin_code


def append_graph(graph: GraphBuilder, model: Any, input_index: int) -> int:
    """Append `model` to `graph` with tensor `input_index` as its input; return its output index.

    `model` is an unpacked flatbuffer, and is modified in place. Raises `ValueError` if it has
    control flow or a custom operator.
    """
    subgraph = model.subgraphs[0]
    if len(model.subgraphs) > 1 or any(
        model.operatorCodes[operator.opcodeIndex].customCode for operator in subgraph.operators
    ):
        raise ValueError("the network needs control flow or operators that are not builtin")
    index_map = {-1: -1, int(subgraph.inputs[0]): input_index}
    used_indices = {
        int(index)
        for operator in subgraph.operators
        for indices in _get_tensor_lists(operator).values()
        for index in indices
    }
    for index, tensor in enumerate(subgraph.tensors):
        if index in used_indices and index not in index_map:
            data = model.buffers[tensor.buffer].data
            index_map[index] = len(graph.subgraph.tensors)
            tensor.buffer = 0 if data is None else graph.add_buffer(data)
            layer_name = _extract_layer_name((tensor.name or b"").decode(errors="replace"))
            tensor.name = f"{layer_name}:{index_map[index]}"
            graph.subgraph.tensors.append(tensor)
    for operator in subgraph.operators:
        version = model.operatorCodes[operator.opcodeIndex].version
        operator.opcodeIndex = graph.register_opcode(get_builtin_code(model, operator), version)
        for name, indices in _get_tensor_lists(operator).items():
            setattr(operator, name, [index_map[int(index)] for index in indices])
        operator.debugMetadataIndex = -1
        graph.subgraph.operators.append(operator)
    return index_map[int(subgraph.outputs[0])]


def _get_tensor_lists(operator: Any) -> dict[str, Any]:
    lists = {name: getattr(operator, name) for name in ("inputs", "outputs", "intermediates")}
    return {name: indices for name, indices in lists.items() if indices is not None}


def _extract_layer_name(tensor_name: str) -> str:
    """Return the first layer in `tensor_name`, which joins the paths of all fused operations."""
    components = tensor_name.split(";")[0].split("/")
    return (components[1] if len(components) > 2 else components[0]).removesuffix("_1")
