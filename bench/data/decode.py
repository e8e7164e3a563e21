"""Decodes the clips of one file as a stream, and computes their statistics for the audit."""

import io
import mmap
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from bench.arrays import Float32Array
from bench.data.audio_io import (
    AudioStream,
    UnreadableAudioError,
    compute_level_dbfs,
    format_damage,
    open_audio,
)
from bench.data.mono import Downmixer, MonoResampler

MAX_CLIP_SECONDS = 3600
# The limit on the total duration of the overlapping clips that are decoded in one pass.
MAX_CONCURRENT_SECONDS = 3600
# Allows for rounded end times that exceed the file's duration.
END_TOLERANCE_SECONDS = 0.1
# The frequencies at which a clip's cumulative energy is sampled.
SPECTRUM_EDGES_HZ = np.geomspace(20, 200_000, 81)
_FULL_SCALE_TOLERANCE = 1e-3
_FFT_SIZE = 2048
_FFT_WINDOW = np.hanning(_FFT_SIZE).astype(np.float32)
_MAX_HEAP_CLIP_BYTES = 1 << 24

TimeSpan = tuple[float, float | None]


@dataclass(frozen=True)
class AudioStatistics:
    """Statistics of a clip. `level_dbfs` is measured after resampling, the others before."""

    error: str | None = None
    format: str = ""
    duration_seconds: float = 0.0
    peak: float = 0.0
    level_dbfs: float = 0.0
    # The fraction of samples at full scale.
    clipped_fraction: float = 0.0
    # The fraction of the energy below each frequency in SPECTRUM_EDGES_HZ.
    cumulative_energy: tuple[float, ...] = ()
    # The file's damage within the clip. Its times are relative to the start of the file.
    damage: str | None = None


def decode_clips(
    path: Path, spans: Sequence[TimeSpan], sample_rate: int
) -> Iterator[tuple[Float32Array, AudioStatistics]]:
    """Yield the mono waveform at `sample_rate` Hz and the statistics of each span, in order.

    `spans` are `(start, end)` in seconds and must be sorted by start. An unreadable clip yields
    an empty waveform, with the cause in `AudioStatistics.error`.
    """
    pending_spans = deque(spans)
    try:
        while pending_spans:
            with open_audio(path, log_damage=False) as stream:
                yield from _decode_pass(stream, pending_spans, sample_rate)
    except UnreadableAudioError as error:
        yield from [_create_failed_clip(str(error))] * len(pending_spans)


def _create_failed_clip(cause: str) -> tuple[Float32Array, AudioStatistics]:
    return np.empty(0, np.float32), AudioStatistics(error=cause)


def _decode_pass(
    stream: AudioStream, pending_spans: deque[TimeSpan], sample_rate: int
) -> Iterator[tuple[Float32Array, AudioStatistics]]:
    """Decode and remove the spans of `pending_spans`, until they exceed the concurrency limit."""
    clips: deque[_ClipAccumulator] = deque()
    offset, accepts_spans = 0, True
    for block in stream.blocks:
        for clip in clips:
            clip.add_block(block, offset)
        end_frame = offset + len(block)
        while True:
            while clips and clips[0].is_complete:
                yield clips.popleft().create_clip(end_frame)
            if not (accepts_spans and pending_spans):
                break
            if round(pending_spans[0][0] * stream.sample_rate) >= end_frame:
                break
            concurrent_spans = [pending_spans[0], *(clip.span for clip in clips)]
            if clips and sum(map(_get_max_seconds, concurrent_spans)) > MAX_CONCURRENT_SECONDS:
                accepts_spans = False
                break
            clips.append(_ClipAccumulator(stream, pending_spans.popleft(), sample_rate))
            clips[-1].add_block(block, offset)
        if not (clips or (accepts_spans and pending_spans)):
            return
        offset = end_frame
    while clips:
        yield clips.popleft().create_clip(offset)
    while accepts_spans and pending_spans:
        yield _ClipAccumulator(stream, pending_spans.popleft(), sample_rate).create_clip(offset)


def _get_max_seconds(span: TimeSpan) -> float:
    start, end = span
    return MAX_CLIP_SECONDS if end is None else end - start


