"""The description of a metric: its direction, its formatting, and where it applies."""

import re
from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass

from bench.metrics.weighted_table import FloatArray, WeightedTable

COST_GROUP = "cost"


@dataclass(frozen=True)
class MetricSpec:
    name: str
    higher_is_better: bool = True
    number_format: str = ".1%"
    # Returns the value in each resample, or NaN where it is undefined. If None, the task's plan
    # supplies the value, and it has no interval.
    compute: Callable[[WeightedTable], FloatArray] | None = None
    _: KW_ONLY
    # A task has the metrics of the group with its own name, and those of its `metric_groups`.
    group: str
    # `compute` and `compute_by_class` are not called on a table that lacks one of these columns.
    required_columns: tuple[str, ...] = ()
    # Whether values are in [0, 1]. Tolerances are absolute for fractions, and otherwise relative.
    is_fraction: bool = True
    # Whether it is a rate of correct clips, whose intervals need a small-sample correction.
    is_success_rate: bool = False
    # A diagnostic is reported, but has no budget and cannot rank rows.
    is_diagnostic: bool = False
    # Whether the gate checks it against a baseline even if it is not the suite's metric.
    is_gated: bool = False
    # Whether training weighs all classes equally if this is the suite's metric.
    balances_classes: bool = False
    per_row: bool = True
    # Per-class values are stored in `RowDetails.classes`, and bound by budgets with `class`.
    per_class: bool = False
    # Returns the value of each class. If None, the task's plan supplies the values.
    compute_by_class: Callable[[WeightedTable], Mapping[str, float]] | None = None
    # The name in a sentence and in a table header. Both default to `name` with spaces.
    display_name: str = ""
    column_name: str = ""
    is_tabulated: bool = True
    # Table cells show the value divided by this, such as 1000 for kB.
    column_divisor: float = 1

    @property
    def label(self) -> str:
        return self.display_name or self.name.replace("_", " ")

    @property
    def title(self) -> str:
        return self.label[0].upper() + self.label[1:]

    @property
    def header(self) -> str:
        return self.column_name or self.title

    @property
    def sign(self) -> int:
        """The factor that turns a difference of values into an improvement."""
        return 1 if self.higher_is_better else -1

    @property
    def budget_key(self) -> str:
        return f"{'min' if self.higher_is_better else 'max'}_{self.name}"

    @property
    def can_rank(self) -> bool:
        return self.per_row and not self.is_diagnostic and self.group != COST_GROUP

    @property
    def difference_unit(self) -> str:
        """The suffix of a formatted difference."""
        return " points" if self.number_format.endswith("%") else ""

    def scale_tolerance(self, tolerance: float, reference_value: float) -> float:
        """Return `tolerance` as an absolute difference from `reference_value`."""
        return tolerance if self.is_fraction else tolerance * abs(reference_value)

    def format_value(self, value: float | None, *, precise: bool = False) -> str:
        """With `precise`, a format with one decimal gets a second one."""
        number_format = re.sub(r"\.1(?=[f%])", ".2" if precise else ".1", self.number_format)
        return "not measured" if value is None else format(value, number_format)

    def format_difference(self, difference: float) -> str:
        """Format with a sign and no unit: a difference of 0.012 in a percentage is `+1.2`."""
        return format(difference, f"+z{self.number_format}").removesuffix("%")

    def format_difference_interval(self, interval: tuple[float, float] | None) -> str:
        return " to ".join(map(self.format_difference, interval)) if interval else "unknown"
