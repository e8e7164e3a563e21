"""Plot tagged recordings as timelines: one track for each label, above the sound level."""

from dataclasses import dataclass, field
from pathlib import Path

from bench.clock import format_clock_time
from bench.errors import BadInputError
from bench.reporting.plot_file import PlotFile

MAX_PLOTTED_RECORDINGS = 20
TICK_INTERVALS_SECONDS = (1, 2, 5, 10, 30, 60, 120, 300, 600, 1800, 3600, 7200, 21_600, 86_400)


@dataclass
class RecordingTimeline:
    # `(start, end)` in seconds. Adjacent or overlapping windows with the same label are merged.
    intervals_by_label: dict[str, list[tuple[float, float]]] = field(default_factory=dict)
    # The level in dBFS, keyed by the window's centre in seconds.
    level_by_time: dict[float, float] = field(default_factory=dict)
    duration_seconds: float = 0.0

    def add_window(
        self, start_seconds: float, end_seconds: float, label: str, level_dbfs: float
    ) -> None:
        intervals = self.intervals_by_label.setdefault(label, [])
        extends_previous = intervals and intervals[-1][1] >= start_seconds
        intervals.append((intervals.pop()[0] if extends_previous else start_seconds, end_seconds))
        self.level_by_time[(start_seconds + end_seconds) / 2], self.duration_seconds = (
            level_dbfs,
            end_seconds,
        )


class TimelinePlot:
    def __init__(self, path: Path, recording_count: int) -> None:
        self.plot_file = PlotFile(path)
        if recording_count > MAX_PLOTTED_RECORDINGS:
            raise BadInputError(
                f"{path}: a plot supports at most {MAX_PLOTTED_RECORDINGS} recordings, "
                f"got {recording_count}"
            )
        self.timeline_by_file: dict[str, RecordingTimeline] = {}

    def add_window(
        self, file: str, start_seconds: float, end_seconds: float, label: str, level_dbfs: float
    ) -> None:
        self.timeline_by_file.setdefault(file, RecordingTimeline()).add_window(
            start_seconds, end_seconds, label, level_dbfs
        )

    def save_plot(self) -> None:
        if self.timeline_by_file:
            _plot_timelines(self.timeline_by_file, self.plot_file)


def _plot_timelines(timelines: dict[str, RecordingTimeline], plot_file: PlotFile) -> None:
    from matplotlib.figure import Figure
    from matplotlib.ticker import FuncFormatter, MultipleLocator

    from bench.reporting.style import COLOURS, GREY, truncate_label, use_chart_style

    axes_heights = [
        height
        for timeline in timelines.values()
        for height in (0.3 * len(timeline.intervals_by_label) + 0.2, 0.8)
    ]
    with use_chart_style():
        figure = Figure((11, sum(axes_heights) + 0.9 * len(timelines)), layout="constrained")
        axes_grid = figure.subplots(len(axes_heights), 1, height_ratios=axes_heights).reshape(-1, 2)
        for (name, timeline), (label_axes, level_axes) in zip(
            timelines.items(), axes_grid, strict=True
        ):
            labels = sorted(
                timeline.intervals_by_label,
                key=lambda label: (label.strip("()") == "unknown", label),
            )
            for track_index, label in enumerate(labels):
                colour = (
                    GREY if label.strip("()") == "unknown" else COLOURS[track_index % len(COLOURS)]
                )
                bars = [(start, end - start) for start, end in timeline.intervals_by_label[label]]
                label_axes.broken_barh(bars, (track_index - 0.4, 0.8), color=colour, linewidth=0.4)
            label_axes.set_yticks(
                range(len(labels)), [truncate_label(label, 30) for label in labels]
            )
            label_axes.set(
                title=truncate_label(name, 100),
                ylim=(len(labels) - 0.5, -0.5),
                xlim=(0, timeline.duration_seconds),
            )
            label_axes.tick_params(labelbottom=False)
            level_axes.sharex(label_axes)
            level_axes.plot(
                list(timeline.level_by_time),
                list(timeline.level_by_time.values()),
                color=GREY,
                linewidth=0.7,
            )
            level_axes.set_ylabel("dBFS")
            tick_interval = next(
                (
                    interval
                    for interval in TICK_INTERVALS_SECONDS
                    if timeline.duration_seconds / interval <= 10
                ),
                timeline.duration_seconds / 10,
            )
            level_axes.xaxis.set_major_locator(MultipleLocator(tick_interval))
            level_axes.xaxis.set_major_formatter(
                FuncFormatter(lambda seconds, _: format_clock_time(seconds))
            )
        plot_file.save_figure(figure)
