"""Convert a dataset audit to blocks for reports and terminal output."""

from collections.abc import Iterator

from bench.reporting.document import (
    Block,
    BulletList,
    CollapsibleSection,
    Paragraph,
    ReportTable,
    create_number_cell,
)
from bench.results.audit_schema import Audit

MAX_FINDING_ITEMS = 50


def build_audit_blocks(audit: Audit) -> Iterator[Block]:
    yield Paragraph(audit.format_overview())
    for header, unit, clip_counts in (
        ("Class", "Events" if audit.annotations else "Clips", audit.classes),
        ("Format", "Recordings" if audit.annotations else "Clips", audit.formats),
    ):
        table = ReportTable(
            [header, unit],
            [[name, create_number_cell(count, ",.0f")] for name, count in clip_counts.items()],
        )
        yield CollapsibleSection(f"{unit} by {header.lower()}", [table])
    findings = audit.list_findings()
    for finding in findings:
        omitted_count = len(finding.items) - MAX_FINDING_ITEMS
        items = finding.items[:MAX_FINDING_ITEMS] + [
            f"and {omitted_count:,} more, listed in the JSON"
        ] * (omitted_count > 0)
        yield CollapsibleSection(finding.summary, [BulletList(items)])
    if not findings:
        yield Paragraph(
            "No unreadable, damaged, silent, clipped, duplicate or leaking clips were found."
        )
