"""The charts of a night report."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from datetime import datetime, time

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch, PathPatch
from matplotlib.path import Path
from matplotlib.ticker import MaxNLocator

from bench.clock import format_clock_time
from bench.reporting.nights.night import Night, NightReport
from bench.reporting.study_charts import FIGURE_WIDTH_INCHES, get_palette_colour
from bench.reporting.style import GREY, RED, truncate_label
from bench.reporting.timeline import TICK_INTERVALS_SECONDS

MAX_COLOURED_CLASSES = 13
# The level is plotted in this many columns, and a short event is drawn as wide as one.
COLUMN_COUNT = 480
MAX_TICK_COUNT = 9
# As a fraction of the distance between rows.
BAR_HEIGHT = 0.8
# The key of the classes that have no colour of their own.
OTHER = None


class ClassPalette:
    """Gives the most frequent classes a colour each, and groups the rest as `OTHER`."""

    def __init__(self, labels: Sequence[str]) -> None:
        self.colours: dict[str | None, str] = {
            label: get_palette_colour(index)
            for index, label in enumerate(labels[:MAX_COLOURED_CLASSES])
        }
        if len(labels) > MAX_COLOURED_CLASSES:
            self.colours[OTHER] = GREY

    def get_group(self, label: str) -> str | None:
        return label if label in self.colours else OTHER

    def count_groups(self, counts: Mapping[str, int]) -> list[int]:
        totals = Counter[str | None]()
        for label, count in counts.items():
            totals[self.get_group(label)] += count
        return [totals[group] for group in self.colours]

    def list_names(self, max_length: int) -> list[str]:
        return [truncate_label(group or "other classes", max_length) for group in self.colours]


def _create_figure(
    height_inches: float, legend_entries: Sequence[tuple[str, str]]
) -> tuple[Figure, Callable[[float, float, float], Axes]]:
    """Return a figure with a legend of `(name, colour)`, and a function that adds axes above it.

    That function takes the left margin, the bottom and the height, in inches.
    """
    column_count = min(6, 64 // (5 + max((len(name) for name, _ in legend_entries), default=0)))
    margin = 0.35 + 0.22 * -(-len(legend_entries) // column_count)
    figure = Figure((FIGURE_WIDTH_INCHES, height_inches + margin + 0.1))
    if legend_entries:
        figure.legend(
            [Patch(color=colour) for _, colour in legend_entries],
            [name for name, _ in legend_entries],
            loc="lower center",
            ncols=column_count,
            borderaxespad=0,
            handlelength=0.8,
            handletextpad=0.4,
            columnspacing=1.2,
        )

    def add_axes(left: float, bottom: float, height: float) -> Axes:
        bounds = left, margin + bottom, FIGURE_WIDTH_INCHES - left - 0.25, height
        return figure.add_axes(tuple(np.divide(bounds, np.tile(figure.get_size_inches(), 2))))

    return figure, add_axes


def _select_tick_interval(span_seconds: float, max_count: int = MAX_TICK_COUNT) -> int:
    intervals = (s for s in TICK_INTERVALS_SECONDS if span_seconds / s <= max_count)
    return next(intervals, TICK_INTERVALS_SECONDS[-1])


def _draw_bars(
    axes: Axes,
    bars: list[tuple[float, float]],
    row: float,
    colour: str,
    min_width: float,
    height: float = BAR_HEIGHT,
) -> None:
    """Draw `(start, duration)` bars, which are sorted by start, as a single path."""
    merged: list[list[float]] = []
    for start, duration in bars:
        end = start + max(duration, min_width)
        if merged and start <= merged[-1][1]:
            merged[-1][1] = max(merged[-1][1], end)
        else:
            merged.append([start, end])
    if merged:
        low, high = row - height / 2, row + height / 2
        corners = np.array([[(a, low), (b, low), (b, high), (a, high)] for a, b in merged])
        axes.add_artist(PathPatch(Path.make_compound_path_from_polys(corners), color=colour, lw=0))


def plot_timeline(night: Night, report: NightReport, palette: ClassPalette) -> Figure:
    """Plot a track of events for each class, above the level."""
    entries = [
        ("LAeq", GREY),
        ("LAFmax", f"{GREY}55"),
        (f"{report.loud_level_db:g} {report.level_unit}", RED),
    ]
    if night.interruptions:
        entries.append(("no signal", f"{RED}33"))
    track_height = 0.22 * len(palette.colours)
    figure, add_axes = _create_figure(1.9 + track_height, entries)
    names = palette.list_names(14)
    left = max([0.7, *(0.15 + 0.085 * len(name) for name in names)])
    span = night.end - night.start
    level_axes = add_axes(left, 0, 1.8)
    all_axes = [level_axes]
    if names:
        track_axes = add_axes(left, 1.9, track_height)
        all_axes.append(track_axes)
        for row, (group, colour) in enumerate(palette.colours.items()):
            bars = [
                (e.start - night.start, e.duration_seconds)
                for e in night.events
                if palette.get_group(e.label) == group
            ]
            _draw_bars(track_axes, bars, row, colour, span / COLUMN_COUNT)
        track_axes.set_yticks(range(len(names)), names)
        track_axes.set_ylim(len(names) - 0.5, -0.5)
        track_axes.tick_params(length=0, labelbottom=False)
        track_axes.spines[:].set_visible(False)

    log = night.levels
    # Two seconds or more, since the seconds of consecutive files are not evenly spaced.
    column_seconds = max(span / COLUMN_COUNT, 2.0)
    columns = ((log.times - night.start) / column_seconds).astype(int).clip(min=0)
    signal_seconds = np.bincount(columns, log.signal_seconds)
    signal_seconds[signal_seconds == 0] = np.nan
    max_powers = np.full(len(signal_seconds), 1e-30)
    np.maximum.at(max_powers, columns, log.max_powers)
    laeq = 10 * np.log10(np.bincount(columns, log.energies) / signal_seconds)
    centres = (np.arange(len(laeq)) + 0.5) * column_seconds
    level_axes.fill_between(
        centres, laeq, 10 * np.log10(max_powers), color=f"{GREY}55", lw=0, step="mid"
    )
    level_axes.plot(centres, laeq, color=GREY, lw=0.8, drawstyle="steps-mid")
    level_axes.axhline(report.loud_level_db, color=RED, ls="--", lw=0.9)
    level_axes.set_ylabel(f"{report.level_unit}, A-weighted")
    bottom, top = level_axes.get_ylim()
    gaps = [(gap.start - night.start, gap.end - gap.start) for gap in night.interruptions]
    _draw_bars(level_axes, gaps, (bottom + top) / 2, f"{RED}33", span / COLUMN_COUNT, top - bottom)

    interval = _select_tick_interval(span, MAX_TICK_COUNT if span > 600 else 6)
    ticks = [t for t in night.list_round_times(interval) if night.start <= t <= night.end + 1]
    tick_labels = [night.format_time(t, with_seconds=interval < 60, with_zone=False) for t in ticks]
    for axes in all_axes:
        axes.set_xticks(np.subtract(ticks, night.start), tick_labels)
        axes.set_xlim(0, span)
        axes.grid(axis="x")
    return figure


def plot_hourly_counts(
    counts_by_hour: Sequence[tuple[str, Mapping[str, int]]], palette: ClassPalette
) -> Figure:
    colours = list(palette.colours.values())
    figure, add_axes = _create_figure(1.9, list(zip(palette.list_names(20), colours, strict=True)))
    axes = add_axes(0.7, 0, 1.9)
    counts = np.array([palette.count_groups(counts) for _, counts in counts_by_hour])
    positions = np.arange(len(counts))
    for column, bottoms, colour in zip(
        counts.T, (counts.cumsum(1) - counts).T, colours, strict=True
    ):
        is_drawn = column > 0
        axes.bar(positions[is_drawn], column[is_drawn], 0.8, bottoms[is_drawn], color=colour)
    step = -(-len(counts) // MAX_TICK_COUNT)
    axes.set_xticks(positions[::step], [label.split()[0] for label, _ in counts_by_hour[::step]])
    axes.yaxis.set_major_locator(MaxNLocator(5, integer=True))
    axes.set(ylabel="events in the hour", xlim=(-0.6, max(len(counts), 4) - 0.4))
    axes.grid(axis="y")
    return figure


def plot_night_rows(nights: Sequence[Night], palette: ClassPalette) -> Figure:
    """Plot each night as a row of events. Either all of `nights` have a clock time, or none."""

    def get_position(night: Night, seconds: float) -> float:
        """Return the seconds on the clock since the midnight before the evening."""
        if night.evening is None:
            return seconds
        local_time = night.get_local_time(seconds).replace(tzinfo=None)
        return (local_time - datetime.combine(night.evening, time())).total_seconds()

    entries = list(zip(palette.list_names(20), palette.colours.values(), strict=True))
    # Each class has a lane in the row, so that a frequent one does not hide the others.
    lane_count = max(1, len(entries))
    height = len(nights) * max(0.2, 0.04 * lane_count)
    figure, add_axes = _create_figure(height, [*entries, ("recorded", f"{GREY}33")])
    names = [f"{n.evening:%a %d %b}" if n.evening else truncate_label(n.name, 16) for n in nights]
    axes = add_axes(0.2 + 0.085 * max(map(len, names)), 0, height)
    first = min(get_position(night, night.start) for night in nights)
    last = max(first + 1, *(get_position(night, night.end) for night in nights))
    # The lanes are thin, so their bars are wider than on a timeline.
    min_width = 2 * (last - first) / COLUMN_COUNT
    for row, night in enumerate(nights):
        signal_times = night.levels.times[night.levels.signal_seconds > 0]
        runs = np.split(signal_times, np.flatnonzero(np.diff(signal_times) > min_width + 2) + 1)
        edges = [
            (get_position(night, run[0]), get_position(night, run[-1])) for run in runs if len(run)
        ]
        _draw_bars(axes, sorted((a, b - a) for a, b in edges), row, f"{GREY}33", min_width)
        for lane, (group, colour) in enumerate(palette.colours.items()):
            events = (e for e in night.events if palette.get_group(e.label) == group)
            bars = sorted((get_position(night, e.start), e.duration_seconds) for e in events)
            centre = row + BAR_HEIGHT * ((lane + 0.5) / lane_count - 0.5)
            _draw_bars(axes, bars, centre, colour, min_width, BAR_HEIGHT / lane_count)
    interval = _select_tick_interval(last - first, 7)
    ticks = range(-int(-first // interval) * interval, int(last) + 1, interval)
    labels = [
        format_clock_time(t % 86_400).zfill(8) if nights[0].evening else format_clock_time(t)
        for t in ticks
    ]
    axes.set_xticks(ticks, [label if interval < 60 else label[:-3] for label in labels])
    axes.set_yticks(range(len(names)), names)
    axes.set(xlim=(first, last), ylim=(len(nights) - 0.5, -0.5))
    axes.tick_params(axis="y", length=0)
    axes.grid(axis="x")
    return figure
