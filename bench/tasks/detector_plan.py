"""What the plans of the detection and multi-label tasks share."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import pandas as pd

from bench.data.splits import Fold
from bench.deploy.detector_metadata import read_stored_decoding
from bench.deploy.event_decoding import ClassDecoding, DecodingSettings
from bench.deploy.event_detector import create_classifier_decoding
from bench.litert.dcase import meets_dcase_limits
from bench.litert.metadata import DEFAULT_THRESHOLD
from bench.litert.model_file import TfliteFile
from bench.planning.detector_planner import DetectorJobs, DetectorPlanner, get_hop_seconds
from bench.planning.model_backend import ModelBackend, ModelJobs
from bench.planning.partitioned_dataset import PartitionedDataset
from bench.planning.planner import Planner
from bench.results.aggregation import add_condition_scores, compute_metrics_by_seed
from bench.results.schema import Row, RowResult
from bench.stages.detector_packaging import DetectorPackagingJob
from bench.stages.inference import FinishedFile, get_model_path
from bench.stages.job import HashedFile, Job
from bench.suite.matrix import Cell
from bench.tasks.plan import JobOutputs, Plan, read_job_json, sum_training_seconds
from bench.training.config import TrainingConfig, serialise_training_config


@dataclass(frozen=True)
class Detector:
    """A `.tflite` file with the settings that turn its scores into events or labels."""

    # The file that is run. Its graph is that of `packaged_file`, whose metadata has the settings.
    file: Job | HashedFile
    packaged_file: Job | HashedFile
    labels: tuple[str, ...]
    # The job that chooses the settings, or the settings.
    decoding: Job | DecodingSettings
    hop_seconds: float
    train_jobs: tuple[Job, ...] = ()
    training_config: TrainingConfig | None = None


@dataclass(frozen=True)
class DetectorFactory:
    planner: Planner
    cell: Cell
    model: ModelBackend
    data: PartitionedDataset
    create_search_job: Callable[[DetectorJobs], Job]

    @property
    def seeds(self) -> list[int]:
        return self.planner.suite.seeds[: None if self.model.is_trainable else 1]

    def create_detector(self, fold: Fold, seed: int) -> Detector:
        """Train on `fold.train`. Raises `BadInputError` if the model cannot do the task."""
        keras_model, method = self.model.keras_model, self.cell.study.get("method")
        if keras_model is None or method == "classifier":
            return self._create_fixed_detector(fold, seed)
        # An event's level over the background is evidence, so no window is normalised. The
        # acoustic augmentation is applied to the mixtures, and not by the recipe.
        frontend = replace(keras_model.frontend, normalised_rms=None)
        keras_model = replace(keras_model, frontend=frontend, is_acoustic=False)
        detector_planner = DetectorPlanner(self.planner, self.cell, keras_model, self.data, seed)
        jobs = detector_planner.create_detector_jobs(self.data.get_training_parts(fold))
        search_job = self.planner.intern_job(self.create_search_job(jobs))
        return Detector(
            file=jobs.export_job,
            packaged_file=self.planner.intern_job(
                DetectorPackagingJob(jobs.export_job, search_job)
            ),
            labels=self.data.class_names,
            decoding=search_job,
            hop_seconds=get_hop_seconds(self.model, self.cell),
            train_jobs=jobs.train_jobs,
            training_config=jobs.training_config,
        )

    def _create_fixed_detector(self, fold: Fold, seed: int) -> Detector:
        """Use a finished file, or train a clip classifier. Nothing is chosen for either."""
        model, data = self.model, self.data
        is_single_label = all(len(clip.label_set) < 2 for clip in data.dataset.clips)
        if model.is_trainable and not (data.is_mixed and is_single_label):
            raise self.planner.suite_file.source.create_error(
                ["matrix", "model"],
                f"{self.cell.id} is a clip classifier, which needs `task: detection` on clips "
                "with one label each",
            )
        jobs = model.create_model_jobs(
            self.planner, cell=self.cell, data=data, fold=fold, seed=seed
        )
        labels = model.get_labels(
            data.dataset.classes if model.is_trainable else [*data.class_names]
        )
        settings = DecodingSettings(
            get_hop_seconds(model, self.cell),
            dict.fromkeys(data.class_names, ClassDecoding(DEFAULT_THRESHOLD)),
        )
        if isinstance(jobs.model, FinishedFile):
            settings = _apply_stored_settings(
                settings, jobs.model, labels, model.input_spec.seconds
            )
            settings = replace(
                settings, hop_seconds=self.cell.study.get("hop") or settings.hop_seconds
            )
        return Detector(
            file=jobs.model,
            packaged_file=jobs.model,
            labels=labels,
            decoding=settings,
            hop_seconds=settings.hop_seconds,
            train_jobs=(jobs.train_job,) if jobs.train_job else (),
            training_config=jobs.training_config,
        )


def _apply_stored_settings(
    defaults: DecodingSettings, model: FinishedFile, labels: tuple[str, ...], window_seconds: float
) -> DecodingSettings:
    """A class takes the settings that the file has for it, or else those of `bench detect`."""
    file = TfliteFile.read(model.path)
    decoding = create_classifier_decoding(file.metadata.threshold, window_seconds)
    classes = dict.fromkeys(defaults.classes, decoding)
    if not (stored := read_stored_decoding(file)):
        return replace(defaults, classes=classes)
    indices = model.options.label_indices or range(len(labels))
    for label, index in zip(file.metadata.labels or [], indices, strict=False):
        if index >= 0 and labels[index] in classes and label in stored.classes:
            classes[labels[index]] = stored.classes[label]
    return DecodingSettings(stored.hop_seconds, classes)


@dataclass(frozen=True)
class DetectorTrial:
    seed: int
    fold: Fold
    detector: Detector
    inference_jobs: tuple[Job, ...]


@dataclass(frozen=True)
class DetectorPlan(Plan):
    data: PartitionedDataset
    factory: DetectorFactory
    trials: Sequence[DetectorTrial]

    @property
    def jobs(self) -> list[Job]:
        jobs = (
            job
            for trial in self.trials
            for job in (*trial.detector.train_jobs, trial.detector.decoding, *trial.inference_jobs)
        )
        return list(dict.fromkeys(job for job in (*jobs, self.model) if isinstance(job, Job)))

    @property
    def model(self) -> Job | HashedFile:
        return self.trials[0].detector.packaged_file

    def create_export_jobs(self, planner: Planner, model: ModelBackend, fold: Fold) -> ModelJobs:
        detector = self.factory.create_detector(fold, self.trials[0].seed)
        return ModelJobs(detector.packaged_file, detector.train_jobs[0], detector.training_config)

    def read_costs(self, outputs: JobOutputs, windows_per_clip: float) -> dict[str, Any]:
        """Return the row keys for the cost of training and of running the model."""
        complexity = read_job_json(outputs, self.trials[0].inference_jobs[0], "model.json")
        train_jobs = {job for trial in self.trials for job in trial.detector.train_jobs}
        return {key: value for key, value in complexity.items() if key in Row.model_fields} | {
            "size_bytes": get_model_path(self.model, outputs.get_directory).stat().st_size,
            "dcase": meets_dcase_limits(complexity, self.window_seconds),
            "windows_per_clip": round(windows_per_clip, 3),
            "train_seconds": sum_training_seconds(outputs, train_jobs) if train_jobs else None,
            "foreign": not train_jobs,
        }

    def add_conditions(self, result: RowResult, tables: Mapping[str, pd.DataFrame]) -> RowResult:
        """`tables` holds the predictions under each condition, by the condition's name."""
        task = result.row.task_spec
        scores = {
            name: float(compute_metrics_by_seed(table, task)[task.default_metric].mean())
            for name, table in tables.items()
        }
        return add_condition_scores(result, scores)

    def describe_training(self) -> dict[str, Any]:
        config = self.trials[0].detector.training_config
        return serialise_training_config(config) if config else {}
