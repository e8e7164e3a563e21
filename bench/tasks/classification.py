"""The classification task: trains, exports and evaluates a cell on every fold."""

from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

import numpy as np

from bench.data.splits import Fold
from bench.deploy.window_scores import WindowScores
from bench.errors import BadInputError
from bench.litert.dcase import meets_dcase_limits
from bench.planning.model_backend import ModelBackend
from bench.planning.planner import Planner
from bench.planning.prepared_dataset import PreparedDataset
from bench.planning.unknown_sounds import iterate_unknown_jobs
from bench.results.aggregation import add_condition_scores
from bench.results.schema import Row, RowResult
from bench.stages.inference import HeadInferenceJob, InferenceJob
from bench.stages.job import HashedFile, Job
from bench.stages.training import TrainJob
from bench.suite.matrix import Cell
from bench.tasks.plan import JobOutputs, Plan, read_job_json, sum_training_seconds
from bench.tasks.score_evaluation import LabelledInference, compute_clip_accuracy, evaluate_scores
from bench.training.config import TrainingConfig, serialise_training_config


@dataclass(frozen=True)
class Trial:
    """The jobs for one seed on one fold."""

    seed: int
    fold: Fold
    inference_job: InferenceJob | HeadInferenceJob
    train_job: Job | None


@dataclass(frozen=True)
class ClassificationPlan(Plan):
    trials: list[Trial]
    windows_per_clip: float
    training_config: TrainingConfig | None

    @property
    def jobs(self) -> list[Job]:
        trial_jobs = [
            job for trial in self.trials for job in (trial.train_job, trial.inference_job)
        ]
        return [job for job in (*trial_jobs, self.model) if isinstance(job, Job)]

    @property
    def model(self) -> Job | HashedFile | None:
        inference_job = self.trials[0].inference_job
        return inference_job.model if isinstance(inference_job, InferenceJob) else None

    def build_row_result(self, pending_row: Row, outputs: JobOutputs) -> RowResult:
        tables, is_window_correct = [], []
        for trial in self.trials:
            fold, labels = trial.fold, trial.inference_job.labels
            scores = WindowScores.load(outputs.get_directory(trial.inference_job))
            predictions = scores.predict_classes(self.cell.pooling)
            tables.append(
                self.build_prediction_table(trial.seed, fold.name, fold.test, predictions, labels)
            )
            true_labels = np.repeat(tables[-1]["label"].to_numpy(), scores.window_counts)
            is_window_correct.append(np.take(labels, scores.scores.argmax(axis=1)) == true_labels)
        train_jobs = [trial.train_job for trial in self.trials if trial.train_job]
        metrics: dict[str, Any] = {
            "window_accuracy": float(np.concatenate(is_window_correct).mean()),
            "windows_per_clip": round(self.windows_per_clip, 3),
            "train_seconds": sum_training_seconds(outputs, train_jobs) if train_jobs else None,
            "foreign": not train_jobs,
        }
        if self.model:
            complexity = read_job_json(outputs, self.trials[0].inference_job, "model.json")
            metrics |= {key: value for key, value in complexity.items() if key in Row.model_fields}
            metrics["dcase"] = meets_dcase_limits(complexity, self.window_seconds)
        return self.aggregate_predictions(
            pending_row,
            tables,
            metrics,
            curves=self.read_training_curves(outputs),
            schedule=(
                serialise_training_config(self.training_config) if self.training_config else {}
            ),
        )

    def read_training_curves(self, outputs: JobOutputs) -> list[dict[str, list[float]]]:
        """Return each trained trial's per-epoch values, by metric name."""
        histories = (
            read_job_json(outputs, trial.train_job, "history.json")
            for trial in self.trials
            if trial.train_job
        )
        return [
            {key: [round(epoch[key], 4) for epoch in history] for key in (history or [{}])[0]}
            for history in histories
        ]


