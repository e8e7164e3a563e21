import os
import sys
from collections.abc import Callable
from pathlib import Path

import click

from bench.cli import options
from bench.results.tolerances import Tolerances


def _create_tolerance_option[F: Callable[..., None]](name: str, help_text: str) -> Callable[[F], F]:
    default = f"{getattr(Tolerances, name):.0%}"
    return click.option(
        f"--{name.replace('_', '-')}",
        default=default,
        show_default=True,
        metavar="VALUE",
        help=help_text,
    )


@click.command("gate")
@click.argument("results", type=options.PATH_TYPE)
@click.option("--baseline", type=options.PATH_TYPE, help="Earlier results to check against.")
@_create_tolerance_option("max_drop", "Loss in the suite's metric: 1% or 0.01 is one point.")
@_create_tolerance_option("max_growth", "Growth in size and MMACs, such as 5% or 0.05.")
@_create_tolerance_option("max_slowdown", "Growth in latency beyond its noise.")
@click.option("--markdown", type=options.PATH_TYPE, help="Write the verdict for a pull request.")
@click.option("--junit", type=options.PATH_TYPE, help="Write the verdict as JUnit XML.")
def gate_command(
    results: Path,
    baseline: Path | None,
    markdown: Path | None,
    junit: Path | None,
    **tolerances: str,
) -> None:
    """Check budgets, and regressions against a baseline.

    Exit status: 0 passed, 1 breached, 2 could not be checked.
    """
    from bench.api import gate as api
    from bench.files import expand_user_path, write_atomically
    from bench.reporting import gate_report
    from bench.reporting.markdown import render_markdown

    verdict = api.gate(results, baseline=baseline, **tolerances)
    blocks = gate_report.build_gate_blocks(verdict)
    options.print_blocks(blocks)
    if markdown:
        write_atomically(expand_user_path(markdown), render_markdown(blocks))
    if junit:
        write_atomically(expand_user_path(junit), gate_report.render_junit_xml(verdict))
    if summary_path := os.environ.get("GITHUB_STEP_SUMMARY"):
        with open(summary_path, "a", encoding="utf-8") as file:
            file.write(f"\n{render_markdown(blocks)}")
    sys.exit(0 if verdict.passed else 1)
