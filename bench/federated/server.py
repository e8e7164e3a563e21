"""The ServerApp: runs rounds of a Flower strategy, aggregating only valid replies."""

import random
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, cast

import numpy as np
from flwr.app import ArrayRecord, ConfigRecord, Context, Message
from flwr.serverapp import Grid, ServerApp
from flwr.serverapp.strategy import FedAvg, FedProx

from bench.federated.local_trainer import WeightArrays

RoundHistory = list[dict[str, float]]


@dataclass
class ServerState:
    """The server's settings, and its `weights` and `history` as of the last completed round."""

    round_count: int
    # The coefficient of FedProx's proximal term. None selects FedAvg.
    proximal_mu: float | None
    client_fraction: float
    seed: int
    weights: WeightArrays
    on_round_end: Callable[[ServerState], None]
    history: RoundHistory = field(default_factory=list)
    # The number of nodes required before the first round, and the reply timeout in seconds.
    min_node_count: int = 1
    timeout: float = 3600
    # One reason for each client that was excluded from the last round.
    exclusion_reasons: list[str] = field(default_factory=list)

    def check_any_client_aggregated(self) -> None:
        """Raise `FloatingPointError` if no round aggregated a reply."""
        if all(entry["left_out"] == entry["clients"] for entry in self.history):
            reasons = "; ".join(dict.fromkeys(self.exclusion_reasons))
            raise FloatingPointError(f"every client was excluded from every round: {reasons}")


class _ValidatingGrid:
    """Wraps a grid for one round, and returns only valid replies, sorted by client index."""

    def __init__(self, grid: Grid, weights: WeightArrays) -> None:
        self.grid, self.expected_shapes = grid, [values.shape for values in weights]
        self.exclusion_reasons: list[str] = []
        self.byte_count = self.request_count = 0

    def get_node_ids(self) -> list[int]:
        return sorted(self.grid.get_node_ids())

    def send_and_receive(self, messages: Iterable[Message], timeout: float) -> list[Message]:
        requests = list(messages)
        replies = list(self.grid.send_and_receive(requests, timeout=timeout)) if requests else []
        self.request_count += len(requests)
        contents = (message.content for message in (*requests, *replies) if message.has_content())
        self.byte_count += sum(
            record.count_bytes()
            for content in contents
            for record in content.array_records.values()
        )
        exclusion_reasons = list(map(self._find_exclusion_reason, replies))
        self.exclusion_reasons += [
            *filter(None, exclusion_reasons),
            *["the client did not reply"] * (len(requests) - len(replies)),
        ]
        valid_replies = [
            reply for reply, reason in zip(replies, exclusion_reasons, strict=True) if not reason
        ]
        return sorted(valid_replies, key=lambda reply: reply.content["metrics"]["client"])  # type: ignore[arg-type,return-value]

    def _find_exclusion_reason(self, reply: Message) -> str | None:
        if reply.has_error():
            return str(reply.error.reason)
        weights = reply.content.array_records["arrays"].to_numpy_ndarrays()
        metrics = list(reply.content.metric_records["metrics"].values())
        if [values.shape for values in weights] != self.expected_shapes:
            return "the client's weight shapes do not match the server's model"
        is_finite = all(np.isfinite(values).all() for values in (*weights, np.array(metrics)))
        return None if is_finite else "the client's weights or metrics contain NaN or infinity"


def create_server_app(create_server_state: Callable[[Context], ServerState]) -> ServerApp:
    app = ServerApp()

    @app.main()
    def run_rounds(grid: Grid, context: Context) -> None:
        server_state = create_server_state(context)
        while len(list(grid.get_node_ids())) < server_state.min_node_count:
            time.sleep(1)
        while len(server_state.history) < server_state.round_count:
            _run_round(server_state, grid)
            server_state.on_round_end(server_state)

    return app


def _run_round(server_state: ServerState, grid: Grid) -> None:
    """Run one round. Both strategies also average batch norm's moving statistics."""
    round_number, validating_grid = (
        len(server_state.history) + 1,
        _ValidatingGrid(grid, server_state.weights),
    )
    options: dict[str, Any] = {
        # Flower truncates the client count, and 0.29 * 100 is below 29 in floating point.
        "fraction_train": min(1.0, server_state.client_fraction + 1e-9),
        "fraction_evaluate": 0.0,
        "min_train_nodes": 1,
        "min_available_nodes": 1,
    }
    mu = server_state.proximal_mu
    strategy = FedAvg(**options) if mu is None else FedProx(**options, proximal_mu=mu)
    # Flower samples clients with the global `random` generator.
    random.seed(f"{server_state.seed} {round_number}")
    initial_arrays = ArrayRecord(server_state.weights)
    config = ConfigRecord({"round": round_number})
    result = strategy.start(
        cast(Grid, validating_grid), initial_arrays, 1, server_state.timeout, config
    )
    entry = {
        "clients": validating_grid.request_count,
        "left_out": len(validating_grid.exclusion_reasons),
        "bytes": validating_grid.byte_count,
    }
    metrics: dict[str, Any] = dict(result.train_metrics_clientapp.get(1, {}))
    if metrics:
        server_state.weights = result.arrays.to_numpy_ndarrays()
    training_metrics = {f"training_{key}": metrics[key] for key in ("loss", "accuracy") if metrics}
    server_state.history.append({"round": round_number, **entry, **training_metrics})
    server_state.exclusion_reasons = validating_grid.exclusion_reasons
