"""Maps a manifest's columns to the fields of a clip, accepting their usual names."""

import re
from pathlib import Path

from bench.data.csv_reader import CsvTable
from bench.data.split_names import get_split_role
from bench.errors import BadInputError

_TIME_SUFFIX = "(time)?(in)?(s|secs?|seconds|ms|msec|milliseconds)?"
# Each pattern matches a column name without its spaces and punctuation.
_PATTERN_BY_FIELD = {
    "path": "(audio|wav|relative)?(file)?(path)?|(audio|wav)?filename|fname",
    "label": "(class|event)?labels?|class|(class|label)name|category",
    "fold": "(k|cv)?folds?|fold(id|number)|(data)?split|splits|set|subset|partition",
    "group": "groups?|group(id|name)",
    "start": f"(segment|clip|t|time)?(start|begin|onset){_TIME_SUFFIX}",
    "end": f"(segment|clip|t|time)?(end|stop){_TIME_SUFFIX}",
    "offset": f"offset{_TIME_SUFFIX}",
    "duration": f"duration{_TIME_SUFFIX}",
}
# These have other meanings too, so they are the fold only if every value names a split.
_GENERIC_FOLD_COLUMNS = ("set", "subset", "partition")


def get_column_field(column: str) -> str | None:
    """Return the field that the normalised name `column` denotes, if any."""
    if compact_name := re.sub(r"[\W_]+", "", column):
        for field, pattern in _PATTERN_BY_FIELD.items():
            if re.fullmatch(pattern, compact_name):
                return field
    return None


def is_millisecond_column(column: str) -> bool:
    return bool(re.search(r"(ms|msec|milliseconds)\W*$", column))


def map_fields_to_columns(path: Path, table: CsvTable, group_column: str | None) -> dict[str, str]:
    """Return the column of each field that `table` has. `group_column` overrides the group's.

    An optional column that is empty in every row is treated as absent. A column with the field's
    own name takes precedence. Raises `BadInputError` if other columns compete for one field.
    """
    candidates: dict[str, list[str]] = {}
    for column in table.columns:
        field = get_column_field(column)
        values = {row[column] for _, row in table.rows} - {""} if field else set()
        if column in _GENERIC_FOLD_COLUMNS and not all(map(get_split_role, values)):
            continue
        # A `split` column with one value describes the whole manifest, and divides nothing.
        if field == "fold" and column != field and len(values) == 1:
            continue
        if field and (values or field in ("path", "label")):
            candidates.setdefault(field, []).append(column)
    if group_column is not None:
        candidates["group"] = [group_column]
    # `offset` is the end after an `onset`, as in DCASE, and the start before an end or a duration.
    if offset_columns := candidates.pop("offset", None):
        if any("onset" in column for column in candidates.get("start", ())):
            candidates.setdefault("end", offset_columns)
        elif candidates.keys() & {"end", "duration"}:
            candidates.setdefault("start", offset_columns)
    # Without a start, a duration describes the whole file.
    if "end" in candidates or "start" not in candidates:
        candidates.pop("duration", None)
    for field, columns in candidates.items():
        if len(columns) > 1 and field not in columns:
            raise BadInputError(
                f'{path}: the columns "{columns[0]}" and "{columns[1]}" could both be the {field}. '
                f'Rename one of them to "{field}".'
            )
    return {
        field: field if field in columns else columns[0] for field, columns in candidates.items()
    }
