"""The content of a night report.

Times are POSIX timestamps, or seconds from the start for a night without a clock time. Powers and
energies are A-weighted, and include the calibration.
"""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from datetime import UTC, date, datetime, timedelta, tzinfo
from functools import cached_property
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from bench.clock import format_clock_time

# The default `loud_level_db` is this much above the median background of the nights.
DEFAULT_LOUD_RISE_DB = 20


@dataclass(frozen=True)
class NightEvent:
    label: str
    start: float
    duration_seconds: float
    file: str
    # The start, in seconds from the start of `file`.
    file_seconds: float
    score: float
    laeq_db: float
    lafmax_db: float
    sel_db: float
    rise_db: float | None
    # The energy above the background, without that of simultaneous events.
    own_energy: float
    mp3: bytes | None = None


@dataclass(frozen=True)
class Interruption:
    start: float
    end: float
    cause: str


@dataclass(frozen=True)
class LevelLog:
    """One value for each recorded second."""

    times: NDArray[np.float64]
    energies: NDArray[np.float32]
    # The part of the second that is not digital silence.
    signal_seconds: NDArray[np.float32]
    # The highest power with the Fast time weighting.
    max_powers: NDArray[np.float32]

    @classmethod
    def concatenate(cls, logs: Sequence[LevelLog]) -> LevelLog:
        return cls(
            **{f.name: np.concatenate([getattr(log, f.name) for log in logs]) for f in fields(cls)}
        )

    def select_seconds(self, is_selected: NDArray[np.bool]) -> LevelLog:
        return LevelLog(**{f.name: getattr(self, f.name)[is_selected] for f in fields(self)})

    @property
    def energy(self) -> float:
        return float(self.energies.sum(dtype=np.float64))

    @property
    def laeq_db(self) -> float | None:
        seconds = float(self.signal_seconds.sum(dtype=np.float64))
        return 10 * math.log10(self.energy / seconds) if seconds else None

    @property
    def background_db(self) -> float | None:
        """The level that 90% of the whole seconds with a signal exceed."""
        powers = self.energies[self.signal_seconds > 0.99]
        return 10 * math.log10(np.percentile(powers, 10)) if len(powers) else None


@dataclass(frozen=True)
class HourSummary:
    start: float
    label: str
    counts: Counter[str]
    laeq_db: float | None


@dataclass(frozen=True)
class Night:
    name: str
    # The date of the evening, or None if the clock time is unknown.
    evening: date | None
    # None is the computer's time zone.
    zone: tzinfo | None
    start: float
    end: float
    recorded_seconds: float
    files: Sequence[str]
    levels: LevelLog
    # Both are sorted by start.
    events: Sequence[NightEvent]
    interruptions: Sequence[Interruption] = ()

    @property
    def event_counts(self) -> Counter[str]:
        return Counter(event.label for event in self.events)

    @property
    def interrupted_seconds(self) -> float:
        """The duration of the union of `interruptions`."""
        seconds, end = 0.0, -math.inf
        for interruption in self.interruptions:
            seconds += max(0, interruption.end - max(interruption.start, end))
            end = max(end, interruption.end)
        return seconds

    def get_local_time(self, time: float) -> datetime:
        return datetime.fromtimestamp(time, UTC).astimezone(self.zone)

    @cached_property
    def has_clock_change(self) -> bool:
        offsets = {self.get_local_time(time).utcoffset() for time in (self.start, self.end)}
        return bool(self.evening) and len(offsets) > 1

    def format_time(self, time: float, *, with_seconds: bool = True, with_zone: bool = True) -> str:
        """The zone is added only if the clocks change in this night."""
        if not self.evening:
            return format_clock_time(time)[: None if with_seconds else -3]
        zone_format = " %Z" * (with_zone and self.has_clock_change)
        return self.get_local_time(time).strftime("%H:%M" + ":%S" * with_seconds + zone_format)

    def list_round_times(self, interval_seconds: int) -> list[float]:
        """Return the multiples of `interval_seconds` on the clock that enclose the night."""
        offset = (self.evening and self.get_local_time(self.start).utcoffset()) or timedelta()
        first = self.start - (self.start + offset.total_seconds()) % interval_seconds
        # The last second may be incomplete, or a rounding error.
        count = max(1, math.ceil((self.end - 1 - first) / interval_seconds))
        return [first + index * interval_seconds for index in range(count + 1)]

    def summarise_hours(self) -> list[HourSummary]:
        """An event counts in the hour in which it starts. Hours without audio are omitted."""
        times = self.list_round_times(3600)
        summaries = []
        for start, end in pairwise([*times[:-1], math.inf]):
            log = self.levels.select_seconds(
                (self.levels.times >= start) & (self.levels.times < end)
            )
            counts = Counter(event.label for event in self.events if start <= event.start < end)
            if len(log.times) or counts:
                label = self.format_time(start, with_seconds=False)
                summaries.append(HourSummary(start, label, counts, log.laeq_db))
        return summaries


@dataclass(frozen=True)
class ClassPerformance:
    """Measured by cross-validation when the model was exported. None is not measured."""

    recall: float | None = None
    false_alarms_per_hour: float | None = None


@dataclass(frozen=True)
class ModelSummary:
    name: str
    # By label, for the classes that were searched for.
    thresholds: Mapping[str, float]
    is_clip_classifier: bool = False
    # By label. The key None holds the figures of all classes together.
    performance: Mapping[str | None, ClassPerformance] = field(default_factory=dict)
    # The classes whose settings differ from those with which `performance` was measured.
    overridden_labels: Sequence[str] = ()


@dataclass(frozen=True)
class NightReport:
    nights: Sequence[Night]
    model: ModelSummary
    calibration_db: float | None
    level_unit: str
    requested_loud_level_db: float | None = None
    # Each has the file and the cause.
    read_errors: Sequence[str] = ()

    @cached_property
    def loud_level_db(self) -> float:
        """Events whose LAFmax reaches this level are counted separately."""
        if self.requested_loud_level_db is not None:
            return self.requested_loud_level_db
        levels = [level for n in self.nights if (level := n.levels.background_db) is not None]
        return round(float(np.median(levels or [0]))) + DEFAULT_LOUD_RISE_DB

    @cached_property
    def event_counts(self) -> dict[str, int]:
        """By label, in descending order, for the classes that have events."""
        return dict(Counter(e.label for night in self.nights for e in night.events).most_common())

    def count_loud_events(self, events: Sequence[NightEvent]) -> int:
        return sum(round(event.lafmax_db, 1) >= self.loud_level_db for event in events)
