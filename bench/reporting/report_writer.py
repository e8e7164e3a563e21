"""Write the leaderboard as CSV, Markdown and HTML, with its SVG charts."""

import csv
import io
import re
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

from bench.files import compute_file_digest, compute_json_digest, write_atomically
from bench.reporting.document import Chart
from bench.reporting.html import render_html_page
from bench.reporting.leaderboard import build_report_blocks, create_comparisons
from bench.reporting.markdown import render_markdown
from bench.results.csv_escaping import escape_formula
from bench.results.results import Results
from bench.results.schema import Row, list_row_keys
from bench.suite.task_registry import TASKS

_CSV_EXCLUDED_KEYS = ("history", "settings", "key", "suite_index")
_CHART_FILE_PATTERN = re.compile(r"[a-z_]+-[0-9a-f]{12}\.svg")


def write_reports(
    results: Results, output_directory: Path, audio_by_key: Mapping[str, bytes] | None = None
) -> None:
    """Write `leaderboard.{csv,md,html}` and `charts/` to `output_directory`.

    `audio_by_key` maps keys from `compute_audio_key` to MP3 data to embed in the HTML page.
    """
    blocks = list(build_report_blocks(results))
    chart_cache = _ChartFileCache(output_directory / "charts")
    write_atomically(output_directory / "leaderboard.csv", render_leaderboard_csv(results))
    write_atomically(
        output_directory / "leaderboard.md",
        render_markdown(blocks, lambda chart: f"charts/{chart_cache.get_path(chart).name}"),
    )
    html = render_html_page(
        results.name,
        blocks,
        lambda chart: chart_cache.get_path(chart).read_bytes(),
        audio_by_key or {},
    )
    write_atomically(output_directory / "leaderboard.html", html)
    chart_cache.remove_unused_files()


def render_leaderboard_csv(results: Results) -> str:
    """Render every row's metrics as CSV. Ranks are within one dataset, task and metric."""
    columns = [
        key + suffix
        for key in list_row_keys(
            TASKS[task] for task in dict.fromkeys(row.task for row in results.rows)
        )
        if key not in _CSV_EXCLUDED_KEYS
        for suffix in (("_low", "_high") if key.endswith("_ci") else ("",))
    ]
    csv_buffer = io.StringIO()
    writer = csv.DictWriter(
        csv_buffer,
        ["rank", *["suite"] * bool(results.suites), *columns],
        extrasaction="ignore",
        lineterminator="\n",
    )
    writer.writeheader()
    suite_names = {row.id: part.name for part in results.split_by_suite() for row in part.rows}
    for comparison in create_comparisons(results):
        rank_row_pairs: list[tuple[int | None, Row]] = list(enumerate(comparison.ranked_rows, 1))
        for rank, row in rank_row_pairs + [
            (None, row) for row in comparison.all_rows if row.status != "ok"
        ]:
            values: dict[str, Any] = row.model_dump() | {
                "rank": rank,
                "suite": suite_names[row.id],
                "uncounted_operators": " ".join(row.uncounted_operators),
            }
            for key in [key for key in values if key.endswith("_ci") and values[key]]:
                values[f"{key}_low"], values[f"{key}_high"] = values[key]
            writer.writerow(
                {
                    key: escape_formula(value) if isinstance(value, str) else value
                    for key, value in values.items()
                }
            )
    return csv_buffer.getvalue()


class _ChartFileCache:
    """Content-addressed SVG files. A chart is rendered only if its file does not exist."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.path_by_chart_id: dict[int, Path] = {}

    def get_path(self, chart: Chart) -> Path:
        if id(chart) not in self.path_by_chart_id:
            file_name = (
                f"{chart.kind}-"
                f"{compute_json_digest([chart.arguments, _hash_chart_sources()])[:12]}.svg"
            )
            path = self.path_by_chart_id[id(chart)] = self.directory / file_name
            if not path.exists():
                from bench.reporting.charts import render_chart_svg

                write_atomically(path, render_chart_svg(chart))
        return self.path_by_chart_id[id(chart)]

    def remove_unused_files(self) -> None:
        for path in set(self.directory.glob("*.svg")) - set(self.path_by_chart_id.values()):
            if _CHART_FILE_PATTERN.fullmatch(path.name):
                path.unlink(missing_ok=True)


@cache
def _hash_chart_sources() -> list[str]:
    file_names = "charts.py", "detection_charts.py", "study_charts.py", "style.py"
    return [compute_file_digest(Path(__file__).with_name(file_name)) for file_name in file_names]
