"""The windowing rule for clips and streams. Lengths are in samples."""

from collections.abc import Iterable, Iterator

import numpy as np

from bench.arrays import Float32Array
from bench.data.audio_io import SILENCE_THRESHOLD


def compute_window_starts(
    sample_count: int, window_length: int, hop_length: int | None = None
) -> list[int]:
    """The last window is aligned with the end. The default hop is a quarter of the window."""
    last_start = max(0, sample_count - window_length)
    return [*range(0, last_start, hop_length or max(1, window_length // 4)), last_start]


def iterate_sliding_windows(
    blocks: Iterable[Float32Array], window_length: int, hop_length: int
) -> Iterator[tuple[int, Float32Array]]:
    """Yield `(start, window)` at `compute_window_starts` over the concatenation of `blocks`.

    A non-empty signal shorter than `window_length` yields one unpadded window.
    """
    buffer = np.empty(0, np.float32)
    buffer_start = next_start = 0
    for block in blocks:
        buffer = np.concatenate([buffer, block])
        unread = buffer[next_start - buffer_start :]
        # The window at the end of the buffer is the last one only if no block follows.
        starts = compute_window_starts(len(unread), window_length, hop_length)[:-1]
        yield from ((next_start + start, unread[start : start + window_length]) for start in starts)
        next_start += hop_length * len(starts)
        discard_count = max(0, len(buffer) - window_length)
        buffer, buffer_start = buffer[discard_count:], buffer_start + discard_count
    if len(buffer):
        yield buffer_start, buffer


def pad_or_trim_waveform(waveform: Float32Array, sample_count: int) -> Float32Array:
    """Zero-pad or truncate the end of `waveform` to `sample_count` samples."""
    pad_length = sample_count - len(waveform)
    return np.pad(waveform, (0, pad_length)) if pad_length > 0 else waveform[:sample_count]


def is_silent(waveform: Float32Array) -> bool:
    return bool(max(waveform.max(initial=0), -waveform.min(initial=0)) < SILENCE_THRESHOLD)


def extract_windows(
    clip: Float32Array, window_length: int, keep_silent: bool = False
) -> dict[int, Float32Array]:
    """Return the windows of `clip` by their start, zero-padding a shorter clip.

    Digitally silent windows are dropped unless `keep_silent`. If all are silent, the first is kept.
    """
    windows = {
        start: pad_or_trim_waveform(clip[start:], window_length)
        for start in compute_window_starts(len(clip), window_length)
    }
    if keep_silent:
        return windows
    return {start: w for start, w in windows.items() if not is_silent(w)} or {0: windows[0]}
