"""Parses and validates the options of `bench detect`."""

import math
from collections.abc import Mapping, Sequence
from datetime import datetime, tzinfo

from bench.data.clock_time import convert_to_local_time, parse_start_time, parse_time_zone
from bench.errors import BadInputError

# One value for all classes, values by label, or strings such as `0.5` and `train=0.8`.
type ClassValues = float | str | Mapping[str, float] | Sequence[str | float] | None

MAX_ABSOLUTE_DECIBELS = 200
SUPPORTED_YEARS = range(1971, 3000)


def parse_class_values(
    option: str, values: ClassValues, maximum: float = math.inf
) -> dict[str | None, float]:
    """Return the values by label, where the label None stands for every class."""
    items: list[tuple[str | None, object]]
    if isinstance(values, Mapping):
        items = list(values.items())
    else:
        texts = [] if values is None else values if isinstance(values, list | tuple) else [values]
        parts = (str(text).rpartition("=") for text in texts)
        items = [(label.strip() if separator else None, value) for label, separator, value in parts]
    values_by_label: dict[str | None, float] = {}
    for label, value in items:
        try:
            number = float(str(value))
        except ValueError:
            number = math.nan
        if label == "" or not (0 <= number <= maximum and math.isfinite(number)):
            expected = "seconds, 0 or more" if math.isinf(maximum) else f"from 0 to {maximum:g}"
            given = value if label is None else f"{label}={value}"
            raise BadInputError(
                f'{option} must be NUMBER or LABEL=NUMBER ({expected}), got "{given}"'
            )
        if values_by_label.setdefault(label, number) != number:
            raise BadInputError(f"{option} has two values for {label or 'all classes'}")
    return values_by_label


def validate_decibels(option: str, value: float | None) -> None:
    if value is not None and not abs(value) <= MAX_ABSOLUTE_DECIBELS:
        raise BadInputError(
            f"{option} must be within {MAX_ABSOLUTE_DECIBELS} dB of 0, got {value:g}"
        )


def resolve_clock(
    start_time: str | datetime | None, timezone: str | tzinfo | None
) -> tuple[datetime | None, tzinfo | None]:
    """Return the start and the zone in which times are read and shown. None is the computer's."""
    start = parse_start_time(start_time) if isinstance(start_time, str) else start_time
    if start and start.year not in SUPPORTED_YEARS:
        raise BadInputError(f"--start-time must be in the years 1971 to 2999, got {start}")
    zone = parse_time_zone(timezone) if isinstance(timezone, str) else timezone
    if zone is None and start and start.tzinfo:
        # A bare offset that matches the computer's zone follows its daylight saving time.
        local_offset = convert_to_local_time(start.timestamp(), None).utcoffset()
        is_local = start.dst() is None and start.utcoffset() == local_offset
        zone = None if is_local else start.tzinfo
    return start, zone
