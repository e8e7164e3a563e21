"""The current input keys of cells that a run does not select, to detect their stale rows."""

import logging
from collections.abc import Collection
from dataclasses import replace

from bench.data.load import is_download_required
from bench.errors import BadInputError
from bench.runner.session import Session

log = logging.getLogger("bench")


def compute_cell_keys(session: Session, cell_ids: Collection[str]) -> dict[str, str | None]:
    """Plan the cells `cell_ids`, without downloading or training, and return each `Plan.key`.

    The keys are None if the cells cannot be planned.
    """
    keys: dict[str, str | None] = dict.fromkeys(cell_ids)
    if not keys:
        return keys
    log_level, reason = log.level, "their data or weights are not downloaded"
    try:
        # The dataset's audit has already been logged.
        log.setLevel(logging.WARNING)
        other_session = replace(session, only=[f"id={cell_id}" for cell_id in cell_ids])
        if all(weights.path.exists() for weights in other_session.weights) and not any(
            is_download_required(cell.dataset) for cell in other_session.cells
        ):
            return keys | {plan.cell.id: plan.key for plan in other_session.create_plans()}
    except BadInputError as error:
        reason = str(error)
    finally:
        log.setLevel(log_level)
    log.warning("The rows that --only omits cannot be verified, so they are stale: %s", reason)
    return keys
