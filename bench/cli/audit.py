import click

from bench.cli import options


@click.command("audit")
@click.argument("dataset")
@options.group_by
@options.task
@options.label_column
@options.as_json
def audit_command(
    dataset: str, group_by: str | None, task: str | None, label_column: str | None, as_json: bool
) -> None:
    """Find unreadable, damaged, silent, duplicate and leaking clips.

    DATASET is a directory, a manifest, an annotation table, or a name from `bench list datasets`.
    """
    from bench.api import audit as api
    from bench.reporting.audit import build_audit_blocks

    audit = api.audit(dataset, group_by=group_by, task=task, label_column=label_column)
    if as_json:
        click.echo(audit.model_dump_json(indent=1))
    else:
        options.print_blocks(build_audit_blocks(audit))