class _ClipAccumulator:
    """Builds one clip from the blocks of a stream, and retains only its resampled mono samples."""

    def __init__(self, stream: AudioStream, span: TimeSpan, sample_rate: int) -> None:
        self.span, self._stream = span, stream
        start, end = span
        self._start_frame = round(start * stream.sample_rate)
        self._max_frame_count = MAX_CLIP_SECONDS * stream.sample_rate
        self._end_frame = self._start_frame + self._max_frame_count + 1
        if end is not None:
            span_end_frame = max(self._start_frame + 1, round(end * stream.sample_rate))
            self._end_frame = min(self._end_frame, span_end_frame)
        min_end_frame = round(stream.min_duration_seconds * stream.sample_rate)
        self._is_too_long = min(min_end_frame, self._end_frame) > (
            self._start_frame + self._max_frame_count
        )
        self._downmixer = Downmixer()
        self._resampler = MonoResampler(stream.sample_rate, sample_rate)
        max_seconds = 1 + max(0, min(_get_max_seconds(span), MAX_CLIP_SECONDS))
        self._max_buffer_size = 4 * round(max_seconds * sample_rate)
        self._buffer: io.BytesIO | mmap.mmap = io.BytesIO()
        self._frame_count, self._peak, self._clipped_frame_count = 0, 0.0, 0.0
        self._power_spectrum = np.zeros(_FFT_SIZE // 2 + 1)

    @property
    def is_complete(self) -> bool:
        return self._is_too_long or self._start_frame + self._frame_count >= self._end_frame

    def add_block(self, block: Float32Array, offset: int) -> None:
        """Add the frames of `block` that are in the span. `offset` is its first frame's index."""
        if self.is_complete:
            return
        block = block[max(0, self._start_frame - offset) : self._end_frame - offset]
        mono_block = self._downmixer.mix_block(block)
        self._frame_count += len(block)
        self._is_too_long = self._frame_count > self._max_frame_count
        block_peak = float(max(block.max(), -block.min()))
        self._peak = max(self._peak, block_peak)
        if block_peak > 1 - _FULL_SCALE_TOLERANCE:
            is_clipped = np.abs(np.abs(block) - 1) < _FULL_SCALE_TOLERANCE
            self._clipped_frame_count += int(np.count_nonzero(is_clipped)) / block.shape[1]
        self._power_spectrum += _compute_power_spectrum(mono_block)
        self._append_samples(self._resampler.resample_block(mono_block))

    def _append_samples(self, samples: Float32Array) -> None:
        self._buffer.write(np.ascontiguousarray(samples).data)
        if isinstance(self._buffer, io.BytesIO) and self._buffer.tell() > _MAX_HEAP_CLIP_BYTES:
            # A map occupies memory only where it is written, and unlike a worker's heap, returns it
            # to the system when it is freed.
            content = self._buffer.getvalue()
            self._buffer = mmap.mmap(-1, self._max_buffer_size, access=mmap.ACCESS_COPY)
            self._buffer.write(content)

    def create_clip(self, frames_read: int) -> tuple[Float32Array, AudioStatistics]:
        """Call this when the clip is complete, or when the stream has ended at `frames_read`."""
        source_rate, (start, end) = self._stream.sample_rate, self.span
        if self._is_too_long:
            return _create_failed_clip(
                f"the clip is longer than {MAX_CLIP_SECONDS} s, the limit for one clip. "
                "List its segments in a manifest, with `start` and `end`"
            )
        file_seconds = frames_read / source_rate
        if not self._frame_count or (
            end is not None and end - file_seconds > END_TOLERANCE_SECONDS + 0.5 / source_rate
        ):
            return _create_failed_clip(
                f"the file ends at {file_seconds:.2f} s, before the end of the segment"
            )
        self._append_samples(self._resampler.flush())
        content = self._buffer.getbuffer() if isinstance(self._buffer, io.BytesIO) else self._buffer
        waveform = np.frombuffer(content, np.float32, self._buffer.tell() // 4)
        cumulative_power = np.cumsum(self._power_spectrum)
        energy_fractions = np.interp(
            SPECTRUM_EDGES_HZ,
            np.fft.rfftfreq(_FFT_SIZE, 1 / source_rate),
            cumulative_power / max(cumulative_power[-1], 1e-30),
        )
        clip_damage = [
            damage
            for damage in self._stream.damage
            if damage.end_seconds >= start and (end is None or damage.start_seconds < end)
        ]
        return waveform, AudioStatistics(
            format=self._stream.format,
            duration_seconds=self._frame_count / source_rate,
            peak=self._peak,
            level_dbfs=round(compute_level_dbfs(waveform), 2),
            clipped_fraction=self._clipped_frame_count / self._frame_count,
            cumulative_energy=tuple(energy_fractions.round(3).tolist()),
            damage=format_damage(clip_damage) or None,
        )


def _compute_power_spectrum(waveform: Float32Array) -> Float32Array:
    frames = np.zeros((-(-len(waveform) // _FFT_SIZE), _FFT_SIZE), np.float32)
    np.subtract(waveform, waveform.mean(), out=frames.ravel()[: len(waveform)])
    frames *= _FFT_WINDOW
    spectra = np.fft.rfft(frames, norm="ortho")
    power: Float32Array = (np.abs(spectra) ** 2).sum(0)
    return power
