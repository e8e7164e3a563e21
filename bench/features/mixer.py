"""Sums waveforms at given positions and gains. Every mixture and mixed recording is made here."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from bench.arrays import Float32Array


@dataclass(frozen=True)
class Layer:
    """`start` is the index of the first sample in the mixture, and may be negative."""

    waveform: Float32Array
    start: int = 0
    gain: float = 1.0
    # The length of the equal-power fades at both ends.
    fade_samples: int = 0


def mix_layers(layers: Iterable[Layer], sample_count: int, start: int = 0) -> Float32Array:
    """Return `sample_count` samples of the sum of `layers`, from the index `start`."""
    mixture = np.zeros(sample_count, np.float32)
    for layer in layers:
        length, shift = len(layer.waveform), layer.start - start
        first, stop = max(0, -shift), min(length, sample_count - shift)
        if first >= stop:
            continue
        samples = layer.waveform[first:stop] * np.float32(layer.gain)
        fade_length = min(layer.fade_samples, length // 2)
        ramp = np.sin(np.pi / 2 * (np.arange(fade_length, dtype="f") + 0.5) / max(fade_length, 1))
        for view, edge_distance in ((samples, first), (samples[::-1], length - stop)):
            gains = ramp[edge_distance:][: len(view)]
            view[: len(gains)] *= gains
        mixture[first + shift : stop + shift] += samples
    return mixture


def convert_db_to_gain(decibels: float) -> float:
    return float(10 ** (decibels / 20))
