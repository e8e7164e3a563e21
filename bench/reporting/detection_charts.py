"""Plot functions for the detection report."""

from typing import Any

from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter, MaxNLocator, NullLocator, PercentFormatter

from bench.clock import format_clock_time
from bench.reporting.study_charts import create_axes_with_legend, get_palette_colour
from bench.reporting.style import BLUE, COLOURS, GREY, RED, truncate_label

MAX_TIMELINE_CLASSES = 25


def plot_operating_curves(curves: list[dict[str, Any]]) -> Figure:
    """Plot each curve's `recalls` against its `rates`, and circle its `operating_point`."""
    colours = [get_palette_colour(index) for index in range(len(curves))]
    handles = {
        truncate_label(curve["name"], 48): Line2D([], [], color=colour, lw=1.4)
        for curve, colour in zip(curves, colours, strict=True)
    }
    figure, axes = create_axes_with_legend(handles, 2.7)
    for curve, colour in zip(curves, colours, strict=True):
        axes.plot(curve["rates"], curve["recalls"], color=colour, lw=1.2, marker=".", ms=3)
        axes.plot(*curve["operating_point"], "o", color=colour, mfc="none", ms=8, clip_on=False)
    # Linear below 1, so that a rate of 0 is shown.
    axes.set_xscale("symlog", linthresh=1, linscale=0.5)
    max_rate = max(1, *(rate for curve in curves for rate in curve["rates"]))
    max_rate = max(max_rate, *(curve["operating_point"][0] for curve in curves))
    ticks = [0, *(factor * 10**power for power in range(5) for factor in (1, 2, 5))]
    axes.set_xticks([tick for tick in ticks if tick <= max_rate])
    axes.xaxis.set_minor_locator(NullLocator())
    axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.set(
        xlim=(0, 1.1 * max_rate), ylim=(0, 1.02), xlabel="false alarms an hour", ylabel="recall"
    )
    axes.grid()
    return figure


def plot_event_timeline(
    recording: str, span: list[float], events: list[list[Any]], detections: list[list[Any]]
) -> Figure:
    """Plot each class's events above its detections. Each is `[start, end, label, flag]`.

    An event's flag is whether it was found, and a detection's whether it is a false alarm.
    """
    labels = sorted({label for _, _, label, _ in events + detections})[:MAX_TIMELINE_CLASSES]
    lanes = [
        ("event", GREY, -0.4, [bar for bar in events if bar[3]]),
        ("missed event", COLOURS[1], -0.4, [bar for bar in events if not bar[3]]),
        ("detection", BLUE, 0.02, [bar for bar in detections if not bar[3]]),
        ("false alarm", RED, 0.02, [bar for bar in detections if bar[3]]),
    ]
    handles = {name: Line2D([], [], color=colour, lw=5) for name, colour, _, _ in lanes}
    figure, axes = create_axes_with_legend(handles, max(0.8, 0.27 * len(labels)), left_margin=0.24)
    min_width = (span[1] - span[0]) / 400
    for _, colour, shift, bars in lanes:
        for index, label in enumerate(labels):
            ranges = [
                (start, max(end - start, min_width))
                for start, end, name, _ in bars
                if name == label
            ]
            axes.broken_barh(ranges, (index + shift, 0.38), color=colour, lw=0)
    axes.set_yticks(range(len(labels)), [truncate_label(label, 18) for label in labels], size=8.5)
    axes.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 1.2, 3, 6, 10], integer=True))
    axes.xaxis.set_major_formatter(
        FuncFormatter(lambda seconds, _: format_clock_time(max(seconds, 0)))
    )
    axes.set(xlim=span, ylim=(len(labels) - 0.5, -0.5), xlabel=truncate_label(recording, 60))
    axes.grid(axis="x")
    return figure
