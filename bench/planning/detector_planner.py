"""Creates the jobs that train, validate and export a model with a score for each class."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from bench.data.index_groups import Indices
from bench.data.targets import Event
from bench.deploy.export_spec import ExportSpec
from bench.planning import cost_estimates
from bench.planning.conditions import get_acoustic_sources
from bench.planning.keras_backend import TrainableModel
from bench.planning.model_backend import ModelBackend
from bench.planning.partitioned_dataset import Part, PartitionedDataset
from bench.planning.planner import MAX_REPRESENTATIVE_CLIPS, Planner
from bench.stages.conditions import AcousticSources
from bench.stages.detector_export import DetectorExportJob
from bench.stages.detector_features import (
    MixtureFeatureJob,
    MixtureSet,
    RecordingFeatureJob,
    WindowEncoder,
)
from bench.stages.detector_heads import (
    ClipEmbeddings,
    DetectorHeadJob,
    HeadValidationJob,
    WindowExamplesJob,
)
from bench.stages.detector_networks import DetectorNetworkJob
from bench.stages.encoder import CompileEncoderJob
from bench.stages.inference import get_inference_job_type
from bench.stages.job import HashedFile, Job
from bench.stages.recording_inference import RecordingInferenceJob
from bench.suite.matrix import Cell
from bench.training.config import TrainingConfig

# Unless the cell sets `mixtures`, a part gets this many for each event, within both limits.
MIXTURES_PER_EVENT, MAX_MIXTURES, MAX_MIXTURE_SECONDS = 40, 5000, 12_000
MIN_MIXTURES = 200
# The mixtures of a part are made in jobs of at most this many.
MIXTURES_PER_JOB = 2500
# A network's epoch is as many mixtures as there are training events, up to this many.
MAX_EPOCH_SIZE = 1000
_MIXING_SECONDS_PER_SAMPLE = 3e-8


def get_hop_seconds(model: ModelBackend, cell: Cell) -> float:
    """Return the cell's `hop`, or else half the window."""
    spec = model.input_spec
    return cell.study.get("hop") or spec.sample_count // 2 / spec.sample_rate


def create_recording_inference_jobs(
    planner: Planner,
    model: ModelBackend,
    data: PartitionedDataset,
    parts: Sequence[Part],
    *,
    file: Job | HashedFile,
    labels: tuple[str, ...],
    hop_seconds: float,
) -> tuple[Job, ...]:
    """Create the jobs that run the `.tflite` `file` of `model` over the segments of `parts`."""
    sample_rate, jobs = model.input_spec.sample_rate, []
    for part in parts:
        audio_segments = data.create_audio_segments(part, sample_rate)
        for shard in part.iterate_shards():
            window_count = sum(item.duration_seconds for item in part.segments[shard]) / hop_seconds
            job = RecordingInferenceJob(
                model=file,
                labels=labels,
                sample_rate=sample_rate,
                segments=audio_segments[shard],
                hop_seconds=hop_seconds,
                estimated_seconds=window_count * model.estimate_inference_seconds(),
            )
            jobs.append(planner.intern_job(job))
    return tuple(jobs)


def create_clip_inference_job(
    planner: Planner,
    model: ModelBackend,
    data: PartitionedDataset,
    clip_indices: Indices,
    *,
    file: Job | HashedFile,
    labels: tuple[str, ...],
) -> Job:
    sample_rate = model.input_spec.sample_rate
    window_count = len(clip_indices) * planner.get_mean_window_count(model, data)
    job = get_inference_job_type(file)(
        model=file,
        labels=labels,
        sample_rate=sample_rate,
        audio_jobs=data.sharded_dataset.get_decode_jobs(sample_rate),
        clip_indices=data.shard_indices[clip_indices],
        keep_silent=False,
        estimated_seconds=window_count * model.estimate_inference_seconds(),
    )
    return planner.intern_job(job)


@dataclass(frozen=True)
class DetectorJobs:
    export_job: Job
    # Every job that trains, including those for validation only.
    train_jobs: tuple[Job, ...]
    # The held-out parts, and the jobs whose `WindowScores` cover them in order.
    validation_parts: tuple[Part, ...]
    validation_jobs: tuple[Job, ...]
    training_config: TrainingConfig | None = None


