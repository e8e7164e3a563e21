"""Reduces the results of `bench detect` to the nights of its report."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from datetime import date, datetime, time, timedelta, tzinfo
from itertools import pairwise
from pathlib import PurePath

import numpy as np

from bench.data.clock_time import convert_to_local_time, list_timestamps
from bench.data.index_groups import group_indices_by_key
from bench.data.mono import MonoResampler
from bench.data.recording_sequence import RecordingSequence, read_intervals
from bench.deploy.energy_attribution import compute_own_energies
from bench.deploy.measured_events import MeasuredEvent, SequenceResult, format_file_name
from bench.features.sound_level import FRAMES_PER_SECOND, is_below_level
from bench.metrics.detection import Float64Array
from bench.reporting.nights.night import Interruption, LevelLog, Night, NightEvent

logger = logging.getLogger("bench")

# A muted microphone's dither in 16-bit audio is below this level.
NO_SIGNAL_DBFS = -90.0
MIN_INTERRUPTION_SECONDS = 2.0
# A longer sequence is divided into nights at noon.
MAX_NIGHT_SECONDS = 24 * 3600
# A longer overlap means that there were two recorders, whose events must not be added up.
MAX_OVERLAP_SECONDS = 60


@dataclass
class NightCollector:
    zone: tzinfo | None
    calibration_db: float | None
    # Whether to encode the loudest event of each class in each night.
    with_audio: bool
    # One for each sequence, or for each day of a long one.
    _pieces: list[Night] = field(default_factory=list)

    def add_result(self, result: SequenceResult) -> None:
        sequence, gain = result.sequence, 10 ** ((self.calibration_db or 0) / 10)
        log = _create_level_log(result, gain)
        energies = compute_own_energies(result)
        starts = _convert_to_times(sequence, [event.interval[0] for event in result.events])
        events = [
            _create_night_event(event, start, gain * energy)
            for event, start, energy in zip(result.events, starts.tolist(), energies, strict=True)
        ]
        interruptions = list(_list_interruptions(result))
        part_starts = _convert_to_times(sequence, [part.offset_seconds for part in sequence.parts])
        for evening, start, end in self._divide_sequence(sequence):
            indices = [index for index, event in enumerate(events) if start <= event.start < end]
            if self.with_audio:
                for index, mp3 in _encode_loudest_events(result, indices).items():
                    events[index] = replace(events[index], mp3=mp3)
            overlaps = {
                format_file_name(part.recording.path): min(end, part_start + part.duration_seconds)
                - max(start, part_start)
                for part, part_start in zip(sequence.parts, part_starts.tolist(), strict=True)
            }
            seconds_by_file = {file: seconds for file, seconds in overlaps.items() if seconds > 0}
            if not seconds_by_file:
                continue
            self._pieces.append(
                Night(
                    name=f"{evening:%a} {evening.day} {evening:%b %Y}"
                    if evening
                    else next(iter(seconds_by_file)),
                    evening=evening,
                    zone=self.zone,
                    start=start,
                    end=end,
                    recorded_seconds=sum(seconds_by_file.values()),
                    files=list(seconds_by_file),
                    levels=log.select_seconds((log.times >= start) & (log.times < end)),
                    events=[events[index] for index in indices],
                    interruptions=[
                        Interruption(max(gap.start, start), min(gap.end, end), gap.cause)
                        for gap in interruptions
                        if gap.start <= end and gap.end >= start
                    ],
                )
            )

    def create_nights(self) -> list[Night]:
        """Return the nights by date, followed by the sequences without a clock time."""
        nights = []
        timed_pieces = sorted((p for p in self._pieces if p.evening), key=lambda p: p.start)
        for indices in group_indices_by_key(piece.evening for piece in timed_pieces).values():
            groups = _separate_overlapping_pieces([timed_pieces[index] for index in indices])
            for number, group in enumerate(groups, 1):
                night = _merge_pieces(group)
                nights.append(
                    replace(night, name=f"{night.name} ({number})") if number > 1 else night
                )
            if len(groups) > 1:
                logger.warning(
                    "%s and %s overlap in time, so the report shows them separately",
                    groups[0][0].files[0],
                    groups[1][0].files[0],
                )
        untimed_pieces = [piece for piece in self._pieces if not piece.evening]
        names = [PurePath(piece.name).name for piece in untimed_pieces]
        if len(set(names)) == len(names):
            untimed_pieces = [
                replace(p, name=n) for p, n in zip(untimed_pieces, names, strict=True)
            ]
        return nights + untimed_pieces

    def _divide_sequence(
        self, sequence: RecordingSequence
    ) -> Iterator[tuple[date | None, float, float]]:
        """Yield the evening, the start and the end of each night of `sequence`."""
        start, end = _convert_to_times(sequence, [0, sequence.duration_seconds]).tolist()
        if sequence.parts[0].recording.start_timestamp is None:
            yield None, start, end
        elif end - start <= MAX_NIGHT_SECONDS:
            yield self._get_evening((start + end) / 2), start, end
        else:
            while start < end:
                evening = self._get_evening(start)
                [noon] = list_timestamps(
                    datetime.combine(evening + timedelta(1), time(12)), self.zone
                )
                yield evening, start, min(noon, end)
                start = noon

    def _get_evening(self, timestamp: float) -> date:
        return (convert_to_local_time(timestamp, self.zone) - timedelta(hours=12)).date()


def _convert_to_times(
    sequence: RecordingSequence, seconds: Sequence[float] | Float64Array
) -> Float64Array:
    """Convert `seconds` of `sequence` to timestamps, each by the clock of its own file."""
    if sequence.parts[0].recording.start_timestamp is None:
        return np.array(seconds, float)
    offsets = np.array([part.offset_seconds for part in sequence.parts])
    timestamps = np.array([part.recording.start_timestamp for part in sequence.parts])
    indices = np.searchsorted(offsets, seconds, "right") - 1
    return np.asarray(timestamps[indices] + (seconds - offsets[indices]))


def _create_level_log(result: SequenceResult, gain: float) -> LevelLog:
    history = result.history
    first_frames = np.arange(0, len(history.energies), FRAMES_PER_SECOND)
    starts = np.arange(len(first_frames), dtype=float)
    durations = np.minimum(1, history.duration_seconds - starts)
    signal_frame_counts = np.add.reduceat(
        ~is_below_level(history.energies), first_frames, dtype=int
    )
    return LevelLog(
        times=_convert_to_times(result.sequence, starts + durations / 2),
        energies=np.float32(gain) * np.add.reduceat(history.energies, first_frames),
        signal_seconds=np.minimum(signal_frame_counts / FRAMES_PER_SECOND, durations).astype("f"),
        max_powers=np.float32(gain) * np.maximum.reduceat(history.max_powers, first_frames),
    )


def _create_night_event(event: MeasuredEvent, start: float, own_energy: float) -> NightEvent:
    record = event.record
    return NightEvent(
        label=record.label,
        start=start,
        duration_seconds=record.end - record.start,
        file=record.file,
        file_seconds=record.start,
        score=record.score,
        laeq_db=record.laeq_db,
        lafmax_db=record.lafmax_db,
        sel_db=record.sel_db,
        rise_db=record.rise_db,
        own_energy=own_energy,
    )


def _list_interruptions(result: SequenceResult) -> Iterator[Interruption]:
    sequence, history = result.sequence, result.history
    intervals = history.find_intervals_below(NO_SIGNAL_DBFS, MIN_INTERRUPTION_SECONDS)
    times = _convert_to_times(sequence, intervals.ravel()).reshape(-1, 2)
    for interval, (start, end) in zip(intervals.tolist(), times.tolist(), strict=True):
        is_digital = (
            is_below_level(history.energies[history.get_frame_slice(*interval)]).mean() > 0.5
        )
        yield Interruption(
            start, end, "digital silence" if is_digital else f"below {NO_SIGNAL_DBFS:g} dBFS"
        )
    previous_end = None
    for part in sequence.parts:
        timestamp = part.recording.start_timestamp
        start = part.offset_seconds if timestamp is None else timestamp
        # A start that is known only to the minute does not show a gap.
        if (
            previous_end
            and part.recording.has_seconds
            and start - previous_end >= MIN_INTERRUPTION_SECONDS
        ):
            yield Interruption(previous_end, start, "not recorded")
        previous_end = part.end_timestamp
        for damage in part.damage:
            cause = f"in {format_file_name(part.recording.path)}, {damage.cause}"
            yield Interruption(start + damage.start_seconds, start + damage.end_seconds, cause)


def _encode_loudest_events(result: SequenceResult, indices: Sequence[int]) -> dict[int, bytes]:
    """Return an MP3 preview around the peak of each class's loudest event among `indices`."""
    from bench.api.audio_previews import (
        MAX_PREVIEW_SECONDS,
        PREVIEW_SAMPLE_RATE,
        encode_amplified_mp3,
    )

    by_level = sorted(indices, key=lambda index: (result.events[index].levels.lafmax_db, -index))
    intervals = []
    for index in {result.events[index].record.label: index for index in by_level}.values():
        (onset, offset), peak = (
            result.events[index].interval,
            result.events[index].levels.peak_seconds,
        )
        start = max(onset, min(peak - MAX_PREVIEW_SECONDS / 2, offset - MAX_PREVIEW_SECONDS))
        intervals.append(((start, min(offset, start + MAX_PREVIEW_SECONDS)), index))
    intervals.sort()
    blocks: dict[int, list[np.ndarray]] = {}
    mp3_by_index = {}
    for position, block in read_intervals(result.sequence, [interval for interval, _ in intervals]):
        if block is not None:
            blocks.setdefault(position, []).append(block)
        else:
            resampler = MonoResampler(result.sequence.sample_rate, PREVIEW_SAMPLE_RATE)
            waveform = resampler.resample_block(np.concatenate(blocks.pop(position)), is_last=True)
            mp3_by_index[intervals[position][1]] = encode_amplified_mp3(waveform)
    return mp3_by_index


