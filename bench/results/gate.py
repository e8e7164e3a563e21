"""The gate: budget checks and regression checks against a baseline. An unmeasured value fails."""

from dataclasses import dataclass, field

from bench.errors import BadInputError
from bench.results.budgets import GateCheck, check_budgets, check_missing_cells, find_budget_errors
from bench.results.regressions import check_against_baseline
from bench.results.results import Results
from bench.results.tolerances import Tolerances


@dataclass(frozen=True)
class Verdict:
    name: str
    checks: list[GateCheck]
    # Caveats about the data, which do not affect `passed`.
    warnings: list[str] = field(default_factory=list)

    @property
    def breaches(self) -> list[GateCheck]:
        return [check for check in self.checks if check.verdict == "breach"]

    @property
    def passed(self) -> bool:
        return not self.breaches


def evaluate_gate(results: Results, baseline: Results | None, tolerances: Tolerances) -> Verdict:
    """Check `results` against its budgets and against `baseline`.

    Raises BadInputError, without a file name, if a budget is invalid, `baseline` is not
    comparable, or there is nothing to check.
    """
    checks = [
        GateCheck(row.id, "status", "breach", row.status, "ok", row.error or "")
        for row in results.rows
        if row.status != "ok"
    ]
    for part in results.split_by_suite():
        for message in find_budget_errors(part):
            raise BadInputError(f"{part.name}: {message}" if results.suites else message)
        checks += check_missing_cells(part)
    checks += check_budgets(results)
    warnings: list[str] = []
    if baseline is not None:
        regression_checks, warnings = check_against_baseline(results, baseline, tolerances)
        checks += regression_checks
    if all(check.verdict == "skipped" for check in checks):
        raise BadInputError("nothing to check. Add `budgets` to the suite, or pass --baseline.")
    datasets = (results.provenance.data[row.data] for row in results.rows)
    warnings += [f"{data.name}: {text}" for data in datasets if (text := data.describe_leaks())]
    return Verdict(results.name, checks, list(dict.fromkeys(warnings)))
