"""Plot learning rate range tests: loss against learning rate, with the suggested bounds."""

from collections.abc import Mapping

from bench.reporting.plot_file import PlotFile
from bench.results.lr_bounds import RangeTestResult


def plot_lr_range_tests(tests: Mapping[str, RangeTestResult], plot_file: PlotFile) -> None:
    from matplotlib.figure import Figure

    from bench.reporting.style import BLUE, COLOURS, truncate_label, use_chart_style

    with use_chart_style():
        figure = Figure((7, 3.2 * len(tests)), layout="constrained")
        axes_column = figure.subplots(len(tests), squeeze=False)[:, 0]
        for (name, range_test), axes in zip(tests.items(), axes_column, strict=True):
            axes.plot(
                range_test.learning_rates,
                range_test.losses,
                ".",
                color=BLUE,
                alpha=0.35,
                label="each step",
            )
            axes.plot(
                range_test.learning_rates, range_test.smoothed_losses, color=BLUE, label="smoothed"
            )
            if range_test.bounds:
                label = "suggested: {:g} to {:g}".format(*range_test.bounds)
                axes.axvspan(*range_test.bounds, color=COLOURS[2], alpha=0.15, lw=0, label=label)
            if range_test.losses:
                axes.set_ylim(0, 1.5 * range_test.smoothed_losses[0] + 1e-6)
            axes.set(
                title=truncate_label(name, 70), xscale="log", xlabel="learning rate", ylabel="loss"
            )
            # Default log-axis labels use mathtext, and the chart style disables `text.parse_math`.
            axes.xaxis.set_major_formatter("{x:g}")
            axes.xaxis.set_minor_formatter("")
            axes.grid()
            axes.legend(loc="lower left")
        plot_file.save_figure(figure)
