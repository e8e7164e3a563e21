"""Compares clusters with classes, and evaluates the detection of sounds from unknown classes."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from bench.data.index_groups import Indices
from bench.data.splits import Fold
from bench.errors import BadInputError
from bench.features.frontend import Frontend
from bench.metrics.clustering import (
    build_contingency_table,
    compute_nmi,
    compute_purity,
    match_clusters_to_classes,
)
from bench.planning.dataset_shards import ShardedDataset
from bench.planning.planner import select_labelled_clips
from bench.planning.unknown_sounds import group_held_out_classes
from bench.results.schema import Row, RowResult
from bench.stages.clustering import ClusteringJob, ProjectionJob
from bench.stages.heads import OpenSetJob
from bench.stages.job import Job
from bench.tasks.plan import JobOutputs, Plan
from bench.tasks.study import StudyPlanner, average_metrics, read_study_result

UNMATCHED_LABEL = "(no class)"
UNKNOWN_SOUNDS_LABEL = "(new sounds)"
OPEN_SET_METRICS = ("unknown_auroc", "confidence_auroc", "unknown_let_through", "known_let_through")


@dataclass(frozen=True)
class ClusteringBatch:
    """Test clips that are clustered together."""

    seed: int
    folds: list[Fold]
    job: ClusteringJob
    # Clusters the same clips together with a directory of unknown sounds.
    job_with_unknown: ClusteringJob | None

    @property
    def clip_indices(self) -> Indices:
        return np.concatenate([fold.test for fold in self.folds])


@dataclass(frozen=True)
class ClusteringPlan(Plan):
    is_tuned: bool
    batches: list[ClusteringBatch]
    projection_job: ProjectionJob
    open_set_jobs: list[OpenSetJob]

    @property
    def jobs(self) -> list[Job]:
        clustering_jobs = [
            job for batch in self.batches for job in (batch.job, batch.job_with_unknown) if job
        ]
        return [*clustering_jobs, self.projection_job, *self.open_set_jobs]

    def build_row_result(self, pending_row: Row, outputs: JobOutputs) -> RowResult:
        batch_metrics, tables, batch_recalls = [], [], []
        for batch in self.batches:
            result = read_study_result(outputs, batch.job)
            contingency = self._build_contingency(batch, result)
            batch_metrics.append(
                {"purity": compute_purity(contingency), "nmi": compute_nmi(contingency)}
            )
            tables += self._build_fold_tables(
                batch, match_clusters_to_classes(contingency)[result["clusters"]], result
            )
            if batch.job_with_unknown:
                contingency = self._build_contingency(
                    batch, read_study_result(outputs, batch.job_with_unknown)
                )
            batch_recalls.append(_compute_matched_recalls(contingency))
        open_set_results: dict[str, list[dict[str, Any]]] = {}
        for job in self.open_set_jobs:
            for name, class_result in read_study_result(outputs, job).items():
                open_set_results.setdefault(name, []).append(class_result)
        metrics: dict[str, Any] = {
            **average_metrics(batch_metrics, "purity", "nmi"),
            "saw_labels": self.is_tuned,
        }
        if open_set_results:
            metrics |= average_metrics(
                [result for results in open_set_results.values() for result in results],
                *OPEN_SET_METRICS,
            )
        if self.batches[0].job_with_unknown:
            metrics |= average_metrics(batch_recalls, "matched_accuracy_with_new")
        mean_recalls = np.mean([entry["recalls"] for entry in batch_recalls], axis=0)
        study_details = {
            "unknown": self._summarise_open_set(open_set_results, mean_recalls),
            **self._build_plot_data(outputs),
        }
        row_result = self.aggregate_predictions(pending_row, tables, metrics, study=study_details)
        row = row_result.row.model_copy(update={"matched_accuracy": row_result.row.accuracy})
        return replace(row_result, row=row)

    @property
    def label_names(self) -> list[str]:
        return self.data.dataset.classes + [UNKNOWN_SOUNDS_LABEL] * bool(
            self.batches[0].job_with_unknown
        )

    def _get_padded_labels(self, batch: ClusteringBatch, total_count: int) -> Indices:
        """Return the labels of `batch`, padded to `total_count` with the unknown sounds' label."""
        labels = self.data.dataset.labels[batch.clip_indices]
        unknown_label = len(self.data.dataset.classes)
        return np.pad(
            labels.astype(int), (0, total_count - len(labels)), constant_values=unknown_label
        )

    def _build_contingency(self, batch: ClusteringBatch, result: dict[str, Any]) -> Indices:
        cluster_indices = np.array(result["clusters"])
        label_count = len(self.data.dataset.classes) + (
            len(cluster_indices) > len(batch.clip_indices)
        )
        return build_contingency_table(
            cluster_indices, self._get_padded_labels(batch, len(cluster_indices)), label_count
        )

    def _build_fold_tables(
        self, batch: ClusteringBatch, matched_classes: Indices, result: dict[str, Any]
    ) -> list[pd.DataFrame]:
        """Build each fold's predictions, where a clip gets the class matched to its cluster."""
        predictions = iter(zip(matched_classes, result["confidence"], strict=True))
        label_names = [*self.data.dataset.classes, UNMATCHED_LABEL]
        return [
            self.build_prediction_table(
                batch.seed,
                fold.name,
                fold.test,
                [next(predictions) for _ in fold.test],
                label_names,
            )
            for fold in batch.folds
        ]

    def _summarise_open_set(
        self, open_set_results: dict[str, list[dict[str, Any]]], recalls: Any
    ) -> dict[str, Any]:
        summary = {}
        for name, results in open_set_results.items():
            nearest_counts = np.sum([result["nearest"] for result in results], axis=0)
            top_indices = [
                index
                for index in np.argsort(-nearest_counts, kind="stable")[:3]
                if nearest_counts[index]
            ]
            summary[name] = {
                **average_metrics(results, *OPEN_SET_METRICS),
                "nearest": [
                    [self.label_names[index], float(nearest_counts[index] / nearest_counts.sum())]
                    for index in top_indices
                ],
                "own_cluster": float(recalls[self.label_names.index(name)]),
            }
        return summary

    def _build_plot_data(self, outputs: JobOutputs) -> dict[str, Any]:
        """Build the report's plot data for the first batch, including any unknown sounds."""
        batch, projection = self.batches[0], read_study_result(outputs, self.projection_job)
        result = read_study_result(outputs, batch.job_with_unknown or batch.job)
        labels = self._get_padded_labels(batch, len(result["clusters"]))
        projected_indices = projection["projected_indices"]
        clips = [self.data.dataset.clips[index] for index in batch.clip_indices]
        return {
            "names": self.label_names,
            "contingency": self._build_contingency(batch, result).tolist(),
            "map": {
                "tsne": projection["tsne"],
                "pca": projection["pca"],
                "labels": labels[projected_indices].tolist(),
                **{key: [result[key][index] for index in projected_indices] for key in result},
            },
            "neighbours": {
                "clips": [
                    [(clips[index].name, clips[index].label) for index in row]
                    for row in projection["neighbours"]
                ],
                **{key: projection[key] for key in ("cosines", "thumbnails")},
            },
        }


