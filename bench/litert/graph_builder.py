"""Builds float32 TFLite graphs directly, so that a front end does not need the converter.

Tensors are passed and returned as indices into the subgraph. Only builtin operators are emitted.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from numpy.typing import ArrayLike

Shape = Sequence[int]


class _AlignedBuffer(schema.BufferT):  # type: ignore[misc]
    """Runtimes read weights without copying them, and require 16-byte alignment."""

    def Pack(self, builder: flatbuffers.Builder) -> int:  # noqa: N802
        if self.data is not None:
            builder.Prep(16, len(self.data))
        return int(super().Pack(builder))


def _pack_model(model: Any) -> bytes:
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
    return bytes(builder.Output())


def repack_model(content: bytes, metadata_entries: Mapping[str, bytes]) -> bytes:
    """Return the flatbuffer in `content`, with new values for existing metadata entries."""
    model = schema.ModelT.InitFromPackedBuf(content, 0)
    model.buffers = [_AlignedBuffer(data=buffer.data) for buffer in model.buffers]
    for entry in model.metadata:
        if (value := metadata_entries.get(entry.name.decode())) is not None:
            model.buffers[entry.buffer].data = np.frombuffer(value, np.uint8)
    return _pack_model(model)


class GraphBuilder:
    """Builds a graph with one float32 input, whose tensor index is `self.input`."""

    def __init__(self, input_name: str, input_shape: Shape) -> None:
        self.subgraph = schema.SubGraphT(tensors=[], operators=[], name="main")
        self.model = schema.ModelT(
            version=3, subgraphs=[self.subgraph], buffers=[_AlignedBuffer()], operatorCodes=[]
        )
        self.input = self._add_tensor(input_shape, name=input_name)

    def get_shape(self, tensor_index: int) -> list[int]:
        return [int(size) for size in self.subgraph.tensors[tensor_index].shape]

    def add_buffer(self, data: ArrayLike) -> int:
        self.model.buffers.append(_AlignedBuffer(data=np.asarray(data).reshape(-1).view(np.uint8)))
        return len(self.model.buffers) - 1

    def add_constant(self, value: ArrayLike) -> int:
        array = np.asarray(value)
        is_integer = array.dtype.kind == "i"
        index = self._add_tensor(array.shape)
        tensor = self.subgraph.tensors[index]
        tensor.type = schema.TensorType.INT32 if is_integer else schema.TensorType.FLOAT32
        tensor.buffer = self.add_buffer(
            np.ascontiguousarray(array, np.int32 if is_integer else np.float32)
        )
        return index

    def register_opcode(self, builtin_code: int, version: int = 1) -> int:
        codes = self.model.operatorCodes
        for index, code in enumerate(codes):
            if (code.builtinCode, code.version) == (builtin_code, version):
                return index
        codes.append(
            schema.OperatorCodeT(
                builtinCode=builtin_code,
                deprecatedBuiltinCode=min(builtin_code, 127),
                version=version,
            )
        )
        return len(codes) - 1

    def add_operator(self, name: str, inputs: list[int], shape: Shape, options: Any = None) -> int:
        output = self._add_tensor(shape)
        operator = schema.OperatorT(
            opcodeIndex=self.register_opcode(getattr(schema.BuiltinOperator, name)),
            inputs=inputs,
            outputs=[output],
        )
        if options is not None:
            operator.builtinOptions = options
            operator.builtinOptionsType = getattr(
                schema.BuiltinOptions, type(options).__name__.removesuffix("T")
            )
        self.subgraph.operators.append(operator)
        return output

    def add_unary_operator(self, name: str, x: int) -> int:
        return self.add_operator(name, [x], self.get_shape(x))

    def add_binary_operator(self, name: str, x: int, y: int) -> int:
        options = getattr(schema, f"{name.title()}OptionsT", schema.MaximumMinimumOptionsT)()
        shape = np.broadcast_shapes(self.get_shape(x), self.get_shape(y))
        return self.add_operator(name, [x, y], shape, options)

    def add_reduction(self, name: str, x: int) -> int:
        """Reduce the last axis of `x` to length 1 with the builtin operator `name`."""
        *leading_shape, _ = self.get_shape(x)
        options = schema.ReducerOptionsT(keepDims=True)
        return self.add_operator(
            name, [x, self.add_constant([len(leading_shape)])], [*leading_shape, 1], options
        )

    def add_reshape(self, x: int, shape: Shape) -> int:
        return self.add_operator("RESHAPE", [x, self.add_constant(shape)], shape)

    def add_transpose(self, x: int, permutation: Shape) -> int:
        shape = [self.get_shape(x)[axis] for axis in permutation]
        return self.add_operator("TRANSPOSE", [x, self.add_constant(permutation)], shape)

    def add_slice(self, x: int, begin: Shape, size: Shape) -> int:
        return self.add_operator(
            "SLICE", [x, self.add_constant(begin), self.add_constant(size)], size
        )

    def add_pad_or_trim(self, x: int, length: int) -> int:
        """Truncate or zero-pad the end of the last axis of `x` to `length`."""
        *leading_shape, current_length = self.get_shape(x)
        if length == current_length:
            return x
        if length < current_length:
            return self.add_slice(x, [0] * (len(leading_shape) + 1), [*leading_shape, length])
        padding = self.add_constant([[0, 0]] * len(leading_shape) + [[0, length - current_length]])
        return self.add_operator("PAD", [x, padding], [*leading_shape, length])

    def add_mirror_pad(self, x: int, margin: int) -> int:
        """Reflection-pad both ends of the last axis of `x` by `margin` values."""
        *leading_shape, length = self.get_shape(x)
        padding = self.add_constant([[0, 0]] * len(leading_shape) + [[margin, margin]])
        options = schema.MirrorPadOptionsT(mode=schema.MirrorPadMode.REFLECT)
        return self.add_operator(
            "MIRROR_PAD", [x, padding], [*leading_shape, length + 2 * margin], options
        )

    def add_concatenation(self, inputs: list[int]) -> int:
        """Concatenate `inputs` along the last axis."""
        *leading_shape, _ = self.get_shape(inputs[0])
        shape = [*leading_shape, sum(self.get_shape(x)[-1] for x in inputs)]
        return self.add_operator(
            "CONCATENATION", inputs, shape, schema.ConcatenationOptionsT(axis=len(leading_shape))
        )

    def add_dense(self, x: int, matrix: ArrayLike, bias: float = 0.0) -> int:
        """Compute `x @ matrix + bias` for a rank-2 tensor `x`."""
        weights = np.asarray(matrix).T
        inputs = [x, self.add_constant(weights), self.add_constant(np.full(len(weights), bias))]
        shape = [self.get_shape(x)[0], len(weights)]
        return self.add_operator("FULLY_CONNECTED", inputs, shape, schema.FullyConnectedOptionsT())

    def add_batch_matmul(self, x: int, matrices: ArrayLike) -> int:
        shape = [*self.get_shape(x)[:-1], np.shape(matrices)[-1]]
        inputs = [x, self.add_constant(matrices)]
        return self.add_operator("BATCH_MATMUL", inputs, shape, schema.BatchMatMulOptionsT())

    def serialise_model(self, output_index: int, output_name: str) -> bytes:
        self.subgraph.inputs, self.subgraph.outputs = [self.input], [output_index]
        self.subgraph.tensors[output_index].name = output_name
        return _pack_model(self.model)

    def _add_tensor(self, shape: Shape, name: str = "") -> int:
        index = len(self.subgraph.tensors)
        self.subgraph.tensors.append(schema.TensorT(shape=list(shape), name=name or f"t{index}"))
        return index
