from pathlib import Path

from bench.errors import BadInputError
from bench.files import expand_user_path
from bench.results.gate import Verdict, evaluate_gate
from bench.results.results import read_results, resolve_results_path
from bench.results.tolerances import Tolerances


def gate(
    results: str | Path,
    *,
    baseline: str | Path | None = None,
    max_drop: float | str = Tolerances.max_drop,
    max_growth: float | str = Tolerances.max_growth,
    max_slowdown: float | str = Tolerances.max_slowdown,
) -> Verdict:
    """Check the suite's budgets, and regressions against `baseline`. See `Verdict.passed`.

    `max_drop` is an absolute difference in the suite's metric. `max_growth` (size and MMACs) and
    `max_slowdown` (latency) are relative. Each is a fraction, or a percentage such as `"5%"`.
    Raises `BadInputError` if the gate cannot be evaluated.
    """
    tolerances = Tolerances.parse_options(
        max_drop=max_drop, max_growth=max_growth, max_slowdown=max_slowdown
    )
    results_path = resolve_results_path(expand_user_path(results))
    current_results, baseline_results = read_results(results_path, rows_only=True), None
    if baseline is not None:
        baseline_results = read_results(expand_user_path(baseline), rows_only=True)
        if resolve_results_path(expand_user_path(baseline)).samefile(results_path):
            raise BadInputError(f"{results_path}: the baseline is the results file itself")
    try:
        return evaluate_gate(current_results, baseline_results, tolerances)
    except BadInputError as error:
        raise BadInputError(f"{results_path}: {error}") from error
