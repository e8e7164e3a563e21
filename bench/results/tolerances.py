"""The gate's tolerances. The command line imports this module, so it has no heavy imports."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

from bench.errors import BadInputError

if TYPE_CHECKING:
    from bench.metrics.spec import MetricSpec

# From these values up, a number without `%` is more likely a percentage than a fraction.
_BARE_VALUE_LIMITS = {"max_drop": 0.25, "max_growth": 1, "max_slowdown": 5}


@dataclass(frozen=True)
class Tolerances:
    # The absolute loss in a metric that is a fraction: 0.01 is one percentage point.
    max_drop: float = 0.01
    # The relative losses in other metrics and in latency, as fractions of the baseline value.
    max_growth: float = 0.05
    max_slowdown: float = 0.25

    @classmethod
    def parse_options(cls, **options: float | str) -> Self:
        """Parse fractions, and percentages such as `5%`. Raises BadInputError if one is invalid."""
        return cls(**{name: _parse_tolerance(name, str(value)) for name, value in options.items()})

    def get_tolerance(self, metric: MetricSpec) -> float:
        return self.max_drop if metric.is_fraction else self.max_growth


def _parse_tolerance(name: str, text: str) -> float:
    option, number_text = f"--{name.replace('_', '-')}", text.strip().removesuffix("%")
    is_percentage = "%" in text
    try:
        fraction = float(number_text) / (100 if is_percentage else 1)
    except ValueError:
        fraction = math.nan
    if not 0 <= fraction < math.inf:
        raise BadInputError(f"{option} must be a non-negative value such as 5% or 0.05, got {text}")
    if not is_percentage and fraction >= _BARE_VALUE_LIMITS[name]:
        raise BadInputError(
            f"{option} {text} is a fraction, which means {100 * fraction:g}%. "
            f"Write {fraction:g}% or, if that tolerance is intended, {100 * fraction:g}%."
        )
    if name == "max_drop" and fraction >= 1:
        raise BadInputError(f"{option} must be below 100%, got {text}")
    return fraction
