"""Reads annotation files: Audacity labels, Raven selection tables, DCASE lists and manifests."""

import csv
import math
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from bench.data.audio_io import is_audio_filename
from bench.data.csv_reader import (
    MAX_LINES_ABOVE_HEADER,
    SEPARATORS,
    CsvTable,
    normalise_column_name,
    read_csv_table,
    read_csv_text,
)
from bench.data.dataset import normalise_text
from bench.data.manifest import parse_seconds
from bench.data.manifest_columns import get_column_field
from bench.data.targets import Event
from bench.errors import BadInputError, format_unknown_name
from bench.results.csv_escaping import unescape_formula

ANNOTATION_EXTENSIONS = {".txt", ".tsv", ".csv", ".ann"}
_RAVEN_ONSET = "begin_time_(s)"
# Raven's columns that have another name in a manifest.
_FIELD_BY_RAVEN_COLUMN = {
    "begin_file": "path",
    "begin_path": "path",
    "delta_time_(s)": "duration",
    **dict.fromkeys(("annotation", "species", "common_name"), "label"),
}
_OTHER_RAVEN_COLUMNS = {"selection", "view", "channel", "end_file", "end_path"}
_SNIFFED_BYTES = 65_536


@dataclass(frozen=True)
class Annotation:
    """One line of an annotation file."""

    # The file and the line number, for messages.
    source: str
    # None declares a recording without events. A point label has equal times, an event without a
    # label has "", and an offset of infinity is the end of the recording.
    event: Event | None
    # The recording, as the line names it. Empty in a file that describes one recording.
    audio_name: str = ""
    fold: str | None = None
    group: str | None = None


def read_annotations(
    path: Path, label_column: str | None = None, group_column: str = "group"
) -> list[Annotation]:
    """Read `path` in the format that its content shows. An empty file has no annotations.

    `label_column` selects the labels of a table with a header. Raises `BadInputError`, naming the
    line, if a time is malformed or an event ends before it starts.
    """
    lines = _read_lines(path)
    parsers: Iterator[tuple[int, Callable[[str], Annotation]]]
    if onset_column := _find_onset_column(lines):
        table = read_csv_table(path, (onset_column,))
        layout = _TableLayout.infer(path, table, label_column, group_column)
        parsers = ((number, partial(layout.parse_row, row)) for number, row in _select_rows(table))
    else:
        parsers = (
            (number, partial(_parse_cells, cells, separator))
            for number, cells, separator in _split_lines(lines)
        )
    annotations = []
    for line_number, parse in parsers:
        source = f"{path}:{line_number}"
        try:
            annotations.append(parse(source))
        except ValueError as error:
            raise BadInputError(f"{source}: {error}") from error
    return annotations


def is_annotation_file(path: Path) -> bool:
    """Whether `path` has the header of an annotation table, or starts with timed events."""
    try:
        with path.open("rb") as file:
            # A file in another encoding is recognised too, so that reading it reports the encoding.
            text = file.read(_SNIFFED_BYTES).replace(b"\0", b"").decode("ascii", "ignore")
    except OSError:
        return False
    lines = text.splitlines()
    rows = (cells for _, cells, _ in _split_lines(lines) if not _is_bare_recording(cells))
    return bool(_find_onset_column(lines)) or _find_onset_index(next(rows, [])) is not None


def is_manifest(path: Path) -> bool:
    """Whether the annotation file `path` could also be a list of clips that are cut from files."""
    return (_find_onset_column(_read_lines(path)) or "").startswith("start")


def _read_lines(path: Path) -> list[str]:
    return re.split(r"\r\n?|\n", read_csv_text(path))


def _find_onset_column(lines: Sequence[str]) -> str | None:
    for line in lines[:MAX_LINES_ABOVE_HEADER]:
        cells = re.split(f"[{SEPARATORS}]", line)
        names = [normalise_column_name(cell.strip('" ')) for cell in cells]
        if _select_column(names, "end", "offset", "duration") and (
            onset_column := _select_column(names, "start")
        ):
            return onset_column
    return None


def _get_field(column: str) -> str | None:
    return _FIELD_BY_RAVEN_COLUMN.get(column) or get_column_field(column)


def _select_column(columns: Sequence[str], *fields: str) -> str:
    """Return the first column of the first of `fields` that has one, or ""."""
    return next((name for field in fields for name in columns if _get_field(name) == field), "")


def _select_rows(table: CsvTable) -> list[tuple[int, dict[str, str]]]:
    """Raven repeats a selection for each view. Keep one of its rows."""
    if not {"selection", "view"} <= set(table.columns):
        return table.rows
    first_rows: dict[tuple[str, str], tuple[int, dict[str, str]]] = {}
    for line_number, row in table.rows:
        key = row["selection"] or f"line {line_number}", row.get(_RAVEN_ONSET, "")
        _, first_row = first_rows.setdefault(key, (line_number, row))
        first_row.update({name: value for name, value in row.items() if not first_row[name]})
    return list(first_rows.values())


