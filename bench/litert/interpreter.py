"""Runs a single-input TFLite model in LiteRT."""

import os
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from ai_edge_litert.interpreter import Interpreter
from numpy.typing import NDArray


@contextmanager
def _suppress_native_stderr() -> Iterator[None]:
    """LiteRT logs its delegate to file descriptor 2, and has no option to disable the message."""
    sys.stderr.flush()
    saved_descriptor = os.dup(2)
    try:
        with tempfile.TemporaryFile() as sink:
            os.dup2(sink.fileno(), 2)
            yield
    finally:
        os.dup2(saved_descriptor, 2)
        os.close(saved_descriptor)


class LiteRtInterpreter:
    """A callable that maps one example to the first output tensor, without its batch axis."""

    def __init__(
        self, content: bytes, threads: int = 1, input_shape: Sequence[int] | None = None
    ) -> None:
        with _suppress_native_stderr():
            self.interpreter = Interpreter(model_content=content, num_threads=threads)
            self.input = self.interpreter.get_input_details()[0]
            if input_shape is not None:
                self.resize_input(input_shape)
            self.interpreter.allocate_tensors()
        self.output = self.interpreter.get_output_details()[0]

    def __call__(self, example: NDArray[Any]) -> NDArray[np.float32]:
        result: NDArray[np.float32] = self.invoke(np.asarray(example, np.float32))[0]
        return result

    def invoke(self, values: NDArray[Any]) -> NDArray[Any]:
        """Return the first output with its batch axis. `values` must have the input's dtype."""
        self.run_graph(values)
        return np.asarray(self.interpreter.get_tensor(self.output["index"]))

    def run_graph(self, values: NDArray[Any]) -> None:
        self.interpreter.set_tensor(self.input["index"], values.reshape(self.input["shape"]))
        self.interpreter.invoke()

    def resize_input(self, shape: Sequence[int]) -> None:
        if list(shape) != list(self.input["shape"]):
            self.input["shape"] = np.array(shape)
            self.interpreter.resize_tensor_input(self.input["index"], shape)
            self.interpreter.allocate_tensors()
