"""Determines when recordings started. Timestamps are POSIX times in seconds."""

import logging
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta, tzinfo
from pathlib import Path

from bench.data.audio_io import UnreadableAudioError, read_creation_time
from bench.data.clock_time import (
    StatedTime,
    convert_to_local_time,
    list_timestamps,
    parse_name_time,
    parse_utc_offset,
)
from bench.data.containers import find_sections
from bench.errors import BadInputError

logger = logging.getLogger("bench")

# The range of the gap or the overlap between two files that are joined. Within it, the limit is a
# tenth of the first file's duration, so that samples taken on a schedule stay apart.
MIN_JOIN_TOLERANCE_SECONDS = 1.5
MAX_JOIN_TOLERANCE_SECONDS = 5.0
MAX_JOIN_TOLERANCE_SECONDS_FOR_MINUTES = 60.0
_AUDIOMOTH_PATTERN = re.compile(r"Recorded at (\d\d:\d\d:\d\d \d\d/\d\d/\d{4}) \((UTC[-+\d:]*)\)")


@dataclass(frozen=True)
class Recording:
    path: Path
    # From the header, which for some formats is an estimate. 0 if it is unknown.
    declared_seconds: float = 0.0
    start_timestamp: float | None = None
    # False if the start is known only to the minute.
    has_seconds: bool = True

    def is_followed_at(self, timestamp: float, duration_seconds: float) -> bool:
        """Whether a file that starts at `timestamp` continues this one."""
        if self.start_timestamp is None or timestamp <= self.start_timestamp:
            return False
        limit = (
            MAX_JOIN_TOLERANCE_SECONDS
            if self.has_seconds
            else MAX_JOIN_TOLERANCE_SECONDS_FOR_MINUTES
        )
        tolerance = min(max(duration_seconds / 10, MIN_JOIN_TOLERANCE_SECONDS), limit)
        return abs(timestamp - self.start_timestamp - duration_seconds) <= tolerance


def resolve_recording_times(
    paths: Sequence[Path], zone: tzinfo | None, start_time: datetime | None, join: bool
) -> tuple[list[Recording], bool]:
    """Return the recordings, and whether they are consecutive in the order of `paths`.

    `start_time` is that of the first recording. If every name has a time, all are corrected by the
    same amount. Otherwise, or with `join`, the recordings are consecutive. Raises `BadInputError`
    if `start_time` is ambiguous.
    """
    recordings = _resolve_stated_times(paths, zone, warn=start_time is None)
    if start_time is None:
        return recordings, join
    start, *later_starts = list_timestamps(start_time, zone)
    if later_starts:
        choices = [convert_to_local_time(t, zone).isoformat() for t in (start, *later_starts)]
        raise BadInputError(
            f"--start-time: {start_time} occurs twice, since daylight saving time ends. "
            f"Write {' or '.join(choices)}."
        )
    timestamps = [r.start_timestamp for r in recordings if r.start_timestamp is not None]
    if join or len(timestamps) < len(paths) or not all(parse_name_time(p.stem) for p in paths):
        return [replace(recordings[0], start_timestamp=start), *recordings[1:]], True
    return [
        replace(recording, start_timestamp=start + timestamp - min(timestamps))
        for recording, timestamp in zip(recordings, timestamps, strict=True)
    ], False