def _compute_matched_recalls(contingency: Indices) -> dict[str, Any]:
    """Return the fraction of clips in their class's matched cluster, per class and overall."""
    correct_counts = (
        contingency
        * (match_clusters_to_classes(contingency)[:, None] == np.arange(contingency.shape[1]))
    ).sum(axis=0)
    recalls = correct_counts / np.maximum(contingency.sum(axis=0), 1)
    return {
        "recalls": recalls,
        "matched_accuracy_with_new": correct_counts.sum() / contingency.sum(),
    }


def create_clustering_plan(study: StudyPlanner) -> Plan:
    """A frozen encoder's test clips are clustered in one batch, and a tuned encoder's per fold."""
    planner, data, settings = study.planner, study.data, study.cell.study
    fold_groups = [[fold] for fold in data.split.folds] if study.is_tuned else [data.split.folds]
    min_batch_size = min(sum(len(fold.test) for fold in folds) for folds in fold_groups)
    reason = f"the smallest set of clips to cluster has {min_batch_size}"
    cluster_count = min(len(study.class_names), min_batch_size)
    if settings["clusters"]:
        cluster_count = study.get_bounded_setting("clusters", min_batch_size, reason)
    if settings["neighbours"]:
        study.get_bounded_setting("neighbours", min_batch_size - 1, reason)
    if settings["unknown"].dataset:
        raise study.create_setting_error("unknown", "clustering takes a `path`, not a `dataset`")
    unknown_dataset = planner.auxiliary_datasets.get(settings["unknown"].path)

    batches = []
    for seed in planner.suite.seeds:
        for folds in fold_groups:
            embedding_job = study.create_embedding_job(folds[0].train, seed)
            unknown_embedding_job = (
                study.create_embedding_job(folds[0].train, seed, unknown_dataset)
                if unknown_dataset
                else None
            )
            clip_indices = data.shard_indices[np.concatenate([fold.test for fold in folds])]
            job = planner.intern_job(
                ClusteringJob(
                    embedding_job=embedding_job,
                    clip_indices=clip_indices,
                    unknown_embedding_job=None,
                    cluster_count=cluster_count,
                    method=settings["method"],
                    neighbour_count=settings["neighbours"],
                    seed=seed,
                    estimated_seconds=2,
                )
            )
            job_with_unknown = (
                None
                if unknown_embedding_job is None
                else replace(
                    job,
                    unknown_embedding_job=unknown_embedding_job,
                    cluster_count=cluster_count + 1,
                )
            )
            batches.append(
                ClusteringBatch(
                    seed, folds, job, job_with_unknown and planner.intern_job(job_with_unknown)
                )
            )
    first_job = batches[0].job_with_unknown or batches[0].job
    projection_job = ProjectionJob(
        first_job.embedding_job,
        first_job.clip_indices,
        first_job.unknown_embedding_job,
        data.sharded_dataset.get_decode_jobs(Frontend.sample_rate),
        estimated_seconds=4,
    )
    open_set_jobs = (
        _create_unknown_sound_jobs(study, unknown_dataset)
        if unknown_dataset
        else _create_held_out_class_jobs(study)
    )
    return ClusteringPlan(
        study.cell,
        data,
        study.model.window_seconds,
        study.is_tuned,
        batches,
        planner.intern_job(projection_job),
        open_set_jobs,
    )


