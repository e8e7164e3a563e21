"""Computes the complexity of a `.tflite` by the rules of NeSsi, the DCASE challenge's profiler.

Multiply-accumulates are those of convolutions and dense layers, output elements × area for
pooling, input elements for MEAN, and output elements for ADD. Weight bytes are those of each
operator's constant inputs. For bench exports, the front end is counted separately.
"""

import math
from collections import Counter
from dataclasses import dataclass
from typing import Any

from ai_edge_litert import schema_py_generated as schema

from bench.litert.model_file import TfliteFile

_OPERATOR_NAMES = {
    code: name for name, code in vars(schema.BuiltinOperator).items() if name.isupper()
}
_TENSOR_TYPE_NAMES = {
    code: name for name, code in vars(schema.TensorType).items() if name.isupper()
}
# Operators that only move data or process each element once. The rules assign them 0 MACs.
_ZERO_MAC_OPERATORS = """
    ABS ARG_MAX ARG_MIN BATCH_TO_SPACE_ND BROADCAST_TO CAST CEIL COMPLEX_ABS CONCATENATION COS
    DEPTH_TO_SPACE DEQUANTIZE DIV ELU EQUAL EXP EXPAND_DIMS FILL FLOOR FLOOR_DIV FLOOR_MOD
    GATHER GATHER_ND GELU GREATER GREATER_EQUAL HARD_SWISH L2_NORMALIZATION LEAKY_RELU LESS
    LESS_EQUAL LOG LOGISTIC LOG_SOFTMAX MAXIMUM MINIMUM MIRROR_PAD MUL NEG PACK PAD PADV2 POW
    PRELU QUANTIZE RANGE REDUCE_MAX REDUCE_MIN REDUCE_PROD RELU RELU6 RELU_0_TO_1 RELU_N1_TO_1
    RESHAPE REVERSE_V2 ROUND RSQRT SELECT SELECT_V2 SHAPE SIGN SIN SLICE SOFTMAX
    SPACE_TO_BATCH_ND SPACE_TO_DEPTH SPLIT SPLIT_V SQRT SQUARE SQUARED_DIFFERENCE SQUEEZE
    STRIDED_SLICE SUB SUM TANH TILE TRANSPOSE UNPACK
""".split()  # noqa: SIM905
_KERNEL_OPERATORS = ("CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED")


@dataclass(frozen=True)
class LayerComplexity:
    name: str
    operator: str
    shape: list[int]
    # None if no counting rule covers the operator.
    macs: int | None
    weight_bytes: int
    frontend: bool


def compute_complexity(file: TfliteFile) -> dict[str, Any]:
    """Return the complexity fields of a results row, plus `layers`, with one entry per operator."""
    graph, provenance = file.model.subgraphs[0], file.metadata.provenance
    frontend_operator_count = provenance.frontend_operators if provenance else 0
    layers = [
        _compute_layer_complexity(file.model, operator, index < frontend_operator_count)
        for index, operator in enumerate(graph.operators or [])
    ]
    network_layers = layers[frontend_operator_count:]
    macs = sum(layer.macs or 0 for layer in network_layers)
    nested_weight_bytes = sum(
        _count_tensor_bytes(tensor)
        for subgraph, operator in _list_nested_operators(file.model)
        for tensor in _get_constant_inputs(file.model, operator, subgraph)
    )
    return {
        "precision": provenance.precision if provenance else _infer_precision(file.model),
        "params": (provenance and provenance.params)
        or count_stored_parameters(file.model, frontend_operator_count),
        "trainable_params": provenance.trainable_params if provenance else None,
        "macs": macs,
        "mmacs": macs / 1e6,
        "frontend_mmacs": sum(layer.macs or 0 for layer in layers[:frontend_operator_count]) / 1e6
        if provenance
        else None,
        "weight_bytes": sum(layer.weight_bytes for layer in network_layers) + nested_weight_bytes,
        "size_bytes": len(file.content),
        "peak_activation_bytes": _compute_peak_activation_bytes(graph),
        "operators": dict(Counter(layer.operator for layer in layers)),
        "uncounted_operators": sorted({layer.operator for layer in layers if layer.macs is None}),
        "counted_whole": provenance is None,
        "layers": layers,
    }


def _get_operator_name(model: Any, operator: Any) -> str:
    code = model.operatorCodes[operator.opcodeIndex]
    if code.customCode:
        return str(code.customCode.decode(errors="replace"))
    return str(_OPERATOR_NAMES.get(max(code.builtinCode, code.deprecatedBuiltinCode), "UNKNOWN"))


def _get_tensor_shape(tensor: Any) -> list[int]:
    return [] if tensor.shape is None else [int(size) for size in tensor.shape]


def _count_tensor_bytes(tensor: Any) -> int:
    bit_width = "".join(filter(str.isdigit, _TENSOR_TYPE_NAMES.get(tensor.type, "").split("_")[0]))
    return math.prod(_get_tensor_shape(tensor)) * int(bit_width or 8) // 8


