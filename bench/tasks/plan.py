"""A plan holds one cell's jobs, and builds the cell's result row from their outputs."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Protocol

import pandas as pd

from bench.data.index_groups import Indices
from bench.data.splits import Fold
from bench.files import compute_json_digest
from bench.planning.model_backend import ModelBackend, ModelJobs
from bench.planning.planner import Planner
from bench.planning.prepared_dataset import PreparedDataset
from bench.results.aggregation import aggregate_tables
from bench.results.schema import Row, RowResult
from bench.stages.job import HashedFile, Job
from bench.suite.matrix import Cell
from bench.suite.schema import AXES, Suite
from bench.suite.settings import Setting


class JobOutputs(Protocol):
    def get_directory(self, job: Job) -> Path: ...

    def get_duration_seconds(self, job: Job) -> float: ...


@dataclass(frozen=True)
class Plan:
    cell: Cell
    data: PreparedDataset
    window_seconds: float

    @property
    def jobs(self) -> list[Job]:
        """The jobs whose outputs `build_row_result` reads."""
        raise NotImplementedError

    @property
    def training_jobs(self) -> list[Job]:
        """The jobs that each justify a dedicated worker."""
        return [job for job in self.jobs if job.is_training] or self.jobs

    @property
    def model(self) -> Job | HashedFile | None:
        """The row's `.tflite` file or the job that writes it, or None if it has none."""
        return None

    def build_row_result(self, pending_row: Row, outputs: JobOutputs) -> RowResult:
        raise NotImplementedError

    def create_export_jobs(self, planner: Planner, model: ModelBackend, fold: Fold) -> ModelJobs:
        """Create the jobs that train the cell's `model` on `fold.train`, for `bench export`."""
        return model.create_model_jobs(
            planner, cell=self.cell, data=self.data, fold=fold, seed=planner.suite.seeds[0]
        )

    def read_export(self, path: Path, row_result: RowResult) -> bytes:
        """Return the exported file at `path`, with any of `row_result` that it should carry."""
        return path.read_bytes()

    @cached_property
    def key(self) -> str:
        return compute_json_digest([job.key for job in self.jobs])[:16]

    def create_pending_row(self, suite: Suite) -> Row:
        axes: dict[str, Any] = self.cell.axes | {"audio_length": self.window_seconds}
        hashes: dict[str, Any] = {"data": self.data.record.fingerprint, "key": self.key}
        settings_digest = compute_settings_digest(self.cell, suite)
        return Row(
            **axes,
            **hashes,
            task=suite.task,
            ranking_metric=suite.metric,
            status="pending",
            settings=settings_digest,
            trained_test_clips=self.data.record.trained_test_clips.get(self.cell.model.label),
        )

    def build_prediction_table(
        self,
        seed: int,
        fold_name: str,
        clip_indices: Indices,
        predictions: Sequence[Sequence[Any]],
        labels: Sequence[str] | None = None,
    ) -> pd.DataFrame:
        """Tabulate one `(label_index, confidence)` prediction for each of `clip_indices`.

        `label_index` indexes `labels`, which defaults to the dataset's classes.
        """
        clips = [self.data.dataset.clips[index] for index in clip_indices]
        label_names = labels or self.data.dataset.classes
        return pd.DataFrame(
            {
                "row": self.cell.id,
                "seed": seed,
                "fold": fold_name,
                "clip": [clip.name for clip in clips],
                "label": [clip.label for clip in clips],
                "predicted": [label_names[label_index] for label_index, _ in predictions],
                "confidence": [confidence for _, confidence in predictions],
                "recording": self.data.split.recording_ids[clip_indices],
            }
        )

    def aggregate_predictions(
        self,
        pending_row: Row,
        tables: list[pd.DataFrame],
        task_metrics: dict[str, Any],
        **detail_fields: Any,
    ) -> RowResult:
        """Build the row's result from `tables`, one prediction table for each seed and fold.

        `task_metrics` are additional row keys, and `detail_fields` are `RowDetails` fields.
        """
        if pending_row.task_spec.target_type == "class":
            task_metrics = {"majority_accuracy": self.data.record.majority_accuracy} | task_metrics
        return aggregate_tables(pending_row, tables, task_metrics, **detail_fields)


def read_job_json(outputs: JobOutputs, job: Job, file_name: str) -> Any:
    return json.loads((outputs.get_directory(job) / file_name).read_bytes())


def sum_training_seconds(outputs: JobOutputs, jobs: Iterable[Job]) -> float:
    return round(sum(map(outputs.get_duration_seconds, jobs)), 1)


def compute_settings_digest(cell: Cell, suite: Suite) -> str:
    """Hash the settings that determine a row's values: its axes, and the suite's other keys."""
    axis_values = {
        axis: value.model_dump(mode="json", exclude_defaults=True)
        if isinstance(value, Setting)
        else value
        for axis in AXES
        if (value := cell.get_axis_value(axis)) is not None
    }
    suite_values = suite.model_dump(
        mode="json",
        exclude={"name", "matrix", "exclude", "margin", "budgets", "references"},
        exclude_defaults=True,
    )
    return compute_json_digest([axis_values, suite_values])[:16]
