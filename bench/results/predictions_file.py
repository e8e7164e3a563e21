"""Encoding and decoding of `predictions.csv`, in which each row's lines are contiguous."""

import csv
import io
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import pandas as pd
import xxhash

from bench.results.csv_escaping import escape_formula, unescape_formula
from bench.results.schema import COMMON_PREDICTION_COLUMNS, Row

_CHUNK_BYTES = 1 << 16


def hash_predictions(content: bytes) -> str:
    return xxhash.xxh3_64_hexdigest(_normalise_line_endings(content))


def _normalise_line_endings(content: bytes) -> bytes:
    # Git may have converted the line endings.
    return content.replace(b"\r\n", b"\n") if b"\r" in content else content


def encode_predictions(tables: Sequence[pd.DataFrame]) -> bytes:
    table = pd.concat(tables) if tables else pd.DataFrame(columns=list(COMMON_PREDICTION_COLUMNS))
    table = table[["row", *table.columns.drop("row")]]
    return (
        _map_text_columns(table, escape_formula).to_csv(index=False, lineterminator="\n").encode()
    )


def read_prediction_tables(
    path: Path, expected_digest: str | None, rows: Sequence[Row]
) -> dict[str, pd.DataFrame]:
    """Return the table of each of `rows` by its id. The lines of other rows are not parsed.

    Returns `{}` if `path` is missing or does not match `expected_digest`.
    """
    if not path.is_file():
        return {}
    hasher, chunks, prefixes = xxhash.xxh3_64(), [], tuple(_encode_line_prefix(row) for row in rows)
    for index, chunk in enumerate(_iterate_chunks(path)):
        hasher.update(_normalise_line_endings(chunk))
        if index == 0 or _has_line_with_prefix(chunk, prefixes):
            chunks.append(chunk)
    if hasher.hexdigest() != expected_digest:
        return {}
    content = b"".join(chunks)
    chunks.clear()
    return _decode_predictions(content, rows)


def _decode_predictions(content: bytes, rows: Sequence[Row]) -> dict[str, pd.DataFrame]:
    types_by_row_id = {
        row.id: {**COMMON_PREDICTION_COLUMNS, **row.task_spec.prediction_columns} for row in rows
    }
    column_types = {
        name: kind for types in types_by_row_id.values() for name, kind in types.items()
    }
    table = pd.read_csv(
        io.BytesIO(content),
        usecols=lambda name: name in column_types or name == "row",
        dtype={name: str for name, kind in column_types.items() if kind is str},
        keep_default_na=False,
        # A file with several tasks has the union of their columns.
        na_values={name: [""] for name, kind in column_types.items() if kind is not str},
    )
    if b"'" in content:
        table = _map_text_columns(table, unescape_formula)
    tables = {}
    for row_id, group in table[table["row"].isin(types_by_row_id)].groupby("row"):
        types = types_by_row_id[str(row_id)]
        types = {name: types[name] for name in group.dropna(axis=1, how="all") if name in types}
        tables[str(row_id)] = group[list(types)].astype(types).reset_index(drop=True)
    return tables


def _iterate_chunks(path: Path) -> Iterator[bytes]:
    """Yield the file in chunks that end at a line break outside quotes."""
    with path.open("rb") as file:
        while chunk := file.read(_CHUNK_BYTES) + file.readline():
            lines, quote_count = [chunk], chunk.count(b'"') if b'"' in chunk else 0
            while quote_count % 2 and (line := file.readline()):
                lines.append(line)
                quote_count += line.count(b'"')
            yield b"".join(lines)


def _encode_line_prefix(row: Row) -> bytes:
    line = io.StringIO()
    csv.writer(line, lineterminator="\n").writerow([escape_formula(row.id), ""])
    return line.getvalue()[:-1].encode()


def _has_line_with_prefix(chunk: bytes, prefixes: tuple[bytes, ...]) -> bool:
    if chunk.startswith(prefixes):
        return True
    last_line = chunk[chunk.rfind(b"\n", 0, -1) + 1 :]
    is_single_row = not chunk.startswith(b'"') and last_line.startswith(
        chunk[: chunk.find(b",") + 1]
    )
    return not is_single_row and any(b"\n" + prefix in chunk for prefix in prefixes)


def _map_text_columns(table: pd.DataFrame, transform: Callable[[str], str]) -> pd.DataFrame:
    replacements = {
        column: {
            text: transform(text)
            for text in table[column].unique()
            if isinstance(text, str) and transform(text) != text
        }
        for column in table.select_dtypes(exclude="number")
    }
    return table.replace({column: mapping for column, mapping in replacements.items() if mapping})
