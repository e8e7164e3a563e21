"""The part of a job's key that identifies a plug-in: its source, its inputs and its model."""

import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from bench.errors import BadInputError
from bench.files import compute_file_digest, compute_json_digest, get_storage_directory
from bench.models.plugins import SourceSnapshot
from bench.stages.job import HashedFile


@dataclass(frozen=True)
class PluginBuild:
    """What a plug-in read and built at the start of a run."""

    architecture_digest: str
    files: tuple[HashedFile, ...]
    # Covers the values of the environment variables that it read.
    variables_digest: str
    record_key: str = field(compare=False)

    def verify_files(self) -> None:
        """Raise `BadInputError` if one of `files` no longer has its digest."""
        for file in self.files:
            if compute_path_digest(file.path) != file.digest:
                raise BadInputError(
                    f"{file.path}, which the model's code reads, is missing or differs from the "
                    "file that was hashed at the start of the run. Rerun the command."
                )

    def verify_architecture(self, encoder: Any) -> None:
        """Raise `BadInputError` unless `encoder` matches `architecture_digest`."""
        if compute_architecture_digest(encoder) != self.architecture_digest:
            # The record may lack an input that cannot be traced, so the next run must rebuild it.
            get_build_record_path(self.record_key).unlink(missing_ok=True)
            raise BadInputError(
                "its function built different layers than at the start of the run. Rerun the "
                "command if one of its inputs changed. Layer settings must not be random."
            )


@dataclass(frozen=True)
class PluginCode:
    snapshot: SourceSnapshot = field(compare=False, repr=False)
    source_digest: str
    # None until the plug-in has been executed, which a dry run never does.
    build: PluginBuild | None = None


def get_build_record_path(record_key: str) -> Path:
    return get_storage_directory("cache") / "plugins" / record_key


def compute_path_digest(path: Path) -> str | None:
    """Hash a file's content or a directory's entry names. Returns None for any other path."""
    with suppress(OSError):
        if path.is_dir():
            return compute_json_digest(sorted(os.listdir(path)))
        if path.is_file():
            return compute_file_digest(path)
    return None


def compute_architecture_digest(encoder: Any) -> str:
    """Hash the layer types, settings and weight shapes, which no seed or host affects."""
    return compute_json_digest(list(_iter_layer_descriptions(encoder)))


def _iter_layer_descriptions(layer: Any) -> Iterator[object]:
    config: dict[str, Any] = {}
    # `layer` may be any object that a plug-in returns, and a custom layer may have no config.
    with suppress(Exception):
        config = {} if hasattr(layer, "layers") else layer.get_config()
    settings = {
        key: repr(value)
        for key, value in config.items()
        if _is_plain_setting(value) and not any(word in key for word in ("name", "seed", "dtype"))
    }
    weight_shapes = [str(weight.shape) for weight in getattr(layer, "weights", ())]
    yield type(layer).__name__, settings, weight_shapes
    for sublayer in getattr(layer, "layers", ()):
        yield from _iter_layer_descriptions(sublayer)


def _is_plain_setting(value: object) -> bool:
    if isinstance(value, tuple | list):
        return all(isinstance(item, int | float | None) for item in value)
    # A string with a separator may be a path, which differs between hosts.
    return isinstance(value, int | float | None) or (isinstance(value, str) and os.sep not in value)
