"""Writes detected events as CSV, Audacity labels or Raven selection tables."""

import csv
import io
from collections.abc import Iterable, Sequence
from dataclasses import fields
from pathlib import Path
from typing import TextIO

from bench.api.output_paths import create_output_names
from bench.data.annotation_writers import (
    AUDACITY_SUFFIX,
    RAVEN_SUFFIX,
    format_audacity_labels,
    format_raven_table,
)
from bench.data.targets import Event
from bench.deploy.measured_events import TIME_DECIMALS, DetectedEvent, SequenceResult
from bench.errors import BadInputError, format_unknown_name
from bench.files import write_atomically
from bench.results.csv_escaping import escape_formula

CSV_FILE_NAME = "events.csv"
ANNOTATION_SUFFIXES = {"audacity": AUDACITY_SUFFIX, "raven": RAVEN_SUFFIX}
FORMATS = ("csv", *ANNOTATION_SUFFIXES)


class EventWriter:
    """Writes to files in `output_directory`, or if that is None to `stream`, if it is given."""

    def __init__(
        self,
        file_format: str,
        recording_paths: Sequence[Path],
        output_directory: Path | None,
        stream: TextIO | None,
        level_unit: str,
    ) -> None:
        if file_format not in FORMATS:
            raise BadInputError(format_unknown_name("format", file_format, FORMATS))
        self._format, self._level_unit = file_format, level_unit
        self._stream = None if output_directory else stream
        self._csv_path = None
        self._annotation_paths: dict[Path, Path] = {}
        self._csv_texts = list[str]()
        if file_format == "csv":
            self._csv_path = output_directory and output_directory / CSV_FILE_NAME
        elif output_directory:
            self._annotation_paths = {
                path: output_directory / f"{name}{ANNOTATION_SUFFIXES[file_format]}"
                for path, name in create_output_names(recording_paths, output_directory).items()
            }
        elif len(recording_paths) > 1:
            raise BadInputError(
                f"--format {file_format} writes a file for each of the {len(recording_paths)} "
                "recordings. Give their directory with --out."
            )

    @property
    def paths(self) -> list[Path]:
        return [self._csv_path] if self._csv_path else list(self._annotation_paths.values())

    def write_result(self, result: SequenceResult) -> None:
        if self._format == "csv":
            header = [] if self._csv_texts else [[field.name for field in fields(DetectedEvent)]]
            rows = (_format_csv_fields(event.record) for event in result.events)
            self._csv_texts.append(_format_csv([*header, *rows]))
            self._write_stream(self._csv_texts[-1])
            return
        for path, rows_of_file in _split_events_by_file(result).items():
            text = self._format_annotations(rows_of_file, result.sequence.sample_rate)
            self._write_stream(text)
            if self._annotation_paths:
                write_atomically(self._annotation_paths[path], text)

    def finish_files(self) -> None:
        """Write the CSV file, unless no recording was readable."""
        if self._csv_path and self._csv_texts:
            write_atomically(self._csv_path, "".join(self._csv_texts))

    def _write_stream(self, text: str) -> None:
        if self._stream:
            self._stream.write(text)
            self._stream.flush()

    def _format_annotations(self, rows: list[tuple[Event, DetectedEvent]], sample_rate: int) -> str:
        if self._format == "audacity":
            return format_audacity_labels(event for event, _ in rows)
        level_headers = (f"{name} ({self._level_unit})" for name in ("LAeq", "LAFmax", "SEL"))
        return format_raven_table(
            ((event, _format_measurements(record)) for event, record in rows),
            ["Score", "Clock Time", *level_headers, "Rise (dB)"],
            sample_rate,
        )


def _split_events_by_file(result: SequenceResult) -> dict[Path, list[tuple[Event, DetectedEvent]]]:
    """An annotation cannot exceed its file, so an event across files has a piece in each."""
    rows = {
        part.recording.path: list[tuple[Event, DetectedEvent]]() for part in result.sequence.parts
    }
    for event in result.events:
        for part in result.sequence.list_parts(*event.interval):
            onset, offset = (
                round(
                    min(max(time - part.offset_seconds, 0.0), part.duration_seconds), TIME_DECIMALS
                )
                for time in event.interval
            )
            if onset < offset:
                rows[part.recording.path].append(
                    (Event(onset, offset, event.record.label), event.record)
                )
    return rows


def _format_measurements(event: DetectedEvent) -> list[str]:
    levels = event.laeq_db, event.lafmax_db, event.sel_db, event.rise_db
    return [
        f"{event.score:.4f}",
        event.time.isoformat(timespec="seconds") if event.time else "",
        *("" if level is None else f"{level:z.1f}" for level in levels),
    ]


def _format_csv_fields(event: DetectedEvent) -> list[str]:
    return [
        escape_formula(event.file),
        f"{event.start:.3f}",
        f"{event.end:.3f}",
        escape_formula(event.label),
        *_format_measurements(event),
        event.level_unit,
    ]


def _format_csv(rows: Iterable[Sequence[str]]) -> str:
    buffer = io.StringIO()
    csv.writer(buffer, lineterminator="\n").writerows(rows)
    return buffer.getvalue()