def _get_constant_inputs(model: Any, operator: Any, graph: Any = None) -> list[Any]:
    """`graph` is the subgraph of `operator`, by default the main one."""
    tensors = [
        (graph or model.subgraphs[0]).tensors[index] for index in operator.inputs if index >= 0
    ]
    return [
        tensor
        for tensor in tensors
        if tensor.externalBuffer or model.buffers[tensor.buffer].data is not None
    ]


def _compute_layer_complexity(model: Any, operator: Any, is_frontend: bool) -> LayerComplexity:
    tensors, operator_name = model.subgraphs[0].tensors, _get_operator_name(model, operator)
    output = tensors[operator.outputs[0]] if len(operator.outputs) else schema.TensorT()
    input_shapes = [_get_tensor_shape(tensors[index]) for index in operator.inputs if index >= 0]
    return LayerComplexity(
        name=(output.name or b"").decode(errors="replace").split(";")[0],
        operator=operator_name,
        shape=_get_tensor_shape(output),
        macs=_count_macs(
            operator_name,
            input_shapes,
            math.prod(_get_tensor_shape(output)),
            operator.builtinOptions,
        ),
        weight_bytes=sum(map(_count_tensor_bytes, _get_constant_inputs(model, operator))),
        frontend=is_frontend,
    )


def _count_macs(
    operator_name: str, input_shapes: list[list[int]], output_size: int, options: Any
) -> int | None:
    match operator_name:
        case "FULLY_CONNECTED":
            # As in NeSsi, only the last axis counts, even if the operator flattens its input.
            return output_size * input_shapes[0][-1]
        case "CONV_2D":
            return output_size * math.prod(input_shapes[1][1:])
        case "DEPTHWISE_CONV_2D":
            return output_size * math.prod(input_shapes[1][1:3])
        case "BATCH_MATMUL":
            return output_size * input_shapes[0][-2 if options and options.adjX else -1]
        case "MAX_POOL_2D" | "AVERAGE_POOL_2D":
            return output_size * int(options.filterHeight * options.filterWidth)
        case "MEAN":
            return math.prod(input_shapes[0])
        case "ADD":
            return output_size
    return 0 if operator_name in _ZERO_MAC_OPERATORS else None


def _list_nested_operators(model: Any) -> list[tuple[Any, Any]]:
    """Return `(subgraph, operator)` for the operators in loops, branches and other subgraphs."""
    return [
        (graph, operator) for graph in model.subgraphs[1:] for operator in graph.operators or []
    ]


def count_stored_parameters(model: Any, first_operator_index: int) -> int:
    """Count constant elements from `first_operator_index` on, excluding shape and axis operands."""
    main_graph, element_counts = model.subgraphs[0], {}
    main_operators = [(main_graph, operator) for operator in main_graph.operators or []]
    for graph, operator in main_operators[first_operator_index:] + _list_nested_operators(model):
        takes_integer_bias = _get_operator_name(model, operator) in _KERNEL_OPERATORS
        for tensor in _get_constant_inputs(model, operator, graph):
            if takes_integer_bias or _TENSOR_TYPE_NAMES.get(tensor.type) not in ("INT32", "INT64"):
                element_counts[id(tensor)] = math.prod(_get_tensor_shape(tensor))
    return sum(element_counts.values())


def _infer_precision(model: Any) -> str:
    graph = model.subgraphs[0]
    constant_types = {
        _TENSOR_TYPE_NAMES.get(t.type)
        for op in graph.operators or []
        for t in _get_constant_inputs(model, op)
    }
    output_types = {
        _TENSOR_TYPE_NAMES.get(graph.tensors[operator.outputs[0]].type)
        for operator in graph.operators or []
        if _get_operator_name(model, operator) in _KERNEL_OPERATORS
    }
    if output_types & {"INT8", "UINT8", "INT16"}:
        return "int8"
    if constant_types & {"INT8", "UINT8", "INT4"}:
        return "dynamic"
    return "float16" if "FLOAT16" in constant_types else "float32"


def _compute_peak_activation_bytes(graph: Any) -> int:
    """Return the maximum total size of live tensors when the operators run in stored order."""
    operators = graph.operators or []
    last_use_step = {
        int(i): step for step, operator in enumerate(operators) for i in operator.inputs
    }
    last_use_step |= {int(index): len(operators) for index in graph.outputs}
    live_indices = {int(index) for index in graph.inputs}
    peak_bytes = 0
    for step, operator in enumerate(operators):
        # Tensors derived only from constants, such as float16 weights, are not activations.
        if live_indices.intersection(map(int, operator.inputs)):
            live_indices.update(map(int, operator.outputs))
        peak_bytes = max(
            peak_bytes, sum(_count_tensor_bytes(graph.tensors[index]) for index in live_indices)
        )
        live_indices = {index for index in live_indices if last_use_step.get(index, step) > step}
    return peak_bytes
