"""The JSON Schema of a suite file, including its short forms, for use in editors."""

from collections.abc import Sequence
from typing import Any

from bench.suite.schema import get_suite_model
from bench.suite.settings import Setting

JsonSchema = dict[str, Any]


def build_editor_schema(model_names: Sequence[str], dataset_names: Sequence[str]) -> JsonSchema:
    """Build the schema, with `model_names` and `dataset_names` as completion examples.

    Any name is valid, because plugins may install other models.
    """
    schema: JsonSchema = _relax_schema_types(get_suite_model().model_json_schema())
    definitions = schema["$defs"]
    for setting in Setting.__subclasses__():
        mapping = definitions[setting.__name__]
        names = {"ModelSetting": model_names, "DatasetSetting": dataset_names}.get(setting.__name__)
        short_form = {"type": "string", "examples": names} if names else None
        definitions[setting.__name__] = {
            "anyOf": [short_form or mapping["properties"][setting.main_key], mapping]
        }
    # Required axes may be in `matrix` or at the top level, and `name` defaults to the file stem.
    del schema["required"], definitions["Matrix"]["required"]
    schema["properties"] |= {
        axis: {"$ref": f"#/$defs/Matrix/properties/{axis}"}
        for axis in definitions["Matrix"]["properties"]
    }
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **schema}


def _relax_schema_types(node: Any) -> Any:
    """Also accept a single item in place of an array, and a number in place of a string."""
    if isinstance(node, list):
        return list(map(_relax_schema_types, node))
    if not isinstance(node, dict):
        return node
    node = {key: _relax_schema_types(value) for key, value in node.items() if key != "title"}
    if node.get("type") == "array":
        return {"anyOf": [node["items"], node]}
    if node.get("type") == "string" and "enum" not in node:
        return node | {"type": ["string", "number"]}
    return node
