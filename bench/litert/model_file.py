"""Reads and validates a `.tflite` file, whether exported by bench or by another tool."""

import struct
import zipfile
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter

from bench.errors import BadInputError
from bench.litert.metadata import TfliteMetadata, read_metadata

MAX_MODEL_BYTES = 2_000_000_000
# The exceptions that parsing a flatbuffer with invalid offsets can raise.
_CORRUPT_FILE_ERRORS = (
    RuntimeError,
    ValueError,
    TypeError,
    LookupError,
    AttributeError,
    struct.error,
    zipfile.BadZipFile,
)


@dataclass(frozen=True)
class TfliteFile:
    name: str
    content: bytes
    model: Any
    metadata: TfliteMetadata

    @classmethod
    def read(cls, path: Path) -> TfliteFile:
        """Raises `BadInputError` if `path` is unreadable, too large, not TFLite or corrupt."""
        try:
            if path.stat().st_size > MAX_MODEL_BYTES:
                raise BadInputError(
                    f"{path}: the file size exceeds the limit of {MAX_MODEL_BYTES:,} bytes"
                )
            content = path.read_bytes()
        except OSError as error:
            raise BadInputError(f"{path}: {error.strerror}") from error
        return cls.parse(content, path)

    @classmethod
    def parse(cls, content: bytes, path: Path) -> TfliteFile:
        """`path` names the file in errors."""
        if content[4:8] != b"TFL3":
            raise BadInputError(f"{path}: not a TFLite model (the TFL3 identifier is missing)")
        try:
            # LiteRT verifies the flatbuffer, which the Python reader does not.
            Interpreter(model_content=content)
            model = cls.unpack_model(content)
            return cls(str(path), content, model, read_metadata(model, content))
        except _CORRUPT_FILE_ERRORS as error:
            raise BadInputError(
                f"{path}: the file is corrupt ({get_first_error_line(error)})"
            ) from error

    @staticmethod
    def unpack_model(content: bytes) -> Any:
        model = schema.ModelT.InitFromPackedBuf(content, 0)
        _resolve_appended_buffers(model, content)
        return model

    @cached_property
    def _input_shapes(self) -> tuple[list[int], list[int]]:
        """The only input's shape, and its signature with -1 for each dynamic axis. Else empty."""
        graph = self.model.subgraphs[0]
        if graph.inputs is None or len(graph.inputs) != 1:
            return [], []
        tensor = graph.tensors[graph.inputs[0]]
        shape, signature = (
            [] if sizes is None else list(map(int, sizes))
            for sizes in (tensor.shape, tensor.shapeSignature)
        )
        # Old converters stored no signature.
        return shape, signature or ([*shape[:-1], -1] if shape in ([1], [1, 1]) else shape)

    @property
    def sample_count(self) -> int | None:
        """The input waveform length, or None if the input is not one waveform of fixed length."""
        sizes = [size for size in self._input_shapes[0] if size != 1]
        return sizes[0] if len(sizes) == 1 else None

    @property
    def dynamic_axis(self) -> int | None:
        """The time axis of the input, if that is one waveform of any length."""
        shape, signature = self._input_shapes
        axes = [axis for axis, size in enumerate(signature) if size == -1]
        # The first axis may be a dynamic batch axis.
        is_waveform = set(shape) == {1} and axes and axes[:-1] in ([], [0])
        return axes[-1] if is_waveform else None

    def get_input_shape(self, sample_count: int) -> list[int]:
        """Return the input's shape, with `sample_count` samples if its length is dynamic."""
        sizes, dynamic_axis = enumerate(self._input_shapes[0]), self.dynamic_axis
        return [sample_count if axis == dynamic_axis else size for axis, size in sizes]

    @property
    def duration_seconds(self) -> float | None:
        sample_rate = self.metadata.sample_rate
        return self.sample_count / sample_rate if self.sample_count and sample_rate else None


def _resolve_appended_buffers(model: Any, content: bytes) -> None:
    """Set `data` for the buffers that are stored after the flatbuffer, by `offset` and `size`.

    Raises `ValueError` if one of them extends beyond `content`.
    """
    for buffer in model.buffers or []:
        # In the TFLite schema, the offsets 0 and 1 mean that there is no appended data.
        if buffer.data is None and buffer.offset > 1:
            if buffer.offset + buffer.size > len(content):
                raise ValueError(
                    f"a buffer ends at byte {buffer.offset + buffer.size:,} of {len(content):,}"
                )
            buffer.data = np.frombuffer(content, np.uint8, buffer.size, buffer.offset)


def get_builtin_code(model: Any, operator: Any) -> int:
    """Old files store the code only in the deprecated field."""
    code = model.operatorCodes[operator.opcodeIndex]
    return int(max(code.builtinCode, code.deprecatedBuiltinCode))


def get_first_error_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0][:200]


def get_quantisation(tensor_details: dict[str, Any]) -> tuple[float, int]:
    """Return a tensor's scale and zero point. The scale is 0 if the tensor is not quantised."""
    parameters = tensor_details["quantization_parameters"]
    if not len(parameters["scales"]):
        return 0.0, 0
    return float(parameters["scales"][0]), int(parameters["zero_points"][0])


def quantise_input(values: np.ndarray, tensor_details: dict[str, Any]) -> np.ndarray:
    """Convert `values` in [-1, 1] to the dtype and quantisation given by `tensor_details`."""
    dtype = np.dtype(tensor_details["dtype"])
    if dtype.kind == "f":
        return values.astype(dtype, copy=False)
    scale, zero_point = get_quantisation(tensor_details)
    limits = np.iinfo(dtype)
    quantised = np.round(values / scale + zero_point) if scale else np.round(values * limits.max)
    return np.asarray(quantised.clip(limits.min, limits.max), dtype)
