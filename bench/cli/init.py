import shlex
from pathlib import Path

import click

from bench.cli import options


@click.command("init")
@click.argument("dataset")
@click.option("--out", type=options.PATH_TYPE, help="The suite file.  [default: <dataset>.yaml]")
@options.group_by
@options.task
@options.label_column
@options.force
def init_command(
    dataset: str,
    out: Path | None,
    group_by: str | None,
    task: str | None,
    label_column: str | None,
    force: bool,
) -> None:
    """Write a starter suite for a directory, a manifest or annotated recordings."""
    from bench.api import init as api

    suite_path = api.init(
        dataset, out=out, group_by=group_by, task=task, label_column=label_column, force=force
    )
    click.echo(f"Wrote {suite_path}. Next: bench run {shlex.quote(str(suite_path))}")