@dataclass(frozen=True)
class _TableLayout:
    """The names of a table's columns. An absent column has the name ""."""

    onset: str
    offset: str
    duration: str
    audio: str
    label: str
    fold: str
    group: str
    separator: str

    @classmethod
    def infer(
        cls, path: Path, table: CsvTable, label_column: str | None, group_column: str
    ) -> _TableLayout:
        group = normalise_column_name(group_column)
        return cls(
            onset=_select_column(table.columns, "start"),
            offset=_select_column(table.columns, "end", "offset"),
            duration=_select_column(table.columns, "duration"),
            audio=_select_column(table.columns, "path"),
            label=_select_label_column(path, table, label_column),
            fold=_select_column(table.columns, "fold"),
            group=_select_column(table.columns, "group") if group == "group" else group,
            separator=table.separator,
        )

    def parse_row(self, row: dict[str, str], source: str) -> Annotation:
        def parse_time(column: str) -> float | None:
            return parse_seconds(row[column], column, self.separator) if column else None

        onset, offset = parse_time(self.onset), parse_time(self.offset)
        label = normalise_text(unescape_formula(row[self.label])) if self.label else ""
        if not self.offset and (duration := parse_time(self.duration)) is not None:
            offset = (onset or 0) + duration
        # In a selection table of several files, the times run on from one file to the next.
        if self.audio and row.get("file_offset_(s)") and onset is not None and offset is not None:
            file_onset = parse_time("file_offset_(s)") or 0
            onset, offset = file_onset, file_onset + offset - onset
        if self.audio and not row[self.audio]:
            raise ValueError(f"the {self.audio} is empty")
        event = None
        if label or onset is not None or offset is not None:
            # Only in a manifest does an empty time mean the start or the end of the file.
            if self.audio != "path" and (onset is None or offset is None):
                raise ValueError(
                    f"an event needs both {self.onset} and {self.offset or self.duration}"
                )
            event = _create_event(onset or 0.0, math.inf if offset is None else offset, label)
        return Annotation(
            source,
            event,
            unescape_formula(row[self.audio]) if self.audio else "",
            normalise_text(row.get(self.fold, "") if self.fold else "") or None,
            normalise_text(row.get(self.group, "") if self.group else "") or None,
        )


def _select_label_column(path: Path, table: CsvTable, requested_column: str | None) -> str:
    if requested_column is not None:
        column = normalise_column_name(requested_column)
        if column not in table.columns and table.rows:
            raise BadInputError(f"{path}: {format_unknown_name('column', column, table.columns)}")
        return column
    filled_columns = [name for name in table.columns if any(row[name] for _, row in table.rows)]
    # Raven's measurements have a unit in parentheses, and its users name the other columns.
    candidates = [name for name in filled_columns if _get_field(name) == "label"] or [
        name
        for name in filled_columns
        if not (_get_field(name) or name in _OTHER_RAVEN_COLUMNS or name.endswith(")"))
    ]
    if len(candidates) > 1:
        raise BadInputError(
            f"{path}: the labels could be in any of the columns {', '.join(candidates)}. "
            "Select one with `dataset: {label_column: NAME}`."
        )
    return candidates[0] if candidates else ""


def _split_lines(lines: Sequence[str]) -> Iterator[tuple[int, list[str], str]]:
    """Yield the line number, cells and separator of each line that holds an annotation."""
    for line_number, line in enumerate(lines, 1):
        # Audacity gives the frequency range of a spectral label on a line that starts with `\`.
        if re.match(r'\s*("?\\"?[\s,;|]|# )', line):
            continue
        if re.match(r"\s*[\d.,:]+ +[\d.,:]+( |$)", line) and not re.match(r"[^ ]+, ", line):
            separator, cells = " ", line.split(maxsplit=2)
        else:
            separator = next((symbol for symbol in "\t;|" if symbol in line), ",")
            [cells] = csv.reader([line[:100_000]], delimiter=separator, skipinitialspace=True)
        if any(cells := [cell.strip() for cell in cells]):
            yield line_number, cells, separator


def _find_onset_index(cells: Sequence[str]) -> int | None:
    """The times come first, after the file name, or after the file name and the scene."""
    is_time = [bool(re.fullmatch(r"[-+]?[\d.,:]*\d\.?([eE][-+]?\d+)?", cell)) for cell in cells]
    indices = (1, 0, 2) if len(cells) > 3 and cells[3] else (0, 1, 2)
    return next((index for index in indices if is_time[index : index + 2] == [True, True]), None)


def _is_bare_recording(cells: Sequence[str]) -> bool:
    """A file name, with at most a scene after it, declares a recording without events."""
    return is_audio_filename(Path(cells[0]).name) and not any(cells[2:])


def _parse_cells(cells: list[str], separator: str, source: str) -> Annotation:
    index = _find_onset_index(cells)
    if index is None:
        if _is_bare_recording(cells):
            return Annotation(source, None, cells[0])
        raise ValueError(
            "expected a start and an end in seconds and then a label, "
            f'got "{separator.join(cells)[:80]}"'
        )
    onset = parse_seconds(cells[index], "start", separator) or 0.0
    offset = parse_seconds(cells[index + 1], "end", separator) or 0.0
    label = normalise_text("".join(cells[index + 2 : index + 3]))
    return Annotation(source, _create_event(onset, offset, label), cells[0] if index else "")


def _create_event(onset: float, offset: float, label: str) -> Event:
    if offset < onset:
        raise ValueError(f"the event ends at {offset:g} s, before its start at {onset:g} s")
    return Event(onset, offset, label)
