"""Generates waveforms from training clips by random speed, offset, gain and pairwise mixing."""

from collections.abc import Sequence

import numpy as np
import soxr

from bench.arrays import Float32Array
from bench.features.mixer import Layer, convert_db_to_gain, mix_layers
from bench.features.windows import pad_or_trim_waveform

MAX_SPEED_FACTOR = 1.2
MAX_GAIN_DB = 10.0
MIX_PROBABILITY = 0.5
_AMPLITUDE_STRIDE = 32


def sample_index_by_amplitude(clip: Float32Array, rng: np.random.Generator) -> int:
    """Sample a multiple of `_AMPLITUDE_STRIDE` with probability proportional to `abs(clip)`."""
    cumulative_amplitude = np.abs(clip[::_AMPLITUDE_STRIDE]).cumsum()
    return (
        int(np.searchsorted(cumulative_amplitude, rng.uniform(0, cumulative_amplitude[-1])))
        * _AMPLITUDE_STRIDE
    )


def sample_excerpt(clip: Float32Array, sample_count: int, rng: np.random.Generator) -> Float32Array:
    """Return `sample_count` samples at a random speed, around an amplitude-weighted random index.

    Float32Array outside `clip` are zero.
    """
    speed = MAX_SPEED_FACTOR ** rng.uniform(-1, 1)
    length = round(sample_count * speed)
    anchor_index = sample_index_by_amplitude(clip, rng)
    # If `clip` has at least `length` samples, at most `margin` samples lie outside it.
    margin = length // 8
    min_start, max_start = sorted((0, len(clip) - length))
    start = int(
        np.clip(anchor_index - rng.integers(length), min_start - margin, max_start + margin)
    )
    crop = np.pad(clip[max(0, start) : max(0, start + length)], (max(0, -start), 0))
    return pad_or_trim_waveform(
        soxr.resample(pad_or_trim_waveform(crop, length), speed, 1, "QQ"), sample_count
    )


def sample_mixture(
    clips: Sequence[Float32Array], primary_index: int, sample_count: int, rng: np.random.Generator
) -> tuple[Float32Array, dict[int, float]]:
    """Return an excerpt of `clips[primary_index]` at a random gain, and weights by clip index.

    With probability up to `MIX_PROBABILITY`, a second clip is mixed in. The weights sum to 1.
    """
    waveform, weights = (
        sample_excerpt(clips[primary_index], sample_count, rng),
        {primary_index: 1.0},
    )
    secondary_index = int(rng.integers(len(clips)))
    if rng.uniform() < MIX_PROBABILITY and secondary_index != primary_index:
        secondary, weight = (
            sample_excerpt(clips[secondary_index], sample_count, rng),
            rng.uniform(0.1, 0.5),
        )
        norms = [float(np.sqrt(x @ x)) for x in (waveform, secondary)]
        if min(norms) > 0:
            layers = (
                Layer(waveform, gain=1 - weight),
                Layer(secondary, gain=weight * norms[0] / norms[1]),
            )
            waveform = mix_layers(layers, sample_count)
            weights = {primary_index: 1 - weight, secondary_index: weight}
    gain = convert_db_to_gain(rng.uniform(-MAX_GAIN_DB, MAX_GAIN_DB))
    return waveform * min(gain, 1 / max(float(np.abs(waveform).max()), 1e-9)), weights
