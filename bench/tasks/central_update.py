"""Evaluates a server's head before and after participants send embeddings with a new class."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from bench.data.splits import Fold
from bench.planning.planner import select_labelled_clips
from bench.results.schema import Row, RowResult
from bench.stages.heads import HeadUpdateJob
from bench.stages.job import Job
from bench.tasks.plan import JobOutputs, Plan
from bench.tasks.study import StudyPlanner, read_study_result

# Indices among five partitions of a fold's training clips. Participants hold the other
# partitions, and all clips of the new class.
SERVER_TRAINING_PARTITIONS, SERVER_VALIDATION_PARTITION = (0, 1), 2
# Every fifth sent clip of each class is used for validation.
VALIDATION_STRIDE = 5


@dataclass(frozen=True)
class CentralUpdatePlan(Plan):
    is_tuned: bool
    new_class: str
    trials: list[tuple[int, Fold, HeadUpdateJob]]

    @property
    def jobs(self) -> list[Job]:
        return [job for _, _, job in self.trials]

    def build_row_result(self, pending_row: Row, outputs: JobOutputs) -> RowResult:
        tables_by_phase: dict[str, list[pd.DataFrame]] = {
            "before": [],
            "retrained": [],
            "after": [],
        }
        acceptance_flags = []
        for seed, fold, job in self.trials:
            result = read_study_result(outputs, job)
            result["after"] = result["retrained" if result["accepted"] else "before"]
            acceptance_flags.append(result["accepted"])
            for phase, tables in tables_by_phase.items():
                tables.append(
                    self.build_prediction_table(seed, fold.name, fold.test, result[phase])
                )
        before, retrained, after = (
            self._compute_accuracies(pd.concat(tables)) for tables in tables_by_phase.values()
        )
        metrics: dict[str, Any] = {
            **after,
            **{f"{key}_before": value for key, value in before.items()},
            "accepted": float(np.mean(acceptance_flags)),
            "saw_labels": self.is_tuned,
        }
        return self.aggregate_predictions(
            pending_row, tables_by_phase["after"], metrics, study={"retrained": retrained}
        )

    def _compute_accuracies(self, table: pd.DataFrame) -> dict[str, float]:
        is_correct = table["label"] == table["predicted"]
        is_new_class = table["label"] == self.new_class
        return {
            "old_class_accuracy": float(is_correct[~is_new_class].mean()),
            "new_class_accuracy": float(is_correct[is_new_class].mean()),
        }


def create_central_update_plan(study: StudyPlanner) -> Plan:
    planner, data, labels = study.planner, study.data, study.labels
    new_class_index = study.find_class_index("new_class", study.cell.study["new_class"])
    is_new_class = (
        np.concatenate([labels[fold.test] for fold in data.split.folds]) == new_class_index
    )
    if is_new_class.all() or not is_new_class.any():
        raise study.create_setting_error(
            "new_class",
            f'the test clips must include "{study.class_names[new_class_index]}" and another class',
        )
    subsets_by_fold = {}
    for fold in data.split.folds:
        partition_ids = np.where(
            labels[fold.train] == new_class_index, -1, study.assign_partitions(fold.train, 5)
        )
        is_training = np.isin(partition_ids, SERVER_TRAINING_PARTITIONS)
        is_validation = partition_ids == SERVER_VALIDATION_PARTITION
        if not is_validation.any():
            raise study.create_setting_error(
                "clips_sent", f"fold {fold.name} has too few recordings to partition"
            )
        subsets_by_fold[fold.name] = (
            fold.train[is_training],
            fold.train[is_validation],
            fold.train[~is_training & ~is_validation],
        )
    min_clip_count, label = study.find_smallest_class(
        [indices for _, _, indices in subsets_by_fold.values()]
    )
    clips_per_class = study.get_bounded_setting(
        "clips_sent", min_clip_count, f'participants hold {min_clip_count} clips of "{label}"'
    )

    trials = []
    for seed, fold in study.trials:
        training_indices, validation_indices, participant_indices = subsets_by_fold[fold.name]
        sent_indices = study.sample_clips_per_class(participant_indices, clips_per_class, seed)
        is_sent_validation = (
            np.arange(len(sent_indices)) % clips_per_class % VALIDATION_STRIDE
            == VALIDATION_STRIDE - 1
        )
        job = HeadUpdateJob(
            study.create_embedding_job(training_indices, seed),
            select_labelled_clips(data, training_indices),
            data.shard_indices[fold.test],
            len(study.class_names),
            select_labelled_clips(data, sent_indices[~is_sent_validation]),
            select_labelled_clips(
                data, np.concatenate([validation_indices, sent_indices[is_sent_validation]])
            ),
        )
        trials.append((seed, fold, planner.intern_job(job)))
    window_seconds = study.model.window_seconds
    return CentralUpdatePlan(
        study.cell, data, window_seconds, study.is_tuned, study.class_names[new_class_index], trials
    )
