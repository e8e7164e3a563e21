"""A-weighted sound levels of a stream, as IEC 61672-1 defines them. Times are in seconds.

A power is a mean square, and an energy is a power times a duration. A level is in dBFS, where a
constant of 1.0 is 0 dB, so a full-scale sine at 1 kHz is -3 dB.
"""

import math
from array import array
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from bench.arrays import Float32Array
from bench.data.audio_io import MIN_LEVEL_DBFS
from bench.features.a_weighting import ROW_LENGTH, AWeightingFilter
from bench.metrics.detection import Float64Array, Intervals

FRAMES_PER_SECOND = 20
MIN_SAMPLE_RATE = 2000
FAST_TIME_CONSTANT_SECONDS = 0.125
# Digital silence or a constant: below the self-noise of a microphone, even in 24-bit audio.
DIGITAL_SILENCE_DBFS = -110.0
# The background of an interval is measured within this time before and after it.
BACKGROUND_MARGIN_SECONDS = 300
# The Fast time weighting is updated at least this often, if the sample rate allows.
_MAX_STEP_SECONDS = 0.003
# Bounds the exponential in `LevelMeter._apply_fast_weighting`, which float64 must represent.
_MAX_CHUNK_SECONDS = 30


def convert_to_decibels(value: float) -> float:
    """Convert a power or an energy to a level of at least `MIN_LEVEL_DBFS`."""
    return max(10 * math.log10(value + 1e-30), MIN_LEVEL_DBFS)


@dataclass(frozen=True)
class IntervalLevels:
    laeq_db: float
    lafmax_db: float
    # The level of the interval's energy, as if it lasted one second.
    sel_db: float
    # The time of `lafmax_db`.
    peak_seconds: float


@dataclass(frozen=True)
class LevelHistory:
    """The energy and the highest Fast-weighted power of each frame. The last may be shorter."""

    energies: Float32Array
    max_powers: Float32Array
    duration_seconds: float

    def get_frame_slice(self, start: float, end: float) -> slice:
        """Return the frames that overlap the interval, which are at least one."""
        first = min(math.floor(start * FRAMES_PER_SECOND + 1e-6), len(self.energies) - 1)
        stop = min(math.ceil(end * FRAMES_PER_SECOND - 1e-6), len(self.energies))
        return slice(first, max(stop, first + 1))

    def measure_interval(self, start: float, end: float) -> IntervalLevels:
        frames = self.get_frame_slice(start, end)
        edges = np.arange(frames.start, frames.stop + 1) / FRAMES_PER_SECOND
        edges[-1] = min(edges[-1], self.duration_seconds)
        energy = float(self.energies[frames] @ (np.diff(edges.clip(start, end)) / np.diff(edges)))
        peak_index = int(self.max_powers[frames].argmax())
        return IntervalLevels(
            laeq_db=convert_to_decibels(energy / max(end - start, 1e-9)),
            lafmax_db=convert_to_decibels(float(self.max_powers[frames][peak_index])),
            sel_db=convert_to_decibels(energy),
            peak_seconds=max(start, float(edges[peak_index])),
        )

    def measure_background_power(self, start: float, end: float) -> float | None:
        """Return the power that 90% of the seconds around the interval exceed, as for LA90.

        Digital silence is excluded. The result is None if no other second remains.
        """
        margins = (
            (max(0, math.floor(start) - BACKGROUND_MARGIN_SECONDS), math.floor(start)),
            (math.ceil(end), math.ceil(end) + BACKGROUND_MARGIN_SECONDS),
        )
        parts = [self.energies[a * FRAMES_PER_SECOND : b * FRAMES_PER_SECOND] for a, b in margins]
        energies = np.concatenate(parts)
        seconds = energies[: len(energies) - len(energies) % FRAMES_PER_SECOND]
        seconds = seconds.reshape(-1, FRAMES_PER_SECOND)
        powers = seconds[~is_below_level(seconds).any(axis=1)].sum(axis=1)
        return float(np.percentile(powers, 10)) if len(powers) else None

    def find_intervals_below(self, level_dbfs: float, min_seconds: float) -> Intervals:
        changes = np.diff(is_below_level(self.energies, level_dbfs), prepend=False, append=False)
        times = (np.flatnonzero(changes) / FRAMES_PER_SECOND).clip(max=self.duration_seconds)
        intervals = times.reshape(-1, 2)
        return np.asarray(intervals[intervals[:, 1] - intervals[:, 0] >= min_seconds])


