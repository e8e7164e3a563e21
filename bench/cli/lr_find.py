import sys
from typing import Any

import click

from bench.cli import options
from bench.reporting.document import ReportTable

RECIPE_TEMPLATE = "recipe: {{name: cyclic, min_learning_rate: {:g}, learning_rate: {:g}}}"
NO_BOUNDS_MESSAGE = "The loss did not decrease clearly. Try more --steps."


@click.command("lr-find")
@click.argument("suite")
@options.only
@options.overrides
@click.option("--steps", default=100, help="Steps from learning rate 1e-7 to 1.")
@click.option("--plot", type=options.PATH_TYPE, help="[default: reports/<name>/lr-find.png]")
@options.jobs
def lr_find_command(suite: str, overrides: tuple[str, ...], **api_options: Any) -> None:
    """Suggest the bounds of a cyclic learning rate, by a range test."""
    from bench.api import lr_find as api

    result = api.lr_find(suite, set=overrides, **api_options)
    suggestions = {
        row_id: range_test.bounds and RECIPE_TEMPLATE.format(*range_test.bounds)
        for row_id, range_test in result.range_tests.items()
    }
    options.print_blocks(
        [
            ReportTable(
                ["Row", "Suggested"],
                [
                    [row_id, suggestion or NO_BOUNDS_MESSAGE]
                    for row_id, suggestion in suggestions.items()
                ],
            )
        ]
    )
    options.print_error(f"The plot is {result.plot_path}.")
    sys.exit(0 if all(suggestions.values()) else 1)
