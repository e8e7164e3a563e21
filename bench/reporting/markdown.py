"""Render blocks as GitHub Flavored Markdown or as plain text for a terminal."""

import html
import re
from collections.abc import Callable, Iterable

from tabulate import tabulate

from bench.reporting.document import (
    Block,
    BulletList,
    Chart,
    ChartGroup,
    CodeBlock,
    CollapsibleSection,
    Heading,
    Paragraph,
    ReportTable,
    replace_unprintable,
)

_MARKUP_PATTERN = re.compile(r"[\\`*\[\]|~$#]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.")
_BLOCK_MARKER_PATTERN = re.compile(r"^(\d*)([-+=.)])(?=\s|[-=]|$)")


def escape_markdown(text: str) -> str:
    escaped_text = _MARKUP_PATTERN.sub(
        r"\\\g<0>", html.escape(replace_unprintable(text), quote=False)
    )
    # A word joiner (U+2060) after "@" prevents GitHub from treating "@name" as a mention.
    return _BLOCK_MARKER_PATTERN.sub(r"\1\\\2", escaped_text).replace("@", "@&#8288;")


def render_markdown(
    blocks: Iterable[Block], get_image_url: Callable[[Chart], str] = lambda _: ""
) -> str:
    return "\n\n".join(_render_markdown_block(block, get_image_url) for block in blocks) + "\n"


def _render_inline_markdown(item: str | Paragraph) -> str:
    if isinstance(item, str):
        return escape_markdown(item)
    return (f"**{escape_markdown(item.prefix)}** " if item.prefix else "") + escape_markdown(
        item.text
    )


def _render_markdown_block(block: Block, get_image_url: Callable[[Chart], str]) -> str:
    match block:
        case Heading(level, text):
            return f"{'#' * level} {escape_markdown(text)}"
        case Paragraph():
            return _render_inline_markdown(block)
        case BulletList(items):
            return "\n".join(f"- {_render_inline_markdown(item)}" for item in items)
        case CodeBlock(text):
            return "\n".join(f"    {replace_unprintable(line)}" for line in text.split("\n"))
        case ReportTable(headers, rows):
            delimiter_row = [
                "---:" if block.is_numeric(column_index) else "---"
                for column_index in range(len(headers))
            ]
            lines = [[escape_markdown(str(cell)) for cell in line] for line in (headers, *rows)]
            return "\n".join(
                f"| {' | '.join(line)} |" for line in (lines[0], delimiter_row, *lines[1:])
            )
        case ChartGroup(charts):
            return "\n".join(
                f"![{escape_markdown(chart.description)}]({get_image_url(chart)})"
                for chart in charts
            )
        case CollapsibleSection(summary, blocks):
            opening_tags = (
                f"<details><summary>{html.escape(replace_unprintable(summary))}</summary>"
            )
            return f"{opening_tags}\n\n{render_markdown(blocks, get_image_url)}\n</details>"


def render_terminal_text(blocks: Iterable[Block]) -> str:
    """Render `blocks` as plain text, omitting `ChartGroup` blocks."""
    return "\n\n".join(filter(None, map(_render_plain_block, blocks)))


def _render_plain_block(block: Block | str) -> str:
    match block:
        case str(text) | Heading(_, text) | CodeBlock(text):
            return replace_unprintable(text)
        case Paragraph(text, prefix):
            return replace_unprintable(f"{prefix} {text}".strip())
        case BulletList(items):
            return "\n".join(f"- {_render_plain_block(item)}" for item in items)
        case ReportTable():
            return tabulate_report_table(block, "simple")
        case CollapsibleSection(summary, blocks):
            return "\n".join([replace_unprintable(summary), *map(_render_plain_block, blocks)])
    return ""


def tabulate_report_table(table: ReportTable, table_format: str) -> str:
    """Render `table` in `table_format`, one of tabulate's formats."""
    alignments = [
        "right" if table.is_numeric(index) else "left" for index in range(len(table.headers))
    ]
    return tabulate(
        [[replace_unprintable(str(cell)) for cell in row] for row in table.rows],
        [replace_unprintable(header) for header in table.headers],
        tablefmt=table_format,
        colalign=alignments if table.rows else None,
        disable_numparse=True,
    )
