"""Writes and reads the subset of TFLite metadata schema `M001` that an AudioClassifier requires.

A table is represented as `{slot: value}`, where `slot` is the index of a field in the schema.
"""

import io
import json
import struct
import zipfile
from collections.abc import Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Any

import flatbuffers
from flatbuffers.table import Table

METADATA_ENTRY = "TFLITE_METADATA"
PROVENANCE_ENTRY = "bench"
# The sorted fingerprints of an export's training clips, as little-endian uint64.
TRAINING_FINGERPRINTS_ENTRY = "bench_training_clips"
# An entry without a `version` has version 1. Later versions only add keys.
PROVENANCE_VERSION = 2
# For a file that does not state its own.
DEFAULT_THRESHOLD = 0.7
LABELS_FILE = "labels.txt"
MAX_LABEL_BYTES = 10_000_000
_AUDIO_PROPERTIES = 4
_NORMALISATION_OPTIONS = 1
_TENSOR_AXIS_LABELS = 2
# Slots of ModelMetadata, SubGraphMetadata and TensorMetadata.
_SUBGRAPHS, _MIN_PARSER_VERSION = 3, 7
_INPUTS, _OUTPUTS = 2, 3
_CONTENT, _PROCESS_UNITS, _FILES = 3, 4, 6


@dataclass(frozen=True)
class ExportProvenance:
    """Stored as JSON in the `PROVENANCE_ENTRY` of an export. The field names are its keys."""

    frontend_operators: int
    # In version 1, None if the Keras model does not contain the encoder's weights.
    params: int | None
    trainable_params: int
    precision: str
    version: int = PROVENANCE_VERSION
    # The top score below which a window is rejected. None if the scores are not calibrated.
    threshold: float | None = None
    # For a detector or a multi-label model: its `DecodingSettings`.
    decoding: dict[str, Any] | None = None
    # For a detector from `bench export`: its cross-validated `event_recall` and
    # `false_alarms_per_hour`, and under `classes` the same two for each class.
    measured: dict[str, Any] | None = None

    @classmethod
    def from_json(cls, content: bytes) -> ExportProvenance:
        """Keys that a later version added are ignored."""
        entry = {"version": 1} | json.loads(content)
        return cls(**{f.name: entry[f.name] for f in fields(cls) if f.name in entry})


@dataclass(frozen=True)
class Normalisation:
    """The model takes `(waveform - mean) / std`."""

    mean: float
    std: float


@dataclass(frozen=True)
class TfliteMetadata:
    sample_rate: int | None = None
    channel_count: int = 1
    normalisation: Normalisation | None = None
    # By the index of each output that has labels.
    output_labels: dict[int, list[str]] = field(default_factory=dict)
    provenance: ExportProvenance | None = None
    # None if the file does not record its training clips.
    training_fingerprints: tuple[int, ...] | None = None

    @property
    def labels(self) -> list[str] | None:
        return next(iter(self.output_labels.values()), None)

    @property
    def threshold(self) -> float:
        return (self.provenance and self.provenance.threshold) or DEFAULT_THRESHOLD


def build_audio_metadata(sample_rate: int) -> bytes:
    content = {0: bytes([_AUDIO_PROPERTIES]), 1: {0: sample_rate, 1: 1}}
    waveform = {0: "waveform", 1: "Mono audio, in [-1, 1].", _CONTENT: content}
    labels = {0: LABELS_FILE, 2: bytes([_TENSOR_AXIS_LABELS])}
    scores = {0: "scores", 1: "The score of each class, from 0 to 1.", _FILES: [labels]}
    model = {
        0: "Sound classifier",
        _SUBGRAPHS: [{_INPUTS: [waveform], _OUTPUTS: [scores]}],
        _MIN_PARSER_VERSION: "1.3.0",
    }
    builder = flatbuffers.Builder()
    builder.Finish(_pack_flatbuffer_value(builder, model), file_identifier=b"M001")
    return bytes(builder.Output())


def _pack_flatbuffer_value(builder: flatbuffers.Builder, value: Any) -> int:
    """Pack a dict as a table, a list as a table vector, an int as uint32, and bytes as an enum."""
    if isinstance(value, str):
        return int(builder.CreateString(value))
    if isinstance(value, list):
        item_offsets = [_pack_flatbuffer_value(builder, item) for item in value]
        builder.StartVector(4, len(item_offsets), 4)
        for item in reversed(item_offsets):
            builder.PrependUOffsetTRelative(item)
        return int(builder.EndVector())
    offsets = {
        s: _pack_flatbuffer_value(builder, v)
        for s, v in value.items()
        if not isinstance(v, int | bytes)
    }
    builder.StartObject(max(value) + 1)
    for slot, item in value.items():
        if slot in offsets:
            builder.PrependUOffsetTRelativeSlot(slot, offsets[slot], 0)
        elif isinstance(item, bytes):
            builder.PrependUint8Slot(slot, item[0], 0)
        else:
            builder.PrependUint32Slot(slot, item, 0)
    return int(builder.EndObject())


