"""Maps a model's labels to a dataset's classes. Names match in any letter case."""

import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from difflib import get_close_matches
from pathlib import Path

from bench.data.csv_reader import read_csv_table
from bench.data.dataset import format_indented_list, normalise_text
from bench.errors import BadInputError
from bench.suite.yaml_source import read_yaml_source

BUNDLED_DIRECTORY = Path(__file__).with_name("label_maps")
MAX_LISTED_NAMES = 20
_COLUMN_ALIASES = {
    **dict.fromkeys(("label", "labels", "model_label", "display_name", "from", "source"), "label"),
    **dict.fromkeys(("class", "dataset_class", "category", "to", "target"), "class"),
}
_MIN_MISSPELLING_SIMILARITY = 0.75


def get_name_key(name: str) -> str:
    return normalise_text(unicodedata.normalize("NFKC", name)).casefold()


def suggest_names(name: str, choices: Sequence[str]) -> str:
    """Return a sentence with the nearest of `choices` to `name`, or else with the first ones."""
    by_key, key = {get_name_key(choice): choice for choice in choices}, get_name_key(name)
    key = key.replace("_", " ")
    keys = [*get_close_matches(key, by_key, cutoff=0.7), *(item for item in by_key if key in item)]
    keys += [word for word in key.split() if word in by_key]
    if near_names := [f'"{by_key[item]}"' for item in dict.fromkeys(keys)][:3]:
        return f"Did you mean {' or '.join(near_names)}?"
    return f"Choose from: {'; '.join(choices[:8])}{'; ...' if len(choices) > 8 else '.'}"


@dataclass(frozen=True)
class LabelMapEntry:
    label: str
    class_name: str
    # The file and line.
    source: str


@dataclass(frozen=True)
class LabelMap:
    entries: tuple[LabelMapEntry, ...] = ()
    # Whether the entries were written as `a: b`, in which either side may be the label.
    is_reversible: bool = False
    is_bundled: bool = False

    @classmethod
    def from_mapping(cls, mapping: Mapping[str, object], sources: Mapping[str, str]) -> LabelMap:
        """`mapping` has a label or a list of labels for each class, and `sources` its location."""
        entries = []
        for class_name, value in mapping.items():
            for label in value if isinstance(value, list) else [value]:
                if not isinstance(label, str):
                    raise BadInputError(
                        f"{sources[class_name]}: expected a list of the model's labels for the "
                        f'class "{class_name}", such as `train: [Train, Rail transport]`'
                    )
                entries.append(LabelMapEntry(label, class_name, sources[class_name]))
        return cls(tuple(entries), not any(isinstance(value, list) for value in mapping.values()))

    def assign_classes(self, labels: Sequence[str], class_names: Sequence[str]) -> list[int]:
        """Return the index in `class_names` for each of `labels`, or -1 if it has no class.

        A class that the map omits gets the label of its own name. Entries for other classes are
        ignored. Raises `BadInputError` for an unknown label, a label with two classes, or a
        misspelt class.
        """
        label_keys = set(map(get_name_key, labels))
        class_indices = {get_name_key(name): index for index, name in enumerate(class_names)}
        entries = self._orient_entries(label_keys, set(class_indices))
        mapped_keys = {get_name_key(entry.class_name) for entry in entries}
        omitted_keys = [key for key in class_indices if key not in mapped_keys]
        entry_by_label: dict[str, LabelMapEntry] = {}
        for entry in entries:
            label_key, class_key = get_name_key(entry.label), get_name_key(entry.class_name)
            if label_key not in label_keys:
                raise BadInputError(
                    f'{entry.source}: the model has no label "{entry.label}". '
                    + suggest_names(entry.label, labels)
                )
            if class_key not in class_indices:
                # A label's name, such as `train` beside the class `rain`, is no misspelling.
                if class_key not in label_keys and not self.is_bundled:
                    _reject_misspelt_class(entry, class_names)
                continue
            first_entry = entry_by_label.setdefault(label_key, entry)
            if get_name_key(first_entry.class_name) != class_key:
                raise BadInputError(
                    f'{entry.source}: the label "{entry.label}" maps to both '
                    f'"{first_entry.class_name}" and "{entry.class_name}". Keep one.'
                )
        class_keys = {key: key for key in omitted_keys} | {
            key: get_name_key(entry.class_name) for key, entry in entry_by_label.items()
        }
        return [class_indices.get(class_keys.get(get_name_key(name), ""), -1) for name in labels]

    def _orient_entries(
        self, label_keys: set[str], class_keys: set[str]
    ) -> Sequence[LabelMapEntry]:
        def count_known_names(entries: Iterable[LabelMapEntry]) -> int:
            return sum(
                (get_name_key(entry.label) in label_keys)
                + (get_name_key(entry.class_name) in class_keys)
                for entry in entries
            )

        if not self.is_reversible:
            return self.entries
        swapped = tuple(LabelMapEntry(e.class_name, e.label, e.source) for e in self.entries)
        return max(self.entries, swapped, key=count_known_names)


def _reject_misspelt_class(entry: LabelMapEntry, class_names: Sequence[str]) -> None:
    by_key = {get_name_key(name): name for name in class_names}
    key = get_name_key(entry.class_name)
    for match in get_close_matches(key, by_key, 1, _MIN_MISSPELLING_SIMILARITY):
        raise BadInputError(
            f'{entry.source}: the dataset has no class "{entry.class_name}". '
            f'Did you mean "{by_key[match]}"?'
        )


def describe_unmapped_classes(class_names: Sequence[str], labels: Sequence[str]) -> str:
    lines = [f"{name}: {suggest_names(name, labels)}" for name in class_names[:MAX_LISTED_NAMES]]
    return format_indented_list(lines + ["..."] * (len(class_names) > MAX_LISTED_NAMES))


def list_bundled_maps() -> dict[str, Path]:
    return {path.stem: path for path in sorted(BUNDLED_DIRECTORY.glob("*.yaml"))}


def read_label_map(path: Path) -> LabelMap:
    """Read a YAML or JSON mapping, or a table with the columns `label` and `class`.

    If `path` does not exist, its name may be that of a bundled map. Raises `BadInputError`.
    """
    bundled_maps, name = list_bundled_maps(), str(path)
    if not path.exists():
        if path.name.lower() not in bundled_maps:
            raise BadInputError(
                f"{path}: no such file. The bundled label maps are {', '.join(bundled_maps)}."
            )
        path, name = bundled_maps[path.name.lower()], path.name
    if path.suffix.lower() not in (".yaml", ".yml", ".json"):
        return _read_table(path)
    source = read_yaml_source(path, name)
    if not isinstance(source.tree, dict):
        raise source.create_error((), "a label map must have lines such as `train: [Train, Tram]`")
    sources = {key: f"{name}:{source.lines.get((key,), 1)}" for key in source.tree}
    label_map = LabelMap.from_mapping(source.tree, sources)
    return replace(label_map, is_bundled=path.parent == BUNDLED_DIRECTORY)


def _read_table(path: Path) -> LabelMap:
    """A label whose class is empty is not mapped."""
    table = read_csv_table(path, ["label", "class"], _COLUMN_ALIASES.get)
    label_column, class_column = (
        next(
            c
            for c in (field, *table.columns)
            if c in table.columns and _COLUMN_ALIASES.get(c) == field
        )
        for field in ("label", "class")
    )
    return LabelMap(
        tuple(
            LabelMapEntry(row[label_column], row[class_column], f"{path}:{line_number}")
            for line_number, row in table.rows
            if row[class_column]
        )
    )
