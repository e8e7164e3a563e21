"""Detects the events of a sequence of recordings and measures their levels, in one pass."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from datetime import datetime, tzinfo
from functools import cache
from pathlib import Path

from threadpoolctl import ThreadpoolController

from bench.arrays import Float32Array
from bench.data.audio_io import resample_blocks
from bench.data.clock_time import convert_to_local_time
from bench.data.recording_sequence import RecordingSequence, SequencePart
from bench.deploy.event_decoding import Detection
from bench.deploy.event_detector import EventDetector
from bench.features.sound_level import IntervalLevels, LevelHistory, LevelMeter, convert_to_decibels

# The precision of times in annotation files.
TIME_DECIMALS = 6


@dataclass(frozen=True)
class DetectedEvent:
    """One event. The levels are A-weighted, and in `level_unit`."""

    # The file in which the event starts. `start` and `end` are in seconds from the start of that
    # file, so `end` exceeds its duration if the event continues in the next one.
    file: str
    start: float
    end: float
    label: str
    score: float
    # The clock time of `start`, or None if it is unknown.
    time: datetime | None
    laeq_db: float
    lafmax_db: float
    sel_db: float
    # `laeq_db` minus the background level. None if there is no signal around the event.
    rise_db: float | None
    level_unit: str


@dataclass(frozen=True)
class MeasuredEvent:
    # Its times, and those in `levels`, are in seconds from the start of the sequence.
    detection: Detection
    # The file in which the event starts.
    part: SequencePart
    levels: IntervalLevels
    background_power: float | None
    record: DetectedEvent

    @property
    def interval(self) -> tuple[float, float]:
        return self.detection.onset_seconds, self.detection.offset_seconds


@dataclass(frozen=True)
class SequenceResult:
    sequence: RecordingSequence
    history: LevelHistory
    # Sorted by onset.
    events: list[MeasuredEvent]


def format_file_name(path: Path) -> str:
    return str(path).encode(errors="replace").decode()


def get_level_unit(calibration_db: float | None) -> str:
    return "dBFS" if calibration_db is None else "dB SPL"


@cache
def _get_threadpool_controller() -> ThreadpoolController:
    return ThreadpoolController()


def measure_sequence(
    detector: EventDetector,
    sequence: RecordingSequence,
    blocks: Iterable[Float32Array],
    *,
    zone: tzinfo | None,
    calibration_db: float | None,
    on_progress: Callable[[float], None],
) -> SequenceResult:
    """`blocks` are the mono samples of `sequence`. `on_progress` receives each one's seconds."""
    meter, offset_db = LevelMeter(sequence.sample_rate), calibration_db or 0.0

    def iterate_measured_blocks() -> Iterator[Float32Array]:
        with ThreadPoolExecutor(1) as executor:
            for block in blocks:
                # The meter runs while the caller resamples and scores the same block.
                measurement = executor.submit(meter.add_block, block)
                yield block[:, None]
                measurement.result()
                on_progress(len(block) / sequence.sample_rate)

    rates = sequence.sample_rate, detector.input_spec.sample_rate
    # BLAS threads would spin between the meter's small products, at five times the CPU time.
    with _get_threadpool_controller().limit(limits=1, user_api="blas"):
        detections = detector.detect_events(resample_blocks(iterate_measured_blocks(), *rates))
    history = meter.finish_history()

    def measure_event(detection: Detection) -> MeasuredEvent:
        # Resampling rounds the duration to a sample of the model's rate.
        onset, offset = (
            detection.onset_seconds,
            min(detection.offset_seconds, history.duration_seconds),
        )
        part = sequence.parts[sequence.find_part_index(onset + 10**-TIME_DECIMALS)]
        start, timestamp = max(0.0, onset - part.offset_seconds), part.recording.start_timestamp
        levels = history.measure_interval(onset, offset)
        background = history.measure_background_power(onset, offset)
        record = DetectedEvent(
            file=format_file_name(part.recording.path),
            start=round(start, TIME_DECIMALS),
            end=round(offset - part.offset_seconds, TIME_DECIMALS),
            label=detection.label,
            score=detection.score,
            time=None if timestamp is None else convert_to_local_time(timestamp + start, zone),
            laeq_db=levels.laeq_db + offset_db,
            lafmax_db=levels.lafmax_db + offset_db,
            sel_db=levels.sel_db + offset_db,
            rise_db=None
            if background is None
            else levels.laeq_db - convert_to_decibels(background),
            level_unit=get_level_unit(calibration_db),
        )
        return MeasuredEvent(
            replace(detection, offset_seconds=offset), part, levels, background, record
        )

    return SequenceResult(sequence, history, list(map(measure_event, detections)))
