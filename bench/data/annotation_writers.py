"""Formats the events of one recording as an Audacity label track or a Raven selection table."""

from collections.abc import Iterable, Sequence

from bench.data.dataset import normalise_text
from bench.data.targets import Event

AUDACITY_SUFFIX = ".txt"
RAVEN_SUFFIX = ".Table.1.selections.txt"
_RAVEN_HEADERS = (
    *("Selection", "View", "Channel", "Begin Time (s)", "End Time (s)"),
    *("Low Freq (Hz)", "High Freq (Hz)", "Annotation"),
)


def format_audacity_labels(events: Iterable[Event]) -> str:
    return _format_rows([*_format_times(event), event.label] for event in events)


def format_raven_table(
    rows: Iterable[tuple[Event, Sequence[str]]], extra_headers: Sequence[str], sample_rate: int
) -> str:
    """Each of `rows` has an event, and a value for each of `extra_headers`."""
    band = "0.0", f"{sample_rate / 2:.1f}"
    lines = [
        [str(number), "Spectrogram 1", "1", *_format_times(event), *band, event.label, *values]
        for number, (event, values) in enumerate(rows, 1)
    ]
    return _format_rows([[*_RAVEN_HEADERS, *extra_headers], *lines])


def _format_times(event: Event) -> tuple[str, str]:
    return f"{event.onset_seconds:.6f}", f"{event.offset_seconds:.6f}"


def _format_rows(rows: Iterable[Sequence[str]]) -> str:
    return "".join("\t".join(map(_format_value, row)) + "\n" for row in rows)


def _format_value(value: str) -> str:
    """Neither program has quoting, so a tab or a line break becomes a space.

    Only a value that starts with a quote is quoted, since a table reader would remove that one.
    """
    text = normalise_text(value)
    return '"' + text.replace('"', '""') + '"' if text.startswith('"') else text
