import json
from pathlib import Path

import click

from bench.cli import options


@click.command("profile")
@click.argument("model", type=options.PATH_TYPE)
@options.threads
@options.as_json
def profile_command(model: Path, threads: int, as_json: bool) -> None:
    """Measure the params, MMACs, bytes and latency of any .tflite."""
    from bench.api import profile as api
    from bench.reporting.profile import build_profile_blocks

    profile = api.profile(model, threads=threads)
    if as_json:
        click.echo(json.dumps(profile, indent=1))
    else:
        options.print_blocks(build_profile_blocks(profile))
