"""Loading of a suite file and its `--set` overrides. Each error names its line or its option."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, get_args

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from bench.errors import BadInputError, format_unknown_name
from bench.files import PROJECT_DIRECTORY, expand_user_path
from bench.suite.schema import AXES, Suite, get_suite_model
from bench.suite.settings import AugmentationSetting, ModelSetting, Setting, SplitSetting
from bench.suite.yaml_source import (
    MAX_DEPTH,
    Location,
    YamlSource,
    parse_option_value,
    read_yaml_source,
)

# The settings whose short form can set a key other than `name`.
_SHORT_FORM_TYPES: dict[str, type[Setting]] = {
    "split": SplitSetting,
    "model": ModelSetting,
    "teacher": ModelSetting,
    "augmentation": AugmentationSetting,
}


@dataclass(frozen=True)
class SuiteFile:
    suite: Suite
    source: YamlSource
    directory: Path
    # None for a bundled suite, and for a suite that was not read from a file.
    path: Path | None = None

    def resolve_path(self, path: str) -> Path:
        """Resolve `path` against the suite file's directory, expanding `~`."""
        return self.directory / expand_user_path(path)


def list_bundled_suites() -> dict[str, Path]:
    return {path.stem: path for path in sorted(PROJECT_DIRECTORY.glob("suites/*.yaml"))}


def load_suite(name: str | Path, overrides: Sequence[str] = ()) -> SuiteFile:
    """Load the suite `name`, which is a path or the name of a bundled suite.

    `overrides` are `KEY=VALUE` strings. Raises BadInputError if the suite is missing or invalid.
    """
    path = expand_user_path(name)
    if is_bundled := not path.exists() or path.is_dir():
        bundled_suites = list_bundled_suites()
        if str(name) not in bundled_suites:
            raise BadInputError(_format_missing_suite_error(path, bundled_suites))
        path = bundled_suites[str(name)]
    source = read_yaml_source(path, str(name))
    if not isinstance(source.tree, dict):
        raise source.create_error(
            (), "a suite must be a mapping with at least `dataset` and `matrix`"
        )
    if source.tree.get("name") is None:
        source.tree["name"] = path.stem
    file = build_suite_file(source, path.absolute().parent, overrides)
    return file if is_bundled else replace(file, path=path.absolute())


def build_suite_file(
    source: YamlSource, directory: Path, overrides: Sequence[str] = ()
) -> SuiteFile:
    _move_settings_into_matrix(source)
    _apply_overrides(source, overrides)
    _remove_null_settings(source.tree, [])
    try:
        return SuiteFile(get_suite_model().model_validate(source.tree), source, directory)
    except ValidationError as error:
        # A misspelt key also causes a "missing" error. Report the misspelling, which is the cause.
        first_error = min(error.errors(), key=lambda detail: detail["type"] != "extra_forbidden")
        raise source.create_error(
            first_error["loc"], _format_validation_error(first_error)
        ) from error


def split_option(option: str, flag: str) -> tuple[str, str]:
    key, separator, value = option.partition("=")
    if not (separator and key.strip() and value.strip()):
        raise BadInputError(f"{flag} {option}: expected the form KEY=VALUE")
    return key.strip().lower(), value.strip()


def _format_missing_suite_error(path: Path, bundled_suites: dict[str, Path]) -> str:
    if path.is_dir():
        return (
            f"{path}: this is a directory. "
            "`bench init` writes a suite for a directory of audio files."
        )
    return (
        f"{path}: no such file, and "
        f"{format_unknown_name('bundled suite', path.stem, bundled_suites)}"
    )


def _move_settings_into_matrix(source: YamlSource) -> None:
    _remove_null_settings(source.tree, [])
    matrix = source.tree.setdefault("matrix", {})
    if not isinstance(matrix, dict):
        raise source.create_error(["matrix"], "`matrix` must map each axis to its values")
    for axis in AXES:
        if axis in source.tree:
            if axis in matrix:
                raise source.create_error([axis], f"`{axis}` is set here and again in the matrix")
            matrix[axis] = source.tree.pop(axis)
            moved_lines = {
                ("matrix", *location): line
                for location, line in source.lines.items()
                if location[:1] == (axis,)
            }
            source.lines |= moved_lines
        if axis in matrix and not isinstance(matrix[axis], list):
            matrix[axis] = [matrix[axis]]
            for location, line in list(source.lines.items()):
                if location[:2] == ("matrix", axis):
                    source.lines["matrix", axis, 0, *location[2:]] = line


