"""Options and output functions common to several commands."""

import sys
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn

import click

from bench.reporting.document import Block, replace_unprintable

if TYPE_CHECKING:
    from bench.results.results import Results

PATH_TYPE = click.Path(path_type=Path)
only = click.option("--only", multiple=True, metavar="KEY=VALUE", help="Keep only these cells.")
overrides = click.option(
    "--set", "overrides", multiple=True, metavar="KEY=VALUE", help="Override a (dotted) setting."
)
jobs = click.option("--jobs", type=click.IntRange(1), help="Worker processes, at most.")
force = click.option("--force", is_flag=True, help="Overwrite existing output files.")
as_json = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
threads = click.option("--threads", type=click.IntRange(1, 256), default=1, help="LiteRT threads.")
labels = click.option(
    "--labels",
    type=PATH_TYPE,
    help="A file with one label per line, if the model has none.",
)
sample_rate = click.option(
    "--sample-rate", type=click.IntRange(1000), help="In Hz, if the model has no metadata."
)
output = click.option(
    "--output", metavar="NAME", help="The output with the scores.  [default: by width]"
)
activation = click.option(
    "--activation",
    type=click.Choice(["softmax", "sigmoid", "none"], case_sensitive=False),
    help="Applied to the model's output.  [default: by its range]",
)
audio = click.option("--audio", is_flag=True, help="Embed the audio of the most confident errors.")
group_by = click.option(
    "--group-by", help="The recording ID: `folder`, a column, or a pattern on file names."
)
task = click.option(
    "--task",
    type=click.Choice(["classification", "multilabel", "detection"], case_sensitive=False),
    help="How to read the dataset.  [default: by its labels]",
)
label_column = click.option("--label-column", help="The labels' column in an annotation table.")


def print_blocks(blocks: Iterable[Block]) -> None:
    from bench.reporting.markdown import render_terminal_text

    click.echo(render_terminal_text(blocks))


def print_run_summary(results: Results) -> NoReturn:
    """Exit with status 1 if a row failed."""
    from bench.reporting.leaderboard import build_summary_blocks

    print_blocks(build_summary_blocks(results))
    print_error(f"Reports are in {results.folder}. Open leaderboard.html.")
    sys.exit(0 if results.ok else 1)


def print_error(message: str) -> None:
    """Print to the current `sys.stderr`, which a progress bar redirects to the lines above it."""
    print("\n".join(map(replace_unprintable, message.split("\n"))), file=sys.stderr, flush=True)
