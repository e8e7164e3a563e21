import click

from bench.cli import options
from bench.reporting.document import ReportTable

TABLE_NAMES = ("models", "datasets", "recipes", "suites")


@click.command("list")
@click.argument("kind", required=False, type=click.Choice(TABLE_NAMES, case_sensitive=False))
def list_command(kind: str | None) -> None:
    """List the models, datasets, recipes and bundled suites."""
    from bench.api import list as api

    options.print_blocks(
        ReportTable([key.capitalize() for key in rows[0]], [list(row.values()) for row in rows])
        for name, rows in api.list().items()
        if kind in (name, None)
    )
