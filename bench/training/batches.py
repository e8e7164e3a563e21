"""Samples training batches from memory-mapped features.

A clip is an array `[windows, ...]`. A batch is a pair of inputs `[examples, ...]` and soft targets
`[examples, classes]`.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bench.arrays import Float32Array
from bench.data.index_groups import Indices
from bench.data.targets import Targets, encode_targets
from bench.features.thesis_augmentation import mask_spectrogram
from bench.features.waveform_augmentation import WaveformAugmenter
from bench.training.config import TrainingConfig

# The standard deviation of standardised inputs: about that of preprocessed ImageNet images.
STANDARDISED_STD = 0.5
Batch = tuple[Float32Array, Float32Array]


@dataclass(frozen=True)
class Examples:
    clips: Sequence[NDArray[Any]]
    labels: Targets
    class_count: int
    # Required if `TrainingConfig.augmentation` is not None.
    waveform_source: WaveformAugmenter | None = None
    # Each entry is an altered version of all of `clips`.
    copies: Sequence[Sequence[NDArray[Any]]] = ()

    def select_clips(self, indices: Indices) -> Examples:
        source = self.waveform_source
        if source:
            source = replace(source, waveforms=[source.waveforms[index] for index in indices])
        clips, *copies = ([part[index] for index in indices] for part in (self.clips, *self.copies))
        return Examples(clips, self.labels[indices], self.class_count, source, copies)

    def flatten_copies(self, original_weight: float) -> tuple[Examples, Float32Array]:
        """Return the clips followed by their copies, and weights that sum to 1 for each clip."""
        copy_count = len(self.copies)
        weights = [original_weight, *[(1 - original_weight) / max(copy_count, 1)] * copy_count]
        examples = Examples(
            [clip for part in (self.clips, *self.copies) for clip in part],
            np.concatenate([self.labels] * (1 + copy_count)),
            self.class_count,
        )
        return examples, np.repeat(np.divide(weights, sum(weights)), len(self.clips)).astype("f")

    def flatten_patches(self) -> Examples:
        """Reshape each clip of embeddings to `[windows × patches, width]`."""
        clips, *copies = (
            [clip.reshape(-1, clip.shape[-1]) for clip in part]
            for part in (self.clips, *self.copies)
        )
        return replace(self, clips=clips, copies=copies)

    def encode_targets(self, clip_indices: NDArray[np.int_]) -> Float32Array:
        """Return the targets with shape `[len(clip_indices), class_count]`."""
        return encode_targets(self.labels[clip_indices], self.class_count)

    def compute_class_weights(self, balanced: bool) -> Float32Array:
        """Balanced weights have the same sum in each class, and a mean of 1 over the clips."""
        if not balanced:
            return np.ones(self.class_count, np.float32)
        clip_counts = (
            self.labels.sum(axis=0)
            if self.labels.ndim == 2
            else np.bincount(self.labels, minlength=self.class_count)
        )
        weights = clip_counts.sum() / (np.count_nonzero(clip_counts) * np.maximum(clip_counts, 1))
        return np.asarray(weights, np.float32)

    def build_window_index(self) -> NDArray[np.int_]:
        """Return `[windows, 2]`: each window's clip index, and its index within that clip."""
        return np.array(
            [
                (clip_index, window_index)
                for clip_index, clip in enumerate(self.clips)
                for window_index in range(len(clip))
            ]
        )


