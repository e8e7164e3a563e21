"""Corrects two sources of accuracy loss in int8 conversion, using representative inputs.

Bias correction: quantising a kernel shifts the mean of its output, and the first layers of
ImageNet MobileNet amplify the shift. It is subtracted from the bias.

Float fallback: a fixed activation range cannot represent a layer whose magnitudes vary by a factor
of hundreds between inputs, as in YAMNet's last layers. From the first such layer onwards, the
weights stay int8 and the activations are float32.
"""

import warnings
from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter
from numpy.typing import NDArray

from bench.arrays import Float32Array

# Limit on the median, over examples, of the relative L2 rounding error of a layer's output.
MAX_ROUNDING_ERROR = 0.06
MAX_STATISTICS_EXAMPLES = 32
_CONV, _DEPTHWISE = schema.BuiltinOperator.CONV_2D, schema.BuiltinOperator.DEPTHWISE_CONV_2D
_DEQUANTISE = schema.BuiltinOperator.DEQUANTIZE


@dataclass(frozen=True)
class _Convolution:
    operator_index: int
    is_depthwise: bool
    # Tensor indices.
    input_index: int
    kernel_index: int
    bias_index: int
    output_index: int


def correct_int8_graph(
    int8_model: Any,
    float_content: bytes,
    representative_inputs: Sequence[Float32Array],
) -> list[Any]:
    """Return one or two unpacked models that replace `int8_model`, which is modified in place.

    `float_content` is the serialised float32 conversion of the same network. Statistics come from
    the first `MAX_STATISTICS_EXAMPLES` of `representative_inputs`.
    """
    float_model = schema.ModelT.InitFromPackedBuf(float_content, 0)
    convolution_pairs = list(
        zip(_find_convolutions(float_model), _find_convolutions(int8_model), strict=True)
    )
    output_scales = [
        _get_tensor(int8_model, int8_conv.output_index).quantization.scale[0]
        for _, int8_conv in convolution_pairs
    ]
    input_means, rounding_errors = _collect_activation_statistics(
        float_content,
        [float_conv for float_conv, _ in convolution_pairs],
        output_scales,
        representative_inputs[:MAX_STATISTICS_EXAMPLES],
    )
    for (float_conv, int8_conv), input_mean in zip(convolution_pairs, input_means, strict=True):
        _correct_bias(
            int8_model,
            int8_conv,
            _read_tensor_values(float_model, float_conv.kernel_index, np.float32),
            input_mean,
        )

    high_error_indices = np.flatnonzero(rounding_errors > MAX_ROUNDING_ERROR)
    if not len(high_error_indices):
        return [int8_model]
    for float_conv, int8_conv in reversed(convolution_pairs[: high_error_indices[0] + 1]):
        if _is_cut_point(int8_model, int8_conv) and _is_cut_point(float_model, float_conv):
            return [
                _truncate_graph_at(int8_model, int8_conv),
                _quantise_kernels(_start_graph_at(float_model, float_conv)),
            ]
    return [_quantise_kernels(float_model)]


def _find_convolutions(model: Any) -> list[_Convolution]:
    convolutions = []
    for operator_index, operator in enumerate(model.subgraphs[0].operators):
        code = model.operatorCodes[operator.opcodeIndex].builtinCode
        if code in (_CONV, _DEPTHWISE):
            input_index, kernel_index, bias_index = map(int, operator.inputs)
            output_index = int(operator.outputs[0])
            convolutions.append(
                _Convolution(
                    operator_index,
                    code == _DEPTHWISE,
                    input_index,
                    kernel_index,
                    bias_index,
                    output_index,
                )
            )
    return convolutions


def _get_tensor(model: Any, index: int) -> Any:
    return model.subgraphs[0].tensors[index]


def _read_tensor_values(model: Any, index: int, dtype: type[np.generic]) -> NDArray[Any]:
    tensor = _get_tensor(model, index)
    return np.asarray(model.buffers[tensor.buffer].data).view(dtype).reshape(tensor.shape)


def _collect_activation_statistics(
    float_content: bytes,
    convolutions: list[_Convolution],
    output_scales: list[float],
    examples: Sequence[Float32Array],
) -> tuple[list[Float32Array], NDArray[np.float64]]:
    """Return each convolution's per-channel input mean and median relative rounding error."""
    with warnings.catch_warnings(action="ignore"):
        interpreter = Interpreter(
            model_content=float_content, experimental_preserve_all_tensors=True
        )
    interpreter.allocate_tensors()
    means: list[list[Any]] = [[] for _ in convolutions]
    errors: list[list[float]] = [[] for _ in convolutions]
    for example in examples:
        interpreter.set_tensor(interpreter.get_input_details()[0]["index"], example[None])
        interpreter.invoke()
        for index, (convolution, scale) in enumerate(zip(convolutions, output_scales, strict=True)):
            means[index].append(
                interpreter.get_tensor(convolution.input_index).mean(axis=(0, 1, 2))
            )
            # A patch-based encoder has one patch per batch element.
            for output in interpreter.get_tensor(convolution.output_index):
                error = np.linalg.norm(np.round(output / scale) * scale - output)
                errors[index].append(float(error / (np.linalg.norm(output) + 1e-12)))
    return [np.mean(m, axis=0) for m in means], np.array([np.median(e) for e in errors])


