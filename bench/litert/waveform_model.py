"""Runs a `.tflite` model of a waveform, whatever its input's shape, type and normalisation."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np

from bench.arrays import Float32Array
from bench.errors import BadInputError, format_unknown_name
from bench.litert.interpreter import LiteRtInterpreter
from bench.litert.model_file import (
    TfliteFile,
    get_first_error_line,
    get_quantisation,
    quantise_input,
)

# A shorter input is a feature vector.
MIN_SAMPLE_COUNT = 64
# The window of a model whose input length is dynamic.
DEFAULT_WINDOW_SECONDS = 5.0


@dataclass(frozen=True)
class ModelOutput:
    tensor_index: int
    # Its name in the signature if it has one, then the tensor's name.
    names: tuple[str, ...]
    shape: tuple[int, ...]

    def __str__(self) -> str:
        return f"{self.names[0]} {list(self.shape)}"


@contextmanager
def report_litert_errors(file: TfliteFile) -> Iterator[None]:
    try:
        yield
    except (RuntimeError, ValueError, IndexError) as error:
        raise BadInputError(
            f"{file.name}: LiteRT cannot run it: {get_first_error_line(error)}"
        ) from error


def check_waveform_input(file: TfliteFile) -> None:
    """Raise `BadInputError` unless the only input of `file` is a mono waveform."""
    if file.dynamic_axis is None and (file.sample_count or 0) < MIN_SAMPLE_COUNT:
        graph = file.model.subgraphs[0]
        shapes = [np.array(graph.tensors[index].shape).tolist() for index in graph.inputs]
        raise BadInputError(
            f"{file.name}: not an audio model. Its input must be one waveform, with shape "
            "[samples], [1, samples] or [1, samples, 1], got "
            f"{' and '.join(map(str, shapes)) or 'no input'}."
        )
    if file.metadata.channel_count > 1:
        raise BadInputError(
            f"{file.name}: the model takes {file.metadata.channel_count} channels, expected mono"
        )


def resolve_sample_rate(file: TfliteFile, override: int | None) -> int:
    if not (sample_rate := override or file.metadata.sample_rate):
        raise BadInputError(
            f"{file.name}: the model metadata has no sample rate. "
            "Give it with --sample-rate, or `sample_rate` in a suite."
        )
    return sample_rate


class WaveformModel:
    """`sample_count` is the initial length of a dynamic input. Raises `BadInputError`."""

    def __init__(self, file: TfliteFile, sample_count: int, threads: int = 1) -> None:
        self.file, self._dynamic_axis = file, file.dynamic_axis
        check_waveform_input(file)
        with report_litert_errors(file):
            self._runtime = LiteRtInterpreter(
                file.content, threads, file.get_input_shape(sample_count)
            )
        self._quantisations = {
            details["index"]: get_quantisation(details)
            for details in self._runtime.interpreter.get_output_details()
        }

    def invoke(self, waveform: Float32Array) -> None:
        """Raises `RuntimeError` if the graph fails, as it may for a very short `waveform`."""
        runtime = self._runtime
        if self._dynamic_axis is not None:
            runtime.resize_input(self.file.get_input_shape(len(waveform)))
        if normalisation := self.file.metadata.normalisation:
            waveform = (waveform - normalisation.mean) / normalisation.std
        runtime.run_graph(quantise_input(waveform, runtime.input))

    def read_output(self, tensor_index: int) -> Float32Array:
        """Return the dequantised values of an output after `invoke`."""
        values: Float32Array = self._runtime.interpreter.get_tensor(tensor_index).astype(np.float32)
        scale, zero_point = self._quantisations[tensor_index]
        return (values - zero_point) * scale if scale else values

    def list_outputs(self) -> list[ModelOutput]:
        """Return the outputs in the graph's order. Dynamic shapes are valid after `invoke`."""
        signature_names = {
            item.tensorIndex: item.name.decode(errors="replace")
            for signature in self.file.model.signatureDefs or []
            if signature.subgraphIndex == 0
            for item in signature.outputs or []
        }
        return [
            ModelOutput(
                details["index"],
                tuple(filter(None, [signature_names.get(details["index"]), details["name"]]))
                or (str(position),),
                tuple(details["shape"].tolist()),
            )
            for position, details in enumerate(self._runtime.interpreter.get_output_details())
        ]


def find_output(file: TfliteFile, outputs: list[ModelOutput], name: str) -> ModelOutput:
    """Select by name, or by index: `1` is `output_1` if that exists, and else the second output.

    The converter reorders the outputs of a SavedModel, and only their names keep its order.
    """
    by_name = {str(index): output for index, output in enumerate(outputs)}
    by_name |= {alias.removeprefix("output_"): item for item in outputs for alias in item.names}
    by_name |= {alias: output for output in outputs for alias in output.names}
    if name not in by_name:
        message = format_unknown_name("output", name, (output.names[0] for output in outputs))
        raise BadInputError(f"{file.name}: {message} {describe_outputs(outputs)}")
    return by_name[name]


def describe_outputs(outputs: list[ModelOutput]) -> str:
    return f"Its outputs are {', '.join(map(str, outputs))}."
