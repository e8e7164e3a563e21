"""In-memory results, and their serialisation as `results.json` and `predictions.csv`."""

import json
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd
from pydantic import TypeAdapter, ValidationError

from bench.errors import BadInputError, format_unknown_name
from bench.files import write_atomically
from bench.metrics.registry import METRICS
from bench.metrics.spec import MetricSpec
from bench.results.predictions_file import (
    encode_predictions,
    hash_predictions,
    read_prediction_tables,
)
from bench.results.schema import (
    RESULTS_FORMAT_VERSION,
    CellAxes,
    ResultsFile,
    Row,
    RowDetails,
    RunProvenance,
    SuiteRecord,
    list_row_keys,
)
from bench.suite.schema import Budget, Reference, Suite, get_budget_model
from bench.suite.task_registry import DEFAULT_TASK, TASKS

MAX_RESULTS_BYTES = 1_000_000_000


@dataclass(frozen=True)
class Results:
    suite: dict[str, Any]
    provenance: RunProvenance
    rows: list[Row]
    details: dict[str, RowDetails] = field(default_factory=dict)
    # Keyed by row id. A row has no entry if its results were read without predictions.csv.
    predictions: dict[str, pd.DataFrame] = field(default_factory=dict)
    # The results directory. The name is part of the documented API.
    folder: Path | None = None
    # See `ResultsFile` for these fields.
    cells: list[CellAxes] = field(default_factory=list)
    suites: list[SuiteRecord] = field(default_factory=list)
    predictions_digest: str | None = None

    def split_by_suite(self) -> list[Results]:
        """Return the rows of each suite with its own budgets, metric, cells and provenance."""
        return [
            replace(
                self,
                suite=record.suite,
                provenance=record.provenance,
                cells=record.cells,
                suites=[],
                rows=[row for row in self.rows if row.suite_index == index],
            )
            for index, record in enumerate(self.suites)
        ] or [self]

    @property
    def table(self) -> pd.DataFrame:
        """`rows` as a DataFrame, with one column for each key of any task."""
        unset_values = dict.fromkeys(list_row_keys(TASKS.values()))
        return pd.DataFrame([unset_values | row.model_dump() for row in self.rows])

    @property
    def ok(self) -> bool:
        """Whether no row is failed or pending."""
        return all(row.has_finished for row in self.rows)

    @property
    def name(self) -> str:
        return str(self.suite.get("name", "results"))

    @cached_property
    def metric(self) -> MetricSpec:
        """The metric that ranks the rows."""
        task = self.rows[0].task_spec if self.rows else TASKS[DEFAULT_TASK]
        return METRICS[str(self.suite.get("metric", task.default_metric))]

    @property
    def margin(self) -> float:
        return TypeAdapter(float).validate_python(
            self.suite.get("margin", Suite.model_fields["margin"].default)
        )

    @cached_property
    def budgets(self) -> list[Budget]:
        return list(map(get_budget_model().model_validate, self.suite.get("budgets", [])))

    @property
    def references(self) -> list[Reference]:
        return [Reference.model_validate(entry) for entry in self.suite.get("references", [])]


def resolve_results_path(path: Path) -> Path:
    """Return `path / "results.json"` if `path` is a directory, otherwise `path`."""
    return path / "results.json" if path.is_dir() else path


