"""The A frequency weighting of IEC 61672-1, as a streaming filter at any sample rate.

The filter is recursive, but is evaluated as matrix products on rows of `ROW_LENGTH` samples, which
takes less than half the time of `scipy.signal.sosfilt`.
"""

from functools import cache
from itertools import combinations_with_replacement

import numpy as np
from numpy.typing import ArrayLike, NDArray

from bench.arrays import Float32Array
from bench.metrics.detection import Float64Array

ROW_LENGTH = 32
_HIGH_PASS_POLES_HZ = (20.598997, 20.598997, 107.65265, 737.86223)
_LOW_PASS_POLES_HZ = (12194.217, 12194.217)
_CORRECTION_TAP_COUNT = 3
_STATE_COUNT = len(_HIGH_PASS_POLES_HZ) + len(_LOW_PASS_POLES_HZ) + _CORRECTION_TAP_COUNT - 1
# The number of consecutive states that one matrix product computes.
_GROUP_LENGTH = 4
# Smaller coefficients are set to 0, since subnormal products are slow on many processors.
_MIN_COEFFICIENT = 1e-12


def compute_a_weighting_gains(frequencies_hz: ArrayLike) -> Float64Array:
    """Return the amplitude gains of the analogue weighting, which is 1 at 1 kHz."""
    frequencies = np.append(frequencies_hz, 1000.0)
    gains = np.prod(
        [frequencies / np.hypot(frequencies, pole) for pole in _HIGH_PASS_POLES_HZ]
        + [pole / np.hypot(frequencies, pole) for pole in _LOW_PASS_POLES_HZ],
        axis=0,
    )
    return np.asarray(gains[:-1] / gains[-1])


class AWeightingFilter:
    """Filters consecutive parts of one signal at `sample_rate` Hz."""

    def __init__(self, sample_rate: int) -> None:
        outputs, next_states = _compute_row_responses(sample_rate)
        self._output_matrix = _convert_coefficients(outputs)
        self._input_matrix = _convert_coefficients(next_states[:ROW_LENGTH])
        self._recurrence = _LinearRecurrence(next_states[ROW_LENGTH:])
        self._state = np.zeros(_STATE_COUNT, np.float32)

    def filter_rows(self, rows: Float32Array) -> Float32Array:
        """Return the weighted `rows`, which are consecutive samples `[row_count, ROW_LENGTH]`."""
        states = self._recurrence.compute_states(self._state, rows @ self._input_matrix)
        self._state = states[-1] * (np.abs(states[-1]) > _MIN_COEFFICIENT)
        return np.concatenate([rows, states[:-1]], axis=1) @ self._output_matrix


class _LinearRecurrence:
    """Solves `states[i + 1] = states[i] @ transition + inputs[i]`, in groups and recursively."""

    def __init__(self, transition: Float64Array) -> None:
        powers = [np.linalg.matrix_power(transition, n) for n in range(_GROUP_LENGTH + 1)]
        # Maps a group's inputs to the states after each of them, given a zero initial state.
        self._input_matrix = _convert_coefficients(
            np.block(
                [
                    [powers[abs(column - row)] * (column >= row) for column in range(_GROUP_LENGTH)]
                    for row in range(_GROUP_LENGTH)
                ]
            )
        )
        self._initial_matrix = _convert_coefficients(np.hstack(powers[1:]))
        is_decayed = np.abs(powers[-1]).max() < _MIN_COEFFICIENT
        self._group_recurrence = None if is_decayed else _LinearRecurrence(powers[-1])

    def compute_states(self, initial_state: Float32Array, inputs: Float32Array) -> Float32Array:
        """Return `initial_state` and the state after each of `inputs`."""
        padding = np.zeros((-len(inputs) % _GROUP_LENGTH, _STATE_COUNT), np.float32)
        groups = np.concatenate([inputs, padding]).reshape(-1, _GROUP_LENGTH * _STATE_COUNT)
        states = groups @ self._input_matrix
        final_states = states[:, -_STATE_COUNT:]
        if self._group_recurrence and len(groups) > 1:
            group_states = self._group_recurrence.compute_states(initial_state, final_states)
        else:
            group_states = np.concatenate([initial_state[None], final_states])
        states += group_states[:-1] @ self._initial_matrix
        return np.concatenate(
            [initial_state[None], states.reshape(-1, _STATE_COUNT)[: len(inputs)]]
        )


def _convert_coefficients(matrix: Float64Array) -> Float32Array:
    return np.where(np.abs(matrix) < _MIN_COEFFICIENT, 0, matrix).astype(np.float32)


@cache
def _compute_row_responses(sample_rate: int) -> tuple[Float64Array, Float64Array]:
    """Return the linear maps from a row and its initial state to its outputs and its final state.

    The filter is a cascade of first-order high-pass and low-pass sections, and an FIR filter.
    """
    high_poles = np.exp(-2 * np.pi * np.array(_HIGH_PASS_POLES_HZ) / sample_rate)
    low_poles, taps = _fit_low_pass(high_poles, sample_rate)
    # Each value is a vector: its coefficient for each sample of the row, and each initial state.
    basis = np.eye(ROW_LENGTH + _STATE_COUNT)
    states, outputs = list(basis[ROW_LENGTH:]), []
    section_count = len(high_poles) + len(low_poles)
    for value in basis[:ROW_LENGTH]:
        for index, pole in enumerate([*high_poles, *low_poles]):
            states[index] = pole * states[index] + (1 - pole) * value
            value = value - states[index] if index < len(high_poles) else states[index]
        delay_line = [value, *states[section_count:]]
        outputs.append(taps @ delay_line)
        states[section_count:] = delay_line[:-1]
    return np.column_stack(outputs), np.column_stack(states)


def _fit_low_pass(high_poles: Float64Array, sample_rate: int) -> tuple[Float64Array, Float64Array]:
    """Return the two low-pass poles and the symmetric FIR taps with the least magnitude error.

    The bilinear transform of the analogue poles would be several dB low at 0.4 of the rate.
    """
    frequencies = np.geomspace(10, min(0.42 * sample_rate, 20_000), 200)
    angles = 2 * np.pi * frequencies / sample_rate

    def compute_low_pass_responses(poles: Float64Array) -> NDArray[np.complex128]:
        return np.asarray((1 - poles[..., None]) / (1 - poles[..., None] * np.exp(-1j * angles)))

    high_pass_gains = np.abs(1 - compute_low_pass_responses(high_poles)).prod(axis=0)
    pole_pairs = np.array(list(combinations_with_replacement(np.linspace(-0.5, 0.9, 29), 2)))
    gains = high_pass_gains * np.abs(compute_low_pass_responses(pole_pairs)).prod(axis=1)
    delays = np.arange(_CORRECTION_TAP_COUNT) - _CORRECTION_TAP_COUNT // 2
    # `[pole pairs, frequencies, taps]`. The product with exact taps would be 1.
    designs = (gains / compute_a_weighting_gains(frequencies))[..., None] * np.cos(
        np.outer(angles, delays)
    )
    taps = np.linalg.pinv(designs, rtol=1e-10).sum(axis=2)
    best_index = np.abs(np.matvec(designs, taps) - 1).max(axis=1).argmin()
    return pole_pairs[best_index], taps[best_index]