def _remove_null_settings(node: Any, parent_keys: list[str]) -> None:
    """Remove each valid key whose value is None, so that it takes its default.

    An unknown key, or a key of a filter, is kept and then fails validation.
    """
    if isinstance(node, list):
        for item in node:
            _remove_null_settings(item, parent_keys)
    elif isinstance(node, dict):
        for key, value in list(node.items()):
            if value is None and key in _list_valid_keys(parent_keys):
                del node[key]
            else:
                _remove_null_settings(value, [*parent_keys, key])


def _apply_overrides(source: YamlSource, options: Sequence[str]) -> None:
    """Apply the `--set` `options` from the shortest key to the longest, so that none is lost."""
    overrides: dict[tuple[str, ...], tuple[str, Any]] = {}
    for option in options:
        key, raw_value = split_option(option, "--set")
        keys = tuple(part.strip() for part in key.split("."))
        keys = ("matrix", *keys) if keys[0] in AXES else keys
        if len(keys) > MAX_DEPTH:
            raise BadInputError(f"--set {option}: the key has more than {MAX_DEPTH} parts")
        value = parse_option_value(raw_value, f"--set {option}")
        first_option, first_value = overrides.setdefault(keys, (option, value))
        if first_value != value:
            raise BadInputError(
                f"--set {option}: conflicts with --set {first_option}. "
                f"For several values, pass one list: --set '{key}=[A, B]'."
            )
    for keys in sorted(overrides, key=len):
        option, value = overrides[keys]
        for location in _assign_dotted_key(source.tree, list(keys), value, ()):
            source.options[location] = f"--set {option}"


def _assign_dotted_key(
    tree: dict[str, Any], keys: list[str], value: Any, location: Location
) -> Iterator[Location]:
    """Set the path `keys` in `tree` to `value`, and yield each location that is set or created.

    If the path passes through a list, it is set in every item.
    """
    key, *remaining_keys = keys
    if not remaining_keys:
        tree[key] = value
        yield (*location, key)
        return
    if key not in tree:
        yield (*location, key)
    child = tree.get(key) or {}
    if key in ("matrix", "where"):
        # A value of another type is kept, and then fails validation.
        if isinstance(child, dict):
            tree[key] = child
            yield from _assign_dotted_key(child, remaining_keys, value, (*location, key))
        return
    items = child if isinstance(child, list) else [child]
    get_short_form_key = _SHORT_FORM_TYPES.get(key, Setting).get_short_form_key
    tree[key] = [
        item if isinstance(item, dict) else {get_short_form_key(str(item)): item} for item in items
    ]
    for index, item in enumerate(tree[key]):
        yield from _assign_dotted_key(item, remaining_keys, value, (*location, key, index))


def _format_validation_error(error: ErrorDetails) -> str:
    keys = [part for part in error["loc"] if isinstance(part, str) and part.isidentifier()]
    keys = keys or ["suite"]
    subject = keys[-2] if keys[-1] in ("name", "kind", "use") and len(keys) > 1 else keys[-1]
    match error["type"]:
        case "extra_forbidden":
            *parents, key = error["loc"]
            return format_unknown_name(
                "key", key, _list_valid_keys([part for part in parents if isinstance(part, str)])
            )
        case "literal_error":
            choices = re.findall(r"'(\w+)'", error["ctx"]["expected"])
            return format_unknown_name(subject, error["input"], choices)
        case "missing":
            return f"`{'matrix.model' if subject == 'model' else subject}` is required"
        case "value_error":
            return f"{subject}: {error['ctx']['error']}"
        case "model_type" | "dict_type":
            return f"{subject}: expected `key: value` pairs, got {str(error['input'])[:60]}"
    reason = error["msg"].removeprefix("Input ").split(", unable to")[0]
    return f"{subject}: {reason[0].lower()}{reason[1:]}, got {str(error['input'])[:60]}"


def _list_valid_keys(parent_keys: list[str]) -> list[str]:
    """List the keys of the setting at `parent_keys`, or none if it is not a setting with keys."""
    model: type[BaseModel] = get_suite_model()
    for key in parent_keys:
        field = model.model_fields.get(key)
        child_model = next(_find_pydantic_models(field.annotation), None) if field else None
        if child_model is None:
            return []
        model = child_model
    field_names = [field.alias or name for name, field in model.model_fields.items()]
    return field_names if parent_keys else [*field_names, *AXES]


def _find_pydantic_models(annotation: Any) -> Iterator[type[BaseModel]]:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation
    for argument in get_args(annotation):
        yield from _find_pydantic_models(argument)