@dataclass(frozen=True)
class EvaluatedPlan(ClassificationPlan):
    """Also evaluates the scores as probabilities, under each condition and on unknown sounds."""

    # For each condition's name, one job for each trial.
    condition_jobs: dict[str, list[InferenceJob]]
    unknown_jobs: list[InferenceJob]

    @property
    def jobs(self) -> list[Job]:
        return [*super().jobs, *chain(*self.condition_jobs.values()), *self.unknown_jobs]

    def build_row_result(self, pending_row: Row, outputs: JobOutputs) -> RowResult:
        result, clips = super().build_row_result(pending_row, outputs), self.data.dataset.clips
        assert result.details

        def attach_labels(jobs: list[InferenceJob]) -> list[LabelledInference]:
            return [
                LabelledInference(job, [clips[index].label for index in trial.fold.test])
                for job, trial in zip(jobs, self.trials, strict=True)
            ]

        metrics, result.details.study["scores"] = evaluate_scores(
            outputs,
            attach_labels(_list_inference_jobs(self)),
            [LabelledInference(job, None) for job in self.unknown_jobs],
        )
        accuracies = {
            name: compute_clip_accuracy(outputs, attach_labels(jobs), self.cell.pooling)
            for name, jobs in self.condition_jobs.items()
        }
        result = replace(result, row=result.row.model_copy(update=metrics))
        return add_condition_scores(result, accuracies)


def _list_inference_jobs(plan: ClassificationPlan) -> list[InferenceJob]:
    return [job for trial in plan.trials if isinstance(job := trial.inference_job, InferenceJob)]


def create_classification_plan(
    planner: Planner, cell: Cell, model: ModelBackend, data: PreparedDataset
) -> Plan:
    seeds = planner.suite.seeds if model.is_trainable else planner.suite.seeds[:1]
    seed_fold_pairs = [(seed, fold) for seed in seeds for fold in data.split.folds]
    plan = create_trial_plan(planner, cell, model, data, seed_fold_pairs)
    inference_jobs, condition_jobs, unknown_jobs = _list_inference_jobs(plan), {}, []
    for condition in planner.suite.conditions:
        audio_jobs = planner.get_condition_jobs(condition, data, model.input_spec.sample_rate)
        condition_jobs[condition.name] = [
            planner.intern_job(replace(job, audio_jobs=audio_jobs)) for job in inference_jobs
        ]
    if cell.study["unknown"]:
        try:
            unknown_jobs = list(iterate_unknown_jobs(planner, cell, model, data, inference_jobs))
        except BadInputError as error:
            source = planner.suite_file.source
            raise source.create_error(["matrix", "unknown"], f"unknown: {error}") from error
    return EvaluatedPlan(**vars(plan), condition_jobs=condition_jobs, unknown_jobs=unknown_jobs)


def create_trial_plan(
    planner: Planner,
    cell: Cell,
    model: ModelBackend,
    data: PreparedDataset,
    seed_fold_pairs: list[tuple[int, Fold]],
    *,
    should_export: bool = True,
) -> ClassificationPlan:
    """Create a plan with one trial for each of `seed_fold_pairs`.

    If `should_export` is False, a frozen encoder's head is evaluated on the cached embeddings.
    """
    trials, configs = [], []
    for seed, fold in seed_fold_pairs:
        jobs = model.create_model_jobs(planner, cell=cell, data=data, fold=fold, seed=seed)
        inference_job: InferenceJob | HeadInferenceJob
        if should_export:
            inference_job = planner.create_inference_job(model, jobs, data, fold.test)
        else:
            assert isinstance(jobs.train_job, TrainJob)
            inference_job = planner.intern_job(
                HeadInferenceJob(
                    train_job=jobs.train_job,
                    head=jobs.train_job.head,
                    feature_jobs=jobs.train_job.feature_jobs,
                    clip_indices=data.shard_indices[fold.test],
                    labels=tuple(data.dataset.classes),
                )
            )
        trials.append(Trial(seed, fold, inference_job, jobs.train_job))
        configs.append(jobs.training_config)
    return ClassificationPlan(
        cell=cell,
        data=data,
        window_seconds=model.window_seconds,
        trials=trials,
        windows_per_clip=planner.get_mean_window_count(model, data),
        training_config=configs[0],
    )
