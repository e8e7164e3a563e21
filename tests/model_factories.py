"""Small `.tflite` tone classifiers in the shapes that other tools produce."""

import io
import json
import struct
import zipfile

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema

from bench.litert import metadata
from bench.litert.graph_builder import GraphBuilder
from tests.audio_factories import SAMPLE_RATE

FRAME_LENGTH = 160
# The tones of `write_tone_dataset`.
LABELS, FREQUENCIES_HZ = ("low", "mid", "high"), (400, 1000, 2500)


def add_tone_powers(graph, waveform, frequencies_hz=FREQUENCIES_HZ):
    """Return `[frames, tones]`, for any input length. A tone of amplitude 0.3 gives about 1."""
    frames = graph.add_operator(
        "RESHAPE", [waveform, graph.add_constant([-1, FRAME_LENGTH])], [1, FRAME_LENGTH]
    )
    phases = 2 * np.pi * np.outer(np.arange(FRAME_LENGTH) / SAMPLE_RATE, frequencies_hz)
    taper = np.hanning(FRAME_LENGTH)[:, None] * 4 / 0.3 / FRAME_LENGTH
    x = graph.add_dense(frames, np.hstack([np.sin(phases), np.cos(phases)]) * taper)
    return graph.add_dense(
        graph.add_binary_operator("MUL", x, x), np.vstack([np.eye(len(frequencies_hz))] * 2)
    )


def set_quantisation(graph, tensor_index, tensor_type, scale, zero_point):
    tensor = graph.subgraph.tensors[tensor_index]
    tensor.type = tensor_type
    tensor.quantization = schema.QuantizationParametersT(scale=[scale], zeroPoint=[zero_point])


def build_tone_model(
    input_shape=(1, 8000),
    frequencies_hz=FREQUENCIES_HZ,
    activation="SOFTMAX",
    is_quantised=False,
    has_extra_output=False,
    is_transposed=False,
):
    """Return a graph with scores for each frame. A size of -1 in `input_shape` is dynamic."""
    graph = GraphBuilder("waveform", np.abs(input_shape).tolist())
    graph.subgraph.tensors[graph.input].shapeSignature = list(input_shape)
    x = graph.input
    if is_quantised:
        set_quantisation(graph, x, schema.TensorType.INT8, 1 / 128, 3)
        x = graph.add_unary_operator("DEQUANTIZE", x)
    powers = add_tone_powers(graph, x, frequencies_hz)
    graph.subgraph.tensors[powers].name = "tones/powers"
    scores = graph.add_dense(powers, 12 * np.eye(len(frequencies_hz)), -4.0)
    if activation:
        options = schema.SoftmaxOptionsT(beta=1.0) if activation == "SOFTMAX" else None
        scores = graph.add_operator(activation, [scores], graph.get_shape(scores), options)
    if is_quantised:
        scores = graph.add_unary_operator("QUANTIZE", scores)
        set_quantisation(graph, scores, schema.TensorType.UINT8, 1 / 255, 0)
    if is_transposed:
        scores = graph.add_transpose(scores, [1, 0])
        scores = graph.add_operator("RESHAPE", [scores, graph.add_constant([1, 3, -1])], [1, 3, 1])
    graph.subgraph.tensors[scores].name = "scores"
    graph.subgraph.outputs = [scores]
    if has_extra_output:
        embedding = graph.add_dense(
            powers, np.random.default_rng(0).random((len(frequencies_hz), 8))
        )
        graph.subgraph.tensors[embedding].name = "embedding"
        graph.subgraph.outputs = [embedding, scores]
    return graph


def pack_metadata(output_labels, normalisation):
    """Pack `TFLITE_METADATA` with a file for each output's labels, and `(mean, std)` if given."""
    waveform = {3: {0: bytes([4]), 1: {0: SAMPLE_RATE, 1: 1}}}
    if normalisation:
        # A string of one character and its padding have the layout of a vector of one float.
        waveform[4] = [{0: bytes([1]), 1: {0: "\1", 1: "\2"}}]
    outputs = [
        {0: "output", 6: [{0: f"{index}.txt", 2: bytes([2])}] if labels else []}
        for index, labels in enumerate(output_labels)
    ]
    builder = flatbuffers.Builder()
    root = metadata._pack_flatbuffer_value(builder, {3: [{2: [waveform], 3: outputs}]})
    builder.Finish(root, file_identifier=b"M001")
    content = bytes(builder.Output())
    for marker, value in enumerate(normalisation or (), 1):
        placeholder = struct.pack("<II", 1, marker)
        position = content.index(placeholder, content.rindex(b".txt")) + 4
        content = content[:position] + struct.pack("<f", value) + content[position + 4 :]
    return content


def write_model(
    path, graph=None, output_labels=(LABELS,), normalisation=None, fingerprints=(), **provenance
):
    """`output_labels` has a list for each output, or is None for a file without metadata."""
    graph = graph or build_tone_model()
    entries = {}
    if output_labels:
        entries[metadata.METADATA_ENTRY] = pack_metadata(output_labels, normalisation)
    if fingerprints:
        entries[metadata.TRAINING_FINGERPRINTS_ENTRY] = metadata.encode_fingerprints(fingerprints)
    if provenance:
        entry = {
            "frontend_operators": 0,
            "params": 1,
            "trainable_params": 1,
            "precision": "float32",
        }
        entries[metadata.PROVENANCE_ENTRY] = json.dumps(entry | provenance).encode()
    graph.model.metadata = [
        schema.MetadataT(name=name, buffer=graph.add_buffer(np.frombuffer(content, np.uint8)))
        for name, content in entries.items()
    ]
    graph.subgraph.inputs = [graph.input]
    builder = flatbuffers.Builder()
    builder.Finish(graph.model.Pack(builder), file_identifier=b"TFL3")
    file = io.BytesIO(bytes(builder.Output()))
    with zipfile.ZipFile(file, "a") as archive:
        for index, labels in enumerate(output_labels or ()):
            archive.writestr(f"{index}.txt", "\n".join(labels))
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(file.getvalue())
    return path