@dataclass(frozen=True)
class DetectorPlanner:
    planner: Planner
    cell: Cell
    model: TrainableModel
    data: PartitionedDataset
    seed: int

    def create_detector_jobs(self, parts: tuple[Part, ...]) -> DetectorJobs:
        """Create the jobs that make a `.tflite` file from `parts` alone.

        A frozen encoder's head trains on all of them, and is validated by holding out each in
        turn. A network trains once, and is validated on the last one. Raises `BadInputError` for a
        setting that a detector does not support.
        """
        self._check_settings()
        if self.model.head is None:
            network_job = self._create_network_job(parts[:-1])
            export_job = self._create_export_job(network_job, parts)
            return DetectorJobs(
                export_job=export_job,
                train_jobs=(network_job,),
                validation_parts=parts[-1:],
                validation_jobs=self._create_inference_jobs(export_job, parts[-1]),
                training_config=network_job.training_config,
            )
        head_job = self._create_head_job(self.model, parts)
        inner_jobs = {
            part: self._create_head_job(self.model, [other for other in parts if other is not part])
            for part in parts
        }
        validation_jobs = tuple(
            self.planner.intern_job(HeadValidationJob(job, self._get_embeddings(self.model, part)))
            for part, job in inner_jobs.items()
        )
        return DetectorJobs(
            export_job=self._create_export_job(head_job, parts),
            train_jobs=(head_job, *inner_jobs.values()),
            validation_parts=parts,
            validation_jobs=validation_jobs,
        )

    def _check_settings(self) -> None:
        task, teacher = f"`task: {self.planner.suite.task}`", self.model.teacher
        errors = {
            "head": self.model.head == "embeddings"
            and f"{task} scores a window from one embedding. Use `head: pooled` or `native`.",
            "teacher": teacher and teacher.head is None and f"{task} needs a pretrained teacher",
            "augmentation": self.model.augmentation
            and f"{task} trains on mixtures, with `augmentation: acoustic` (the default) or `none`",
        }
        for axis, message in errors.items():
            if message:
                raise self.planner.suite_file.source.create_error(["matrix", axis], message)

    def _get_window_encoder(self, model: TrainableModel) -> WindowEncoder:
        encoder_job = CompileEncoderJob(model.encoder, estimated_seconds=5) if model.head else None
        return WindowEncoder(
            model.frontend,
            model.window_samples,
            encoder_job and self.planner.intern_job(encoder_job),
            model.head,
        )

    def _create_mixture_sets(self, part: Part) -> list[MixtureSet]:
        """A teacher gets the same mixtures as its student, `self.model`."""
        sample_rate, seconds = self.model.waveform_sample_rate, self.model.input_spec.seconds
        source = self.data.create_sound_source(part, sample_rate)
        event_count = sum(len(sound.events) for sound in source.sounds)
        count = min(MIXTURES_PER_EVENT * event_count, MAX_MIXTURES, MAX_MIXTURE_SECONDS / seconds)
        count = self.cell.study.get("mixtures") or count
        job_count = math.ceil(max(count, MIN_MIXTURES) / MIXTURES_PER_JOB)
        return [
            MixtureSet(
                source=source,
                seconds=seconds,
                count=round(max(count, MIN_MIXTURES) / job_count),
                seed=(self.seed, self.data.parts.index(part), index),
                acoustic_sources=self._get_acoustic_sources(sample_rate),
            )
            for index in range(job_count)
        ]

    def _get_acoustic_sources(self, sample_rate: int) -> AcousticSources | None:
        if self.cell.augmentation and self.cell.augmentation.replaces_recipe:
            return None
        return get_acoustic_sources(
            self.planner.auxiliary_datasets,
            sample_rate,
            noise_directory=self.model.noise_directory,
            reverb_directory=self.model.reverb_directory,
        )

    def _create_mixture_jobs(
        self, model: TrainableModel, parts: Sequence[Part]
    ) -> tuple[MixtureFeatureJob, ...]:
        seconds_per_window = model.window_samples * _MIXING_SECONDS_PER_SAMPLE
        seconds_per_window += model.estimate_inference_seconds() if model.head else 0
        encoder = self._get_window_encoder(model)
        return tuple(
            self.planner.intern_job(
                MixtureFeatureJob(item, encoder, estimated_seconds=item.count * seconds_per_window)
            )
            for part in parts
            for item in self._create_mixture_sets(part)
        )

    def _get_embeddings(self, model: TrainableModel, part: Part) -> ClipEmbeddings:
        """Return the embeddings of the segments of `part`, or of its clips if it has none."""
        if not part.segments:
            clip_jobs = self.planner.create_feature_jobs(model, self.data.sharded_dataset)
            indices = tuple(self.data.shard_indices[part.indices].tolist())
            return ClipEmbeddings(clip_jobs, indices, model.head)
        audio_segments, jobs = self.data.create_audio_segments(part, model.sample_rate), []
        hop_seconds = get_hop_seconds(model, self.cell)
        for shard in part.iterate_shards():
            window_count = sum(item.duration_seconds for item in part.segments[shard]) / hop_seconds
            job = RecordingFeatureJob(
                segments=audio_segments[shard],
                encoder=self._get_window_encoder(model),
                hop_seconds=hop_seconds,
                estimated_seconds=window_count * model.estimate_inference_seconds(),
            )
            jobs.append(self.planner.intern_job(job))
        return ClipEmbeddings(tuple(jobs), tuple(range(len(part.segments))), model.head)

    def _create_window_examples_job(self, model: TrainableModel, part: Part) -> Job:
        data = self.data
        events = [segment.events for segment in part.segments] or [
            tuple(
                Event(0, data.durations_seconds[i], name)
                for name in data.dataset.clips[i].label_set
            )
            for i in part.indices
        ]
        job = WindowExamplesJob(
            self._get_embeddings(model, part),
            tuple(events),
            data.class_names,
            model.input_spec.seconds,
        )
        return self.planner.intern_job(job)

    def _create_head_job(self, model: TrainableModel, parts: Sequence[Part]) -> Job:
        mixture_jobs = self._create_mixture_jobs(model, parts)
        # A mixed recording only repeats the clips that the mixtures are drawn from.
        window_jobs = [
            self._create_window_examples_job(model, part)
            for part in parts
            if not self.data.is_mixed
        ]
        seconds = sum(job.mixtures.count for job in mixture_jobs) / 4000
        return self.planner.intern_job(
            DetectorHeadJob((*mixture_jobs, *window_jobs), self.seed, estimated_seconds=1 + seconds)
        )

    def _create_network_job(self, parts: Sequence[Part]) -> DetectorNetworkJob:
        model, teacher = self.model, self.model.teacher
        example_jobs = self._create_mixture_jobs(model, parts)
        mixture_count = sum(job.mixtures.count for job in example_jobs)
        sources = (self.data.create_sound_source(part, model.sample_rate) for part in parts)
        event_count = sum(len(sound.events) for source in sources for sound in source.sounds)
        epoch_size = int(np.clip(event_count, 1, MAX_EPOCH_SIZE))
        config = self.planner.resolve_training_config(model, self.cell.recipe, epoch_size)
        # The mixtures replace the recipe's copies and mixing, and a crop could omit their events.
        config = replace(
            config,
            method="one_window",
            target_type="class_set",
            epochs=max(1, round(config.epochs * epoch_size / mixture_count)),
            early_stopping_epochs=None,
            cropped_epoch_fraction=0.0,
            mixed_fraction=0.0,
            max_stretch_factor=1.0,
            label_smoothing=0.0,
            augmentation=None,
            waveform_noise=None,
            masked_copy=False,
            calibrate=False,
        )
        job = DetectorNetworkJob(
            encoder=model.encoder,
            example_jobs=example_jobs,
            training_config=config,
            seed=self.seed,
            device=self.planner.device,
            teacher_example_jobs=self._create_mixture_jobs(teacher, parts) if teacher else (),
            teacher_head_job=self._create_head_job(teacher, parts) if teacher else None,
            estimated_seconds=cost_estimates.estimate_training_seconds(
                model, config, mixture_count, 1
            ),
        )
        return self.planner.intern_job(job)

    def _create_export_job(self, train_job: Job, parts: Sequence[Part]) -> Job:
        model, precision = self.model, self.cell.precision or "float32"
        representative_count = MAX_REPRESENTATIVE_CLIPS * (precision == "int8")
        mixtures = replace(self._create_mixture_sets(parts[0])[0], count=representative_count)
        job = DetectorExportJob(
            encoder=model.encoder,
            head=model.head,
            train_job=train_job,
            spec=ExportSpec(model.frontend, model.window_samples, self.data.class_names, precision),
            representative_mixtures=mixtures if representative_count else None,
            training_clips=self.data.select_fingerprints(
                np.concatenate([part.indices for part in parts])
            ),
            estimated_seconds=cost_estimates.estimate_export_seconds(model, representative_count),
        )
        return self.planner.intern_job(job)

    def _create_inference_jobs(self, export_job: Job, part: Part) -> tuple[Job, ...]:
        planner, model, data, labels = self.planner, self.model, self.data, self.data.class_names
        if not part.segments:
            job = create_clip_inference_job(
                planner, model, data, part.indices, file=export_job, labels=labels
            )
            return (job,)
        return create_recording_inference_jobs(
            planner,
            model,
            data,
            [part],
            file=export_job,
            labels=labels,
            hop_seconds=get_hop_seconds(model, self.cell),
        )
