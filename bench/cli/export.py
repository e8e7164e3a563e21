from pathlib import Path

import click

from bench.cli import options


@click.command("export")
@click.argument("suite")
@click.option("--out", type=options.PATH_TYPE, required=True, help="The .tflite to write.")
@options.only
@options.overrides
@options.jobs
@options.force
def export_command(
    suite: str,
    out: Path,
    only: tuple[str, ...],
    overrides: tuple[str, ...],
    jobs: int | None,
    force: bool,
) -> None:
    """Train one cell on all clips, and write the deployable .tflite."""
    from bench.api import export as api

    card_path = api.export(suite, out=out, only=only, set=overrides, jobs=jobs, force=force)
    click.echo(f"Wrote {out}, and its model card {card_path}")
