"""The budget checks in a report."""

from collections.abc import Iterator

from bench.reporting.document import Block, BulletList, CollapsibleSection, Paragraph
from bench.results.budgets import check_budgets, check_missing_cells, find_budget_errors
from bench.results.results import Results


def build_budget_blocks(results: Results) -> Iterator[Block]:
    checks = check_budgets(results)
    breach_messages = [
        f"{check.row_id}: {check.subject} is {check.measured}, and must be {check.limit}"
        for check in checks
        if check.verdict == "breach"
    ]
    if results.budgets:
        yield Paragraph(
            f"{len(checks) - len(breach_messages)} of {len(checks)} checks hold.", "Budgets:"
        )
    if missing_count := len(check_missing_cells(results)):
        yield Paragraph(
            f"{missing_count} of the cells that they bind have not run, which breaches the gate."
        )
    if breach_messages:
        yield CollapsibleSection("Over budget", [BulletList(breach_messages)])
    if budget_errors := list(find_budget_errors(results)):
        yield BulletList(budget_errors)
