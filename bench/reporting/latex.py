"""Render the pivot and study tables as LaTeX. The output requires the `booktabs` package."""

from tabulate import LATEX_ESCAPE_RULES

from bench.reporting.document import replace_unprintable
from bench.reporting.leaderboard import group_rows_by_data_and_task
from bench.reporting.markdown import tabulate_report_table
from bench.reporting.section import get_report_section
from bench.results.comparison import RowComparison
from bench.results.merge import list_suite_reports
from bench.results.results import Results

# tabulate does not escape these. At the start of a line, `[` and `*` would be arguments of `\\`.
_EXTRA_ESCAPES = str.maketrans({"[": "{[}", "]": "{]}", "*": "{*}", "|": r"\textbar{}"})


def render_latex_tables(results: Results) -> str:
    lines = [r"% Needs \usepackage{booktabs}"]
    groups = [
        (suite, *group)
        for suite in list_suite_reports(results)
        for group in group_rows_by_data_and_task(suite)
    ]
    for part, dataset, rows in groups:
        section = get_report_section(rows[0].task)
        table = section.build_table(RowComparison(part, rows))
        caption = f"{part.name}: {section.caption} on {dataset.name}. {dataset.rule}"
        caption = replace_unprintable(caption).translate(str.maketrans(LATEX_ESCAPE_RULES))
        tabular = tabulate_report_table(table, "latex_booktabs")
        lines += [
            r"\begin{table}",
            r"\centering",
            rf"\caption{{{caption}}}",
            tabular,
            r"\end{table}",
        ]
    return "\n".join(lines).translate(_EXTRA_ESCAPES) + "\n"
