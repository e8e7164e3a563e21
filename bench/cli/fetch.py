import click


@click.command("fetch")
@click.argument("names", metavar="NAME...", nargs=-1, required=True)
def fetch_command(names: tuple[str, ...]) -> None:
    """Download datasets or pretrained weights ahead of time."""
    from bench.api import fetch as api

    for name in names:
        for path in api.fetch(name):
            click.echo(path)
