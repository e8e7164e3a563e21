"""Finds clips that differ only in gain or codec, in near-linear time in the clip count.

A fingerprint is a coarse log spectrogram minus its mean spectrum and mean envelope, so the residual
is specific to one recording. Sorting by random projections makes similar fingerprints adjacent, and
each candidate pair is then verified by cross-correlation. Waveforms are mono, at `RATE` Hz.
"""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from numpy.typing import NDArray

from bench.arrays import Float32Array

RATE = 16_000
# Every telephony codec preserves this band.
BAND_HZ = (150, 3400)
FINGERPRINT_GRID_SIZE = 16
MIN_SIMILARITY = 0.6
# Copies encoded at 24 kbit/s correlate above this value, and unrelated recordings below 0.3.
MIN_CORRELATION = 0.7
# An upper bound on encoder padding and delay.
MAX_LAG_SAMPLES = RATE // 5
EXCERPT_SAMPLES = 20 * RATE
# Most candidates are false positives, which correlating only the loudest second rejects.
PREFILTER_SAMPLES, MIN_PREFILTER_CORRELATION = RATE, 0.3
CANDIDATES_PER_CLIP = 3
_FFT_SIZE = 512
_FFT_BATCH_SIZE = 1024
_PROJECTION_COUNT = 48


def compute_audio_fingerprint(waveform: Float32Array) -> Float32Array:
    """Return a unit vector of `FINGERPRINT_GRID_SIZE ** 2` values, or zeros for silence."""
    waveform = waveform[: 30 * EXCERPT_SAMPLES]
    pad_length = FINGERPRINT_GRID_SIZE * _FFT_SIZE - len(waveform)
    padded = np.pad(waveform, (0, pad_length)) if pad_length > 0 else waveform
    frames = np.lib.stride_tricks.sliding_window_view(padded, _FFT_SIZE)[:: _FFT_SIZE // 2]
    window = np.hanning(_FFT_SIZE).astype(np.float32)
    low, high = np.sqrt(BAND_HZ)
    edges = (
        (np.linspace(low, high, FINGERPRINT_GRID_SIZE + 1) ** 2 * _FFT_SIZE / RATE)
        .round()
        .astype(int)
    )
    batches = np.split(frames, range(_FFT_BATCH_SIZE, len(frames), _FFT_BATCH_SIZE))
    # Without `norm`, NumPy's float32 transform is several times slower. The scale is irrelevant.
    spectra = (np.fft.rfft(batch * window, norm="ortho")[:, : edges[-1]] for batch in batches)
    bands = np.concatenate(
        [np.add.reduceat(np.abs(spectrum) ** 2, edges[:-1], axis=1) for spectrum in spectra]
    )
    # Overlapping triangular windows in time make the fingerprint robust to small delays.
    frame_positions = np.linspace(0, FINGERPRINT_GRID_SIZE - 1, len(bands))
    grid = (
        np.maximum(0, 1 - np.abs(frame_positions - np.arange(FINGERPRINT_GRID_SIZE)[:, None]))
        @ bands
    )
    log_grid = np.log(grid + grid.max() * 1e-4 + 1e-30)
    log_grid = log_grid - log_grid.mean(0) - log_grid.mean(1, keepdims=True) + log_grid.mean()
    vector: Float32Array = (log_grid.ravel() / max(np.linalg.norm(log_grid), 1e-6)).astype(
        np.float32
    )
    return vector


def find_candidate_pairs(
    fingerprints: Float32Array, lengths: NDArray[np.int_]
) -> list[tuple[int, int]]:
    """Return index pairs with similar fingerprints and lengths, by descending similarity.

    A pair is skipped if both of its clips already have `CANDIDATES_PER_CLIP` pairs.
    """
    similarity_by_pair = dict(_find_similar_pairs(fingerprints, lengths))
    pair_counts = np.zeros(len(fingerprints), int)
    pairs = []
    for first_index, second_index in sorted(
        similarity_by_pair, key=lambda pair: -similarity_by_pair[pair]
    ):
        if min(pair_counts[first_index], pair_counts[second_index]) < CANDIDATES_PER_CLIP:
            pair_counts[[first_index, second_index]] += 1
            pairs.append((first_index, second_index))
    return pairs


def _find_similar_pairs(
    fingerprints: Float32Array, lengths: NDArray[np.int_]
) -> Iterator[tuple[tuple[int, int], float]]:
    rng = np.random.default_rng(0)
    bit_weights = 1 << np.arange(32)
    for _ in range(_PROJECTION_COUNT):
        signs = (
            fingerprints
            @ rng.standard_normal((fingerprints.shape[1], len(bit_weights)), np.float32)
            > 0
        )
        order = np.argsort(signs @ bit_weights, kind="stable")
        sorted_fingerprints = fingerprints[order]
        for offset in (1, 2):
            left_indices, right_indices = order[:-offset], order[offset:]
            cosines = np.einsum(
                "ij,ij->i", sorted_fingerprints[:-offset], sorted_fingerprints[offset:]
            )
            is_similar = (cosines > MIN_SIMILARITY) & (
                abs(lengths[left_indices] - lengths[right_indices]) <= MAX_LAG_SAMPLES
            )
            pairs = np.sort(
                np.stack([left_indices[is_similar], right_indices[is_similar]], axis=1)
            ).tolist()
            yield from zip(map(tuple, pairs), cosines[is_similar].tolist(), strict=True)


def compute_peak_correlation(
    first: Float32Array, second: Float32Array, excerpt_samples: int = EXCERPT_SAMPLES
) -> float:
    """Return the peak normalised cross-correlation within `MAX_LAG_SAMPLES`, after whitening.

    It is computed on `excerpt_samples` samples around the peak of `first`. Whitening prevents a
    common hum or tone from correlating unrelated recordings.
    """
    from scipy import fft, ndimage

    start = _find_loudest_excerpt_start(first, excerpt_samples)
    excerpts = [waveform[start : start + excerpt_samples] for waveform in (first, second)]
    fft_size = fft.next_fast_len(max(map(len, excerpts)) + 2 * MAX_LAG_SAMPLES, real=True)
    low_bin, high_bin = (round(frequency_hz * fft_size / RATE) for frequency_hz in BAND_HZ)
    first_spectrum, second_spectrum = (
        fft.rfft(excerpt, fft_size)[low_bin:high_bin] for excerpt in excerpts
    )
    power = np.sum(
        [
            abs(spectrum) ** 2 / max(np.mean(abs(spectrum) ** 2), 1e-30)
            for spectrum in (first_spectrum, second_spectrum)
        ],
        axis=0,
    )
    smoothed_power = ndimage.uniform_filter1d(
        power.astype(np.float64), max(1, 20 * fft_size // RATE)
    )
    whitening_weights = (1 / np.sqrt(np.maximum(smoothed_power, 1e-3))).astype(np.float32)
    first_spectrum, second_spectrum = (
        first_spectrum * whitening_weights,
        second_spectrum * whitening_weights,
    )
    # The magnitude of the analytic correlation is insensitive to fractional-sample lags.
    correlations = abs(
        fft.ifft(first_spectrum * second_spectrum.conj(), fft_size // 2, norm="forward")
    )
    peak = max(
        correlations[: MAX_LAG_SAMPLES // 2].max(), correlations[-MAX_LAG_SAMPLES // 2 :].max()
    )
    return float(
        peak / max(np.linalg.norm(first_spectrum) * np.linalg.norm(second_spectrum), 1e-30)
    )


def _find_loudest_excerpt_start(waveform: Float32Array, excerpt_samples: int) -> int:
    if len(waveform) <= excerpt_samples:
        return 0
    # `np.abs` would copy a waveform of up to an hour.
    peak_index = max(sorted([waveform.argmax(), waveform.argmin()]), key=lambda i: abs(waveform[i]))
    return int(np.clip(peak_index - excerpt_samples // 2, 0, len(waveform) - excerpt_samples))


def _is_near_duplicate(first: Float32Array, second: Float32Array) -> bool:
    prefilter_correlation = compute_peak_correlation(first, second, PREFILTER_SAMPLES)
    return (
        prefilter_correlation >= MIN_PREFILTER_CORRELATION
        and compute_peak_correlation(first, second) >= MIN_CORRELATION
    )


def find_near_duplicates(
    waveforms: Sequence[Float32Array], fingerprints: Float32Array
) -> list[tuple[int, int]]:
    """Return the index pairs of near-duplicate waveforms.

    Uses one thread per core: no other job runs at this stage, and the FFTs release the GIL.
    """
    from joblib import cpu_count

    pairs = find_candidate_pairs(fingerprints, np.array([len(waveform) for waveform in waveforms]))
    with ThreadPoolExecutor(cpu_count()) as executor:
        duplicate_flags = executor.map(
            lambda pair: _is_near_duplicate(*(waveforms[clip_index] for clip_index in pair)), pairs
        )
        return [
            pair for pair, is_duplicate in zip(pairs, duplicate_flags, strict=True) if is_duplicate
        ]
