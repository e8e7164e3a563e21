import json

import click


@click.command("schema")
def schema_command() -> None:
    """Print the JSON Schema of suite files, for editors."""
    from bench.api import schema as api

    click.echo(json.dumps(api.schema(), indent=1))
