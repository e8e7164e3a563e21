"""Assembles the front end and the converted network graphs into one `.tflite` file.

The front end does not pass through the TFLite converter, so it stays float32 at every precision.
"""

import json
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from bench.deploy.export_spec import ExportSpec
from bench.deploy.signal_gate import add_signal_gate
from bench.features.logmel import add_log_mel
from bench.litert.complexity import count_stored_parameters
from bench.litert.graph_builder import GraphBuilder
from bench.litert.graph_splicing import append_graph
from bench.litert.metadata import (
    METADATA_ENTRY,
    PROVENANCE_ENTRY,
    TRAINING_FINGERPRINTS_ENTRY,
    ExportProvenance,
    append_label_archive,
    build_audio_metadata,
    encode_fingerprints,
)
from bench.training.network import TrainedNetwork


def assemble_tflite_model(
    network: TrainedNetwork, spec: ExportSpec, converted_models: Sequence[Any]
) -> bytes:
    """Chain the front end, the scaler of `network` and `converted_models`.

    `converted_models` are unpacked flatbuffers, and are modified in place. Raises `ValueError` if
    one of them has control flow or a custom operator.
    """
    frontend, scaler = spec.frontend, network.scaler
    graph = GraphBuilder("waveform", [1, spec.sample_count])
    x = add_log_mel(graph, frontend)
    if scaler is not None:
        x = graph.add_binary_operator("MUL", x, graph.add_constant(scaler.scale))
        x = graph.add_binary_operator("ADD", x, graph.add_constant(scaler.shift))
    frontend_operator_count = len(graph.subgraph.operators)
    parameter_count = network.parameter_count
    for index, converted_model in enumerate(converted_models):
        x = append_graph(graph, converted_model, x)
        if frontend.raw and index == 0:
            frontend_operator_count = _count_operators_through_last_log(graph)
            # Keras does not hold such an encoder's weights.
            parameter_count = network.trainable_parameter_count + count_stored_parameters(
                graph.model, frontend_operator_count
            )
    x = add_signal_gate(graph, x, spec.labels, spec.no_signal_labels)

    provenance = ExportProvenance(
        frontend_operators=frontend_operator_count,
        params=parameter_count,
        trainable_params=network.trainable_parameter_count,
        precision=spec.precision,
        threshold=network.calibration.threshold if network.calibration else None,
    )
    metadata_entries = {
        METADATA_ENTRY: build_audio_metadata(frontend.sample_rate),
        PROVENANCE_ENTRY: json.dumps(asdict(provenance)).encode(),
    }
    if spec.training_fingerprints:
        fingerprints = encode_fingerprints(spec.training_fingerprints)
        metadata_entries[TRAINING_FINGERPRINTS_ENTRY] = fingerprints
    graph.model.description = "bench"
    graph.model.metadata = [
        schema.MetadataT(name=name, buffer=graph.add_buffer(np.frombuffer(content, np.uint8)))
        for name, content in metadata_entries.items()
    ]
    return append_label_archive(graph.serialise_model(x, "scores"), spec.labels)


def _count_operators_through_last_log(graph: GraphBuilder) -> int:
    """The last LOG operator marks the end of a front end that is built into the encoder."""
    codes = [graph.model.operatorCodes[op.opcodeIndex] for op in graph.subgraph.operators]
    log_positions = [
        position
        for position, code in enumerate(codes, 1)
        if code.builtinCode == schema.BuiltinOperator.LOG
    ]
    return max(log_positions, default=0)
