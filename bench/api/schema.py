from typing import Any

from bench.data.dataset_registry import DATASET_NAMES
from bench.models.registry import MODELS
from bench.suite.json_schema import build_editor_schema


def schema() -> dict[str, Any]:
    """Return the JSON Schema of suite files."""
    return build_editor_schema([*MODELS], [*DATASET_NAMES])