def _create_held_out_class_jobs(study: StudyPlanner) -> list[OpenSetJob]:
    setting, labels, jobs = study.cell.study["unknown"], study.labels, []
    try:
        class_groups = group_held_out_classes(setting, study.class_names)
    except BadInputError as error:
        raise study.create_setting_error("unknown", str(error)) from error
    for class_group in class_groups:
        for fold in study.data.split.folds:
            training_indices, known_indices = (
                indices[~np.isin(labels[indices], class_group)]
                for indices in (fold.train, fold.test)
            )
            unknown_indices = {
                study.class_names[class_index]: study.data.shard_indices[clip_indices]
                for class_index in class_group
                if len(clip_indices := fold.test[labels[fold.test] == class_index])
            }
            if unknown_indices and len(known_indices):
                jobs.append(
                    _create_open_set_job(
                        study, training_indices, known_indices, unknown_indices, None
                    )
                )
    return jobs


def _create_unknown_sound_jobs(
    study: StudyPlanner, unknown_dataset: ShardedDataset
) -> list[OpenSetJob]:
    unknown_indices = {UNKNOWN_SOUNDS_LABEL: np.arange(len(unknown_dataset.dataset.clips))}
    return [
        _create_open_set_job(study, fold.train, fold.test, unknown_indices, unknown_dataset)
        for fold in study.data.split.folds
    ]


def _create_open_set_job(
    study: StudyPlanner,
    training_indices: Indices,
    known_indices: Indices,
    unknown_indices: dict[str, Indices],
    unknown_dataset: ShardedDataset | None,
) -> OpenSetJob:
    """A tuned encoder is trained on `training_indices` only, so never on a held-out class."""
    seed, data = study.planner.suite.seeds[0], study.data
    job = OpenSetJob(
        study.create_embedding_job(training_indices, seed),
        select_labelled_clips(data, training_indices),
        data.shard_indices[known_indices],
        len(study.class_names),
        study.create_embedding_job(training_indices, seed, unknown_dataset),
        unknown_indices,
        study.cell.study["threshold"],
        estimated_seconds=len(training_indices) / 2000,
    )
    return study.planner.intern_job(job)
