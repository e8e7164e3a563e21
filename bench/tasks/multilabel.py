"""The multi-label task: predicts any number of labels for each clip."""

from dataclasses import dataclass, replace
from itertools import chain

import numpy as np
import pandas as pd

from bench.deploy.event_decoding import DecodingSettings
from bench.deploy.window_scores import WindowScores, select_class_scores
from bench.planning.clip_parts import PartitionedClips
from bench.planning.detector_planner import DetectorJobs, create_clip_inference_job, get_hop_seconds
from bench.planning.model_backend import ModelBackend
from bench.planning.planner import Planner
from bench.results.schema import Row, RowResult
from bench.stages.decoding_search import ThresholdSearchJob, read_decoding_settings
from bench.stages.inference import InferenceJob
from bench.stages.job import Job
from bench.suite.conditions import ConditionSetting
from bench.suite.matrix import Cell
from bench.tasks.detector_plan import DetectorFactory, DetectorPlan, DetectorTrial
from bench.tasks.plan import JobOutputs, Plan


@dataclass(frozen=True)
class MultilabelPlan(DetectorPlan):
    data: PartitionedClips
    windows_per_clip: float
    # By the name of each condition.
    condition_trials: dict[str, list[DetectorTrial]]

    @property
    def jobs(self) -> list[Job]:
        trials = chain(*self.condition_trials.values())
        return [*super().jobs, *(trial.inference_jobs[0] for trial in trials)]

    def build_row_result(self, pending_row: Row, outputs: JobOutputs) -> RowResult:
        result = self.aggregate_predictions(
            pending_row,
            [self._build_table(trial, outputs) for trial in self.trials],
            self.read_costs(outputs, self.windows_per_clip),
            schedule=self.describe_training(),
            study={"decoding": _read_settings(self.trials[0], outputs).to_json()},
        )
        tables = {
            name: pd.concat(self._build_table(trial, outputs) for trial in trials)
            for name, trials in self.condition_trials.items()
        }
        return self.add_conditions(result, tables)

    def _build_table(self, trial: DetectorTrial, outputs: JobOutputs) -> pd.DataFrame:
        """Return one line for each test clip and class."""
        class_names, indices = self.data.class_names, trial.fold.test
        stored = WindowScores.load(outputs.get_directory(trial.inference_jobs[0]))
        scores = select_class_scores(
            stored.pool_scores(self.cell.pooling), trial.detector.labels, class_names
        )
        decodings = _read_settings(trial, outputs).classes
        is_predicted = scores >= [decodings[name].threshold for name in class_names]
        line_indices = indices.repeat(len(class_names))
        return pd.DataFrame(
            {
                "row": self.cell.id,
                "seed": trial.seed,
                "fold": trial.fold.name,
                "clip": [self.data.dataset.clips[index].name for index in line_indices],
                "recording": self.data.split.recording_ids[line_indices],
                "label": class_names * len(indices),
                "present": self.data.encode_label_sets(indices).ravel().astype(int),
                "predicted": is_predicted.ravel().astype(int),
                "score": scores.ravel().astype(float).round(6),
            }
        )


def _read_settings(trial: DetectorTrial, outputs: JobOutputs) -> DecodingSettings:
    decoding = trial.detector.decoding
    return (
        read_decoding_settings(outputs.get_directory(decoding))
        if isinstance(decoding, Job)
        else decoding
    )


def create_multilabel_plan(
    planner: Planner, cell: Cell, model: ModelBackend, data: PartitionedClips
) -> Plan:
    def create_search_job(jobs: DetectorJobs) -> Job:
        indices = np.concatenate([part.indices for part in jobs.validation_parts])
        return ThresholdSearchJob(
            score_jobs=jobs.validation_jobs,
            class_names=data.class_names,
            hop_seconds=get_hop_seconds(model, cell),
            targets=data.encode_label_sets(indices),
            pooling=cell.pooling,
        )

    factory, trials = DetectorFactory(planner, cell, model, data, create_search_job), []
    for seed in factory.seeds:
        for fold in data.split.folds:
            detector = factory.create_detector(fold, seed)
            inference_job = create_clip_inference_job(
                planner, model, data, fold.test, file=detector.file, labels=detector.labels
            )
            trials.append(DetectorTrial(seed, fold, detector, (inference_job,)))

    def apply_condition(trial: DetectorTrial, condition: ConditionSetting) -> DetectorTrial:
        [job] = trial.inference_jobs
        assert isinstance(job, InferenceJob)
        audio_jobs = planner.get_condition_jobs(condition, data, job.sample_rate)
        return replace(
            trial, inference_jobs=(planner.intern_job(replace(job, audio_jobs=audio_jobs)),)
        )

    return MultilabelPlan(
        cell=cell,
        data=data,
        window_seconds=model.window_seconds,
        factory=factory,
        trials=trials,
        windows_per_clip=planner.get_mean_window_count(model, data),
        condition_trials={
            condition.name: [apply_condition(trial, condition) for trial in trials]
            for condition in planner.suite.conditions
        },
    )
