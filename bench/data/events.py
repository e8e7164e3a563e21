"""Checks a recording's events against its duration, and merges, crops and tabulates them."""

import math
from collections.abc import Iterable
from dataclasses import replace

from bench.data.dataset import Clip
from bench.data.decode import END_TOLERANCE_SECONDS
from bench.data.recordings import SourcedEvent
from bench.data.targets import Event
from bench.errors import BadInputError
from bench.metrics.detection import Intervals, create_intervals

# The duration of the event that is centred on a point label.
POINT_EVENT_SECONDS = 1.0


def resolve_event_times(recording: Clip, duration_seconds: float) -> list[Event]:
    """Widen the point labels of `recording`, and end its open events at `duration_seconds`.

    Raises `BadInputError` if an event is past the end of the audio.
    """
    events = []
    for event in recording.events:
        onset, offset = event.onset_seconds, event.offset_seconds
        is_point = onset == offset
        last_time = onset if math.isinf(offset) else offset
        if last_time > duration_seconds + END_TOLERANCE_SECONDS or (
            onset >= duration_seconds and not is_point
        ):
            source = event.source if isinstance(event, SourcedEvent) else recording.name
            raise BadInputError(
                f'{source}: the event "{event.label}" reaches {last_time:g} s, past the end of '
                f"{recording.name} at {duration_seconds:.2f} s"
            )
        margin = POINT_EVENT_SECONDS / 2 * is_point
        events.append(Event(onset - margin, offset + margin, event.label))
    return crop_events(events, 0, duration_seconds)


def merge_events(events: Iterable[Event]) -> list[Event]:
    """Merge the events of one class that overlap. The result is sorted by onset."""
    merged: list[Event] = []
    last_indices: dict[str, int] = {}
    for event in sorted(events):
        index = last_indices.get(event.label)
        if index is not None and event.onset_seconds < merged[index].offset_seconds:
            offset = max(event.offset_seconds, merged[index].offset_seconds)
            merged[index] = replace(merged[index], offset_seconds=offset)
        else:
            last_indices[event.label] = len(merged)
            merged.append(event)
    return merged


def crop_events(events: Iterable[Event], start: float, end: float) -> list[Event]:
    """Return the parts of `events` between `start` and `end` (s), timed from `start`."""
    return [
        Event(max(e.onset_seconds, start) - start, min(e.offset_seconds, end) - start, e.label)
        for e in events
        if e.onset_seconds < end and e.offset_seconds > start
    ]


def select_intervals(events: Iterable[Event], label: str) -> Intervals:
    return create_intervals(
        [(event.onset_seconds, event.offset_seconds) for event in events if event.label == label]
    )
