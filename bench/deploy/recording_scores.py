"""Scores a recording with a sliding window. The leaderboard and `bench detect` both use it."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from bench.arrays import Float32Array
from bench.deploy.event_decoding import DecodingSettings, Detection, compute_frames, decode_events
from bench.features.windows import iterate_sliding_windows, pad_or_trim_waveform
from bench.litert.tensor_spec import TensorSpec
from bench.metrics.detection import Float64Array, Intervals


@dataclass(frozen=True)
class RecordingScores:
    # `[windows, labels]`
    scores: Float32Array
    # In seconds.
    window_starts: Float64Array
    window_seconds: float
    duration_seconds: float

    @property
    def frames(self) -> Intervals:
        return compute_frames(self.window_starts, self.window_seconds, self.duration_seconds)

    def decode_events(self, labels: Sequence[str], settings: DecodingSettings) -> list[Detection]:
        return decode_events(
            self.scores,
            labels,
            settings,
            window_starts=self.window_starts,
            window_seconds=self.window_seconds,
            end_seconds=self.duration_seconds,
        )


def score_recording(
    score_window: Callable[[Float32Array], Float32Array],
    blocks: Iterable[Float32Array],
    input_spec: TensorSpec,
    hop_seconds: float,
) -> RecordingScores:
    """Apply `score_window` to the mono `blocks`, which are at `input_spec.sample_rate`.

    The last window is aligned with the end, and a shorter recording is padded with zeros.
    """
    sample_rate, window_length = input_spec.sample_rate, input_spec.sample_count
    hop_length = max(1, round(hop_seconds * sample_rate))
    # A bytearray grows in place, whereas stacking the rows would double the peak memory.
    starts, score_bytes, sample_count = [], bytearray(), 0
    for start, window in iterate_sliding_windows(blocks, window_length, hop_length):
        starts.append(start)
        scores = score_window(pad_or_trim_waveform(window, window_length))
        score_bytes += np.asarray(scores, np.float32).tobytes()
        sample_count = start + len(window)
    return RecordingScores(
        np.frombuffer(score_bytes, np.float32).reshape(len(starts), -1 if starts else 0),
        np.array(starts) / sample_rate,
        window_length / sample_rate,
        sample_count / sample_rate,
    )
