"""The limits of the DCASE low-complexity task, which exclude the front end."""

from collections.abc import Mapping
from typing import Any

MAX_WEIGHT_BYTES = 128_000
MAX_MMACS_PER_SECOND = 30


def meets_dcase_limits(complexity: Mapping[str, Any], duration_seconds: float) -> bool:
    """Check the result of `compute_complexity` for an input of `duration_seconds`.

    Returns False if any operator is uncounted, because the MAC count is then a lower bound.
    """
    is_within_weight_limit = complexity["weight_bytes"] <= MAX_WEIGHT_BYTES
    return (
        is_within_weight_limit
        and complexity["mmacs"] <= MAX_MMACS_PER_SECOND * duration_seconds
        and not complexity["uncounted_operators"]
    )
