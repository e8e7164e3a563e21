"""Parsing of YAML into a tree of strings, with the line number of each node.

Every scalar stays a string, so labels such as `001` and `no` are preserved. The schema converts
strings to numbers in numeric fields. The exception is a key set to `null` or `~`, which is None.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from bench.errors import BadInputError

MAX_SUITE_BYTES = 256_000
MAX_DEPTH = 20
MAX_VALUES = 50_000
MAX_EXPANDED_CHARACTERS = 5_000_000
# Top-level lists that have no value when all their items are commented out.
_OPTIONAL_SECTIONS = ("budgets", "exclude", "references")
_NULL_TAG = "tag:yaml.org,2002:null"

Location = tuple[str | int, ...]


@dataclass
class YamlSource:
    name: str
    tree: Any = None
    lines: dict[Location, int] = field(default_factory=dict)
    # The command-line option that set each overridden location.
    options: dict[Location, str] = field(default_factory=dict)

    def create_error(self, location: Sequence[str | int], message: str) -> BadInputError:
        """Create an error that names the option or line of the longest known `location` prefix."""
        prefixes = [tuple(location[:length]) for length in range(len(location), 0, -1)]
        option = next((self.options[prefix] for prefix in prefixes if prefix in self.options), None)
        line = next((self.lines[prefix] for prefix in prefixes if prefix in self.lines), 1)
        return BadInputError(f"{option or f'{self.name}:{line}'}: {message}")


def read_yaml_source(path: Path, name: str) -> YamlSource:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_SUITE_BYTES + 1)
    except OSError as error:
        raise BadInputError(f"{name}: {error.strerror}") from error
    return parse_yaml_source(content, name)


def parse_yaml_source(content: bytes, name: str) -> YamlSource:
    source = YamlSource(name)
    if (root := _compose_document(content, name)) is not None:
        source.tree = _TreeBuilder(source).build_node(root, (), 0)
    return source


def parse_option_value(text: str, name: str) -> Any:
    """Parse the YAML value of the command-line option `name`. `null` and `~` give None."""
    root = _compose_document(text.encode(errors="surrogateescape"), name)
    if root is None or "#" in text[root.end_mark.index :]:
        raise BadInputError(f"{name}: # starts a YAML comment. Put the value in single quotes.")
    if _is_explicit_null(root):
        return None
    return _TreeBuilder(YamlSource(name), has_lines=False).build_node(root, ("value",), 0)


def _compose_document(content: bytes, name: str) -> yaml.Node | None:
    if len(content) > MAX_SUITE_BYTES:
        raise BadInputError(f"{name}: a suite file may contain at most {MAX_SUITE_BYTES:,} bytes")
    try:
        _check_depth(yaml.parse(content, yaml.SafeLoader), name)
        root: yaml.Node | None = yaml.compose(content, yaml.SafeLoader)
    except yaml.MarkedYAMLError as error:
        raise BadInputError(_format_syntax_error(error, name, content)) from error
    except yaml.YAMLError as error:
        raise BadInputError(f"{name}: this is not UTF-8 text. Save it as UTF-8.") from error
    return root


def _format_syntax_error(error: yaml.MarkedYAMLError, name: str, content: bytes) -> str:
    mark = error.problem_mark or error.context_mark
    reason = " ".join(filter(None, [error.context, error.problem]))
    if "'\\t'" in reason:
        reason += ". Use spaces, not tabs"
    elif "escape" in reason:
        reason += ". Write paths with / or without double quotes"
    elif "\N{NO-BREAK SPACE}".encode() in content:
        reason += ". The file contains no-break spaces: replace them with ASCII spaces"
    return f"{name}:{mark.line + 1 if mark else 1}: not valid YAML: {reason}"


def _check_depth(events: Iterator[Any], name: str) -> None:
    """Check the depth on `events`, because composing a deep document would overflow the stack."""
    depth = 0
    for event in events:
        depth += isinstance(event, yaml.CollectionStartEvent)
        depth -= isinstance(event, yaml.CollectionEndEvent)
        if depth > MAX_DEPTH:
            line = event.start_mark.line + 1
            raise BadInputError(f"{name}:{line}: nested more than {MAX_DEPTH} levels deep")


class _TreeBuilder:
    def __init__(self, source: YamlSource, *, has_lines: bool = True) -> None:
        self.source = source
        self.has_lines = has_lines
        self.value_count = 0
        self.character_count = 0

    def create_error(self, node: yaml.Node, message: str) -> BadInputError:
        line_suffix = f":{node.start_mark.line + 1}" if self.has_lines else ""
        return BadInputError(f"{self.source.name}{line_suffix}: {message}")

    def build_node(self, node: yaml.Node, location: Location, depth: int) -> Any:
        self.value_count += 1
        if self.value_count > MAX_VALUES:
            raise self.create_error(
                node, f"more than {MAX_VALUES:,} values once aliases are expanded"
            )
        if depth > MAX_DEPTH:
            raise self.create_error(node, f"aliases nest more than {MAX_DEPTH} levels deep")
        if not node.tag.startswith("tag:yaml.org,2002:") or ":python/" in node.tag:
            raise self.create_error(node, f"YAML tags such as {node.tag} are not allowed")
        self.source.lines.setdefault(location, node.start_mark.line + 1)
        if isinstance(node, yaml.SequenceNode):
            return [
                self.build_node(child, (*location, index), depth + 1)
                for index, child in enumerate(node.value)
            ]
        if isinstance(node, yaml.MappingNode):
            return self.build_mapping(node, location, depth)
        return self.build_scalar(node)

    def build_scalar(self, node: yaml.Node) -> str:
        text: str = node.value
        self.character_count += len(text)
        if self.character_count > MAX_EXPANDED_CHARACTERS:
            raise self.create_error(
                node, f"more than {MAX_EXPANDED_CHARACTERS:,} characters once aliases are expanded"
            )
        if "\0" in text:
            raise self.create_error(
                node, "the value contains a NUL character. Write paths with / or in single quotes."
            )
        return text.strip()

    def build_mapping(
        self, node: yaml.MappingNode, location: Location, depth: int
    ) -> dict[str, Any]:
        merged_entries: dict[str, Any] = {}
        explicit_entries: dict[str, Any] = {}
        key_lines: dict[str, int] = {}
        for key_node, value in node.value:
            if not isinstance(key_node, yaml.ScalarNode):
                raise self.create_error(key_node, "a mapping key must be a scalar")
            key = self.build_scalar(key_node).lower()
            if key in key_lines:
                raise self.create_error(
                    key_node, f'duplicate key "{key}" (first on line {key_lines[key]})'
                )
            key_lines[key] = self.source.lines[*location, key] = key_node.start_mark.line + 1
            if key == "<<":
                for part in value.value if isinstance(value, yaml.SequenceNode) else [value]:
                    if not isinstance(part, yaml.MappingNode):
                        raise self.create_error(key_node, "only mappings can be merged with <<")
                    merged_entries = self.build_node(part, location, depth + 1) | merged_entries
            elif value.tag == _NULL_TAG and not value.value:
                if location or key not in _OPTIONAL_SECTIONS:
                    message = _format_missing_value_error(key, bool(node.flow_style))
                    raise self.create_error(key_node, message)
                explicit_entries[key] = []
            else:
                child = self.build_node(value, (*location, key), depth + 1)
                explicit_entries[key] = None if _is_explicit_null(value) else child
        return merged_entries | explicit_entries


def _is_explicit_null(node: yaml.Node) -> bool:
    return node.tag == _NULL_TAG and node.value in ("~", "null", "Null", "NULL")


def _format_missing_value_error(key: str, is_flow_mapping: bool) -> str:
    if ":" in key:
        hint = "Put a space after the colon."
    elif is_flow_mapping and key[:1].isdigit():
        hint = (
            "Inside { } a comma ends a value. Write a number with a decimal point and no "
            "thousands separator, and a list in [ ]."
        )
    elif is_flow_mapping:
        hint = "Inside { } a comma ends a value. Write a list in [ ], and quote text with a comma."
    else:
        hint = "Set a value, or remove the key to use its default."
    return f'the key "{key[:60]}" has no value. {hint}'
