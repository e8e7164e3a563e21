"""Reads and writes the parts of an export's metadata that describe a detector."""

import json
from dataclasses import asdict, replace
from typing import Any

from bench.deploy.event_decoding import DecodingSettings
from bench.errors import BadInputError
from bench.litert.graph_builder import repack_model
from bench.litert.metadata import PROVENANCE_ENTRY, append_label_archive
from bench.litert.model_file import TfliteFile


def read_stored_decoding(file: TfliteFile) -> DecodingSettings | None:
    """Return None if `file` has no settings. Raises `BadInputError` if they are malformed."""
    provenance = file.metadata.provenance
    if provenance is None or provenance.decoding is None:
        return None
    try:
        return DecodingSettings.from_json(provenance.decoding)
    except ValueError as error:
        raise BadInputError(f"{file.name}: the file is corrupt ({error})") from error


def update_provenance(file: TfliteFile, **changes: Any) -> bytes:
    """Return the content of one of our exports, with `changes` to its `ExportProvenance`."""
    assert file.metadata.provenance
    entry = json.dumps(asdict(replace(file.metadata.provenance, **changes))).encode()
    content = repack_model(file.content, {PROVENANCE_ENTRY: entry})
    return append_label_archive(content, file.metadata.labels or [])