def read_results(path: Path, *, rows_only: bool = False) -> Results:
    """Read the results at `path`, which is a `results.json` file or its directory.

    `rows_only` omits the predictions, and all details but the class scores that budgets name.
    Raises BadInputError if the file is unreadable, too large, invalid or in a newer format.
    """
    path = resolve_results_path(path)
    try:
        if path.stat().st_size > MAX_RESULTS_BYTES:
            raise BadInputError(f"{path}: larger than the limit of {MAX_RESULTS_BYTES:,} bytes")
        content = json.loads(path.read_bytes())
        version = content.get("format") if isinstance(content, dict) else None
        if version != RESULTS_FORMAT_VERSION:
            raise BadInputError(
                f"{path}: written in format {version} by a newer bench. Upgrade to read it."
                if isinstance(version, int) and version > RESULTS_FORMAT_VERSION
                else f"{path}: not a results file of bench: `format` is missing or invalid"
            )
        file = ResultsFile.model_validate(content | {"details": {}} if rows_only else content)
        results = Results(
            file.suite,
            file.provenance,
            file.rows,
            file.details,
            folder=path.parent,
            cells=file.cells,
            suites=file.suites,
            predictions_digest=file.predictions_digest,
        )
        parts = results.split_by_suite()
        if len({row.id for part in parts for row in part.rows}) < len(results.rows):
            raise BadInputError(f"{path}: two rows have the same id, or a row has no suite")
        for part in (results, *parts) if results.suites else parts:
            _validate_results(part, path)
        if rows_only and (
            labels := {
                budget.label.casefold() for part in parts for budget in part.budgets if budget.label
            }
        ):
            results = replace(
                results, details=_select_class_scores(content.get("details", {}), labels)
            )
    except OSError as error:
        raise BadInputError(f"{path}: {error.strerror}") from error
    except ValidationError as error:
        first_error = error.errors()[0]
        location = ".".join(map(str, first_error["loc"]))
        raise BadInputError(
            f"{path}: not valid results: {location}: {first_error['msg']}"
        ) from error
    except (ValueError, RecursionError) as error:
        raise BadInputError(f"{path}: not valid JSON: {error}") from error
    return results if rows_only else replace(results, predictions=read_predictions(results))


def _select_class_scores(stored_details: object, labels: set[str]) -> dict[str, RowDetails]:
    """Validate only the scores of the case-folded `labels`: there can be hundreds of classes."""
    details_by_id = TypeAdapter(dict[str, dict[str, Any]]).validate_python(stored_details)
    scores_adapter = TypeAdapter(dict[str, Any])
    return {
        row_id: RowDetails(
            folds=[],
            classes={
                label: score
                for label, score in scores_adapter.validate_python(details.get("classes")).items()
                if label.casefold() in labels
            },
        )
        for row_id, details in details_by_id.items()
    }


def _validate_results(results: Results, path: Path) -> None:
    if "metric" in results.suite and str(results.suite["metric"]) not in METRICS:
        raise BadInputError(
            f"{path}: {format_unknown_name('metric', results.suite['metric'], METRICS)}"
        )
    # Each of these properties raises ValidationError if its suite key is invalid.
    _ = results.margin, results.budgets, results.references
    for row in results.rows:
        if row.data not in results.provenance.data:
            raise BadInputError(
                f'{path}: the row {row.id} has `data` "{row.data}", '
                "which is not in `provenance.data`"
            )
        cost_keys = ("params", "mmacs", "size_bytes", "windows_per_clip")
        required_keys = (row.task_spec.default_metric, *cost_keys * (not row.task_spec.is_study))
        if row.status == "ok" and (
            missing_keys := [key for key in required_keys if getattr(row, key) is None]
        ):
            raise BadInputError(f"{path}: the row {row.id} is ok but has no {missing_keys[0]}")


def read_predictions(
    results: Results, row_ids: Collection[str] | None = None
) -> dict[str, pd.DataFrame]:
    """Return prediction tables by row id, reading those of `row_ids` (default all) if necessary.

    Returns `{}` if `predictions.csv` is missing or belongs to other results.
    """
    if results.predictions or results.folder is None:
        return results.predictions
    rows = [row for row in results.rows if row_ids is None or row.id in row_ids]
    return read_prediction_tables(
        results.folder / "predictions.csv", results.predictions_digest, rows
    )


def write_results(results: Results, output_directory: Path) -> None:
    predictions_csv = encode_predictions(
        [results.predictions[row.id] for row in results.rows if row.id in results.predictions]
    )
    file = ResultsFile(
        suite=results.suite,
        provenance=results.provenance,
        cells=results.cells,
        suites=results.suites,
        rows=results.rows,
        details=results.details,
        predictions_digest=hash_predictions(predictions_csv),
    )
    write_atomically(output_directory / "predictions.csv", predictions_csv)
    write_atomically(output_directory / "results.json", file.model_dump_json(indent=1) + "\n")
