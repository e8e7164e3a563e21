"""Reads CSV files, detecting the separator and the header line."""

import csv
import io
import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from pathlib import Path

from bench.data.dataset import check_clip_count, normalise_text
from bench.errors import BadInputError

MAX_CSV_BYTES = 100_000_000
MAX_LINES_ABOVE_HEADER = 50
SEPARATORS = ",;\t|"


@dataclass(frozen=True)
class CsvTable:
    columns: list[str]
    separator: str
    # Each row's line number, and its cells by column.
    rows: list[tuple[int, dict[str, str]]]


def normalise_column_name(text: str) -> str:
    return normalise_text(text).casefold().replace(" ", "_")


def read_csv_table(
    path: Path,
    required_columns: Sequence[str],
    resolve_alias: Callable[[str], str | None] = lambda _: None,
) -> CsvTable:
    """Read a UTF-8 CSV file, with normalised column names.

    The header is the first line that contains `required_columns` when split by one of
    `SEPARATORS`. `resolve_alias` maps another name of a required column to that column, for
    finding the header only. Raises `BadInputError` if the file is unreadable, malformed or too
    large.
    """
    lines = io.StringIO(read_csv_text(path), newline="").readlines()
    header_index, separator, columns = _find_header(path, lines, required_columns, resolve_alias)
    key_columns = [
        column for column in columns if {column, resolve_alias(column)} & {*required_columns}
    ]
    for column in columns:
        if column and columns.count(column) > 1:
            raise BadInputError(f'{path}:{header_index + 1}: the column "{column}" appears twice')
    rows: list[tuple[int, dict[str, str]]] = []
    for line_number, cells in _parse_records(path, lines, header_index + 1, separator):
        if any(cells[len(columns) :]):
            raise BadInputError(
                f"{path}:{line_number}: {len(cells)} values, but the header has "
                f"{len(columns)} columns. "
                f"Enclose a value that contains {separator!r} in double quotes."
            )
        row = dict(zip(columns, itertools.chain(cells, itertools.repeat("")), strict=False))
        # Concatenated files repeat the header line.
        if any(cells) and any(
            normalise_column_name(row[column]) != column for column in key_columns
        ):
            rows.append((line_number, row))
            check_clip_count(len(rows), path)
    return CsvTable([column for column in columns if column], separator, rows)


def read_csv_text(path: Path) -> str:
    try:
        if path.stat().st_size > MAX_CSV_BYTES:
            raise BadInputError(f"{path}: larger than the limit of {MAX_CSV_BYTES:,} bytes")
        return path.read_bytes().decode("utf-8-sig")
    except OSError as error:
        raise BadInputError(f"{path}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise BadInputError(
            f'{path}: the file is not valid UTF-8. Save it as "CSV UTF-8".'
        ) from error


def _parse_records(
    path: Path, lines: list[str], start_index: int, separator: str
) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(lines[start_index:], delimiter=separator, skipinitialspace=True)
    line_number = start_index + 1
    try:
        for cells in reader:
            if "".join(lines[line_number - 1 : start_index + reader.line_num]).count(
                '"'
            ) % 2 and any("\n" in cell or "\r" in cell for cell in cells):
                raise csv.Error("a double quote is never closed")
            yield line_number, [cell.strip() for cell in cells]
            line_number = start_index + reader.line_num + 1
    except csv.Error as error:
        raise BadInputError(f"{path}:{line_number}: {error}") from error


def _find_header(
    path: Path,
    lines: list[str],
    required_columns: Sequence[str],
    resolve_alias: Callable[[str], str | None],
) -> tuple[int, str, list[str]]:
    candidates = [
        (header_index, separator, [normalise_column_name(cell) for cell in cells])
        for header_index, line in enumerate(lines[:MAX_LINES_ABOVE_HEADER])
        for separator in SEPARATORS
        for cells in csv.reader([line[:100_000]], delimiter=separator, skipinitialspace=True)
    ]

    def list_missing_columns(columns: list[str]) -> list[str]:
        present_columns = {*columns, *map(resolve_alias, columns)}
        return [column for column in required_columns if column not in present_columns]

    for candidate in candidates:
        if not list_missing_columns(candidate[2]):
            return candidate
    if not candidates:
        raise BadInputError(f"{path}: the file is empty")
    header_index, _, columns = max(
        candidates,
        key=lambda candidate: (-len(list_missing_columns(candidate[2])), len(candidate[2])),
    )
    missing_column = list_missing_columns(columns)[0]
    close_matches = get_close_matches(missing_column, columns, n=1)
    raise BadInputError(
        f'{path}:{header_index + 1}: no column "{missing_column}". '
        f"The header needs {', '.join(required_columns)}, "
        f"and this line has {', '.join(columns[:12])[:200]}."
        + (f' Rename "{close_matches[0]}"?' if close_matches else "")
    )
