"""Creates the feature, training and export jobs that all tasks use, deduplicated by key."""

from dataclasses import replace
from functools import partial

import numpy as np

from bench.data.index_groups import Indices
from bench.data.splits import Fold, split_train_validation
from bench.deploy.export_spec import ExportSpec
from bench.features.windows import compute_window_starts
from bench.metrics.registry import METRICS
from bench.planning import cost_estimates
from bench.planning.conditions import create_condition_jobs, get_acoustic_sources
from bench.planning.dataset_shards import ShardedDataset, count_shard_clips
from bench.planning.keras_backend import TrainableModel
from bench.planning.model_backend import ModelBackend, ModelJobs
from bench.planning.prepared_dataset import PreparedDataset
from bench.planning.training_inputs import (
    CROSS_VALIDATION_PARTS,
    assign_calibration_partitions,
    find_short_fractions,
    split_calibration_clips,
)
from bench.stages.distillation import DistillationJob
from bench.stages.encoder import CompileEncoderJob
from bench.stages.export import ExportJob
from bench.stages.features import (
    AugmentationJob,
    CopyFeatureJob,
    CopySpec,
    FeatureExtractionJob,
    ThesisAugmentation,
)
from bench.stages.inference import InferenceJob, get_inference_job_type
from bench.stages.job import Job
from bench.stages.training import LabelledClips, TrainJob
from bench.stages.training_fingerprints import FingerprintedClips
from bench.suite.conditions import ConditionSetting
from bench.suite.load import SuiteFile
from bench.suite.settings import RecipeSetting
from bench.suite.task_registry import TASKS
from bench.training.config import TrainingConfig
from bench.training.recipes import resolve_recipe

MAX_REPRESENTATIVE_CLIPS = 100


