"""The thesis's augmentation of waveforms and of `[frames, bands]` spectrograms."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from bench.arrays import Float32Array
from bench.features.windows import pad_or_trim_waveform

MAX_SHIFT_FRACTION = 0.3
STRETCH_RATE = 0.85
# For a 5 s input these fractions give the published mask widths: 74 frames and 6 bands.
MASKED_FRAME_FRACTION = 0.15
MASKED_BAND_FRACTION = 0.1


def shift_waveform(waveform: Float32Array, offset: int) -> Float32Array:
    """Delay `waveform` by `offset` samples (advance it if negative), zero-filling to its length."""
    shifted = np.pad(waveform, (offset, 0)) if offset >= 0 else waveform[-offset:]
    return pad_or_trim_waveform(shifted, len(waveform))


def augment_waveform(
    waveform: Float32Array, noise_std: float, rng: np.random.Generator
) -> Float32Array:
    """Add Gaussian noise, peak-normalise, shift, time-stretch, and trim to the original length."""
    from librosa.effects import time_stretch

    noisy = waveform + noise_std * rng.standard_normal(len(waveform), np.float32)
    noisy /= np.abs(noisy).max()
    shifted = shift_waveform(
        noisy, round(rng.uniform(-MAX_SHIFT_FRACTION, MAX_SHIFT_FRACTION) * len(waveform))
    )
    return pad_or_trim_waveform(time_stretch(shifted, rate=STRETCH_RATE), len(waveform))


def mask_spectrogram(spectrogram: NDArray[Any], rng: np.random.Generator) -> NDArray[Any]:
    """Return a copy of `spectrogram` with two frame ranges and two band ranges set to zero."""
    masked = spectrogram.copy()
    for view, fraction in ((masked, MASKED_FRAME_FRACTION), (masked.T, MASKED_BAND_FRACTION)):
        width = int(fraction * len(view))
        for start in rng.integers(0, len(view) - width + 1, size=2):
            view[start : start + width] = 0
    return masked
