from typing import Any

import click

from bench.cli import options


@click.command("evaluate")
@click.argument("models", metavar="MODEL.tflite...", nargs=-1, required=True)
@click.argument("dataset")
@click.option(
    "--out", type=options.PATH_TYPE, help="The output directory.  [default: reports/evaluate]"
)
@click.option(
    "--label-map",
    metavar="FILE",
    help="The model's labels for each class: a file, audioset-esc50 or audioset-nbac.",
)
@click.option("--conditions", metavar="standard", help="Also test in other rooms and phones.")
@options.labels
@options.sample_rate
@options.output
@options.activation
@click.option(
    "--audio-length", type=float, help="The window in seconds, for a dynamic input.  [default: 5]"
)
@options.task
@options.group_by
@options.label_column
@options.overrides
@options.jobs
def evaluate_command(
    models: tuple[str, ...], dataset: str, overrides: tuple[str, ...], **api_options: Any
) -> None:
    """Score finished .tflite files on all of a dataset, with no training.

    DATASET is a directory, a manifest, an annotation table, or a name from `bench list datasets`.
    """
    from bench.api import evaluate as api

    options.print_run_summary(api.evaluate(models, dataset, set=overrides, **api_options))
