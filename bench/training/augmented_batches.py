"""Batches that are recomputed from waveforms in every epoch, with the paper's augmentations."""

from functools import cache

import numpy as np

from bench.arrays import Float32Array
from bench.data.index_groups import Indices
from bench.features.frontend import Frontend
from bench.features.logmel import build_log_mel_model
from bench.litert.interpreter import LiteRtInterpreter
from bench.training.batches import Batch, OneWindowBatches, mask_random_bands

# A mask covers up to 6 of the paper's 128 bands, or of its 128 frames.
MASKS_PER_AXIS, MAX_MASK_FRACTION = 2, 6 / 128
MIXUP_ALPHA = 0.8


class AugmentedBatches(OneWindowBatches):
    """Applies `config.augmentation` instead of the recipe's augmentations. Crops still apply."""

    def create_batch(self, clip_indices: Indices, cropped: bool, rng: np.random.Generator) -> Batch:
        augmenter, augmentations = self.examples.waveform_source, self.config.augmentation
        assert augmenter
        assert augmentations is not None
        sample_count = augmenter.sample_count
        if cropped:
            crop_samples = augmenter.frontend.count_samples_for_frames(self.config.crop_frames)
            sample_count = min(sample_count, crop_samples)
        compute_log_mel = _get_log_mel_interpreter(augmenter.frontend, sample_count)
        batch = np.stack(
            [
                compute_log_mel(augmenter.augment_clip(index, sample_count, augmentations, rng))
                for index in clip_indices
            ]
        )
        batch, targets = self.scaler(batch), self.examples.encode_targets(clip_indices)
        mask_count = MASKS_PER_AXIS if "masks" in augmentations else 0
        for view in (batch, batch.transpose(0, 2, 1)) * mask_count:
            mask_random_bands(view, MAX_MASK_FRACTION, rng)
        return apply_mixup(batch, targets, rng) if "mixup" in augmentations else (batch, targets)


@cache
def _get_log_mel_interpreter(frontend: Frontend, sample_count: int) -> LiteRtInterpreter:
    return LiteRtInterpreter(build_log_mel_model(frontend, sample_count))


def apply_mixup(batch: Float32Array, targets: Float32Array, rng: np.random.Generator) -> Batch:
    """Interpolate `batch` and `targets` with a random permutation of themselves.

    `batch` is `[examples, frames, bands]` and `targets` is `[examples, classes]`.
    """
    permutation = rng.permutation(len(batch))
    mix_weights = rng.beta(MIXUP_ALPHA, MIXUP_ALPHA, (len(batch), 1)).astype(np.float32)
    return (
        batch + mix_weights[..., None] * (batch[permutation] - batch),
        targets + mix_weights * (targets[permutation] - targets),
    )
