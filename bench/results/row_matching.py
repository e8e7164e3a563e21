"""Pairs the rows of results with the rows of a baseline."""

from collections.abc import Hashable

from bench.results.results import Results
from bench.results.schema import Row


def match_rows(results: Results, baseline: Results) -> list[tuple[Row | None, Row]]:
    """Return `(row, baseline_row)` for the baseline's finished rows. A missing `row` is None.

    A file of `bench evaluate` has a new name each month, so one without a row of its name is
    paired with the baseline's best row. It then stands in for the baseline's unmatched rows.
    """
    row_by_baseline_id = _match_by_keys(results, baseline)
    baseline_rows = [row for row in baseline.rows if row.status == "ok"]
    pairs = [(row_by_baseline_id.get(row.id), row) for row in baseline_rows]
    matched_ids = {row.id for row, _ in pairs if row}
    file_pairs: list[tuple[Row | None, Row]] = []
    for part in results.split_by_suite():
        metric = part.metric
        for row in part.rows:
            candidates = [
                r for r in baseline_rows if r.task == row.task and metric.name in r.metrics
            ]
            if row.split == "all" and row.id not in matched_ids and candidates:
                best_row = max(candidates, key=lambda r: metric.sign * r.metrics[metric.name])
                file_pairs.append((row, best_row))
    return [pair for pair in pairs if pair[0] or not file_pairs] + file_pairs


def _match_by_keys(results: Results, baseline: Results) -> dict[str, Row]:
    """Return the row for each baseline row id, one to one, from the most specific key to the least.

    Axis values take precedence over the id, because adding an axis to a suite changes ids.
    """

    def list_keys(source: Results) -> dict[str, list[Hashable]]:
        return {
            row.id: [
                (part.name, row.data, row.settings, row.cell_id, axes),
                (part.name, row.data, axes),
                (row.cell_id, axes),
                axes,
                row.cell_id,
            ]
            for part in source.split_by_suite()
            for row in part.rows
            for axes in [(row.task, *(row.axes | {"id": None}).values())]
        }

    row_by_id = {row.id: row for row in results.rows}
    unmatched_keys, baseline_keys = list_keys(results), list_keys(baseline)
    matches: dict[str, Row] = {}
    for key_index in range(len(next(iter(baseline_keys.values())))):
        candidates: dict[Hashable, list[str]] = {}
        for row_id, keys in reversed(unmatched_keys.items()):
            candidates.setdefault(keys[key_index], []).append(row_id)
        for baseline_id, keys in baseline_keys.items():
            if baseline_id not in matches and (row_ids := candidates.get(keys[key_index])):
                matches[baseline_id] = row_by_id[row_ids.pop()]
                del unmatched_keys[matches[baseline_id].id]
    return matches