def _resolve_stated_times(
    paths: Sequence[Path], zone: tzinfo | None, warn: bool
) -> list[Recording]:
    recordings: list[Recording] = []
    # By index: the possible starts of the recordings whose time needs confirmation.
    candidates: dict[int, list[float]] = {}
    for index, path in enumerate(paths):
        declared_seconds, tags = _read_header(path)
        recording = Recording(path, declared_seconds)
        if stated_time := _read_stated_time(path, declared_seconds, tags):
            timestamps = list_timestamps(stated_time.time, zone)
            recording = replace(recording, has_seconds=stated_time.has_seconds)
            if stated_time.may_be_counter or len(timestamps) > 1:
                candidates[index] = timestamps
            else:
                recording = replace(recording, start_timestamp=timestamps[0])
        recordings.append(recording)
    _confirm_candidates(recordings, candidates)
    for index, timestamps in candidates.items():
        if warn and recordings[index].start_timestamp is None:
            logger.warning(
                "%s: the time is left empty, since %s %s. Use --start-time.",
                paths[index],
                f"{convert_to_local_time(timestamps[0], zone):%H:%M}",
                "occurs twice on that date" if len(timestamps) > 1 else "may be a counter",
            )
    return recordings


def _confirm_candidates(recordings: list[Recording], candidates: dict[int, list[float]]) -> None:
    """Give a recording the candidate start at which it continues, or is continued by, another."""
    options = sorted((start, index) for index, starts in candidates.items() for start in starts)
    # By the hour in which they start or end: the recordings that have one possible start.
    neighbours_by_hour: dict[float, list[Recording]] = {}

    def add_neighbour(recording: Recording) -> None:
        if (start := recording.start_timestamp) is not None:
            for hour in {start // 3600, (start + recording.declared_seconds) // 3600}:
                neighbours_by_hour.setdefault(hour, []).append(recording)

    for index, recording in enumerate(recordings):
        starts = candidates.get(index, [])
        add_neighbour(
            replace(recording, start_timestamp=starts[0]) if len(starts) == 1 else recording
        )
    confirmed_starts: set[tuple[Path, float]] = set()
    for start, index in options + options[::-1]:
        option = replace(recordings[index], start_timestamp=start)
        key = option.path.parent, start
        hours = {
            (start - MAX_JOIN_TOLERANCE_SECONDS_FOR_MINUTES) // 3600,
            (start + MAX_JOIN_TOLERANCE_SECONDS_FOR_MINUTES) // 3600,
            (start + option.declared_seconds - MAX_JOIN_TOLERANCE_SECONDS_FOR_MINUTES) // 3600,
            (start + option.declared_seconds + MAX_JOIN_TOLERANCE_SECONDS_FOR_MINUTES) // 3600,
        }
        if (
            recordings[index].start_timestamp is None
            and key not in confirmed_starts
            and any(
                other.is_followed_at(start, other.declared_seconds)
                or option.is_followed_at(other.start_timestamp or 0, option.declared_seconds)
                for hour in hours
                for other in neighbours_by_hour.get(hour, [])
            )
        ):
            recordings[index] = option
            confirmed_starts.add(key)
            add_neighbour(option)


def _read_header(path: Path) -> tuple[float, dict[str, str]]:
    """Return the duration in seconds and the container's tags, or 0 and none if unreadable."""
    from bench.data.ffmpeg_decoder import open_container

    with suppress(OSError, UnreadableAudioError):
        if path.is_file():
            with path.open("rb") as file, open_container(file, find_sections(file)[0]) as container:
                return max(container.duration or 0, 0) / 1e6, dict(container.metadata)
    return 0.0, {}


def _read_stated_time(
    path: Path, duration_seconds: float, tags: dict[str, str]
) -> StatedTime | None:
    # An AudioMoth names its files in UTC by default, and states the zone only in its comment.
    if match := _AUDIOMOTH_PATTERN.match(tags.get("comment", "")):
        with suppress(ValueError):
            time = datetime.strptime(match[1], "%H:%M:%S %d/%m/%Y")
            if time.year > 1970:
                return StatedTime(time.replace(tzinfo=parse_utc_offset(match[2]) or UTC))
    name_time = parse_name_time(path.stem)
    if name_time and not name_time.may_be_counter:
        return name_time
    if creation_time := read_creation_time(path):
        # Android writes the creation time of an MP4 file when the recording stops.
        is_end = "com.android.version" in tags
        return StatedTime(creation_time - timedelta(seconds=duration_seconds * is_end))
    return name_time
