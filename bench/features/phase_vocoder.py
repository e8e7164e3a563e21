"""Time stretching and pitch shifting in a single phase vocoder pass."""

import math
from typing import Any

import numpy as np
import soxr
from numpy.typing import NDArray

from bench.arrays import Float32Array
from bench.features.windows import pad_or_trim_waveform

# 2,048 samples at 44.1 kHz.
FRAME_SECONDS = 0.046
OVERLAP_FACTOR = 4


def change_tempo_and_pitch(
    waveform: Float32Array, sample_rate: int, tempo: float, semitones: float
) -> Float32Array:
    """Return `round(len(waveform) / tempo)` samples, with the pitch raised by `semitones`."""
    pitch_ratio, output_length = 2 ** (semitones / 12), round(len(waveform) / tempo)
    # Resampling scales both pitch and tempo by `pitch_ratio`. The vocoder applies the remainder.
    if tempo != pitch_ratio:
        frame_length = 1 << round(math.log2(FRAME_SECONDS * sample_rate))
        waveform = _stretch_waveform(waveform, tempo / pitch_ratio, frame_length)
    return pad_or_trim_waveform(
        soxr.resample(waveform, pitch_ratio, 1) if semitones else waveform, output_length
    )


def _stretch_waveform(waveform: Float32Array, tempo: float, frame_length: int) -> Float32Array:
    """Phases are represented as unit phasors, which avoids evaluating `angle` and `exp`."""
    from scipy import fft

    hop_length, output_length = frame_length // OVERLAP_FACTOR, round(len(waveform) / tempo)
    hann = np.hanning(frame_length + 1)[:-1].astype(np.float32)
    frame_positions = np.arange(output_length // hop_length + 2) * tempo
    frame_indices, fractions = (
        frame_positions.astype(int),
        (frame_positions % 1).astype(np.float32)[:, None],
    )
    padded = pad_or_trim_waveform(
        np.pad(waveform, (frame_length // 2, 0)),
        (frame_indices[-1] + 1) * hop_length + frame_length,
    )
    spectra = fft.rfft(
        np.lib.stride_tricks.sliding_window_view(padded, frame_length)[::hop_length] * hann
    )
    # The offset gives zero-magnitude bins a defined phase.
    spectra += np.float32(1e-15)
    magnitudes = np.abs(spectra)
    phasors = spectra * (1 / np.maximum(magnitudes, 1e-20))

    phase_advances = phasors[1:] * phasors[:-1].conj()
    output_spectra = np.empty((len(frame_positions), spectra.shape[1]), np.complex64)
    output_spectra[0] = phasors[0]
    for output_index, input_index in enumerate(frame_indices[:-1]):
        np.multiply(
            output_spectra[output_index],
            phase_advances[input_index],
            out=output_spectra[output_index + 1],
        )
    output_spectra *= (
        magnitudes[frame_indices] * (1 - fractions) + magnitudes[frame_indices + 1] * fractions
    )

    output_slice = slice(frame_length // 2, frame_length // 2 + output_length)
    weights = _overlap_add_frames(np.broadcast_to(hann**2, (len(frame_positions), frame_length)))
    return np.asarray(
        _overlap_add_frames(fft.irfft(output_spectra) * hann)[output_slice] / weights[output_slice]
    )


def _overlap_add_frames(frames: NDArray[Any]) -> Float32Array:
    segments = frames.reshape(len(frames), OVERLAP_FACTOR, -1)
    output = np.zeros((len(frames) + OVERLAP_FACTOR - 1, segments.shape[2]), np.float32)
    for index in range(OVERLAP_FACTOR):
        output[index : index + len(frames)] += segments[:, index]
    return output.ravel()
