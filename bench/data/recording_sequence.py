"""Streams recordings as mono audio, joining the files that continue one another."""

import logging
import math
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby, takewhile
from operator import attrgetter, eq, itemgetter
from pathlib import Path

from bench.arrays import Float32Array
from bench.data.audio_io import Damage, UnreadableAudioError, open_audio, resample_blocks
from bench.data.recording_times import MAX_JOIN_TOLERANCE_SECONDS_FOR_MINUTES, Recording

logger = logging.getLogger("bench")


@dataclass(frozen=True)
class SequencePart:
    recording: Recording
    # The start of the file, in seconds from the start of its sequence.
    offset_seconds: float
    duration_seconds: float
    damage: Sequence[Damage] = ()

    @property
    def end_timestamp(self) -> float | None:
        start = self.recording.start_timestamp
        return None if start is None else start + self.duration_seconds


@dataclass(eq=False)
class RecordingSequence:
    """Consecutive files with one sample rate. Either all of them have a clock time, or none."""

    sample_rate: int
    parts: list[SequencePart] = field(default_factory=list)

    @property
    def duration_seconds(self) -> float:
        return self.parts[-1].offset_seconds + self.parts[-1].duration_seconds if self.parts else 0

    def find_part_index(self, seconds: float) -> int:
        return max(0, bisect_right(self.parts, seconds, key=attrgetter("offset_seconds")) - 1)

    def list_parts(self, start: float, end: float) -> list[SequencePart]:
        """Return the parts that overlap the interval, which is in seconds of the sequence."""
        stop = bisect_left(self.parts, end, key=attrgetter("offset_seconds"))
        first = self.find_part_index(start)
        return self.parts[first : max(stop, first + 1)]


def read_sequences(
    recordings: Sequence[Recording],
    *,
    are_consecutive: bool,
    min_sample_rate: int,
    on_unreadable: Callable[[Path, str], None],
) -> Iterator[tuple[RecordingSequence, Iterator[Float32Array]]]:
    """Yield each sequence with its blocks. Its `parts` are complete when those are exhausted.

    Unless `are_consecutive`, the order is that of time, followed by the files without a time.
    `on_unreadable` receives the path and the cause.
    """
    queue = _ConsecutiveQueue(recordings) if are_consecutive else _ChronologicalQueue(recordings)

    def iterate_blocks() -> Iterator[tuple[RecordingSequence, Float32Array]]:
        sequence, previous_part = RecordingSequence(0), None
        while queue.pending:
            recording, is_continuation = queue.pop_recording(previous_part)
            try:
                with open_audio(recording.path) as stream:
                    rate, sample_count = stream.sample_rate, 0
                    if rate < min_sample_rate:
                        raise UnreadableAudioError(
                            f"the sample rate of {rate} Hz is below {min_sample_rate} Hz"
                        )
                    if not (is_continuation and rate == sequence.sample_rate):
                        sequence = RecordingSequence(rate)
                    for block in resample_blocks(stream.blocks, rate, rate):
                        sample_count += len(block)
                        yield sequence, block
            except UnreadableAudioError as error:
                on_unreadable(recording.path, str(error))
                previous_part = None
            else:
                previous_part = SequencePart(
                    recording, sequence.duration_seconds, sample_count / rate, stream.damage
                )
                sequence.parts.append(previous_part)

    for sequence, items in groupby(iterate_blocks(), itemgetter(0)):
        yield sequence, map(itemgetter(1), items)


class _ConsecutiveQueue:
    """Each recording starts where the one before it ends. Only the first has a time of its own."""

    def __init__(self, recordings: Sequence[Recording]) -> None:
        self.pending = list(reversed(recordings))
        self._first = recordings[0]
        self._has_time = False

    def pop_recording(self, previous_part: SequencePart | None) -> tuple[Recording, bool]:
        recording = self.pending.pop()
        if recording is not self._first:
            start = previous_part.end_timestamp if previous_part else None
            recording = replace(recording, start_timestamp=start)
            if self._has_time and start is None:
                logger.warning(
                    "%s: the time is left empty from this file on, since the duration of the "
                    "unreadable file before it is unknown",
                    recording.path,
                )
        self._has_time = recording.start_timestamp is not None
        return recording, previous_part is not None


class _ChronologicalQueue:
    def __init__(self, recordings: Iterable[Recording]) -> None:
        self.pending = sorted(recordings, key=_get_start)

    def pop_recording(self, previous_part: SequencePart | None) -> tuple[Recording, bool]:
        """Return the recording that continues `previous_part` and True, or the earliest one."""
        if previous_part and (end := previous_part.end_timestamp) is not None:
            previous, margin = previous_part.recording, MAX_JOIN_TOLERANCE_SECONDS_FOR_MINUTES
            # Of several recorders on one schedule, select the one with the most similar path.
            prefix_lengths = {
                index: _get_common_prefix_length(self.pending[index].path, previous.path)
                for index in range(
                    bisect_left(self.pending, end - margin, key=_get_start),
                    bisect_right(self.pending, end + margin, key=_get_start),
                )
                if previous.is_followed_at(
                    _get_start(self.pending[index]), previous_part.duration_seconds
                )
            }
            if prefix_lengths:
                return self.pending.pop(max(prefix_lengths, key=prefix_lengths.__getitem__)), True
        return self.pending.pop(0), False


def _get_common_prefix_length(first: Path, second: Path) -> int:
    return sum(takewhile(bool, map(eq, str(first), str(second), strict=False)))


def _get_start(recording: Recording) -> float:
    return math.inf if recording.start_timestamp is None else recording.start_timestamp


def read_intervals(
    sequence: RecordingSequence, intervals: Sequence[tuple[float, float]]
) -> Iterator[tuple[int, Float32Array | None]]:
    """Decode again the `intervals` (s) of `sequence`, which are sorted by start and may overlap.

    Yields an interval's index with each of its mono blocks, and then with None. Only the files that
    overlap an interval are read.
    """
    rate, next_index = sequence.sample_rate, 0
    bounds = [(round(start * rate), round(end * rate)) for start, end in intervals]
    open_indices: list[int] = []

    def is_needed_before(sample_index: int) -> bool:
        return next_index < len(bounds) and bounds[next_index][0] < sample_index

    for part in sequence.parts:
        position = round(part.offset_seconds * rate)
        part_end = position + round(part.duration_seconds * rate)
        if not (open_indices or is_needed_before(part_end)):
            continue
        with open_audio(part.recording.path, log_damage=False) as stream:
            for block in resample_blocks(stream.blocks, rate, rate):
                while is_needed_before(position + len(block)):
                    open_indices.append(next_index)
                    next_index += 1
                for index in open_indices.copy():
                    start, end = bounds[index]
                    yield index, block[max(0, start - position) : end - position]
                    if end <= position + len(block):
                        open_indices.remove(index)
                        yield index, None
                position += len(block)
                if not (open_indices or is_needed_before(part_end)):
                    break
    yield from ((index, None) for index in open_indices)
