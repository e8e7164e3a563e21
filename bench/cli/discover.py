from pathlib import Path
from typing import Any

import click

from bench.cli import options


@click.command("discover")
@click.argument("audio", nargs=-1, required=True, type=click.Path(path_type=Path, readable=False))
@click.option(
    "--out", type=options.PATH_TYPE, default="reports/discover", help="The output directory."
)
@click.option("--model", default="mn04", help="A pretrained encoder.")
@click.option("--audio-length", default=5.0, help="The window, in seconds.")
@click.option("--min-level", default=-60.0, help="Drop windows below this level, in dBFS.")
@click.option("--clusters", type=int, help="[default: by the number of windows, at most 20]")
@click.option("--method", default="kmeans", help="kmeans, spectral or scan.")
@click.option(
    "--like",
    multiple=True,
    type=options.PATH_TYPE,
    help="Rank the windows by similarity to this example. Repeat it for several.",
)
@click.option("--top", default=50, help="With --like, the number of windows on the page.")
@options.jobs
@options.force
def discover_command(audio: tuple[Path, ...], **api_options: Any) -> None:
    """Cluster or search unlabelled recordings, to listen to and label."""
    from bench.api import discover as api

    result = api.discover(*audio, **api_options)
    outcome = f"in {result.cluster_count} clusters" if result.cluster_count else "ranked"
    click.echo(
        f"{result.window_count - result.quiet_window_count:,} of {result.window_count:,} "
        f"windows are {outcome}. Listen to them in {result.page_path}, "
        f"and fill in the labels in {result.manifest_path}."
    )
