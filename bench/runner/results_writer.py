"""Writes a run's output directory.

New rows are merged with the existing ones, and results are backed up before a row is replaced.
"""

import logging
import time
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path

from filelock import FileLock

from bench.errors import BadInputError
from bench.files import compute_file_digest, write_atomically
from bench.results.directory_layout import back_up_results, get_relative_model_path
from bench.results.results import Results, read_results, write_results
from bench.results.schema import Row, RowResult

log = logging.getLogger("bench")
# The maximum fraction of a run's wall time that is spent on rewriting results and reports.
MAX_WRITE_TIME_FRACTION = 0.05


class ResultsWriter:
    def __init__(
        self,
        output_directory: Path,
        initial_results: Results,
        settings_digests: Mapping[str, str],
        write_reports: Callable[[Results, Path], None],
    ) -> None:
        """`initial_results` holds a pending row for each selected cell.

        `settings_digests` maps the row id of every cell of the suite to its digest, in row order.
        """
        self.output_directory, self.initial_results = output_directory, initial_results
        self.settings_digests, self.write_reports = settings_digests, write_reports
        self.row_results = {row.id: RowResult(row) for row in initial_results.rows}
        # The key that each cell's inputs have now, or None if it is unknown. A previous row with
        # another key is stale. A row with no entry was written by a concurrent run.
        self.current_keys: dict[str, str | None] = {row.id: row.key for row in initial_results.rows}
        self._models_to_copy: dict[Path, Path] = {}
        self._data_digests = {(row.dataset, row.split): row.data for row in initial_results.rows}
        self._is_dirty, self._next_write_time = True, 0.0
        # The digest of the last results.json written, and its content.
        self._last_written: tuple[str, Results] | None = None

    def list_unselected_row_ids(self) -> list[str]:
        """Return the ids of the finished rows in the output directory that this run will keep."""
        if len(self.row_results) == len(self.settings_digests):
            return []
        try:
            rows = read_results(self.output_directory / "results.json", rows_only=True).rows
        except BadInputError:
            return []
        return [
            row.id
            for row in rows
            if row.has_finished and row.id not in self.row_results and self._should_keep_row(row)
        ]

    def update_row(self, row_result: RowResult, model_path: Path | None = None) -> None:
        """Record `row_result`. The next write copies `model_path` into the output directory."""
        row = row_result.row
        if model_path is not None:
            row = row.model_copy(update={"tflite": get_relative_model_path(row)})
            self._models_to_copy[self.output_directory / get_relative_model_path(row)] = model_path
        self.row_results[row.id], self._is_dirty = replace(row_result, row=row), True

    def write_if_due(self) -> None:
        if self._is_dirty and (start_time := time.monotonic()) >= self._next_write_time:
            self.write_outputs()
            self._is_dirty = False
            write_seconds = time.monotonic() - start_time
            self._next_write_time = start_time + write_seconds / MAX_WRITE_TIME_FRACTION

    def write_outputs(self) -> Results:
        """Merge and write under a file lock, because another run may be writing other rows."""
        self.output_directory.mkdir(parents=True, exist_ok=True)
        with FileLock(self.output_directory / ".lock"):
            previous = self._read_previous_results()
            results = self._merge_results(previous)
            if previous is not None:
                self._retire_replaced_rows(previous, results)
            while self._models_to_copy:
                destination, source = self._models_to_copy.popitem()
                if not destination.is_file() or (
                    compute_file_digest(destination) != compute_file_digest(source)
                ):
                    write_atomically(destination, source.read_bytes())
            write_results(results, self.output_directory)
            results_digest = compute_file_digest(self.output_directory / "results.json")
            self._last_written = results_digest, results
            self.write_reports(results, self.output_directory)
        return results

    def _read_previous_results(self) -> Results | None:
        path = self.output_directory / "results.json"
        if not path.exists():
            return None
        if self._last_written and self._last_written[0] == compute_file_digest(path):
            return self._last_written[1]
        try:
            return read_results(path)
        except BadInputError as error:
            self._back_up_previous_results(str(error))
            return None

    def _merge_results(self, previous: Results | None) -> Results:
        row_results, provenance = dict(self.row_results), self.initial_results.provenance
        data, weights = dict(provenance.data), dict(provenance.weights)
        for row in previous.rows if previous else []:
            assert previous is not None
            if self._should_keep_row(row):
                row_results[row.id] = RowResult(
                    self._update_staleness(row),
                    previous.details.get(row.id),
                    previous.predictions.get(row.id),
                )
                data.setdefault(row.data, previous.provenance.data[row.data])
                weights = previous.provenance.weights | weights
        ordered_results = {
            row_id: row_results[row_id] for row_id in self.settings_digests if row_id in row_results
        }
        return Results(
            self.initial_results.suite,
            provenance.model_copy(update={"data": data, "weights": weights}),
            [result.row for result in ordered_results.values()],
            {
                row_id: result.details
                for row_id, result in ordered_results.items()
                if result.details is not None
            },
            {
                row_id: result.predictions
                for row_id, result in ordered_results.items()
                if result.predictions is not None
            },
            self.output_directory,
            cells=self.initial_results.cells,
        )

    def _update_staleness(self, row: Row) -> Row:
        if not row.has_finished or row.id not in self.current_keys:
            return row
        if self.current_keys[row.id] == row.key:
            return row.model_copy(update={"status": "ok", "error": None})
        error = "its code, data or weights have changed since it ran"
        return row.model_copy(update={"status": "stale", "error": error})

    def _should_keep_row(self, row: Row) -> bool:
        """Whether `row` of the previous results is still valid, and not superseded by this run."""
        if row.id in self.row_results:
            new_row = self.row_results[row.id].row
            has_same_inputs = (row.key, row.data, row.settings) == (
                new_row.key,
                new_row.data,
                new_row.settings,
            )
            return has_same_inputs and new_row.status == "pending" and row.has_finished
        has_same_data = self._data_digests.get((row.dataset, row.split), row.data) == row.data
        return has_same_data and self.settings_digests.get(row.id) == row.settings

    def _retire_replaced_rows(self, previous: Results, merged: Results) -> None:
        """Back up `previous` if `merged` drops a completed row, and delete unreferenced models."""
        retained_keys = {(row.key, row.pooling) for row in merged.rows if row.has_finished}
        replaced_rows = [
            row
            for row in previous.rows
            if row.has_finished and (row.key, row.pooling) not in retained_keys
        ]
        if replaced_rows:
            self._back_up_previous_results(
                f"{len(replaced_rows)} earlier rows came from other settings, data or code"
            )
        referenced_models = {row.tflite for row in merged.rows}
        for row in previous.rows:
            if get_relative_model_path(row) not in referenced_models:
                (self.output_directory / get_relative_model_path(row)).unlink(missing_ok=True)

    def _back_up_previous_results(self, reason: str) -> None:
        log.warning("%s. They are backed up in %s", reason, back_up_results(self.output_directory))
