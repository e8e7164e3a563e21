"""Merging of several results into one. Each row keeps the settings of its own suite."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from bench.results.directory_layout import get_relative_model_path
from bench.results.results import Results
from bench.results.schema import Row, RunProvenance, SuiteRecord

type _SourcedRow = tuple[Row, Results]


def merge_results(inputs: Sequence[Results]) -> tuple[Results, dict[str, Path]]:
    """Merge the rows of `inputs`. Inputs that differ only in their cells count as one suite.

    Also returns the source path of each row's exported model, by merged row id. These paths may
    not exist.
    """
    parts = [part for results in inputs for part in results.split_by_suite()]
    suite_keys = _deduplicate(map(_get_suite_key, parts))
    parts_by_suite = [[part for part in parts if _get_suite_key(part) == key] for key in suite_keys]
    rows: dict[str, Row] = {}
    details, predictions, model_paths = {}, {}, {}
    for suite_index, suite_parts in enumerate(parts_by_suite):
        for row, part in _select_latest_rows(suite_parts):
            unique_id, suffix = row.cell_id, 1
            while unique_id in rows:
                suffix += 1
                unique_id = f"{row.cell_id}~{suffix}"
            command = row.command or (part.provenance.command if len(parts) > 1 else None)
            rows[unique_id] = row.model_copy(
                update={"id": unique_id, "command": command, "suite_index": suite_index}
            )
            if part.folder:
                model_paths[unique_id] = part.folder / get_relative_model_path(row)
            if row.id in part.details:
                details[unique_id] = part.details[row.id]
            if row.id in part.predictions:
                predictions[unique_id] = part.predictions[row.id].assign(row=unique_id)
    records = list(map(_merge_suite_records, parts_by_suite))
    merged = Results(
        records[0].suite,
        _merge_provenance(parts),
        list(rows.values()),
        details,
        predictions,
        cells=records[0].cells,
    )
    if len(records) > 1:
        name = " + ".join(_deduplicate(part.name for part in parts))
        merged = replace(merged, suite={"name": name}, cells=[], suites=records)
    return merged, model_paths


def list_suite_reports(results: Results) -> list[Results]:
    """Split `results` by suite, with the row ids that each suite has on its own."""
    if not results.suites:
        return [results]
    return [
        replace(
            restored, rows=[row.model_copy(update={"suite_index": index}) for row in restored.rows]
        )
        for index, part in enumerate(results.split_by_suite())
        for restored in [merge_results([part])[0]]
    ]


def _deduplicate[T](values: Iterable[T]) -> list[T]:
    """Keep the first of equal `values`, which need not be hashable."""
    items = list(values)
    return [value for index, value in enumerate(items) if value not in items[:index]]


def _get_suite_key(part: Results) -> dict[str, Any]:
    return {key: value for key, value in part.suite.items() if key not in ("matrix", "exclude")}


def _select_latest_rows(parts: Sequence[Results]) -> Iterable[_SourcedRow]:
    """Keep the last row of each cell, unless it is pending on the same inputs as the one before."""
    latest_rows: dict[tuple[str, ...], _SourcedRow] = {}
    for part in parts:
        for row in part.rows:
            identity = row.cell_id, row.data, row.settings
            earlier_key = latest_rows[identity][0].key if identity in latest_rows else None
            if (row.status, row.key) != ("pending", earlier_key):
                latest_rows[identity] = row, part
    return latest_rows.values()


def _merge_suite_records(parts: Sequence[Results]) -> SuiteRecord:
    matrices = [part.suite["matrix"] for part in parts if "matrix" in part.suite]
    matrix = {
        axis: _deduplicate(value for matrix in matrices for value in matrix.get(axis, []))
        for matrix in matrices
        for axis in matrix
    }
    return SuiteRecord(
        suite=parts[-1].suite | ({"matrix": matrix} if matrix else {}),
        provenance=_merge_provenance(parts),
        cells=list({cell["id"]: cell for part in parts for cell in part.cells}.values()),
    )


def _merge_provenance(parts: Sequence[Results]) -> RunProvenance:
    sources = [part.provenance for part in parts]
    return sources[-1].model_copy(
        update={
            "command": "\n".join(dict.fromkeys(source.command for source in sources)),
            "data": {key: record for source in sources for key, record in source.data.items()},
            "weights": {key: item for source in sources for key, item in source.weights.items()},
        }
    )
