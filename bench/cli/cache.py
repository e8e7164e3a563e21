import click

from bench.cli import options
from bench.reporting.document import ReportTable, create_number_cell


@click.command("cache")
@click.option("--prune", is_flag=True, help="Delete cache entries, but not data or weights.")
@click.option("--older-than", type=click.FloatRange(0), default=0.0, metavar="DAYS")
def cache_command(prune: bool, older_than: float) -> None:
    """Show or prune the cache."""
    from bench.api import cache as api
    from bench.files import get_storage_directory
    from bench.runner.cache import get_size_bytes

    bytes_by_kind = api.cache(prune=prune, older_than=older_than)
    if prune:
        click.echo(f"Freed {sum(bytes_by_kind.values()) / 1e6:,.1f} MB")
        return
    entries = [
        ("data", get_size_bytes(get_storage_directory("data")), str(get_storage_directory("data"))),
        (
            "weights",
            get_size_bytes(get_storage_directory("weights")),
            str(get_storage_directory("weights")),
        ),
        ("cache", sum(bytes_by_kind.values()), str(get_storage_directory("cache"))),
        *((f"cache: {kind}", size_bytes, "") for kind, size_bytes in bytes_by_kind.items()),
    ]
    rows = [
        (kind, create_number_cell(size_bytes, ",.1f", 1e6), directory)
        for kind, size_bytes, directory in entries
    ]
    options.print_blocks([ReportTable(["Contents", "MB", "Directory"], rows)])
