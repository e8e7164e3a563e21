"""Reads a CSV manifest: `path`, `label`, and optionally `fold`, `group`, `start` and `end`."""

import logging
import os
import re
from collections.abc import Callable
from dataclasses import replace
from functools import cache
from pathlib import Path

from bench.data.csv_reader import CsvTable, read_csv_table
from bench.data.dataset import (
    Clip,
    Dataset,
    get_natural_sort_key,
    normalise_text,
)
from bench.data.label_sets import LABEL_SEPARATOR
from bench.data.manifest_columns import (
    get_column_field,
    is_millisecond_column,
    map_fields_to_columns,
)
from bench.data.split_names import map_names_to_folds
from bench.errors import BadInputError
from bench.files import expand_user_path

log = logging.getLogger("bench")
_TIMESTAMP_PATTERN = re.compile(r"(?:(\d+):)?(\d+):([0-5]?\d(?:\.\d*)?)")
_NUMBER_PATTERN = re.compile(r"\+?(\d+\.?\d*|\.\d+)([eE][-+]?\d{1,2})?")
# Written by `bench discover` to help with labelling.
_DISCOVERY_COLUMNS = ("cluster", "similarity", "level_dbfs")


def read_manifest_table(path: Path) -> CsvTable:
    table = read_csv_table(path, ("path", "label"), get_column_field)
    if not table.rows:
        raise BadInputError(f"{path}: the manifest lists no clips")
    return table


def read_manifest(
    path: Path, table: CsvTable, group_column: str | None = None, *, is_multilabel: bool = False
) -> Dataset:
    """Read the clips of `table`. `group_column` replaces the default `group` column.

    If `is_multilabel`, a label may be empty.
    """
    if {"cluster", "similarity"} & {*table.columns}:
        table = _select_labelled_rows(path, table)
    column_by_field = map_fields_to_columns(path, table, group_column)
    resolve_path = create_path_resolver(path.parent)
    clips = []
    label_column = column_by_field["label"]
    for line_number, row in table.rows:
        # In a column with a plural name, such as DCASE's `event_labels`, commas separate labels.
        if label_column.endswith("labels"):
            row[label_column] = row[label_column].replace(",", LABEL_SEPARATOR)
        try:
            if not (row[label_column] or is_multilabel):
                raise ValueError(f"the {label_column} is empty")
            clips.append(_parse_clip(row, column_by_field, table.separator, resolve_path))
        except ValueError as error:
            raise BadInputError(f"{path}:{line_number}: {error}") from error
    fold_origin = ""
    if "fold" in column_by_field:
        fold_origin = f"the manifest's {column_by_field['fold']} column"
        fold_by_name = map_names_to_folds({clip.fold or "" for clip in clips})
        clips = [replace(clip, fold=fold_by_name[clip.fold or ""]) for clip in clips]
    clips = _assign_clip_names(clips, path.parent)
    clips.sort(key=lambda clip: (get_natural_sort_key(str(clip.path)), clip.start))
    return Dataset(
        normalise_text(path.stem),
        tuple(clips),
        fold_origin,
        ignored_inputs=_describe_unused_columns(table, column_by_field),
    )


def _describe_unused_columns(table: CsvTable, column_by_field: dict[str, str]) -> tuple[str, ...]:
    known_columns = {*column_by_field.values()}
    if "cluster" in table.columns:
        known_columns.update(_DISCOVERY_COLUMNS)
    return tuple(
        f'the column "{column}"' if column else "a column without a name"
        for column in (*table.columns, "")
        if column not in known_columns and any(row.get(column) for _, row in table.rows)
    )


def _select_labelled_rows(path: Path, table: CsvTable) -> CsvTable:
    """Drop unlabelled rows, which are allowed in a manifest written by `bench discover`."""
    label_column = map_fields_to_columns(path, table, None)["label"]
    rows = [(line_number, row) for line_number, row in table.rows if row[label_column]]
    if not rows:
        raise BadInputError(f"{path}: no row has a label yet. Fill in the label column.")
    if unlabelled_count := len(table.rows) - len(rows):
        log.info("%s: %d rows have no label and are skipped.", path.name, unlabelled_count)
    return replace(table, rows=rows)