def _correct_bias(
    model: Any,
    convolution: _Convolution,
    float_kernel: Float32Array,
    input_mean: Float32Array,
) -> None:
    """`float_kernel` is `[out, height, width, in]`, or `[1, height, width, out]` if depthwise."""
    scales = _get_tensor(model, convolution.kernel_index).quantization.scale
    scales = scales if convolution.is_depthwise else scales[:, None, None, None]
    kernel_error = (
        _read_tensor_values(model, convolution.kernel_index, np.int8) * scales - float_kernel
    ).sum(axis=(1, 2))
    if convolution.is_depthwise:
        output_shift = kernel_error[0] * np.repeat(
            input_mean, kernel_error.shape[1] // len(input_mean)
        )
    elif kernel_error.shape[1] == len(input_mean):
        output_shift = kernel_error @ input_mean
    else:
        return
    bias_tensor = _get_tensor(model, convolution.bias_index)
    bias = _read_tensor_values(
        model, convolution.bias_index, np.int32
    ) - output_shift / bias_tensor.quantization.scale.astype(float)
    # Allocate a new buffer, because layers without a bias reference the same all-zero buffer.
    corrected_bias = bias.round().clip(-(2**31) + 1, 2**31 - 1).astype(np.int32)
    model.buffers.append(schema.BufferT(data=corrected_bias.view(np.uint8)))
    bias_tensor.buffer = len(model.buffers) - 1


def _is_cut_point(model: Any, convolution: _Convolution) -> bool:
    """Return whether the input of `convolution` is the only activation live at that operator."""
    graph = model.subgraphs[0]
    upstream, downstream = (
        graph.operators[: convolution.operator_index],
        graph.operators[convolution.operator_index :],
    )
    upstream_tensors = {int(index) for operator in upstream for index in operator.outputs} | {
        int(graph.inputs[0])
    }
    return upstream_tensors & {int(i) for operator in downstream for i in operator.inputs} == {
        convolution.input_index
    }


def _truncate_graph_at(model: Any, convolution: _Convolution) -> Any:
    graph = model.subgraphs[0]
    dequantise_operator = graph.operators[-1]
    dequantise_operator.inputs = [convolution.input_index]
    _get_tensor(model, graph.outputs[0]).shape = _get_tensor(model, convolution.input_index).shape
    graph.operators = [*graph.operators[: convolution.operator_index], dequantise_operator]
    return model


def _start_graph_at(model: Any, convolution: _Convolution) -> Any:
    graph = model.subgraphs[0]
    graph.inputs, graph.operators = (
        [convolution.input_index],
        graph.operators[convolution.operator_index :],
    )
    return model


def _quantise_kernels(model: Any) -> Any:
    """Store the kernels of the float `model` as int8, with one scale per output channel."""
    graph = model.subgraphs[0]
    model.operatorCodes.append(schema.OperatorCodeT(builtinCode=_DEQUANTISE, version=5))
    for convolution in reversed(_find_convolutions(model)):
        kernel, channel_axis = (
            _read_tensor_values(model, convolution.kernel_index, np.float32),
            3 * convolution.is_depthwise,
        )
        reduction_axes = tuple(axis for axis in range(4) if axis != channel_axis)
        scales = np.maximum(np.abs(kernel).max(axis=reduction_axes, keepdims=True), 1e-12) / 127
        int8_kernel = np.round(kernel / scales).astype(np.int8)
        model.buffers.append(schema.BufferT(data=int8_kernel.ravel().view(np.uint8)))
        int8_tensor = copy(_get_tensor(model, convolution.kernel_index))
        int8_tensor.type, int8_tensor.buffer = schema.TensorType.INT8, len(model.buffers) - 1
        int8_tensor.quantization = schema.QuantizationParametersT(
            scale=scales.ravel(),
            zeroPoint=np.zeros(scales.size, np.int64),
            quantizedDimension=channel_axis,
        )
        graph.tensors.append(int8_tensor)
        _get_tensor(model, convolution.kernel_index).buffer = 0
        dequantise_operator = schema.OperatorT(
            len(model.operatorCodes) - 1, [len(graph.tensors) - 1], [convolution.kernel_index]
        )
        graph.operators.insert(convolution.operator_index, dequantise_operator)
    return model