def _separate_overlapping_pieces(pieces: Sequence[Night]) -> list[list[Night]]:
    groups: list[list[Night]] = []
    for piece in pieces:
        tolerance = min(MAX_OVERLAP_SECONDS, piece.recorded_seconds / 2)
        free_groups = [group for group in groups if group[-1].end - piece.start <= tolerance]
        if free_groups:
            free_groups[0].append(piece)
        else:
            groups.append([piece])
    return groups


def _merge_pieces(pieces: Sequence[Night]) -> Night:
    events = [event for piece in pieces for event in piece.events]
    loudest_events = {e.label: e for e in sorted(events, key=lambda e: (e.lafmax_db, -e.start))}
    gaps = [
        Interruption(first.end, second.start, "not recorded")
        for first, second in pairwise(pieces)
        if second.start - first.end >= MIN_INTERRUPTION_SECONDS
    ]
    gaps += (gap for piece in pieces for gap in piece.interruptions)
    return replace(
        pieces[0],
        end=max(piece.end for piece in pieces),
        recorded_seconds=sum(piece.recorded_seconds for piece in pieces),
        files=[file for piece in pieces for file in piece.files],
        levels=LevelLog.concatenate([piece.levels for piece in pieces]),
        events=[e if e is loudest_events[e.label] else replace(e, mp3=None) for e in events],
        interruptions=sorted(gaps, key=lambda gap: gap.start),
    )
