"""Assisted labelling of each fold's training clips, evaluated by a head on its test clips."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from bench.data.splits import Fold
from bench.planning.planner import select_labelled_clips
from bench.results.schema import Row, RowResult
from bench.stages.heads import LabelPropagationJob, LinearProbeJob
from bench.stages.job import Job
from bench.tasks.plan import JobOutputs, Plan
from bench.tasks.study import StudyPlanner, average_metrics, read_study_result


@dataclass(frozen=True)
class LabellingPlan(Plan):
    is_tuned: bool
    # The seed, the fold, its propagation job, and a baseline fitted on all true labels of its pool.
    trials: list[tuple[int, Fold, LabelPropagationJob, LinearProbeJob]]

    @property
    def jobs(self) -> list[Job]:
        return [job for _, _, *jobs in self.trials for job in jobs]

    def build_row_result(self, pending_row: Row, outputs: JobOutputs) -> RowResult:
        results, tables = [], []
        for seed, fold, job, baseline_job in self.trials:
            result = read_study_result(outputs, job)
            predicted_labels = [
                label for label, _ in read_study_result(outputs, baseline_job)["predictions"]
            ]
            result["all_labels_accuracy"] = np.mean(
                self.data.dataset.labels[fold.test] == predicted_labels
            )
            results.append(result | {"pool": len(job.training_clips.clip_indices)})
            tables.append(
                self.build_prediction_table(seed, fold.name, fold.test, result["predictions"])
            )
        metrics: dict[str, Any] = average_metrics(
            results, "labels_gained", "labels_right", "classes_found"
        )
        study_details = {
            **average_metrics(results, "all_labels_accuracy", "pool"),
            "labels_right": [result["labels_right"] for result in results],
        }
        return self.aggregate_predictions(
            pending_row, tables, metrics | {"saw_labels": self.is_tuned}, study=study_details
        )


def create_labelling_plan(study: StudyPlanner) -> Plan:
    """A tuned encoder is trained on half of the training clips, and the rest form the pool."""
    planner, data, settings = study.planner, study.data, study.cell.study
    levels_dbfs = np.array(data.levels_dbfs)
    meets_min_level = levels_dbfs >= settings["min_level"]
    subsets_by_fold = {}
    for fold in data.split.folds:
        is_tuning_clip = (
            study.assign_partitions(fold.train, 2) == 0
            if study.is_tuned
            else np.zeros(len(fold.train), bool)
        )
        subsets_by_fold[fold.name] = (
            fold.train[is_tuning_clip],
            fold.train[~is_tuning_clip & meets_min_level[fold.train]],
        )
    min_pool_size = min(len(pool_indices) for _, pool_indices in subsets_by_fold.values())
    reason = f"a fold has {min_pool_size} clips of at least {settings['min_level']:g} dBFS to label"
    if min_pool_size < 2:
        level_range = f"{levels_dbfs.min():.0f} to {levels_dbfs.max():.0f} dBFS"
        raise study.create_setting_error(
            "min_level", f"{reason}, and needs 2. Clip levels range from {level_range}."
        )
    query_count = study.get_bounded_setting("questions", min_pool_size, reason)
    neighbour_count = study.get_bounded_setting("neighbours", min_pool_size - 1, reason)
    trials = []
    for seed, fold in study.trials:
        tuning_indices, pool_indices = subsets_by_fold[fold.name]
        baseline_job = planner.intern_job(
            LinearProbeJob(
                embedding_job=study.create_embedding_job(tuning_indices, seed),
                training_clips=select_labelled_clips(data, pool_indices),
                test_indices=data.shard_indices[fold.test],
                class_count=len(study.class_names),
            )
        )
        job = planner.intern_job(
            baseline_job.convert_to(
                LabelPropagationJob,
                method=settings["method"],
                query_count=query_count,
                neighbour_count=neighbour_count,
                seed=seed,
            )
        )
        trials.append((seed, fold, job, baseline_job))
    return LabellingPlan(study.cell, data, study.model.window_seconds, study.is_tuned, trials)
