"""Reads labels from a text file, for a model whose metadata has none."""

from pathlib import Path

from bench.data.csv_reader import MAX_LINES_ABOVE_HEADER, normalise_column_name, read_csv_table
from bench.errors import BadInputError
from bench.litert.metadata import parse_labels


def read_labels(path: Path) -> list[str]:
    """Read one label per line, in the order of the model's output scores.

    A table such as YAMNet's class map is read from its `display_name` column.
    Raises `BadInputError` if `path` is unreadable, empty or not UTF-8.
    """
    try:
        labels = parse_labels(path.read_bytes())
    except OSError as error:
        raise BadInputError(f"{path}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise BadInputError(f"{path}: the file is not UTF-8 text. Save it as UTF-8.") from error
    if any(
        "display_name" in normalise_column_name(line) for line in labels[:MAX_LINES_ABOVE_HEADER]
    ):
        rows = read_csv_table(path, ["display_name"]).rows
        labels = [row["display_name"] for _, row in rows if row["display_name"]]
    if not labels:
        raise BadInputError(f"{path}: the file has no labels. Expected one label per line.")
    return labels
