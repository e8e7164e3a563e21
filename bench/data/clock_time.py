"""Parses clock times from file names and options. A time zone of None is the computer's."""

import re
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from zoneinfo import ZoneInfo, available_timezones

from bench.errors import BadInputError, format_unknown_name

_YEAR = r"(?P<year>(?:199|20\d)\d)"
_DATE_PATTERNS = (
    rf"{_YEAR}(?P<date_separator>[-_. ]?)(?P<month>\d\d)(?P=date_separator)(?P<day>\d\d)",
    rf"(?P<first>\d\d?)(?P<date_separator>[-_./])(?P<second>\d\d?)(?P=date_separator){_YEAR}",
)
_TIME_PATTERN = (
    r"(?P<prefix>[-_.,$\s]*(?:T|at[-_\s])?)"
    r"(?P<hour>\d\d|(?<!\d)\d(?=[-_.:h]))(?P<separator>[-_.:h ]?)(?P<minute>\d\d)"
    r"(?:(?:(?P=separator)|m)(?P<seconds>\d\d)(?:\d{3}|\.\d+)?)?(?!\d)"
    r"(?:[-_\s]?(?P<half_day>[AP])M(?![a-z]))?"
    r"(?P<zone>(?:[-_ ]?UTC[-+]\d\d?(?::?\d\d)?|[-+]\d\d:?\d\d)(?!\d)"
    r"|(?:Z|[-_ ]?UTC)(?![a-z]|[-+]\d))?"
)
_NAME_PATTERNS = [re.compile(rf"(?<!\d){date}{_TIME_PATTERN}", re.I) for date in _DATE_PATTERNS]
_OFFSET_PATTERN = re.compile(r"(?:UTC|GMT)?([-+])(1[0-4]|0?\d)(?::?([0-5]\d))?", re.I)


@dataclass(frozen=True)
class StatedTime:
    # Naive if the source states no time zone.
    time: datetime
    has_seconds: bool = True
    # As in `20260314_0012`, which is either 00:12 or the twelfth recording of that day.
    may_be_counter: bool = False


def parse_name_time(name: str) -> StatedTime | None:
    """Return the first date and time in `name`, or None if it has none with a single reading."""
    for match in (match for pattern in _NAME_PATTERNS for match in pattern.finditer(name)):
        with suppress(ValueError):
            return _convert_match(match)
    return None


def _convert_match(match: re.Match[str]) -> StatedTime:
    if "month" in match.groupdict():
        month, day = int(match["month"]), int(match["day"])
    elif match["date_separator"] == ".":
        month, day = int(match["second"]), int(match["first"])
    else:
        month, day = sorted([int(match["first"]), int(match["second"])])
        if month < day <= 12:
            raise ValueError("the order of the day and the month is ambiguous")
    hour = int(match["hour"])
    if match["half_day"]:
        hour = hour % 12 + 12 * (match["half_day"].upper() == "P")
    zone_text, zone = (match["zone"] or "").upper(), None
    # Outside ISO 8601, `-0500` is more often a counter or the end time than an offset.
    is_iso_time = match["prefix"].upper() == "T" or match["separator"] == ":"
    if zone_text.endswith(("Z", "UTC")) or match.string.startswith("PXL_"):
        # Google's camera names its files in UTC.
        zone = UTC
    elif "UTC" in zone_text or "+" in zone_text or (is_iso_time and match["seconds"]):
        zone = parse_utc_offset(zone_text.rpartition("UTC")[2])
    seconds = int(match["seconds"] or 0)
    return StatedTime(
        datetime(int(match["year"]), month, day, hour, int(match["minute"]), seconds, tzinfo=zone),
        has_seconds=bool(match["seconds"]),
        may_be_counter=not (match["seconds"] or match["separator"] or is_iso_time or hour),
    )


def parse_utc_offset(text: str) -> timezone | None:
    if not (match := _OFFSET_PATTERN.fullmatch(text)):
        return None
    offset = timedelta(hours=int(match[2]), minutes=int(match[3] or 0))
    return timezone(-offset if match[1] == "-" else offset)


def parse_time_zone(name: str) -> tzinfo:
    """Parse an IANA name in any letter case, or an offset from UTC such as `+01:00`."""
    if offset := parse_utc_offset(name):
        return offset
    keys = {key.lower(): key for key in sorted(available_timezones())}
    if name.lower() not in keys:
        city_keys = [key for key in keys.values() if key.lower().endswith(f"/{name.lower()}")]
        message = format_unknown_name("time zone", name, city_keys or keys.values())
        raise BadInputError(f"--timezone: {message}")
    return ZoneInfo(keys[name.lower()])


def parse_start_time(text: str) -> datetime:
    with suppress(ValueError):
        # A date alone is not midnight.
        if re.search(r"\d[T ]\d", text):
            return datetime.fromisoformat(text)
    if stated_time := parse_name_time(text):
        return stated_time.time
    raise BadInputError(
        f'--start-time must be a date and a time, such as "2026-03-14 22:30", got "{text}"'
    )


def list_timestamps(time: datetime, zone: tzinfo | None) -> list[float]:
    """Return the POSIX timestamps of `time`, which is in `zone` if it is naive.

    When daylight saving time ends, an hour of local times occurs twice, and each has two. A local
    time that is skipped when it starts is read with the earlier offset, as an unchanged clock is.
    """
    if time.tzinfo:
        return [time.timestamp()]
    first, second = (time.replace(tzinfo=zone, fold=fold).timestamp() for fold in (0, 1))
    return [first, second] if second > first else [first]


def convert_to_local_time(timestamp: float, zone: tzinfo | None) -> datetime:
    """Return an aware time with a fixed offset, so that arithmetic on it is in elapsed time."""
    time = datetime.fromtimestamp(timestamp, UTC).astimezone(zone)
    return time.replace(tzinfo=timezone(time.utcoffset() or timedelta()), fold=0)