def _parse_clip(
    row: dict[str, str],
    column_by_field: dict[str, str],
    separator: str,
    resolve_path: Callable[[str], Path],
) -> Clip:
    values = {field: row[column] for field, column in column_by_field.items()}
    for field in ("path", "label", "fold", "group"):
        if values.get(field) == "" and field != "label":
            raise ValueError(f"the {column_by_field[field]} is empty")
        if "\0" in values.get(field, ""):
            raise ValueError(f"the {column_by_field[field]} contains a NUL character")
    start, end, duration = (
        parse_seconds(values.get(field, ""), column_by_field.get(field, field), separator)
        for field in ("start", "end", "duration")
    )
    if start is not None and duration is not None:
        end = round(start + duration, 9)
    if end is not None and end <= (start or 0):
        raise ValueError(f"end ({end:g} s) must be greater than start ({start or 0:g} s)")
    return Clip(
        path=resolve_path(values["path"].replace("\\", "/")),
        name="",
        label=normalise_text(values["label"]),
        group=normalise_text(values.get("group", "")) or None,
        fold=values.get("fold"),
        start=start or 0.0,
        end=end,
    )


def parse_seconds(text: str, column: str, separator: str) -> float | None:
    """Parse seconds with a decimal point or comma, or a timestamp such as 1:02:03.5."""
    if not text:
        return None
    if separator == "," and re.fullmatch(r"[1-9]\d{0,2},\d{3}", text):
        raise ValueError(
            f'{column} "{text}" is ambiguous: the comma may be a thousands or a decimal '
            "separator. Use a decimal point."
        )
    number_text = text.replace(",", ".")
    if timestamp_match := _TIMESTAMP_PATTERN.fullmatch(number_text):
        return (
            int(timestamp_match[1] or 0) * 3600
            + int(timestamp_match[2]) * 60
            + float(timestamp_match[3])
        )
    if not _NUMBER_PATTERN.fullmatch(number_text):
        raise ValueError(f'{column} "{text}" is not a time in seconds, such as 12.5')
    return float(number_text) / (1000 if is_millisecond_column(column) else 1)


def create_path_resolver(directory: Path) -> Callable[[str], Path]:
    """Return a resolver that ignores case and Unicode normalisation, like Windows and macOS."""

    @cache
    def index_directory(parent: Path) -> dict[str, list[str]]:
        names_by_key: dict[str, list[str]] = {}
        for name in os.listdir(parent) if os.path.isdir(parent) else []:
            names_by_key.setdefault(normalise_text(name).casefold(), []).append(name)
        return names_by_key

    def resolve_path(path: Path) -> Path:
        if os.path.lexists(path) or path.parent == path:
            return path
        parent = resolve_path(path.parent)
        matching_names = index_directory(parent).get(normalise_text(path.name).casefold(), [])
        return parent / (matching_names[0] if len(matching_names) == 1 else path.name)

    return lambda text: resolve_path(Path(os.path.abspath(directory / expand_user_path(text))))


def _assign_clip_names(clips: list[Clip], directory: Path) -> list[Clip]:
    """Name clips relative to `directory`, or to their common ancestor if any is outside it."""
    files = [str(clip.path) for clip in clips]
    root = os.path.abspath(directory)
    if os.path.commonpath([root, *files]) != root:
        root = os.path.commonpath([os.path.dirname(file) for file in files])

    def format_clip_name(clip: Clip) -> str:
        relative_path = clip.path.relative_to(root).as_posix()
        if clip.end is None and not clip.start:
            return relative_path
        return f"{relative_path}@{clip.start:.10g}-{'' if clip.end is None else f'{clip.end:.10g}'}"

    return [replace(clip, name=format_clip_name(clip)) for clip in clips]
