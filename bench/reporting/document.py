"""Format-independent report blocks. All text is unescaped: each renderer escapes it."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

_UNPRINTABLE_PATTERN = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff\ufffe\uffff]")


def replace_unprintable(text: str) -> str:
    """Replace line breaks, control characters and characters invalid in XML with spaces."""
    return _UNPRINTABLE_PATTERN.sub(" ", text)


@dataclass(frozen=True)
class TableCell:
    """A table cell with an optional sort value, link target or audio clip."""

    text: str
    sort_value: float | None = None
    # The `anchor` of the `CollapsibleSection` that a click expands.
    target_anchor: str | None = None
    # The key in `audio_by_key` of the clip that a click plays.
    audio_key: str | None = None

    def __str__(self) -> str:
        return self.text


def create_number_cell(value: float | None, format_spec: str, divisor: float = 1) -> TableCell:
    """Show `value / divisor` and sort by `value`. A `value` of `None` gives an empty cell."""
    return (
        TableCell("") if value is None else TableCell(format(value / divisor, format_spec), value)
    )


def create_percent_cell(value: float | None) -> TableCell:
    return create_number_cell(value, ".1%")


@dataclass(frozen=True)
class ReportTable:
    headers: Sequence[str]
    rows: Sequence[Sequence[str | TableCell]]
    filterable: bool = False

    def is_numeric(self, column_index: int) -> bool:
        cells = (row[column_index] for row in self.rows)
        return any(isinstance(cell, TableCell) and cell.sort_value is not None for cell in cells)


@dataclass(frozen=True)
class Heading:
    level: int
    text: str


@dataclass(frozen=True)
class Paragraph:
    text: str
    # Precedes `text`, in bold where the format supports it.
    prefix: str = ""


@dataclass(frozen=True)
class BulletList:
    items: Sequence[str | Paragraph]


@dataclass(frozen=True)
class CodeBlock:
    text: str


@dataclass(frozen=True)
class Chart:
    """`kind` selects a plot function in `charts`, which is called with `arguments`.

    `arguments` must be JSON-serialisable, because its digest is part of the SVG file's name.
    """

    description: str
    kind: str
    arguments: dict[str, object]


@dataclass(frozen=True)
class ChartGroup:
    charts: Sequence[Chart]


@dataclass(frozen=True)
class CollapsibleSection:
    summary: str
    blocks: Sequence[Block]
    anchor: str | None = None


Block = Heading | Paragraph | BulletList | CodeBlock | ReportTable | ChartGroup | CollapsibleSection
