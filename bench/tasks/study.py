"""Setting validation, clip selection and embedding jobs that are common to the study plans."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from bench.data.dataset import normalise_text
from bench.data.index_groups import Indices
from bench.data.splits import Fold
from bench.errors import BadInputError, format_unknown_name
from bench.planning.dataset_shards import ShardedDataset
from bench.planning.keras_backend import TrainableModel
from bench.planning.planner import Planner
from bench.planning.prepared_dataset import PreparedDataset
from bench.planning.training_inputs import assign_partitions
from bench.stages.clip_embedding import ClipEmbeddingJob
from bench.stages.job import Job
from bench.suite.matrix import Cell
from bench.tasks.plan import JobOutputs, read_job_json


class StudyPlanner:
    """The planning context of one cell of a study."""

    def __init__(
        self, planner: Planner, cell: Cell, model: TrainableModel, data: PreparedDataset
    ) -> None:
        self.planner, self.cell, self.data = planner, cell, data
        self.model = model
        self.labels, self.class_names = data.dataset.labels, data.dataset.classes
        # A tuned encoder is trained on the dataset's labels, and a frozen encoder is not.
        self.is_tuned = model.head is None

    @property
    def trials(self) -> list[tuple[int, Fold]]:
        """Every `(seed, fold)` pair."""
        return [(seed, fold) for seed in self.planner.suite.seeds for fold in self.data.split.folds]

    def create_setting_error(self, axis: str, message: str) -> BadInputError:
        """Create an error located at the suite line that sets this cell's value of `axis`."""
        values = getattr(self.planner.suite.matrix, axis) or []
        value = self.cell.get_axis_value(axis)
        index_path = [values.index(value)] if value in values else []
        return self.planner.suite_file.source.create_error(
            ["matrix", axis, *index_path], f"{axis}: {message}"
        )

    def get_bounded_setting(self, axis: str, maximum: int, reason: str) -> int:
        """Return the value of `axis`. Raises `BadInputError` with `reason` if above `maximum`."""
        value: int = self.cell.study[axis]
        if value > maximum:
            hint = f"Choose from 1 to {maximum}." if maximum else "No value is valid."
            raise self.create_setting_error(axis, f"{value} is too many: {reason}. {hint}")
        return value

    def find_class_index(self, axis: str, class_name: str) -> int:
        """Look up `class_name` case-insensitively. Raises `BadInputError` at `axis` if unknown."""
        casefolded_names = [name.casefold() for name in self.class_names]
        if normalise_text(class_name).casefold() not in casefolded_names:
            raise self.create_setting_error(
                axis, format_unknown_name("class", class_name, self.class_names)
            )
        return casefolded_names.index(normalise_text(class_name).casefold())

    def find_smallest_class(self, pools: Sequence[Indices]) -> tuple[int, str]:
        """Return the minimum clip count of any class in any of `pools`, and that class's name."""
        min_counts = np.min(
            [np.bincount(self.labels[pool], minlength=len(self.class_names)) for pool in pools], 0
        )
        return int(min_counts.min()), self.class_names[min_counts.argmin()]

    def sample_clips_per_class(self, pool: Indices, clips_per_class: int, seed: int) -> Indices:
        """Sample from `pool`. For a fixed `seed`, a larger sample contains every smaller one."""
        shuffled = np.random.default_rng(seed).permutation(pool)
        indices_by_class = [
            shuffled[self.labels[shuffled] == class_index]
            for class_index in range(len(self.class_names))
        ]
        return np.concatenate([indices[:clips_per_class] for indices in indices_by_class])

    def assign_partitions(self, clip_indices: Indices, partition_count: int) -> Indices:
        return assign_partitions(self.data, clip_indices, partition_count)

    def create_embedding_job(
        self, training_indices: Indices, seed: int, sharded_dataset: ShardedDataset | None = None
    ) -> Job:
        """Create the job that embeds every clip of `sharded_dataset`, by default the cell's own.

        A tuned encoder is first trained on `training_indices`.
        """
        planner, model = self.planner, self.model
        sharded_dataset = sharded_dataset or self.data.sharded_dataset
        feature_jobs = planner.create_feature_jobs(
            model, sharded_dataset, windows_per_clip=planner.get_mean_window_count(model, self.data)
        )
        if not self.is_tuned:
            return planner.intern_job(ClipEmbeddingJob(feature_jobs, model.head))
        train_job = planner.create_train_job(
            model,
            self.cell.recipe,
            self.data,
            Fold("", training_indices, training_indices[:0]),
            seed,
        )
        seconds = 3 + len(sharded_dataset.dataset.clips) * model.estimate_inference_seconds()
        return planner.intern_job(
            ClipEmbeddingJob(feature_jobs, None, train_job, estimated_seconds=seconds)
        )


def read_study_result(outputs: JobOutputs, job: Job) -> dict[str, Any]:
    return dict(read_job_json(outputs, job, "result.json"))


def average_metrics(results: Sequence[dict[str, Any]], *keys: str) -> dict[str, float]:
    return {key: float(np.mean([result[key] for result in results])) for key in keys}
