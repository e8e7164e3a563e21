"""Trains a model on the features of one fold's training clips, and saves its weights."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import KW_ONLY, dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bench.data.targets import Targets
from bench.features.frontend import Frontend
from bench.features.ragged import read_ragged
from bench.features.waveform_augmentation import WaveformAugmenter
from bench.models.heads import pool_embeddings
from bench.stages.encoder import KerasJob
from bench.stages.job import Job, JobContext
from bench.training.batches import Examples
from bench.training.config import TrainingConfig
from bench.training.held_out_calibration import calibrate_probe
from bench.training.linear_probe import fit_probe
from bench.training.trained_weights import TrainedWeights


@dataclass(frozen=True)
class LabelledClips:
    """Indices of clips in the concatenated shards, and their targets."""

    clip_indices: NDArray[np.int_]
    labels: Targets


@dataclass(frozen=True, eq=False)
class TrainJob(KerasJob):
    """Receives the labels of `training_clips`, `validation_clips` and `calibration_clips` only."""

    libraries = (*KerasJob.libraries, "scikit-learn", "ai-edge-litert", "soxr", "scipy")
    is_training = True

    # The head on a frozen encoder, whose features are then embeddings. None trains all layers.
    head: str | None
    feature_jobs: tuple[Job, ...]
    augmented_feature_jobs: tuple[Job, ...]
    frontend: Frontend
    window_samples: int
    # Waveform shards of the clips and of background noise, if training generates its examples.
    audio_jobs: tuple[Job, ...]
    noise_jobs: tuple[Job, ...]
    training_clips: LabelledClips
    validation_clips: LabelledClips | None
    class_count: int
    training_config: TrainingConfig
    seed: int
    device: str
    _: KW_ONLY
    # For each acoustic or padding copy, its feature shards.
    copy_feature_jobs: tuple[tuple[Job, ...], ...] = ()
    # Held out from gradient training. A probe is cross-validated over `partition_ids` instead.
    calibration_clips: LabelledClips | None = None
    partition_ids: NDArray[np.int_] | None = None

    def run(self, output_directory: Path, context: JobContext) -> None:
        training_examples = self.load_examples(
            self.training_clips, context.get_directory, augmented=True
        )
        if self.training_config.method == "probe":
            kernel, bias = fit_probe(training_examples, self.training_config)
            weights = TrainedWeights(None, [], kernel, bias, [])
            if self.partition_ids is not None:
                weights = calibrate_probe(
                    weights, training_examples, self.partition_ids, self.training_config
                )
            weights.save(output_directory)
            return

        from bench.training.train import reset_keras_session, train_head, train_network

        reset_keras_session(self.seed)
        train = train_head if self.head else partial(train_network, self.encoder.build_model())
        train(
            training_examples,
            self.load_optional_examples(self.validation_clips, context.get_directory),
            self.training_config,
            self.seed,
            held_out=self.load_optional_examples(self.calibration_clips, context.get_directory),
        ).save(output_directory)

    def load_optional_examples(
        self, labelled_clips: LabelledClips | None, get_directory: Callable[[Job], Path]
    ) -> Examples | None:
        return self.load_examples(labelled_clips, get_directory) if labelled_clips else None

    def load_examples(
        self,
        labelled_clips: LabelledClips,
        get_directory: Callable[[Job], Path],
        augmented: bool = False,
    ) -> Examples:
        """Load the features of `labelled_clips`, and the thesis's or the paper's if `augmented`.

        If `head` is set, each clip's features have shape `[windows, width]`, or a patch axis too.
        """

        def read_clips(
            shard_jobs: Sequence[Job], indices: Iterable[int] | None
        ) -> list[NDArray[Any]]:
            clips = read_ragged(list(map(get_directory, shard_jobs)))
            return clips if indices is None else [clips[index] for index in indices]

        sources = [
            self.feature_jobs,
            *[self.augmented_feature_jobs] * bool(augmented and self.augmented_feature_jobs),
        ]

        def read_features(shard_jobs: Sequence[Job]) -> list[NDArray[Any]]:
            clips = read_clips(shard_jobs, labelled_clips.clip_indices)
            if not self.head:
                return clips
            return [pool_embeddings(clip.astype(np.float32), self.head) for clip in clips]

        clips = [clip for source in sources for clip in read_features(source)]
        augmenter = None
        if augmented and self.training_config.augmentation is not None:
            waveforms = read_clips(self.audio_jobs, labelled_clips.clip_indices)
            noise_waveforms = read_clips(self.noise_jobs, None)
            augmenter = WaveformAugmenter(
                waveforms, self.frontend, self.window_samples, noise_waveforms
            )
        return Examples(
            clips,
            np.concatenate([labelled_clips.labels] * len(sources)),
            self.class_count,
            augmenter,
            list(map(read_features, self.copy_feature_jobs)),
        )
