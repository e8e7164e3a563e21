"""Mixes blocks of `[frames, channels]` samples to mono, and resamples them."""

import numpy as np

from bench.arrays import Float32Array

# Channels cancel if their mean has less than this fraction of the power that it would have if they
# were uncorrelated. For two channels of equal level, that is a correlation below -0.5.
CANCELLATION_POWER_RATIO = 0.5
CROSSFADE_FRAMES = 256
# The covariance is estimated from about this many frames of each block.
_COVARIANCE_FRAMES = 1 << 14


class Downmixer:
    """Averages the channels of consecutive blocks, inverting those that would cancel the others."""

    def __init__(self) -> None:
        self._weights: Float32Array | None = None

    def mix_block(self, block: Float32Array) -> Float32Array:
        if block.shape[1] == 1:
            return block[:, 0]
        previous_weights, self._weights = self._weights, self._select_weights(block)
        mono_block: Float32Array = block @ self._weights
        if previous_weights is not None and (previous_weights != self._weights).any():
            fade_out = np.linspace(1, 0, CROSSFADE_FRAMES, dtype=np.float32)
            difference = block[:CROSSFADE_FRAMES] @ (previous_weights - self._weights)
            mono_block[:CROSSFADE_FRAMES] += fade_out * difference
        return mono_block

    def _select_weights(self, block: Float32Array) -> Float32Array:
        channel_count = block.shape[1]
        mean_weights = np.full(channel_count, 1 / channel_count, np.float32)
        weights = mean_weights if self._weights is None else self._weights
        if len(block) < CROSSFADE_FRAMES:
            return weights
        covariance = np.cov(block[:: len(block) // _COVARIANCE_FRAMES | 1].T.copy())
        # An inversion persists as long as it increases the power of the mix.
        if mean_weights @ covariance @ mean_weights > weights @ covariance @ weights:
            weights = mean_weights
        uncorrelated_power = covariance.trace() / channel_count**2
        if weights @ covariance @ weights < CANCELLATION_POWER_RATIO * uncorrelated_power:
            is_inverted = covariance[covariance.diagonal().argmax()] < 0
            weights = np.where(is_inverted == is_inverted[0], mean_weights, -mean_weights)
        return weights


class MonoResampler:
    """Resamples consecutive mono blocks. Call `flush` after the last one."""

    def __init__(self, source_rate: int, target_rate: int) -> None:
        self._stream = None
        if source_rate != target_rate:
            import soxr

            self._stream = soxr.ResampleStream(source_rate, target_rate, 1)

    def resample_block(self, block: Float32Array, is_last: bool = False) -> Float32Array:
        if self._stream is not None:
            block = self._stream.resample_chunk(np.ascontiguousarray(block), last=is_last)
        return block

    def flush(self) -> Float32Array:
        return self.resample_block(np.empty(0, np.float32), is_last=True)
