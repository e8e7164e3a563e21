"""A `.tflite` detector of pure tones that needs no training, and recordings for it."""

import json

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from bench.deploy.event_decoding import ClassDecoding, DecodingSettings
from bench.litert.graph_builder import GraphBuilder
from bench.litert.metadata import (
    METADATA_ENTRY,
    PROVENANCE_ENTRY,
    append_label_archive,
    build_audio_metadata,
)

MODEL_RATE = 8000
RECORDING_RATE = 16_000
FREQUENCIES_HZ = {"train": 1000, "snoring": 500, "silence": 3000}
# A tone of this amplitude scores 1 in a window that it fills, and 0.25 in one that it half fills.
FULL_SCORE_AMPLITUDE = 0.1
NOISE_RMS = 1e-3


def write_tone_detector(path, labels=tuple(FREQUENCIES_HZ), bias=0.0, **provenance):
    """Write a model with 1 s windows. `provenance` overrides keys of its `bench` metadata."""
    phases = 2 * np.pi * np.outer(np.arange(MODEL_RATE) / MODEL_RATE, [*FREQUENCIES_HZ.values()])
    basis = np.hstack([np.sin(phases), np.cos(phases)]) * 2 / MODEL_RATE / FULL_SCORE_AMPLITUDE
    graph = GraphBuilder("waveform", [1, MODEL_RATE])
    x = graph.add_dense(graph.input, basis)
    x = graph.add_dense(graph.add_binary_operator("MUL", x, x), np.vstack([np.eye(3)] * 2), bias)
    scores = graph.add_binary_operator("MINIMUM", x, graph.add_constant([1.0]))
    settings = DecodingSettings(0.5, dict.fromkeys(labels[:2], ClassDecoding(0.5, 0.2)))
    entry = {
        "frontend_operators": 0,
        "params": 0,
        "trainable_params": 0,
        "precision": "float32",
        "version": 2,
        "decoding": settings.to_json(),
        **provenance,
    }
    entries = {
        METADATA_ENTRY: build_audio_metadata(MODEL_RATE),
        PROVENANCE_ENTRY: json.dumps({k: v for k, v in entry.items() if v is not None}).encode(),
    }
    graph.model.metadata = [
        schema.MetadataT(name=name, buffer=graph.add_buffer(np.frombuffer(content, np.uint8)))
        for name, content in entries.items()
    ]
    path.write_bytes(append_label_archive(graph.serialise_model(scores, "scores"), labels))
    return path


def generate_recording(seconds, tones, sample_rate=RECORDING_RATE):
    """Generate white noise with `tones`, which are `(start, end, label or Hz, amplitude)`."""
    times = np.arange(round(seconds * sample_rate)) / sample_rate
    waveform = np.random.default_rng(0).normal(0, NOISE_RMS, len(times))
    for start, end, label, amplitude in tones:
        span = slice(round(start * sample_rate), round(end * sample_rate))
        waveform[span] += amplitude * np.sin(
            2 * np.pi * FREQUENCIES_HZ.get(label, label) * times[span]
        )
    return waveform
