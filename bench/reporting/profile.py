"""Convert a model profile to report blocks."""

from collections.abc import Iterator, Mapping
from typing import Any

from bench.reporting.document import Block, Paragraph, ReportTable, create_number_cell


def build_profile_blocks(profile: Mapping[str, Any]) -> Iterator[Block]:
    yield ReportTable(
        ["Layer", "Operator", "Output", "MACs", "Weight bytes"],
        [
            [
                "(front end)" if layer["frontend"] else layer["name"][-50:],
                layer["operator"],
                "×".join(map(str, layer["shape"])),
                "not counted"
                if layer["macs"] is None
                else create_number_cell(layer["macs"], ",.0f"),
                create_number_cell(layer["weight_bytes"], ",.0f"),
            ]
            for layer in profile["layers"]
        ],
    )
    metric_formats = {
        "Params": ("params", ",.0f"),
        "MACs": ("macs", ",.0f"),
        "Front end MMACs": ("frontend_mmacs", ",.2f"),
        "Weight bytes": ("weight_bytes", ",.0f"),
        "File bytes": ("size_bytes", ",.0f"),
        "Peak activation bytes": ("peak_activation_bytes", ",.0f"),
        "Latency, median ms": ("latency_ms", ".3f"),
        "Latency, 95th percentile ms": ("latency_p95_ms", ".3f"),
    }
    yield ReportTable(
        ["Total", profile["precision"]],
        [
            [name, create_number_cell(profile[key], format_spec)]
            for name, (key, format_spec) in metric_formats.items()
            if profile[key] is not None
        ],
    )
    yield Paragraph(
        ", ".join(f"{name} ×{count}" for name, count in profile["operators"].items()), "Operators:"
    )
    if profile["uncounted_operators"]:
        yield Paragraph(", ".join(profile["uncounted_operators"]), "Missing from the MACs:")
    if profile["counted_whole"]:
        yield Paragraph(
            "bench did not export this file, so any front end is included.", "Counted whole:"
        )
    if profile["dcase"] is not None:
        yield Paragraph("met" if profile["dcase"] else "not met", "DCASE limits:")
    if profile["error"]:
        yield Paragraph(profile["error"], "Not timed:")
        return
    yield Paragraph(f"{profile['host']}, threads: {profile['threads']}", "Timed on:")