def append_label_archive(model_content: bytes, labels: Sequence[str]) -> bytes:
    """Return `model_content` followed by a zip archive that stores `labels` in `LABELS_FILE`."""
    file = io.BytesIO(model_content)
    with zipfile.ZipFile(file, "a") as archive:
        archive.writestr(zipfile.ZipInfo(LABELS_FILE), "".join(f"{label}\n" for label in labels))
    return file.getvalue()


def parse_labels(content: bytes) -> list[str]:
    return [line.strip() for line in content.decode("utf-8-sig").splitlines() if line.strip()]


def encode_fingerprints(fingerprints: Sequence[int]) -> bytes:
    return struct.pack(f"<{len(fingerprints)}Q", *fingerprints)


def read_metadata(model: Any, content: bytes) -> TfliteMetadata:
    """`model` is the unpacked flatbuffer of `content`."""
    entries = {
        entry.name.decode(): bytes(data)
        for entry in model.metadata or []
        if (data := model.buffers[entry.buffer].data) is not None
    }
    metadata = TfliteMetadata()
    if provenance_json := entries.get(PROVENANCE_ENTRY):
        metadata = replace(metadata, provenance=ExportProvenance.from_json(provenance_json))
    if packed := entries.get(TRAINING_FINGERPRINTS_ENTRY):
        fingerprints = struct.unpack(f"<{len(packed) // 8}Q", packed)
        metadata = replace(metadata, training_fingerprints=fingerprints)
    if not (metadata_bytes := entries.get(METADATA_ENTRY)):
        return metadata
    root = Table(metadata_bytes, int.from_bytes(metadata_bytes[:4], "little"))
    for subgraph in _read_table_vector(root, _SUBGRAPHS)[:1]:
        for waveform in _read_table_vector(subgraph, _INPUTS)[:1]:
            metadata = replace(metadata, normalisation=_read_normalisation(waveform))
            if audio := _read_union(_read_table_field(waveform, _CONTENT), _AUDIO_PROPERTIES):
                metadata = replace(
                    metadata,
                    sample_rate=_read_unsigned_field(audio, 0, 4) or None,
                    channel_count=_read_unsigned_field(audio, 1, 4) or 1,
                )
        outputs = enumerate(_read_table_vector(subgraph, _OUTPUTS))
        labels = {index: _read_labels(output, content) for index, output in outputs}
        metadata = replace(metadata, output_labels={i: labels[i] for i in labels if labels[i]})
    return metadata


def _read_labels(output: Table, content: bytes) -> list[str]:
    """Read the first label file of `output`. Any others are translations."""
    for file in _read_table_vector(output, _FILES):
        if _read_unsigned_field(file, 2, 1) == _TENSOR_AXIS_LABELS:
            name = file.String(_get_field_position(file, 0)).decode()
            with zipfile.ZipFile(io.BytesIO(content)) as archive, archive.open(name) as label_file:
                return parse_labels(label_file.read(MAX_LABEL_BYTES))
    return []


def _read_normalisation(waveform: Table) -> Normalisation | None:
    for unit in _read_table_vector(waveform, _PROCESS_UNITS):
        if options := _read_union(unit, _NORMALISATION_OPTIONS):
            mean, std = (_read_first_float(options, slot) for slot in (0, 1))
            return Normalisation(mean, std or 1.0)
    return None


def _read_union(table: Table | None, expected_type: int) -> Table | None:
    """Read the union in the first two slots of `table`, if it has `expected_type`."""
    if table is None or _read_unsigned_field(table, 0, 1) != expected_type:
        return None
    return _read_table_field(table, 1)


def _read_first_float(table: Table, slot: int) -> float:
    offset = table.Offset(4 + 2 * slot)
    if not (offset and table.VectorLen(offset)):
        return 0.0
    return float(struct.unpack_from("<f", table.Bytes, table.Vector(offset))[0])


def _get_field_position(table: Table, slot: int) -> int:
    """Return the byte position of the field in `slot`, or 0 if it is absent."""
    offset = int(table.Offset(4 + 2 * slot))
    return offset and offset + int(table.Pos)


def _read_unsigned_field(table: Table, slot: int, byte_count: int) -> int:
    position = _get_field_position(table, slot)
    return position and int.from_bytes(table.Bytes[position : position + byte_count], "little")


def _read_table_field(table: Table, slot: int) -> Table | None:
    position = _get_field_position(table, slot)
    return Table(table.Bytes, table.Indirect(position)) if position else None


def _read_table_vector(table: Table, slot: int) -> list[Table]:
    offset = table.Offset(4 + 2 * slot)
    indices = range(table.VectorLen(offset) if offset else 0)
    return [Table(table.Bytes, table.Indirect(table.Vector(offset) + 4 * i)) for i in indices]
