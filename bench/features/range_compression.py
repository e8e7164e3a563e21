"""Dynamic range compression, as defined by SoX's `compand`. Levels are in dBFS."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import numpy as np

from bench.arrays import Float32Array


@dataclass(frozen=True)
class Compander:
    attack_seconds: float
    decay_seconds: float
    # The `(input level, output level)` breakpoints of the transfer function.
    transfer_points: tuple[tuple[int, int], ...]
    gain_db: float = 0.0
    # SoX's `delay`: the gain is computed from the envelope this far ahead of the sample.
    lookahead_seconds: float = 0.0

    def __call__(self, waveform: Float32Array, sample_rate: int) -> Float32Array:
        attack_coefficient, decay_coefficient = (
            1 - math.exp(-1 / (sample_rate * seconds))
            for seconds in (self.attack_seconds, self.decay_seconds)
        )
        envelope_db = 20 * np.log10(
            _compile_envelope_function()(np.abs(waveform), attack_coefficient, decay_coefficient)
            + 1e-9
        )
        input_db, output_db = np.transpose(self.transfer_points)
        gains_db = np.interp(envelope_db, input_db, output_db - input_db + self.gain_db).astype(
            np.float32
        )
        lookahead = int(self.lookahead_seconds * sample_rate)
        gains = np.pad(np.exp(gains_db * (math.log(10) / 20)), (0, lookahead), "edge")[lookahead:]
        return np.asarray((waveform * gains).clip(-1, 1))


def _compute_envelope(
    amplitudes: Float32Array, attack_coefficient: float, decay_coefficient: float
) -> Float32Array:
    """The initial level is full scale, so that a high-amplitude onset is never amplified."""
    envelope, level = np.empty_like(amplitudes), 1.0
    for index, amplitude in enumerate(amplitudes):
        delta = amplitude - level
        level += max(delta * attack_coefficient, delta * decay_coefficient)
        envelope[index] = level
    return envelope


@cache
def _compile_envelope_function() -> Callable[[Float32Array, float, float], Float32Array]:
    """The envelope is a nonlinear recurrence, which NumPy cannot vectorise."""
    import numba

    return numba.njit(_compute_envelope)  # type: ignore[no-any-return]


def _create_dolby_compander(*low_level_points: tuple[int, int]) -> Compander:
    return Compander(
        0.1,
        0.3,
        ((-90, -90), *low_level_points, (-31, -31), (-21, -21), (0, -20)),
        lookahead_seconds=0.1,
    )


# `_compute_envelope` requires `attack_seconds` < `decay_seconds` in every preset.
COMPRESSION_PRESETS = {
    "radio": Compander(0.01, 1, ((-90, -90), (-70, -70), (-60, -20), (0, 0)), gain_db=-5),
    "film standard": _create_dolby_compander((-70, -64), (-43, -37)),
    "music standard": _create_dolby_compander((-70, -58), (-55, -43)),
    "speech": _create_dolby_compander((-70, -55), (-50, -35)),
}
