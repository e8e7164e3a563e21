"""Build the leaderboard's blocks, with one section for each dataset, split and task."""

from collections.abc import Iterator
from dataclasses import replace

from bench.reporting import tables
from bench.reporting.audit import build_audit_blocks
from bench.reporting.budget_summary import build_budget_blocks
from bench.reporting.document import (
    Block,
    BulletList,
    CodeBlock,
    Heading,
    Paragraph,
)
from bench.reporting.row_details import build_row_details
from bench.reporting.section import get_report_section
from bench.results.comparison import RowComparison
from bench.results.merge import list_suite_reports
from bench.results.results import Results
from bench.results.schema import DatasetRecord, Row
from bench.suite.task_registry import DEFAULT_TASK

WEIGHT_ORIGIN_LABELS = {
    True: "the official file",
    False: "not the official file",
    None: "origin not checked",
}


def group_rows_by_data_and_task(results: Results) -> list[tuple[DatasetRecord, list[Row]]]:
    groups: dict[tuple[str, str], list[Row]] = {}
    for row in results.rows:
        groups.setdefault((row.data, row.task), []).append(row)
    return [(results.provenance.data[data_key], rows) for (data_key, _), rows in groups.items()]


def create_comparisons(results: Results) -> list[RowComparison]:
    """Group the rows of all suites that can be ranked together: by data, task and metric."""
    groups: dict[tuple[object, ...], list[tuple[Row, Results]]] = {}
    for part in results.split_by_suite():
        for row in part.rows:
            key = row.data, part.provenance.data[row.data].test_clips, row.task, part.metric
            groups.setdefault(key, []).append((row, part))
    comparisons = []
    for group in groups.values():
        settings = {
            "metric": group[0][1].metric.name,
            "margin": min(part.margin for _, part in group),
        }
        joint_results = replace(results, suite=results.suite | settings)
        comparisons.append(RowComparison(joint_results, [row for row, _ in group]))
    return comparisons


def _build_joint_blocks(results: Results) -> Iterator[Block]:
    """Yield a joint ranking of each dataset that several suites of merged `results` share."""
    for comparison in create_comparisons(results) if results.suites else ():
        if len({row.suite_index for row in comparison.rows}) > 1 and not comparison.task.is_study:
            yield Heading(
                2, f"All suites on {format_section_title(comparison.dataset, comparison.rows)}"
            )
            yield Paragraph("Each row is held to the budgets of its own suite.")
            yield from get_report_section(comparison.task.name).build_summary(comparison)


def format_section_title(dataset: DatasetRecord, rows: list[Row]) -> str:
    task_suffix = f", {rows[0].task.replace('_', ' ')}" * (rows[0].task != DEFAULT_TASK)
    return f"{dataset.name}, {rows[0].split}{task_suffix} (data {dataset.fingerprint[:6]})"


def build_report_blocks(results: Results) -> Iterator[Block]:
    if results.suites:
        yield Heading(1, results.name)
        yield from _build_joint_blocks(results)
    for part in list_suite_reports(results):
        yield from _build_suite_blocks(part)


def _build_suite_blocks(results: Results) -> Iterator[Block]:
    yield Heading(1, results.name)
    groups = group_rows_by_data_and_task(results)
    for dataset, rows in groups:
        if len(groups) > 1:
            yield Heading(1, format_section_title(dataset, rows))
        yield from _build_dataset_section(results, dataset, rows)
    yield Heading(2, "Protocol")
    yield BulletList(list(_describe_protocol(results)))
    yield Paragraph("To reproduce it:")
    yield CodeBlock(results.provenance.command)


def build_summary_blocks(results: Results) -> Iterator[Block]:
    """Yield the condensed report that is printed to the terminal after a run."""
    for part in list_suite_reports(results):
        if results.suites:
            yield Heading(1, part.name)
        for dataset, rows in group_rows_by_data_and_task(part):
            yield from _build_caveat_blocks(dataset, rows)
            yield from get_report_section(rows[0].task).build_summary(RowComparison(part, rows))
        yield from build_budget_blocks(part)
    yield from _build_joint_blocks(results)


