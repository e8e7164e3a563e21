from pathlib import Path

import click

from bench.cli import options


@click.command("report")
@click.argument("results", nargs=-1, required=True, type=options.PATH_TYPE)
@click.option(
    "--out", type=options.PATH_TYPE, help="[default: the results directory, or reports/merged]"
)
@click.option("--latex", is_flag=True, help="Also write the pivot tables, as tables.tex.")
@options.audio
@click.option(
    "--audio-from", type=options.PATH_TYPE, default=".", help="The suite file's directory."
)
def report_command(
    results: tuple[Path, ...], out: Path | None, latex: bool, audio: bool, audio_from: Path
) -> None:
    """Regenerate the reports, merging several results files."""
    from bench.api import report as api
    from bench.reporting.leaderboard import build_summary_blocks

    merged_results = api.report(*results, out=out, latex=latex, audio=audio, audio_from=audio_from)
    options.print_blocks(build_summary_blocks(merged_results))
    options.print_error(f"Reports are in {merged_results.folder}. Open leaderboard.html.")
