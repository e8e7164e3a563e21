import sys
from pathlib import Path
from typing import Any

import click

from bench.cli import options
from bench.errors import BadInputError

_CLASS_VALUE_OPTIONS: dict[str, Any] = {"multiple": True, "metavar": "[LABEL=]NUMBER"}


@click.command("detect")
@click.argument("model", type=options.PATH_TYPE)
@click.argument(
    "recordings",
    metavar="AUDIO...",
    nargs=-1,
    required=True,
    type=click.Path(path_type=Path, readable=False),
)
@click.option("--label", multiple=True, help="Detect only this class. Repeat it for several.")
@click.option(
    "--threshold",
    **_CLASS_VALUE_OPTIONS,
    help="The score that an event must reach.  [default: the model's]",
)
@click.option("--min-duration", **_CLASS_VALUE_OPTIONS, help="Drop shorter events, in seconds.")
@click.option(
    "--max-gap", **_CLASS_VALUE_OPTIONS, help="Merge events across gaps up to this, in seconds."
)
@click.option("--calibration-db", type=float, help="Added to dBFS, it gives dB SPL.")
@click.option("--start-time", help='The start of the first file, such as "2026-03-14 22:30".')
@click.option("--timezone", help="Such as Europe/Madrid or +01:00.  [default: this computer's]")
@click.option("--join", is_flag=True, help="The files are consecutive, in the given order.")
@click.option(
    "--format", type=click.Choice(["csv", "audacity", "raven"], case_sensitive=False), default="csv"
)
@click.option("--out", type=options.PATH_TYPE, help="Write to this directory instead of printing.")
@click.option("--clips", type=options.PATH_TYPE, help="Cut each event out, into this directory.")
@click.option("--report", type=options.PATH_TYPE, help="Write a report: an .html file.")
@click.option(
    "--loud-level",
    type=float,
    help="The report counts events with this LAFmax or more.  [default: background + 20 dB]",
)
@click.option("--audio", is_flag=True, help="Embed each class's loudest event in the report.")
@options.force
@options.threads
@options.labels
@options.sample_rate
@options.output
@options.activation
def detect_command(model: Path, recordings: tuple[Path, ...], **api_options: Any) -> None:
    """List the events in recordings, with their times and levels."""
    from bench.api import detect as api

    read_errors: list[BadInputError] = []

    def report_unreadable(error: BadInputError) -> None:
        read_errors.append(error)
        options.print_error(str(error))

    api.detect(
        model, *recordings, stream=sys.stdout, on_unreadable=report_unreadable, **api_options
    )
    sys.exit(1 if read_errors else 0)