def is_below_level(
    frame_energies: Float32Array, level_dbfs: float = DIGITAL_SILENCE_DBFS
) -> NDArray[np.bool]:
    return np.less(frame_energies, 10 ** (level_dbfs / 10) / FRAMES_PER_SECOND)


class LevelMeter:
    """Measures consecutive mono blocks at `sample_rate` Hz, which is `MIN_SAMPLE_RATE` or more."""

    def __init__(self, sample_rate: int) -> None:
        self._sample_rate = sample_rate
        self._filter = AWeightingFilter(sample_rate)
        row_count = max(1, int(_MAX_STEP_SECONDS * sample_rate / ROW_LENGTH))
        self._step_length = row_count * ROW_LENGTH
        self._step_seconds = self._step_length / sample_rate
        chunk_step_count = int(_MAX_CHUNK_SECONDS / self._step_seconds)
        self._growth = np.exp(
            np.arange(1, chunk_step_count + 1) * self._step_seconds / FAST_TIME_CONSTANT_SECONDS
        )
        self._remainder = np.empty(0, np.float32)
        self._step_count, self._fast_power = 0, 0.0
        self._energies, self._max_powers = array("f"), array("f")

    def add_block(self, block: Float32Array) -> None:
        samples = np.concatenate([self._remainder, block]) if len(self._remainder) else block
        end = len(samples) - len(samples) % self._step_length
        chunk_length = len(self._growth) * self._step_length
        for start in range(0, end, chunk_length):
            rows = samples[start : min(end, start + chunk_length)].reshape(-1, ROW_LENGTH)
            self._add_steps(self._filter.filter_rows(rows).reshape(-1, self._step_length))
        self._remainder = samples[end:]

    def finish_history(self) -> LevelHistory:
        """Call this once, after the last block."""
        sample_count = self._step_count * self._step_length + len(self._remainder)
        if len(self._remainder):
            padded = np.pad(self._remainder, (0, self._step_length - len(self._remainder)))
            weighted = self._filter.filter_rows(padded.reshape(-1, ROW_LENGTH)).reshape(1, -1)
            self._add_steps(weighted[:, : len(self._remainder)])
        energies, max_powers = (
            np.frombuffer(values, np.float32) for values in (self._energies, self._max_powers)
        )
        return LevelHistory(energies, max_powers, sample_count / self._sample_rate)

    def _add_steps(self, steps: Float32Array) -> None:
        """Add each row of weighted samples to the frame in which it starts."""
        energies = np.vecdot(steps, steps) / np.float64(self._sample_rate)
        powers = self._apply_fast_weighting(energies / self._step_seconds)
        # A frame has `frame_units / step_units` steps.
        step_units, frame_units = self._step_length * FRAMES_PER_SECOND, self._sample_rate
        first_frame = self._step_count * step_units // frame_units
        last_frame = (self._step_count + len(steps) - 1) * step_units // frame_units
        first_steps = -(np.arange(first_frame, last_frame + 1) * -frame_units // step_units)
        indices = (first_steps - self._step_count).clip(min=0)
        frame_energies = np.add.reduceat(energies, indices)
        frame_powers = np.maximum.reduceat(powers, indices)
        if first_frame < len(self._energies):
            frame_energies[0] += self._energies.pop()
            frame_powers[0] = max(frame_powers[0], self._max_powers.pop())
        self._energies.extend(frame_energies.tolist())
        self._max_powers.extend(frame_powers.tolist())
        self._step_count += len(steps)

    def _apply_fast_weighting(self, powers: Float64Array) -> Float64Array:
        """Return the exponential moving average of `powers`, through its closed form."""
        growth = self._growth[: len(powers)]
        weight = 1 - 1 / self._growth[0]
        averages = (self._fast_power + weight * np.cumsum(powers * growth)) / growth
        self._fast_power = float(averages[-1])
        return np.asarray(averages)
