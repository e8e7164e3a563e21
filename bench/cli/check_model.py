import sys
from pathlib import Path

import click

from bench.cli import options
from bench.reporting.document import BulletList, ReportTable, create_number_cell


@click.command("check-model")
@click.argument("model")
@click.option("--audio-length", default=5.0, help="The window, in seconds.")
@click.option("--classes", default=50, help="The class count of the head.")
@click.option("--weights", type=options.PATH_TYPE, help="The file to pass to the model's function.")
def check_model_command(
    model: str, audio_length: float, classes: int, weights: Path | None
) -> None:
    """Validate a custom model, such as my_models.py:build."""
    from bench.api import check_model as api

    result = api.check_model(model, audio_length=audio_length, classes=classes, weights=weights)
    rows = [
        [
            precision,
            *(
                create_number_cell(cost[key], ",.0f")
                for key in ("params", "weight_bytes", "size_bytes")
            ),
            create_number_cell(cost["mmacs"], ",.1f"),
            "met" if cost["dcase"] else "not met",
            " ".join(cost["uncounted_operators"]),
        ]
        for precision, cost in result.costs.items()
    ]
    headers = ["Precision", "Params", "Weight bytes", "File bytes", "MMACs", "DCASE", "Not counted"]
    options.print_blocks(
        [BulletList(result.passed_steps), *[ReportTable(headers, rows)] * bool(rows)]
    )
    if result.error:
        options.print_error(f"{model}: {result.error}")
        sys.exit(2)
