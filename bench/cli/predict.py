import csv
import sys
from pathlib import Path

import click

from bench.cli import options
from bench.errors import BadInputError


@click.command("predict")
@click.argument("model", type=options.PATH_TYPE)
@click.argument("audio", nargs=-1, required=True, type=click.Path(path_type=Path, readable=False))
@click.option("--overlap", default=0.5, help="The overlap of windows, as a fraction.")
@click.option(
    "--threshold",
    type=float,
    help="Below this score the label is `unknown`.  [default: the model's, or 0.7]",
)
@click.option("--top", default=1, help="The maximum number of labels per window.")
@options.threads
@options.labels
@options.sample_rate
@options.output
@options.activation
@click.option("--plot", type=options.PATH_TYPE, help="Draw a timeline: a .png, .svg or .pdf.")
def predict_command(
    model: Path,
    audio: tuple[Path, ...],
    overlap: float,
    threshold: float | None,
    top: int,
    threads: int,
    labels: Path | None,
    sample_rate: int | None,
    output: str | None,
    activation: str | None,
    plot: Path | None,
) -> None:
    """Tag recordings window by window, as CSV."""
    from bench.api import predict as api
    from bench.reporting.timeline import TimelinePlot
    from bench.results.csv_escaping import escape_formula

    timeline_plot = TimelinePlot(plot, len(api.expand_recording_paths(audio))) if plot else None
    read_errors: list[BadInputError] = []
    tags = api.predict(
        model,
        *audio,
        overlap=overlap,
        threshold=threshold,
        top=top,
        threads=threads,
        labels=labels,
        sample_rate=sample_rate,
        output=output,
        activation=activation,
        on_unreadable=read_errors.append,
    )
    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerow(["file", "start", "end", "label", "score", "level_dbfs"])
    for tag in tags:
        time_fields = f"{tag.start:.3f}", f"{tag.end:.3f}"
        value_fields = f"{tag.score:.4f}", f"{tag.level_dbfs:.1f}"
        writer.writerow(
            [escape_formula(tag.file), *time_fields, escape_formula(tag.label), *value_fields]
        )
        if timeline_plot:
            timeline_plot.add_window(tag.file, tag.start, tag.end, tag.label, tag.level_dbfs)
    if timeline_plot:
        timeline_plot.save_plot()
    for error in read_errors:
        options.print_error(str(error))
    sys.exit(1 if read_errors else 0)
