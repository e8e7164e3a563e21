"""Plot functions for the study reports."""

import base64
from collections.abc import Sequence
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator, PercentFormatter

from bench.reporting.style import COLOURS, GREY, truncate_label

FIGURE_WIDTH_INCHES = 5.9
MAX_LEGEND_ENTRIES = 60
MAX_BARS = 60
_GROUP_MARKERS = "os^Dv"
_PALETTE = (*COLOURS, "#e0524d", "#5a5fd0", "#8fc43c", "#f0b9c8", "#7fb8ee", GREY)


def create_axes_with_legend(
    legend_handles: dict[str, Line2D], axes_height: float, left_margin: float = 0.13
) -> tuple[Figure, Axes]:
    """Create a figure with axes `axes_height` inches high above a legend.

    `left_margin` is a fraction of the figure's width. The legend is omitted if it has more than
    `MAX_LEGEND_ENTRIES` entries.
    """
    legend_handles = legend_handles if len(legend_handles) <= MAX_LEGEND_ENTRIES else {}
    column_count = int(np.clip(72 // (max(map(len, legend_handles), default=0) + 6), 1, 5))
    bottom_margin = 0.19 * -(-len(legend_handles) // column_count) + 0.6
    figure = Figure((FIGURE_WIDTH_INCHES, axes_height + bottom_margin + 0.3))
    figure_height = figure.get_figheight()
    if legend_handles:
        figure.legend(
            legend_handles.values(),
            legend_handles,
            loc="lower center",
            ncols=column_count,
            fontsize=8.5,
            borderaxespad=0,
        )
    return figure, figure.add_axes(
        (
            left_margin,
            bottom_margin / figure_height,
            0.97 - left_margin,
            axes_height / figure_height,
        )
    )


def get_palette_colour(index: int) -> str:
    return _PALETTE[index % len(_PALETTE)]


def plot_lines(
    lines: list[dict[str, Any]], x_label: str, y_label: str, format_as_percent: bool = True
) -> Figure:
    """Plot `lines`, each a mapping with `name`, `x` and `y`.

    Optional keys are `band` (a `(lower, upper)` pair for each point), `colour_key` (lines with
    equal keys have the same colour), `line_style` and `hide_markers`.
    """
    colour_keys = list(dict.fromkeys(line.get("colour_key", line["name"]) for line in lines))
    styles: list[dict[str, Any]] = [
        {
            "color": get_palette_colour(colour_keys.index(line.get("colour_key", line["name"]))),
            "ls": line.get("line_style", "-"),
            "marker": "o" if len(line["x"]) <= 12 and not line.get("hide_markers") else "",
            "ms": 3.5,
            "lw": 1.4,
        }
        for line in lines
    ]
    styled_lines = list(zip(lines, styles, strict=True))
    figure, axes = create_axes_with_legend(
        {truncate_label(line["name"], 60): Line2D([], [], **style) for line, style in styled_lines},
        2.7,
    )
    for line, style in styled_lines:
        axes.plot(line["x"], line["y"], **style)
        if "band" in line:
            lower_bounds, upper_bounds = zip(*line["band"], strict=True)
            axes.fill_between(
                line["x"], lower_bounds, upper_bounds, color=style["color"], alpha=0.15, lw=0
            )
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    if format_as_percent:
        axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.set(xlabel=x_label, ylabel=y_label)
    axes.grid()
    return figure


def plot_scatter(
    points: list[list[int]],
    group_indices: list[int],
    group_names: list[str],
    title: str,
    translucent: Sequence[bool] = (),
) -> Figure:
    """Plot `points`, of shape `[2, point_count]`, coloured by group.

    `group_indices` holds each point's index in `group_names`. Points flagged in `translucent` are
    drawn with low opacity.
    """
    coordinates, point_groups = np.array(points), np.array(group_indices)
    translucent_mask = np.array(translucent or [False] * len(group_indices))
    styles: dict[int, dict[str, Any]] = {
        group: {
            "color": get_palette_colour(group),
            "marker": _GROUP_MARKERS[group // len(_PALETTE) % len(_GROUP_MARKERS)],
        }
        for group in sorted(set(group_indices))
    }
    legend_handles = {
        truncate_label(group_names[group], 24): Line2D([], [], ls="", **style)
        for group, style in styles.items()
    }
    figure, axes = create_axes_with_legend(legend_handles, 4.2, left_margin=0.03)
    for group, style in styles.items():
        for is_translucent, alpha in ((True, 0.2), (False, 0.85)):
            if (point_mask := (point_groups == group) & (translucent_mask == is_translucent)).any():
                axes.plot(*coordinates[:, point_mask], ls="", ms=3.5, mew=0, alpha=alpha, **style)
    axes.set(xticks=[], yticks=[])
    axes.set_title(title, size=10, loc="left")
    axes.spines[:].set_visible(True)
    return figure


def plot_stacked_bars(
    bar_labels: list[str], segment_labels: list[str], counts: list[list[int]], title: str
) -> Figure:
    """Plot the first `MAX_BARS` rows of `counts`, of shape `[bar_count, segment_count]`."""
    count_matrix = np.array(counts)[:MAX_BARS]
    legend_handles = {
        truncate_label(segment, 24): Line2D([], [], color=get_palette_colour(index), lw=5)
        for index, segment in enumerate(segment_labels)
    }
    figure, axes = create_axes_with_legend(
        legend_handles, max(1.2, 0.19 * len(count_matrix)), left_margin=0.26
    )
    for bar_index, segment_counts in enumerate(count_matrix):
        segment_order = [
            segment
            for segment in np.argsort(-segment_counts, kind="stable")
            if segment_counts[segment]
        ]
        spans = zip(
            np.cumsum(segment_counts[segment_order]) - segment_counts[segment_order],
            segment_counts[segment_order],
            strict=True,
        )
        axes.broken_barh(
            list(spans),
            (bar_index - 0.4, 0.8),
            color=list(map(get_palette_colour, segment_order)),
            lw=0,
        )
    axes.set_yticks(
        range(len(count_matrix)),
        [truncate_label(name, 22) for name in bar_labels[:MAX_BARS]],
        size=8.5,
    )
    axes.set(
        xlabel="clips",
        ylim=(len(count_matrix) - 0.5, -0.5),
        xlim=(0, max(1, count_matrix.sum(1).max())),
    )
    title_suffix = f" (the first {MAX_BARS})" * (len(bar_labels) > MAX_BARS)
    axes.set_title(title + title_suffix, size=10, loc="left")
    return figure


def plot_neighbours(
    clips: list[list[list[str]]], cosines: list[list[float]], thumbnails: list[list[str]]
) -> Figure:
    """Plot one row per query clip: its spectrogram, then those of its nearest neighbours.

    The parameter names are the keys of `study["neighbours"]` in `results.json`. `clips` holds
    `[name, label]` pairs, `cosines` the similarity of each neighbour to its query clip, and
    `thumbnails` base64-encoded uint8 spectrograms with 16 rows.
    """
    figure = Figure((10.5, 1.15 * len(clips)))
    axes = figure.add_axes((0, 0, 1, 1), xlim=(0, 6.15), ylim=(len(clips), 0), frame_on=False)
    axes.set(xticks=[], yticks=[])
    for row_index, (row_clips, row_thumbnails) in enumerate(zip(clips, thumbnails, strict=True)):
        for column_index, ((name, label), thumbnail) in enumerate(
            zip(row_clips, row_thumbnails, strict=True)
        ):
            left = column_index + 0.15 * bool(column_index)
            spectrogram = np.frombuffer(base64.b64decode(thumbnail), np.uint8).reshape(16, -1)
            extent = left, left + 0.94, row_index + 0.95, row_index + 0.33
            axes.imshow(
                matplotlib.colormaps["magma"](spectrogram[::-1]),
                extent=extent,
                aspect="auto",
                interpolation="none",
            )
            cosine_text = f" ({cosines[row_index][column_index - 1]:.2f})" if column_index else ""
            text_colour = GREY if label == row_clips[0][1] else "#e0524d"
            axes.text(
                left,
                row_index + 0.15,
                truncate_label(label, 20) + cosine_text,
                size=8.5,
                color=text_colour,
            )
            axes.text(left, row_index + 0.28, truncate_label(name.rpartition("/")[2], 30), size=7)
    axes.set(xlim=(0, 6.15), ylim=(len(clips), 0))
    return figure
