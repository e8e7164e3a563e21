"""64-bit fingerprints by which an export recognises its training clips, also after re-encoding.

A clip becomes a coarse log spectrogram whose time axis is its cumulative amplitude, so gain, codec
delay and zero padding barely change it. Each bit is the sign of a fixed random projection of that
spectrogram, less its mean spectrum and envelope. 64 signs cannot be inverted to audio.

Exported files store these values, so the computation must never change.
"""

import hashlib
from functools import cache

import numpy as np
from numpy.typing import NDArray

from bench.arrays import Float32Array

type Fingerprints = NDArray[np.uint64]

SAMPLE_RATE = 16_000
# Only the start of a longer clip or recording is fingerprinted.
MAX_SECONDS = 60
# The value for silence, which matches nothing.
NO_FINGERPRINT = 0
# The largest Hamming distance between the fingerprints of two copies of a clip.
MAX_DISTANCE = 7
_BIT_COUNT, _FFT_SIZE, _HOP_LENGTH = 64, 512, 128
_STEP_COUNT = 16
# FFT bins from 250 Hz to 3.4 kHz, which every telephony codec preserves.
_BAND_EDGES = (8, 11, 14, 18, 22, 27, 32, 38, 44, 51, 58, 66, 74, 82, 91, 100, 109)
_POWER_FLOOR = 1e-5
_MAX_COMPARISONS_PER_BATCH = 1 << 22


@cache
def _get_projection() -> NDArray[np.float64]:
    """Return a matrix of ±1. It comes from SHAKE, because NumPy's generators may change."""
    size = _STEP_COUNT * (len(_BAND_EDGES) - 1)
    stream = hashlib.shake_128(b"bench training fingerprints").digest(size * _BIT_COUNT // 8)
    return np.unpackbits(np.frombuffer(stream, np.uint8)).reshape(size, _BIT_COUNT) * 2.0 - 1


def compute_training_fingerprint(waveform: Float32Array) -> int:
    """`waveform` is mono at `SAMPLE_RATE` Hz."""
    padded = np.pad(waveform[: MAX_SECONDS * SAMPLE_RATE], _FFT_SIZE)
    frames = np.lib.stride_tricks.sliding_window_view(padded, _FFT_SIZE)[::_HOP_LENGTH]
    spectra = np.fft.rfft(frames * np.hanning(_FFT_SIZE).astype(np.float32), norm="ortho")
    powers = np.abs(spectra[:, : _BAND_EDGES[-1]]).astype(float) ** 2
    bands = np.add.reduceat(powers, _BAND_EDGES[:-1], axis=1)
    amplitudes = np.sqrt(bands.sum(axis=1))
    if not amplitudes.any():
        return NO_FINGERPRINT
    positions = (np.cumsum(amplitudes) - amplitudes / 2) / amplitudes.sum() * _STEP_COUNT - 0.5
    grid = np.maximum(0, 1 - np.abs(positions - np.arange(_STEP_COUNT)[:, None])) @ bands
    log_grid = np.log(grid + _POWER_FLOOR * grid.max())
    log_grid -= log_grid.mean(axis=0)
    log_grid -= log_grid.mean(axis=1, keepdims=True)
    # Otherwise an onset dominates, and unrelated clips with a similar onset collide.
    log_grid /= np.sqrt(log_grid.std(axis=1, keepdims=True) + 1e-9)
    signs = log_grid.ravel() @ _get_projection() > 0
    return int.from_bytes(np.packbits(signs).tobytes())


def match_fingerprints(queries: Fingerprints, stored: Fingerprints) -> NDArray[np.bool_]:
    """Return whether each of `queries` is within `MAX_DISTANCE` bits of one of `stored`.

    Such a pair has an equal byte at one of the 8 positions, so only those pairs are compared.
    """
    is_matched = np.zeros(len(queries), bool)
    for shift in range(0, _BIT_COUNT, 8):
        query_bytes, stored_bytes = (
            (values >> np.uint64(shift)).astype(np.uint8) for values in (queries, stored)
        )
        for value in np.intersect1d(query_bytes, stored_bytes):
            indices, candidates = (
                np.flatnonzero(query_bytes == value),
                stored[stored_bytes == value],
            )
            batch_count = 1 + len(indices) * len(candidates) // _MAX_COMPARISONS_PER_BATCH
            for batch in np.array_split(indices, batch_count):
                distances = np.bitwise_count(queries[batch, None] ^ candidates)
                is_matched[batch] |= (distances <= MAX_DISTANCE).any(axis=1)
    is_matched[queries == NO_FINGERPRINT] = False
    return is_matched
