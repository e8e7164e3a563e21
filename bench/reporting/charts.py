"""Render `Chart` blocks as SVG with Matplotlib."""

from collections.abc import Callable
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap, to_rgba
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullLocator, PercentFormatter

from bench.reporting import detection_charts, study_charts
from bench.reporting.document import Chart
from bench.reporting.style import BLUE, COLOURS, GREY, RED, render_figure_svg, truncate_label

PRECISION_MARKERS = {"float32": "o", "float16": "D", "dynamic": "^", "int8": "s"}
MAX_LABELLED_CLASSES = 60
MAX_CLASSES_WITH_COUNTS = 15
MAX_LEGEND_MODELS = 12


def render_chart_svg(chart: Chart) -> bytes:
    study_plot_functions: dict[str, Callable[..., Figure]] = {
        "lines": study_charts.plot_lines,
        "scatter": study_charts.plot_scatter,
        "stacked": study_charts.plot_stacked_bars,
        "neighbours": study_charts.plot_neighbours,
    }
    plot_functions: dict[str, Callable[..., Figure]] = {
        "trade_off": plot_trade_off,
        "operating": detection_charts.plot_operating_curves,
        "events": detection_charts.plot_event_timeline,
        "curves": plot_training_curves,
        "confusion": plot_confusion_matrix,
        **study_plot_functions,
    }
    return render_figure_svg(lambda: plot_functions[chart.kind](**chart.arguments))


def _format_si_tick(value: float, _: object = None) -> str:
    divisor, suffix = (1e6, " M") if value >= 1e6 else (1e3, " k") if value >= 1e3 else (1, "")
    return f"{value / divisor:.3g}{suffix}"