class Planner:
    def __init__(self, suite_file: SuiteFile, device: str, bfloat16: bool = False) -> None:
        # Unknown sounds, noise and impulse responses, by their path or dataset label in the suite.
        self.auxiliary_datasets: dict[str | None, ShardedDataset] = {}
        self.suite_file, self.suite = suite_file, suite_file.suite
        self.device, self.bfloat16 = device, bfloat16
        self.balances_classes = METRICS[self.suite.metric].balances_classes
        self._jobs_by_key: dict[str, Job] = {}
        self._shard_jobs: dict[object, tuple[Job, ...]] = {}
        self._mean_window_counts: dict[object, float] = {}

    def intern_job[JobT: Job](self, job: JobT) -> JobT:
        """Return the first job registered with `job.key`, registering `job` if there is none."""
        return self._jobs_by_key.setdefault(job.key, job)  # type: ignore[return-value]

    def get_mean_window_count(self, model: ModelBackend, data: PreparedDataset) -> float:
        """Return the mean number of `model`'s input windows per clip of `data`."""
        spec = model.input_spec
        key = id(data), spec
        if key not in self._mean_window_counts:
            window_counts = [
                len(compute_window_starts(round(seconds * spec.sample_rate), spec.sample_count))
                for seconds in data.durations_seconds
            ]
            self._mean_window_counts[key] = float(np.mean(window_counts))
        return self._mean_window_counts[key]

    def resolve_training_config(
        self, model: TrainableModel, recipe: RecipeSetting | None, clip_count: int
    ) -> TrainingConfig:
        config = resolve_recipe(
            recipe or RecipeSetting(), model, clip_count, self.balances_classes, self.bfloat16
        )
        # A study compares what its training clips give, so it holds none of them out.
        return replace(config, calibrate=False) if TASKS[self.suite.task].is_study else config

    def create_feature_jobs(
        self,
        model: TrainableModel,
        sharded_dataset: ShardedDataset,
        *,
        keep_silent: bool = False,
        windows_per_clip: float = 1,
        augmentation: ThesisAugmentation | None = None,
    ) -> tuple[Job, ...]:
        """Create one job per shard that computes log-mels, or embeddings if `model.head` is set.

        If `augmentation` is set, the features are those of augmented copies.
        """
        encoder = model.encoder if model.head else None
        key = encoder, model.frontend, model.input_spec, sharded_dataset, keep_silent, augmentation
        if key not in self._shard_jobs:
            encoder_job, seconds_per_window = None, model.window_seconds / 4000
            if encoder:
                encoder_job = self.intern_job(CompileEncoderJob(encoder, estimated_seconds=5))
                seconds_per_window = model.estimate_inference_seconds()
            jobs = []
            for decode_job in sharded_dataset.get_decode_jobs(model.sample_rate):
                audio_job: Job = decode_job
                if augmentation is not None:
                    audio_job = AugmentationJob(
                        audio_job=decode_job,
                        window_samples=model.window_samples,
                        augmentation=augmentation,
                        estimated_seconds=6 * decode_job.estimated_seconds,
                    )
                window_count = count_shard_clips(decode_job.files) * windows_per_clip
                job = FeatureExtractionJob(
                    audio_job=self.intern_job(audio_job),
                    frontend=model.frontend,
                    window_samples=model.window_samples,
                    keep_silent=keep_silent,
                    encoder_job=encoder_job,
                    estimated_seconds=window_count * seconds_per_window,
                )
                jobs.append(self.intern_job(job))
            self._shard_jobs[key] = tuple(jobs)
        return self._shard_jobs[key]

    def _create_copy_spec(
        self, model: TrainableModel, sample_rate: int, short_fractions: tuple[float, ...]
    ) -> CopySpec:
        sources = get_acoustic_sources(
            self.auxiliary_datasets,
            sample_rate,
            noise_directory=model.noise_directory,
            reverb_directory=model.reverb_directory,
        )
        return CopySpec(sources if model.is_acoustic else None, short_fractions)

    def _create_copy_jobs(
        self, feature_jobs: tuple[Job, ...], copy_spec: CopySpec, copy_index: int
    ) -> tuple[Job, ...]:
        key = feature_jobs, copy_spec, copy_index
        if key not in self._shard_jobs:
            self._shard_jobs[key] = tuple(
                self.intern_job(
                    job.convert_to(CopyFeatureJob, copy_spec=copy_spec, copy_index=copy_index)
                )
                for job in feature_jobs
            )
        return self._shard_jobs[key]

    def build_train_job(
        self,
        model: TrainableModel,
        sharded_dataset: ShardedDataset,
        *,
        config: TrainingConfig,
        seed: int,
        training_clips: LabelledClips,
        validation_clips: LabelledClips | None = None,
        windows_per_clip: float = 1,
        short_fractions: tuple[float, ...] = (),
    ) -> TrainJob:
        """Return a job that is not interned, for `replace` or `Job.convert_to` to build on."""
        create_feature_jobs = partial(
            self.create_feature_jobs,
            model,
            sharded_dataset,
            keep_silent=config.keep_silent,
            windows_per_clip=windows_per_clip,
        )
        noise_level, sample_rate = config.waveform_noise, model.waveform_sample_rate
        needs_waveforms = model.teacher or config.augmentation is not None
        copy_spec = self._create_copy_spec(model, model.sample_rate, short_fractions)
        # A student's copies are made as it trains.
        copy_count = 0 if model.teacher else config.acoustic_copy_count or bool(short_fractions)
        copy_feature_jobs = tuple(
            self._create_copy_jobs(create_feature_jobs(), copy_spec, copy_index)
            for copy_index in range(copy_count)
        )
        return TrainJob(
            copy_feature_jobs=copy_feature_jobs,
            encoder=model.encoder,
            head=model.head,
            feature_jobs=create_feature_jobs(),
            augmented_feature_jobs=(
                ()
                if noise_level is None
                else create_feature_jobs(augmentation=ThesisAugmentation(noise_level, seed))
            ),
            frontend=model.frontend,
            window_samples=model.window_samples,
            audio_jobs=sharded_dataset.get_decode_jobs(sample_rate) if needs_waveforms else (),
            noise_jobs=(
                self.auxiliary_datasets[model.noise_directory].get_decode_jobs(sample_rate)
                if model.noise_directory and not model.is_acoustic
                else ()
            ),
            training_clips=training_clips,
            validation_clips=validation_clips,
            class_count=len(sharded_dataset.dataset.classes),
            training_config=config,
            # A linear probe is deterministic, so all seeds use the same job.
            seed=0 if config.method == "probe" else seed,
            device=self.device,
            estimated_seconds=cost_estimates.estimate_training_seconds(
                model, config, len(training_clips.clip_indices), windows_per_clip
            ),
        )

    def create_train_job(
        self,
        model: TrainableModel,
        recipe: RecipeSetting | None,
        data: PreparedDataset,
        fold: Fold,
        seed: int,
    ) -> TrainJob:
        config = self.resolve_training_config(model, recipe, len(fold.train))
        training_indices, validation_indices = fold.train, fold.train[:0]
        if config.early_stopping_epochs is not None:
            training_indices, validation_indices = split_train_validation(
                fold, data.dataset.labels, data.split.recording_ids
            )
        elif config.method == "every_window" and fold.validation is not None:
            # Not used for model selection. The curve shows the sensitivity to the final epoch.
            validation_indices = fold.validation
        calibration_indices, partition_ids = fold.train[:0], None
        if config.calibrate and config.method == "probe":
            partition_ids = assign_calibration_partitions(
                data, training_indices, CROSS_VALIDATION_PARTS
            )
        elif config.calibrate and len(validation_indices):
            calibration_indices = validation_indices
        elif config.calibrate:
            training_indices, calibration_indices = split_calibration_clips(data, training_indices)
        short_fractions: tuple[float, ...] = ()
        if config.balance_padding:
            short_fractions = find_short_fractions(data, training_indices, model.window_seconds)
        validation_clips, calibration_clips = (
            select_labelled_clips(data, indices) if len(indices) else None
            for indices in (validation_indices, calibration_indices)
        )
        job = self.build_train_job(
            model,
            data.sharded_dataset,
            config=config,
            seed=seed,
            training_clips=select_labelled_clips(data, training_indices),
            validation_clips=validation_clips,
            windows_per_clip=self.get_mean_window_count(model, data),
            short_fractions=short_fractions,
        )
        job = replace(job, calibration_clips=calibration_clips, partition_ids=partition_ids)
        if model.teacher:
            # The teacher must not have seen the student's calibration clips either.
            teacher_fold = replace(fold, train=training_indices)
            teacher_recipe = RecipeSetting(calibrate=False)
            sample_rate = model.waveform_sample_rate
            job = job.convert_to(
                DistillationJob,
                teacher_job=self.create_train_job(
                    model.teacher, teacher_recipe, data, teacher_fold, seed
                ),
                sample_rate=sample_rate,
                copy_spec=self._create_copy_spec(model, sample_rate, short_fractions),
            )
        return self.intern_job(job)

    def create_export_job(
        self,
        model: TrainableModel,
        *,
        precision: str | None,
        data: PreparedDataset,
        train_job: TrainJob,
        clip_indices: Indices,
        seed: int,
        no_signal_labels: tuple[str, ...] = (),
        training_clips: FingerprintedClips | None = None,
    ) -> ExportJob:
        """Create the job that converts the weights from `train_job` to a `.tflite` file.

        For int8, activation ranges are estimated from at most `MAX_REPRESENTATIVE_CLIPS` of
        `clip_indices`, which index the concatenated shards, sampled with `seed`.
        """
        sampled_indices = np.random.default_rng(seed).permutation(clip_indices)
        representative_clips = sampled_indices[:MAX_REPRESENTATIVE_CLIPS]
        is_int8 = precision == "int8"
        export_job = ExportJob(
            encoder=model.encoder,
            head=model.head,
            train_job=train_job,
            spec=ExportSpec(
                frontend=model.frontend,
                sample_count=model.window_samples,
                labels=tuple(data.dataset.classes),
                precision=precision or "float32",
                no_signal_labels=no_signal_labels,
            ),
            target_type=train_job.training_config.target_type,
            audio_jobs=data.sharded_dataset.get_decode_jobs(model.sample_rate) if is_int8 else (),
            representative_clips=representative_clips if is_int8 else None,
            training_clips=training_clips,
            estimated_seconds=cost_estimates.estimate_export_seconds(
                model, is_int8 * len(representative_clips)
            ),
        )
        return self.intern_job(export_job)

    def get_condition_jobs(
        self, condition: ConditionSetting, data: PreparedDataset, sample_rate: int
    ) -> tuple[Job, ...]:
        """Return the shards of `data` under `condition`, which all cells share."""
        key = condition.name, data.sharded_dataset, sample_rate
        if key not in self._shard_jobs:
            self._shard_jobs[key] = create_condition_jobs(
                condition, data.sharded_dataset, sample_rate, self.auxiliary_datasets
            )
        return self._shard_jobs[key]

    def create_inference_job(
        self,
        model: ModelBackend,
        model_jobs: ModelJobs,
        data: PreparedDataset,
        clip_indices: Indices,
    ) -> InferenceJob:
        """Create the job that scores `clip_indices`, which index `data.dataset`.

        Raises `BadInputError` if `model` has no label for one of the dataset's classes.
        """
        sample_rate, config = model.input_spec.sample_rate, model_jobs.training_config
        window_count = len(clip_indices) * self.get_mean_window_count(model, data)
        inference_job = get_inference_job_type(model_jobs.model)(
            model=model_jobs.model,
            labels=model.get_labels(data.dataset.classes),
            sample_rate=sample_rate,
            audio_jobs=data.sharded_dataset.get_decode_jobs(sample_rate),
            clip_indices=data.shard_indices[clip_indices],
            keep_silent=bool(config and config.keep_silent),
            estimated_seconds=window_count * model.estimate_inference_seconds(),
        )
        return self.intern_job(inference_job)


def select_labelled_clips(data: PreparedDataset, clip_indices: Indices) -> LabelledClips:
    """Convert `clip_indices`, which index `data.dataset`, to shard indices with their labels."""
    return LabelledClips(data.shard_indices[clip_indices], data.dataset.labels[clip_indices])
