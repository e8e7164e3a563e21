import sys
from typing import Any

import click

from bench.cli import options


@click.command("run")
@click.argument("suite")
@click.option(
    "--out", type=options.PATH_TYPE, help="The output directory.  [default: reports/<name>]"
)
@options.only
@options.overrides
@options.jobs
@click.option("--dry-run", is_flag=True, help="Check the suite, and show its cells and folds.")
@click.option("--fresh", is_flag=True, help="Ignore cached training results.")
@options.audio
@click.option("--container", is_flag=True, help="Run it in bench's image, with Docker or Podman.")
@click.option("--scheduler", metavar="ADDRESS", help="Run its jobs on this Dask cluster.")
def run_command(
    suite: str, overrides: tuple[str, ...], dry_run: bool, container: bool, **api_options: Any
) -> None:
    """Run a suite: a YAML file, or a bundled name such as esc50."""
    from bench.api import run as api

    if dry_run:
        options.print_blocks(api.preview_run(suite, api_options["only"], overrides))
        return
    if container:
        sys.exit(api.run_in_container(suite, set=overrides, **api_options))
    options.print_run_summary(api.run(suite, set=overrides, **api_options))