def _build_dataset_section(
    results: Results, dataset: DatasetRecord, rows: list[Row]
) -> Iterator[Block]:
    comparison = RowComparison(results, rows)
    yield from _build_caveat_blocks(dataset, rows)
    yield from get_report_section(rows[0].task).build_body(comparison)
    if (reference_table := tables.build_reference_table(results, rows)).rows:
        yield Heading(2, "Beside published metrics")
        yield reference_table
    yield Heading(2, "Each row")
    for rank, row in enumerate(comparison.ranked_rows, 1):
        yield build_row_details(results, row, rank)
    yield Heading(2, "Audit")
    yield from build_audit_blocks(dataset.audit)
    if dataset.citation:
        yield Paragraph(f"{dataset.citation}. Licence: {dataset.licence}.", "Data:")


def _build_caveat_blocks(dataset: DatasetRecord, rows: list[Row]) -> Iterator[Block]:
    yield Paragraph(f"{dataset.name}: {dataset.describe_test_set()}. {dataset.rule}")
    audit = dataset.audit
    leak_text = dataset.describe_leaks()
    unfinished_count = sum(not row.has_finished for row in rows)
    stale_count = sum(row.status == "stale" for row in rows)
    host_descriptions = [
        f"host {host_number} is {host}"
        for host_number, host in enumerate(tables.list_hosts(rows), 1)
    ]
    caveats = {
        "Synthetic data.": dataset.synthetic and "These metrics say nothing about real sounds.",
        "Not comparable.": not dataset.comparable and "This split is not a set of folds.",
        "Not the official files.": dataset.official is False
        and f"This copy is mostly {next(iter(audit.formats), 'empty')}.",
        "Leaks.": leak_text and f"{leak_text} See the audit.",
        "Several hosts.": len(host_descriptions) > 1
        and f"Compare latency within one only: {'; '.join(host_descriptions)}.",
        "Skipped.": audit.unreadable and f"{len(audit.unreadable)} clips could not be read.",
        "Damaged.": audit.damaged and f"{len(audit.damaged)} clips are damaged. See the audit.",
        "Shortcuts.": audit.shortcuts
        and f"These classes can be predicted without their sound: {audit.format_shortcuts()}.",
        "Incomplete.": unfinished_count
        and f"{unfinished_count} of {len(rows)} rows are failed or pending.",
        "Stale.": stale_count
        and f"{stale_count} of {len(rows)} rows came from other code, data or weights, and are "
        "not ranked. Run them again.",
    }
    if items := [Paragraph(str(text), prefix) for prefix, text in caveats.items() if text]:
        yield BulletList(items)


def _describe_protocol(results: Results) -> Iterator[str]:
    provenance = results.provenance
    for task in dict.fromkeys(row.task for row in results.rows):
        yield get_report_section(task).protocol
    yield (
        "Intervals resample source recordings. Where no groups are known, each clip counts as one, "
        "and the intervals may be too narrow."
    )
    seeds = ", ".join(map(str, results.suite.get("seeds", [])))
    recipes = ", ".join(dict.fromkeys(row.recipe for row in results.rows if row.recipe)) or "none"
    yield f"Recipe: {recipes}. Seeds: {seeds}. Trained on: {provenance.machine.get('device')}."
    if any(row.params for row in results.rows):
        yield (
            "Params and MMACs leave out the front end, except in a file that is counted whole. "
            "DCASE marks rows within 128,000 bytes of weights and 30 MMACs a second of audio."
        )
    for host in dict.fromkeys(row.host for row in results.rows if row.host):
        yield f"Latency is the median on one thread of this host, and not of a phone: {host}."
    for name, weights_record in provenance.weights.items():
        origin = WEIGHT_ORIGIN_LABELS[weights_record.official]
        yield (
            f"Weights: {name} ({origin}, SHA-256 {weights_record.sha256[:12]}, "
            f"{weights_record.licence})."
        )
    yield (
        "Versions: "
        f"{', '.join(f'{name} {version}' for name, version in provenance.versions.items())}."
    )
