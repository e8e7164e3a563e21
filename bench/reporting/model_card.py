"""Build the model card for an exported model."""

from collections.abc import Iterator, Mapping
from typing import Any

from bench.metrics.registry import METRICS
from bench.metrics.spec import MetricSpec
from bench.reporting.android_snippets import format_kotlin_snippets
from bench.reporting.detection import build_decoding_cells
from bench.reporting.document import (
    Block,
    BulletList,
    CodeBlock,
    Heading,
    Paragraph,
    ReportTable,
    create_number_cell,
)
from bench.reporting.recommendation import format_export_command
from bench.reporting.tables import build_metric_cells, build_record_table
from bench.results.results import Results
from bench.results.schema import ClassScore, Row


def build_model_card(
    results: Results,
    file_name: str,
    sample_count: int,
    sample_rate: int,
    threshold: float,
    decoding: Mapping[str, Any] | None = None,
) -> Iterator[Block]:
    """Yield the card for `file_name`, whose input is `sample_count` samples at `sample_rate` Hz.

    `results` must hold one row: the cross-validation of the configuration that was exported.
    `decoding` holds the file's settings for each class, if it has them.
    """
    row, provenance = results.rows[0], results.provenance
    dataset = provenance.data[row.data]
    yield Heading(1, file_name)
    yield Paragraph(
        f"A sound classifier ({row.id}). It takes {sample_count / sample_rate:g} s of mono audio "
        f"at {sample_rate} Hz, as {sample_count} float32 samples between -1 and 1, and gives a "
        f"score for each of {len(dataset.classes)} classes. Its default threshold is "
        f"{threshold:g}: treat a window with no score that high as none of the classes."
    )
    if decoding:
        yield Paragraph(
            "Each class is scored on its own, and has its own settings in the table below. The "
            f"default threshold is their median. The hop is {decoding['hop_seconds']:g} s."
            + " Average a class's scores over its smoothing time. An event lasts while they reach "
            "the boundary, across gaps up to the maximum. Keep it if it has the minimum duration "
            "and its peak reaches the threshold." * (row.task_spec.target_type == "events")
        )
    yield Heading(2, "Data")
    yield Paragraph(
        f"Trained on all the clips of {dataset.name}: {dataset.audit.format_overview()}"
    )
    notes = ["The clips are synthetic."] * dataset.synthetic
    notes += ["The file holds a fingerprint of each, from which no audio can be recovered."] * bool(
        row.fingerprint_bytes
    )
    notes += ["The clips are not the official files."] * (dataset.official is False)
    if notes := notes + [finding.summary for finding in dataset.audit.list_findings()]:
        yield BulletList(notes)
    metrics = row.task_spec.metrics
    yield Heading(2, f"Cross-validated {METRICS[row.task_spec.default_metric].label}")
    estimates = ", ".join(
        _format_estimate(row, spec)
        for spec in metrics
        if spec.can_rank and spec.name in row.metrics
    )
    yield Paragraph(
        f"{estimates[0].upper()}{estimates[1:]}. {dataset.rule} "
        "These are the metrics of the same recipe on held-out clips. This file was fitted or "
        "calibrated on every clip, so it has no test of its own."
    )
    class_scores = results.details[row.id].classes
    class_metric_names = [
        spec.name for spec in metrics if spec.per_class and not spec.is_diagnostic
    ]
    yield build_record_table(
        [
            {
                "Score": str(index),
                "Class": label,
                **build_metric_cells(class_scores.get(label, ClassScore()), *class_metric_names),
                **(build_decoding_cells(row, decoding["classes"][label]) if decoding else {}),
            }
            for index, label in enumerate(dataset.classes)
        ]
    )
    yield Heading(2, "Cost")
    costs: Mapping[str, tuple[float | None, str]] = {
        "Params": (row.params, ",.0f"),
        "MMACs": (row.mmacs, ",.1f"),
        "Front end MMACs": (row.frontend_mmacs, ",.1f"),
        "Bytes": (row.size_bytes, ",.0f"),
        "Latency, ms": (row.latency_ms, ".2f"),
    }
    yield ReportTable(list(costs), [[create_number_cell(*cost) for cost in costs.values()]])
    yield Paragraph(f"For one inference. The latency is on one thread of {row.host}.")
    yield Heading(2, "On Android")
    litert_code, mediapipe_code = format_kotlin_snippets(
        file_name=file_name, sample_count=sample_count, sample_rate=sample_rate, threshold=threshold
    )
    yield Paragraph("Put the file in the app's assets. With plain LiteRT:")
    yield CodeBlock(litert_code)
    yield Paragraph("With MediaPipe Tasks, whose current releases send usage metrics to Google:")
    yield CodeBlock(mediapipe_code)
    yield Heading(2, "Licences")
    citation_text = f" Cite: {dataset.citation}." if dataset.citation else ""
    weight_licences = [
        f"Pretrained weights {name}: {weights_record.licence}."
        for name, weights_record in provenance.weights.items()
    ]
    yield BulletList([f"Data: {dataset.licence or 'not stated'}.{citation_text}", *weight_licences])
    yield Paragraph("Made with:")
    yield CodeBlock(format_export_command(results, row))


def _format_estimate(row: Row, metric: MetricSpec) -> str:
    bounds = " to ".join(map(metric.format_value, getattr(row, f"{metric.name}_ci") or ()))
    value_text = f"{metric.label} {metric.format_value(row.metrics[metric.name])}"
    return f"{value_text} (95% interval {bounds})" if bounds else value_text
