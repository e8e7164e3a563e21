"""Factories of results with specified predictions, for tests of code that reads results."""

import numpy as np
import pandas as pd

from bench.results.aggregation import aggregate_tables
from bench.results.audit_schema import Audit
from bench.results.results import Results
from bench.results.schema import DatasetRecord, Row, RunProvenance


def create_predictions(
    misclassified_indices, clip_count=400, class_names=("train", "rain"), row_id="row"
):
    """Create a table in which the clips at `misclassified_indices` get the next class's label."""
    true = np.arange(clip_count) % len(class_names)
    is_misclassified = np.isin(np.arange(clip_count), list(misclassified_indices))
    predicted = (true + is_misclassified) % len(class_names)
    return pd.DataFrame(
        {
            "row": row_id,
            "seed": 0,
            "fold": "1",
            "clip": [f"{class_names[label]}/{index}.wav" for index, label in enumerate(true)],
            "label": [class_names[label] for label in true],
            "predicted": [class_names[label] for label in predicted],
            "confidence": np.linspace(0.5, 1, clip_count).round(4),
            "recording": np.arange(clip_count),
        }
    )


def create_results(
    fields_by_row_id, clip_count=400, class_names=("train", "rain"), data_digest="d" * 16, **suite
):
    """Create results with one row for each entry of `fields_by_row_id`.

    An entry overrides `Row` fields. Its optional `misclassified` key holds clip indices, and
    its optional `predictions` key holds a table that replaces the generated one.
    """
    rows, details, tables = [], {}, {}
    for row_id, fields in fields_by_row_id.items():
        fields = dict(fields)
        table = create_predictions(
            fields.pop("misclassified", range(40)), clip_count, class_names, row_id
        )
        table = fields.pop("predictions", table).assign(row=row_id)
        row = {"id": row_id, "dataset": "sounds", "split": "folds", "model": row_id}
        row |= {"audio_length": 5, "status": "ok", "data": data_digest, "settings": "s"}
        row |= {"key": row_id, "precision": "float32"}
        row |= {"task": suite.get("task", "classification"), "ranking_metric": suite.get("metric")}
        if fields.get("status", "ok") == "ok":
            row |= {"params": 1000, "mmacs": 10.0, "size_bytes": 5000, "weight_bytes": 4000}
            row |= {"latency_ms": 2.0, "latency_noise_ms": 0.1, "host": "h", "windows_per_clip": 1}
            curves = [{"loss": [2.0, 1.0, 0.5], "accuracy": [0.2, 0.6, 0.9]}]
            result = aggregate_tables(Row(**(row | fields)), [table], fields, curves=curves)
            tables[row_id], details[row_id] = table, result.details
            rows.append(result.row)
        else:
            rows.append(Row(**(row | fields)))
    list_fields = [
        name for name, field in Audit.model_fields.items() if "list" in str(field.annotation)
    ]
    audit = Audit(
        **{name: [] for name in list_fields},
        clips=clip_count,
        classes={label: clip_count // len(class_names) for label in class_names},
        formats={"WAV": clip_count},
        seconds=dict.fromkeys(("min", "median", "max", "total"), 5),
        unreadable={},
        band_hz=(125, 7500),
        out_of_band={},
    )
    dataset_record = DatasetRecord(
        name="sounds",
        fingerprint=data_digest,
        rule="Five folds.",
        comparable=True,
        folds=["1"],
        classes=list(class_names),
        test_clips=clip_count,
        recordings=clip_count,
        majority_accuracy=1 / len(class_names),
        synthetic=False,
        official=None,
        licence="",
        citation="",
        audit=audit,
    )
    provenance = RunProvenance(
        command="bench run mine.yaml",
        versions={},
        machine={},
        data={data_digest: dataset_record},
        weights={},
    )
    return Results({"name": "mine", **suite}, provenance, rows, details, tables)
