"""The detection task: trains a cell on each fold, and scores its events in the test recordings."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from bench.deploy.detector_metadata import update_provenance
from bench.litert.model_file import TfliteFile
from bench.metrics.detection import Tolerances
from bench.planning.conditions import create_channel, get_acoustic_sources
from bench.planning.detector_planner import (
    DetectorJobs,
    create_recording_inference_jobs,
    get_hop_seconds,
)
from bench.planning.model_backend import ModelBackend
from bench.planning.partitioned_dataset import (
    Part,
    PartitionedDataset,
    Segment,
    assign_resampling_units,
)
from bench.planning.planner import Planner
from bench.results.schema import ClassScore, MetricRecord, Row, RowResult
from bench.results.statistics import compute_class_scores
from bench.stages.conditions import StreamCondition
from bench.stages.decoding_search import CURVE_TARGETS, DecodingSearchJob, SegmentTruth
from bench.stages.event_evaluation import EVALUATION_FILE, EventEvaluationJob, FoldScores
from bench.stages.job import Job
from bench.stages.recording_inference import RecordingInferenceJob
from bench.suite.conditions import ConditionSetting
from bench.suite.detection import ToleranceSetting
from bench.suite.matrix import Cell
from bench.tasks.detection_details import EvaluatedSegment, build_detection_details
from bench.tasks.detector_plan import DetectorFactory, DetectorPlan, DetectorTrial
from bench.tasks.plan import JobOutputs, Plan, read_job_json


@dataclass(frozen=True)
class TestSegment:
    fold_name: str
    segment: Segment
    # The resampling unit of each of its blocks.
    units: list[int]


@dataclass(frozen=True)
class DetectionPlan(DetectorPlan):
    test_segments: list[TestSegment]
    # By seed.
    evaluation_jobs: dict[int, EventEvaluationJob]
    # By the name of each condition, and then by seed.
    condition_jobs: dict[str, dict[int, EventEvaluationJob]]

    @property
    def jobs(self) -> list[Job]:
        jobs_by_seed = self.evaluation_jobs, *self.condition_jobs.values()
        return [*super().jobs, *(job for jobs in jobs_by_seed for job in jobs.values())]

    def build_row_result(self, pending_row: Row, outputs: JobOutputs) -> RowResult:
        evaluations = _read_evaluations(outputs, self.evaluation_jobs)
        table = self._build_table(evaluations)
        precisions = pd.DataFrame(
            item["average_precisions"] for item in evaluations.values()
        ).mean()
        classes = {
            label: ClassScore.model_validate(
                score.model_dump() | {"mean_average_precision": precisions.get(label)}
            )
            for label, score in compute_class_scores(table, pending_row.task_spec).items()
        }
        detector = self.trials[0].detector
        values = self.read_costs(outputs, windows_per_clip=3600 / detector.hop_seconds) | {
            "mean_average_precision": float(precisions.mean()),
            "psds1": float(np.mean([item["psds1"] for item in evaluations.values()])),
        }
        first = evaluations[self.trials[0].seed]
        evaluated_segments = [
            EvaluatedSegment(item.segment, outcomes["events"], outcomes["detections"])
            for item, outcomes in zip(self.test_segments, first["segments"], strict=True)
        ]
        targets = CURVE_TARGETS if isinstance(detector.decoding, Job) else None
        details = build_detection_details(
            evaluated_segments, first["curve"], self.data.class_names, targets
        )
        result = self.aggregate_predictions(
            pending_row,
            [fold_table for _, fold_table in table.groupby(["seed", "fold"], sort=False)],
            values,
            classes=classes,
            schedule=self.describe_training(),
            study=details | {"decoding": first["decoding"]},
        )
        tables = {
            name: self._build_table(_read_evaluations(outputs, jobs))
            for name, jobs in self.condition_jobs.items()
        }
        return self.add_conditions(result, tables)

    def _build_table(self, evaluations: dict[int, Any]) -> pd.DataFrame:
        return pd.DataFrame(
            line for seed, item in evaluations.items() for line in self._iterate_lines(seed, item)
        )

    def read_export(self, path: Path, row_result: RowResult) -> bytes:
        def select_rates(record: MetricRecord) -> dict[str, Any]:
            return {
                key: record.metrics.get(key) for key in ("event_recall", "false_alarms_per_hour")
            }

        assert row_result.details
        classes = {
            label: select_rates(score) for label, score in row_result.details.classes.items()
        }
        measured = select_rates(row_result.row) | {"classes": classes}
        return update_provenance(TfliteFile.read(path), measured=measured)

    def _iterate_lines(self, seed: int, evaluation: dict[str, Any]) -> Iterator[dict[str, Any]]:
        for item, outcomes in zip(self.test_segments, evaluation["segments"], strict=True):
            keys = {
                "row": self.cell.id,
                "seed": seed,
                "fold": item.fold_name,
                "clip": item.segment.name,
            }
            for counts in outcomes["counts"]:
                block = counts.pop("block")
                start = round(item.segment.start_seconds + block * counts["seconds"], 2)
                yield keys | {"recording": item.units[block], "start": start} | counts


def _read_evaluations(outputs: JobOutputs, jobs: dict[int, EventEvaluationJob]) -> dict[int, Any]:
    return {seed: read_job_json(outputs, job, EVALUATION_FILE) for seed, job in jobs.items()}


def _apply_condition(
    planner: Planner, job: EventEvaluationJob, setting: ConditionSetting
) -> EventEvaluationJob:
    """Return `job` on the same recordings, played through the channel of `setting`."""

    def convert_job(inference_job: Job) -> Job:
        assert isinstance(inference_job, RecordingInferenceJob)
        sources = get_acoustic_sources(
            planner.auxiliary_datasets,
            inference_job.sample_rate,
            noise_directory=setting.noise_directory,
            reverb_directory=setting.reverb_directory,
        )
        condition = StreamCondition(create_channel(setting), sources)
        return planner.intern_job(replace(inference_job, condition=condition))

    folds = (
        replace(f, inference_jobs=tuple(map(convert_job, f.inference_jobs))) for f in job.folds
    )
    return planner.intern_job(replace(job, folds=tuple(folds)))


def _list_truths(parts: Sequence[Part]) -> tuple[SegmentTruth, ...]:
    return tuple(
        SegmentTruth(s.duration_seconds, s.events) for part in parts for s in part.segments
    )


def create_detection_plan(
    planner: Planner, cell: Cell, model: ModelBackend, data: PartitionedDataset
) -> Plan:
    suite, window_seconds = planner.suite, model.input_spec.seconds
    if (hop_seconds := get_hop_seconds(model, cell)) > window_seconds:
        raise planner.suite_file.source.create_error(
            ["matrix", "hop"],
            f"a hop of {hop_seconds:g} s would skip audio: {cell.id} has a window of "
            f"{window_seconds:g} s",
        )
    setting = suite.tolerance or ToleranceSetting()
    tolerances = Tolerances(detection=setting.detection, reference=setting.event)

    def create_search_job(jobs: DetectorJobs) -> Job:
        return DecodingSearchJob(
            score_jobs=jobs.validation_jobs,
            class_names=data.class_names,
            hop_seconds=hop_seconds,
            truths=_list_truths(jobs.validation_parts),
            window_seconds=window_seconds,
            tolerances=tolerances,
            target_false_alarms_per_hour=cell.study["target_false_alarms_per_hour"],
            maximises_segment_f1=suite.metric == "segment_f1",
            estimated_seconds=1,
        )

    factory = DetectorFactory(planner, cell, model, data, create_search_job)
    test_parts = {fold.name: data.select_parts(fold.test) for fold in data.split.folds}
    pairs = [
        (name, s) for name, parts in test_parts.items() for part in parts for s in part.segments
    ]
    test_segments = [
        TestSegment(name, segment, units)
        for (name, segment), units in zip(
            pairs, assign_resampling_units([s for _, s in pairs]), strict=True
        )
    ]
    trials: list[DetectorTrial] = []
    evaluation_jobs: dict[int, EventEvaluationJob] = {}
    for seed in factory.seeds:
        fold_scores = []
        for fold in data.split.folds:
            detector = factory.create_detector(fold, seed)
            inference_jobs = create_recording_inference_jobs(
                planner,
                model,
                data,
                test_parts[fold.name],
                file=detector.file,
                labels=detector.labels,
                hop_seconds=detector.hop_seconds,
            )
            trials.append(DetectorTrial(seed, fold, detector, inference_jobs))
            block_counts = tuple(len(s.units) for s in test_segments if s.fold_name == fold.name)
            truths = _list_truths(test_parts[fold.name])
            fold_scores.append(FoldScores(inference_jobs, truths, block_counts, detector.decoding))
        evaluation_job = EventEvaluationJob(
            folds=tuple(fold_scores),
            labels=trials[0].detector.labels,
            class_names=data.class_names,
            window_seconds=window_seconds,
            tolerances=tolerances,
            estimated_seconds=1,
        )
        evaluation_jobs[seed] = planner.intern_job(evaluation_job)
    return DetectionPlan(
        cell=cell,
        data=data,
        window_seconds=model.window_seconds,
        factory=factory,
        trials=trials,
        test_segments=test_segments,
        evaluation_jobs=evaluation_jobs,
        condition_jobs={
            condition.name: {
                seed: _apply_condition(planner, job, condition)
                for seed, job in evaluation_jobs.items()
            }
            for condition in suite.conditions
        },
    )
