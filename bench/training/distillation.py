"""Distillation batches: mixtures of the training clips, with targets from a teacher model.

An example's input is the student's log-mel of one mixture. Its target is the soft class label,
followed by the leading principal components of the teacher's features.
"""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from bench.arrays import Float32Array
from bench.features.frontend import Frontend
from bench.features.mixtures import sample_mixture
from bench.models.heads import compute_head_probabilities
from bench.training.batches import Batch, Examples, Scaler, mask_random_bands
from bench.training.config import TrainingConfig

# Examples beyond this size are generated and consumed in consecutive pools.
MAX_POOL_BYTES = 1_000_000_000
MAX_COMPONENTS = 192
_CHUNK_SIZE = 2000
WaveformTransform = Callable[[Float32Array], Float32Array]


@dataclass(frozen=True)
class Teacher:
    """The two factories take a duration in seconds, and return transforms at `sample_rate`.

    `create_embedder` takes None for a whole window.
    """

    sample_rate: int
    # The training clips, which may be followed by a copy of each.
    waveforms: Sequence[Float32Array]
    create_embedder: Callable[[float | None], WaveformTransform]
    kernel: Float32Array
    bias: Float32Array
    create_student_log_mel: Callable[[float], WaveformTransform]
    student_frontend: Frontend
    # Applied to what the student hears, except for `config.original_weight` of the mixtures.
    augment_waveform: Callable[[Float32Array, np.random.Generator], Float32Array] | None = None

    @property
    def component_count(self) -> int:
        return min(MAX_COMPONENTS, len(self.kernel))


class DistillationBatches:
    """An epoch has one example per clip. Each is used `config.distillation_passes` times."""

    def __init__(
        self,
        teacher: Teacher,
        examples: Examples,
        config: TrainingConfig,
        scaler: Scaler,
        seed: int,
    ) -> None:
        self.teacher, self.examples, self.config, self.scaler = teacher, examples, config, scaler
        self.steps_per_epoch = -(-len(examples.clips) // config.batch_size)
        self.rng = np.random.default_rng(seed)
        self.project_features: WaveformTransform | None = None
        frame_count = examples.clips[0].shape[1]
        cropped_epochs = int(config.cropped_epoch_fraction * config.epochs)
        self._batches = itertools.chain(
            self._iter_phase(
                min(frame_count, config.crop_frames), cropped_epochs * self.steps_per_epoch
            ),
            self._iter_phase(frame_count, (config.epochs - cropped_epochs) * self.steps_per_epoch),
        )

    def iter_epoch(self, epoch: int) -> Iterator[Batch]:
        """Epochs must be consumed in order: `epoch` is ignored."""
        return itertools.islice(self._batches, self.steps_per_epoch)

    def _iter_phase(self, frame_count: int, step_count: int) -> Iterator[Batch]:
        if not step_count:
            return
        config, frontend = self.config, self.teacher.student_frontend
        example_count = step_count * config.batch_size / config.distillation_passes
        target_width = self.examples.class_count + self.teacher.component_count
        bytes_per_example = 2 * frame_count * frontend.bands + 4 * target_width
        pool_count = math.ceil(example_count * bytes_per_example / MAX_POOL_BYTES)
        for pool_steps in np.array_split(np.arange(step_count), pool_count):
            yield from self._iter_pool_batches(
                frame_count, math.ceil(example_count / pool_count), len(pool_steps)
            )

    def _iter_pool_batches(
        self, frame_count: int, pool_size: int, step_count: int
    ) -> Iterator[Batch]:
        config, rng = self.config, self.rng
        log_mels, targets = self._generate_pool(frame_count, pool_size)
        order = np.concatenate(
            [rng.permutation(pool_size) for _ in range(config.distillation_passes + 1)]
        )
        for indices in np.resize(order, (step_count, config.batch_size)):
            # A random time shift changes the alignment with the student's strides in each pass.
            batch = np.roll(log_mels[indices], rng.integers(-16, 17), axis=1)
            batch = mask_random_bands(self.scaler(batch), config.max_band_mask_fraction, rng)
            yield batch, targets[indices]

    def _generate_pool(self, frame_count: int, pool_size: int) -> tuple[np.ndarray, Float32Array]:
        teacher, config, class_count = self.teacher, self.config, self.examples.class_count
        log_mels = np.empty((pool_size, frame_count, teacher.student_frontend.bands), np.float16)
        targets = np.empty((pool_size, class_count + teacher.component_count), np.float32)
        mixtures = self._iter_mixtures(frame_count, pool_size)
        for start in range(0, pool_size, _CHUNK_SIZE):
            log_mel, labels, features = map(
                np.stack, zip(*itertools.islice(mixtures, _CHUNK_SIZE), strict=True)
            )
            self.project_features = self.project_features or fit_pca_projection(
                features, teacher.component_count
            )
            probabilities = compute_head_probabilities(features, teacher.kernel, teacher.bias)
            soft_labels = labels + config.teacher_label_weight * (probabilities - labels)
            log_mels[start : start + _CHUNK_SIZE] = log_mel
            targets[start : start + _CHUNK_SIZE] = np.hstack(
                [soft_labels, self.project_features(features)]
            )
        return log_mels, targets

    def _iter_mixtures(
        self, frame_count: int, mixture_count: int
    ) -> Iterator[tuple[Float32Array, Float32Array, Float32Array]]:
        """Yield the student's log-mel, the class fractions and the teacher's features."""
        teacher, examples, frontend = self.teacher, self.examples, self.teacher.student_frontend
        seconds = frontend.count_samples_for_frames(frame_count) / frontend.sample_rate
        is_cropped = frame_count < examples.clips[0].shape[1]
        compute_embedding = teacher.create_embedder(seconds if is_cropped else None)
        compute_log_mel = teacher.create_student_log_mel(seconds)
        sample_count = round(seconds * teacher.sample_rate)
        order = np.resize(self.rng.permutation(len(teacher.waveforms)), mixture_count)
        for clip_index in order.tolist():
            waveform, fractions = sample_mixture(
                teacher.waveforms, clip_index, sample_count, self.rng
            )
            clip_targets = examples.encode_targets(np.array(list(fractions)) % len(examples.clips))
            label = np.array(list(fractions.values()), "f") @ clip_targets
            features = compute_embedding(waveform)
            if teacher.augment_waveform and self.rng.uniform() >= self.config.original_weight:
                waveform = teacher.augment_waveform(waveform, self.rng)
            yield compute_log_mel(waveform).astype(np.float16), label, features


def fit_pca_projection(features: Float32Array, component_count: int) -> WaveformTransform:
    """Fit a projection onto the leading principal components, scaled to a mean variance of 1."""
    from sklearn.utils.extmath import randomized_svd

    mean = features.mean(axis=0)
    _, _, axes = randomized_svd(
        features - mean, min(component_count, len(features)), random_state=0
    )
    axes = np.pad(axes, ((0, component_count - len(axes)), (0, 0))).T
    axes /= max(float(((features - mean) @ axes).std()), 1e-6)
    return lambda inputs: np.asarray((inputs - mean) @ axes)