def plot_trade_off(
    points: list[dict[str, Any]],
    pareto_front: list[tuple[float, float, int]],
    cost_limits: list[float],
    metric_limits: list[float],
    cost_label: str,
    metric_label: str,
    format_as_percent: bool,
) -> Figure:
    """Plot the metric against one cost, on a logarithmic x axis.

    Each of `points` has `x`, `y`, `model` and `precision`. `pareto_front` holds
    `(cost, score, rank)` tuples, which are annotated with their rank. `cost_limits` and
    `metric_limits` are drawn as budget lines.
    """
    model_names = list(dict.fromkeys(point["model"] for point in points))
    precisions = [
        precision
        for precision in PRECISION_MARKERS
        if any(point["precision"] == precision for point in points)
    ]
    colour_by_model = {
        model: COLOURS[index % len(COLOURS)] for index, model in enumerate(model_names)
    }
    legend_handles = {
        truncate_label(model, 24): Line2D([], [], color=colour_by_model[model], lw=5)
        for model in model_names[:MAX_LEGEND_MODELS]
    }
    legend_handles |= {
        precision: Line2D(
            [], [], color=GREY, marker=PRECISION_MARKERS[precision], ls="", mfc="none"
        )
        for precision in precisions
    }
    legend_handles["Pareto front"] = Line2D([], [], color=GREY, lw=1)
    if cost_limits or metric_limits:
        legend_handles["budget"] = Line2D([], [], color=RED, ls="--", lw=1)
    legend_height = 0.2 * -(-len(legend_handles) // 3) + 0.65
    figure = Figure((5.9, 2.9 + legend_height))
    figure_height = figure.get_figheight()
    axes = figure.add_axes(
        (0.13, legend_height / figure_height, 0.84, 2.75 / figure_height), xscale="log"
    )
    for precision in precisions:
        precision_points = [point for point in points if point["precision"] == precision]
        x, y = ([point[key] for point in precision_points] for key in "xy")
        colours = [colour_by_model[point["model"]] for point in precision_points]
        axes.scatter(
            x, y, 36, colours, marker=PRECISION_MARKERS[precision], alpha=0.8, lw=0, zorder=3
        )
    axes.step(
        [x for x, _, _ in pareto_front],
        [y for _, y, _ in pareto_front],
        where="post",
        color=GREY,
        lw=1,
    )
    for index, (cost, score, rank) in enumerate(pareto_front):
        offset = (-6, 4) if index % 2 else (5, -11)
        alignment = "right" if index % 2 else "left"
        axes.annotate(
            f"#{rank}", (cost, score), offset, textcoords="offset points", ha=alignment, size=9
        )
    for positions, draw_line in ((cost_limits, axes.axvline), (metric_limits, axes.axhline)):
        for position in positions:
            draw_line(position, color=RED, ls="--", lw=1)
    axes.margins(0.09)
    _set_log_ticks(axes)
    if format_as_percent:
        axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.set(xlabel=cost_label, ylabel=metric_label)
    axes.grid()
    figure.legend(
        legend_handles.values(),
        legend_handles,
        loc="lower center",
        ncols=3,
        fontsize=9,
        borderaxespad=0,
    )
    return figure


def _set_log_ticks(axes: Axes) -> None:
    x_min, x_max = axes.get_xlim()
    tick_multiples = (1.0,) if x_max / x_min > 300 else (1.0, 2.0, 5.0)
    axes.xaxis.set_major_locator(
        LogLocator(subs=tick_multiples) if x_max / x_min > 6 else MaxNLocator(4)
    )
    axes.xaxis.set_minor_locator(NullLocator())
    axes.xaxis.set_major_formatter(FuncFormatter(_format_si_tick))


def plot_training_curves(histories: list[dict[str, list[float]]]) -> Figure:
    """Plot loss and accuracy by epoch. `histories` has one entry for each fold and seed."""
    figure = Figure((5.9, 2.5))
    for left, metric in ((0.08, "loss"), (0.6, "accuracy")):
        axes = figure.add_axes((left, 0.2, 0.38, 0.66))
        for history_key, colour in ((metric, BLUE), (f"validation_{metric}", COLOURS[1])):
            for values in (history[history_key] for history in histories if history_key in history):
                axes.plot(range(1, len(values) + 1), values, color=colour, lw=1, alpha=0.7)
        axes.locator_params(nbins=4)
        axes.xaxis.get_major_locator().set_params(integer=True)  # type: ignore[call-arg]
        title_suffix = ", validation in orange" if "validation_loss" in histories[0] else ""
        figure.text(left, 0.92, f"training {metric}{title_suffix}", size=9)
        figure.text(left + 0.19, 0.02, "epoch", size=9, ha="center")
    return figure


def plot_confusion_matrix(class_names: list[str], cells: list[tuple[int, int, float]]) -> Figure:
    """Plot `cells`, which are `(true_index, predicted_index, count)`, with true classes as rows.

    Colour intensity is the square root of the cell's fraction of its row. Correct predictions
    are blue and incorrect ones red.
    """
    class_count = len(class_names)
    counts = np.zeros((class_count, class_count))
    for true_index, predicted_index, count in cells:
        counts[true_index, predicted_index] = count
    intensities = np.sqrt(counts / np.maximum(counts.sum(axis=1, keepdims=True), 1))
    intensities *= np.where(np.eye(class_count), 1, -1)
    colours = [to_rgba(RED), to_rgba(RED, 0), to_rgba(BLUE, 0), to_rgba(BLUE)]
    colour_map = LinearSegmentedColormap.from_list(
        "", list(zip((0, 0.5, 0.5, 1), colours, strict=True)), 255
    )

    matrix_inches = float(np.clip(0.32 * class_count, 2.0, 5.8))
    margin_inches = 1.5 if class_count <= MAX_LABELLED_CLASSES else 0.3
    figure_inches = matrix_inches + margin_inches + 0.3
    figure = Figure((figure_inches, figure_inches))
    axes_bounds = (
        margin_inches / figure_inches,
        margin_inches / figure_inches,
        matrix_inches / figure_inches,
        matrix_inches / figure_inches,
    )
    axes = figure.add_axes(axes_bounds, xticks=[], yticks=[])
    axes.imshow(intensities, cmap=colour_map, vmin=-1, vmax=1, interpolation="none")
    axes.spines[:].set_visible(True)
    figure.text(axes_bounds[0], 1 - 0.2 / figure_inches, "rows: true, columns: predicted", size=9)
    font_size = min(9.0, 62 * matrix_inches / class_count)
    for index, name in enumerate(class_names if class_count <= MAX_LABELLED_CLASSES else []):
        label = truncate_label(name, 20)
        axes.text(-0.7, index, label, size=font_size, ha="right", va="center")
        axes.text(
            index, class_count - 0.3, label, size=font_size, ha="center", va="top", rotation=90
        )
    for true_index, predicted_index, count in (
        cells if class_count <= MAX_CLASSES_WITH_COUNTS else []
    ):
        text_colour = "white" if abs(intensities[true_index, predicted_index]) > 0.6 else GREY
        axes.text(
            predicted_index,
            true_index,
            f"{count:g}",
            size=8,
            ha="center",
            va="center",
            color=text_colour,
        )
    return figure
