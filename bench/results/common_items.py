"""Compares the test items of two datasets, and restricts prediction tables to those in both."""

from dataclasses import dataclass

import pandas as pd

from bench.errors import BadInputError
from bench.results.schema import DatasetRecord
from bench.suite.task_registry import TaskSpec

# A comparison needs this fraction of the baseline's items, when others are excluded as leaks.
MIN_COMMON_FRACTION = 0.5


@dataclass(frozen=True)
class CommonItems:
    record: DatasetRecord
    baseline_record: DatasetRecord
    digests: frozenset[str]

    @property
    def is_complete(self) -> bool:
        """Whether both have the same test items, so that their stored metrics are comparable."""
        return (
            len(self.digests) == len(self.record.test_items) == len(self.baseline_record.test_items)
        )

    def describe_comparison(self) -> str:
        count = len(self.digests)
        if self.is_complete:
            return f"{self.record.name}: the data has changed, but the test set is the same."
        added_count = len(self.record.test_items) - count
        excluded_count = len(self.baseline_record.test_items) - count
        changes = [f"has grown by {added_count:,}"] * bool(added_count)
        changes += [f"has lost {excluded_count:,} to training"] * bool(excluded_count)
        return (
            f"{self.record.name}: the test set {' and '.join(changes)}, so the baseline is "
            f"compared on the {count:,} items in both. Budgets are checked on the whole test set."
        )

    def align_tables(
        self, table: pd.DataFrame, baseline_table: pd.DataFrame, task: TaskSpec
    ) -> tuple[pd.DataFrame, pd.DataFrame]:
        """Return the lines of the common items, with the same `recording` for an item in both."""
        table = self._select_lines(table, self.record)
        baseline_table = self._select_lines(baseline_table, self.baseline_record)
        if task.target_type != "class":
            # These tables have a line for every class, including those that only one dataset has.
            labels = {*table["label"]} & {*baseline_table["label"]}
            table, baseline_table = (t[t["label"].isin(labels)] for t in (table, baseline_table))
        recordings = table.groupby("clip")["recording"].min()
        return (
            table.assign(recording=table["clip"].map(recordings)),
            baseline_table.assign(recording=baseline_table["clip"].map(recordings)),
        )

    def _select_lines(self, table: pd.DataFrame, record: DatasetRecord) -> pd.DataFrame:
        table = table.assign(clip=table["clip"].map(record.test_items))
        return table[table["clip"].isin(self.digests)].reset_index(drop=True)


def find_common_items(record: DatasetRecord, baseline_record: DatasetRecord) -> CommonItems:
    """Raises `BadInputError` if an item of the baseline was removed, altered or relabelled."""
    digests, baseline_items = set(record.test_items.values()), baseline_record.test_items
    common_digests = frozenset(digests.intersection(baseline_items.values()))
    known_digests = digests.union(record.excluded_items.values())
    missing_names = [name for name, digest in baseline_items.items() if digest not in known_digests]
    if not (digests and baseline_items):
        cause = "One of the two does not list its test items."
    elif missing_names:
        cause = (
            f"{len(missing_names):,} of its test items are missing, altered or relabelled: "
            f"{', '.join(missing_names[:5])}{', ...' if len(missing_names) > 5 else '.'}"
        )
    elif len(common_digests) < MIN_COMMON_FRACTION * len(baseline_items):
        cause = f"All but {len(common_digests):,} of its test items are now trained on."
    else:
        return CommonItems(record, baseline_record, common_digests)
    raise BadInputError(
        f"the baseline was measured on other data or folds ({baseline_record.name}, "
        f"{baseline_record.test_clips} test clips, fingerprint {baseline_record.fingerprint}). "
        f"{cause} Create a new baseline from this data."
    )