@dataclass(frozen=True)
class Scaler:
    """Computes `x * scale + shift` along the last axis."""

    scale: Float32Array
    shift: Float32Array

    @classmethod
    def create_identity(cls, width: int) -> Scaler:
        return cls(np.ones(width, np.float32), np.zeros(width, np.float32))

    @classmethod
    def fit_standardisation(cls, clips: Sequence[NDArray[Any]]) -> Scaler:
        """Fit a mean for each band and one scale for all bands, on each clip's middle window."""
        middle_windows = (clip[len(clip) // 2].astype(np.float32) for clip in clips)
        mean, mean_square = np.mean([(x.mean(0), (x * x).mean(0)) for x in middle_windows], axis=0)
        variance = max(np.mean(mean_square - mean**2), 1e-6)
        scale = np.full_like(mean, STANDARDISED_STD / np.sqrt(variance))
        return cls(scale, -mean * scale)

    def __call__(self, x: NDArray[Any]) -> Float32Array:
        scaled: Float32Array = x.astype(np.float32, copy=False) * self.scale + self.shift
        return scaled


class EveryWindowBatches:
    """Each epoch shuffles all windows. `config.masked_copy` adds a fixed masked copy of each."""

    def __init__(
        self, examples: Examples, config: TrainingConfig, scaler: Scaler, seed: int
    ) -> None:
        examples, _ = examples.flatten_copies(config.original_weight)
        self.examples, self.config, self.scaler, self.seed = examples, config, scaler, seed
        self.window_index = examples.build_window_index()
        self.example_count = len(self.window_index) * (2 if config.masked_copy else 1)
        self.steps_per_epoch = -(-self.example_count // config.batch_size)

    def iter_epoch(self, epoch: int) -> Iterator[Batch]:
        order = np.random.default_rng([self.seed, epoch]).permutation(self.example_count)
        for start in range(0, self.example_count, self.config.batch_size):
            example_indices = order[start : start + self.config.batch_size]
            clip_indices = self.window_index[example_indices % len(self.window_index), 0]
            targets = self.examples.encode_targets(clip_indices)
            inputs = np.stack([self._get_example(index) for index in example_indices])
            yield self.scaler(inputs), targets

    def _get_example(self, example_index: int) -> NDArray[Any]:
        clip_index, window_index = self.window_index[example_index % len(self.window_index)]
        example: NDArray[Any] = self.examples.clips[clip_index][window_index]
        if example_index < len(self.window_index):
            return example
        return mask_spectrogram(example, np.random.default_rng([self.seed, 1, example_index]))


class OneWindowBatches:
    """Each epoch samples one window from each clip, with new random augmentations."""

    def __init__(
        self, examples: Examples, config: TrainingConfig, scaler: Scaler, seed: int
    ) -> None:
        self.examples, self.config, self.scaler, self.seed = examples, config, scaler, seed
        self.steps_per_epoch = -(-len(examples.clips) // config.batch_size)

    def iter_epoch(self, epoch: int) -> Iterator[Batch]:
        config = self.config
        rng = np.random.default_rng([self.seed, epoch])
        cropped = epoch < int(config.cropped_epoch_fraction * config.epochs)
        # The last batch is padded with the first clips, so that the training step is traced once.
        order = np.resize(
            rng.permutation(len(self.examples.clips)), (self.steps_per_epoch, config.batch_size)
        )
        for clip_indices in order:
            yield self.create_batch(clip_indices, cropped, rng)

    def create_batch(self, clip_indices: Indices, cropped: bool, rng: np.random.Generator) -> Batch:
        config, targets = self.config, self.examples.encode_targets(clip_indices)
        batch = np.stack([self._sample_example(index, cropped, rng) for index in clip_indices])
        if config.mixed_fraction:
            targets = _mix_examples(batch, targets, config, rng)
        gains = rng.uniform(-1, 1, (len(batch), 1, 1)).astype(np.float32)
        batch += gains * (config.max_log_gain / config.log_amplitude_per_unit)
        return mask_random_bands(self.scaler(batch), config.max_band_mask_fraction, rng), targets

    def _sample_example(
        self, clip_index: int, cropped: bool, rng: np.random.Generator
    ) -> Float32Array:
        config, clip = self.config, self.examples.clips[clip_index]
        if (copies := self.examples.copies) and rng.uniform() >= config.original_weight:
            clip = copies[int(rng.integers(len(copies)))][clip_index]
        window = clip[rng.integers(len(clip))]
        frame_count, band_count = window.shape
        output_frames = min(frame_count, config.crop_frames) if cropped else frame_count
        start = int(rng.integers(frame_count))
        offsets = np.arange(output_frames)
        if config.max_stretch_factor > 1:
            offsets = (offsets * config.max_stretch_factor ** rng.uniform(-1, 1)).astype(int)
        if output_frames < frame_count:
            loud_frame = _sample_loud_frame(window, config.log_amplitude_per_unit, rng)
            start = loud_frame - offsets[rng.integers(output_frames)]
        example: Float32Array = window[(start + offsets) % frame_count].astype(np.float32)
        if max_shift := round(config.max_band_shift_fraction * band_count):
            band_indices = np.arange(band_count) + rng.integers(-max_shift, max_shift + 1)
            example = example.take(band_indices, 1, mode="clip")
        return example


def mask_random_bands(
    batch: Float32Array, max_fraction: float, rng: np.random.Generator
) -> Float32Array:
    """Zero one contiguous range of at most `max_fraction` of each example's bands, in place.

    `batch` is `[examples, frames, bands]`.
    """
    band_count = batch.shape[2]
    widths = rng.integers(0, int(max_fraction * band_count) + 1, len(batch))
    for example, width in zip(batch, widths, strict=True):
        start = rng.integers(0, band_count - width + 1)
        example[:, start : start + width] = 0
    return batch


def _mix_examples(
    batch: Float32Array, targets: Float32Array, config: TrainingConfig, rng: np.random.Generator
) -> Float32Array:
    """Mix the last examples into the first, in place and in linear amplitude.

    Returns the mixed targets.
    """
    count, log_scale = round(config.mixed_fraction * len(batch)), config.log_amplitude_per_unit
    first, second = (np.exp(part * log_scale) for part in (batch[:count], batch[::-1][:count]))
    weights = rng.uniform(0, 0.5, (count, 1)).astype(np.float32)
    levels = [part.mean(axis=(1, 2), keepdims=True) for part in (first, second)]
    mixed = (1 - weights[..., None]) * first + (weights[..., None] * levels[0] / levels[1]) * second
    batch[:count] = np.log(mixed) / log_scale
    mixed_targets = (1 - weights) * targets[:count] + weights * targets[::-1][:count]
    return np.concatenate([mixed_targets, targets[count:]])


def _sample_loud_frame(
    window: NDArray[Any], log_amplitude_per_unit: float, rng: np.random.Generator
) -> int:
    """Sample a frame index in proportion to its amplitude, so that crops avoid silence."""
    stride = 4
    amplitudes = np.exp(window[::stride].astype(np.float32) * log_amplitude_per_unit)
    cumulative_sum = amplitudes.sum(axis=1).cumsum()
    return stride * int(np.searchsorted(cumulative_sum, rng.uniform(0, cumulative_sum[-1])))
