"""The ClientApp: trains the received weights on local clips and returns the updated weights."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from flwr.app import ArrayRecord, Context, Error, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp

from bench.errors import BadInputError
from bench.federated.local_trainer import LocalTrainer
from bench.training.batches import Examples


@dataclass(frozen=True)
class ClientState:
    """One client's trainer, local examples and training settings."""

    client_index: int
    trainer: LocalTrainer
    examples: Examples
    local_epochs: int
    seed: int


def create_client_app(load_client_state: Callable[[Context], ClientState]) -> ClientApp:
    app = ClientApp()

    @app.train()
    def handle_train_message(message: Message, context: Context) -> Message:
        try:
            client_state = load_client_state(context)
        except BadInputError as error:
            return Message(Error(0, str(error)), reply_to=message)
        first_epoch = (
            int(message.content.config_records["config"]["round"]) - 1  # type: ignore[arg-type]
        ) * client_state.local_epochs
        saved_state = context.state.array_records.get("state")
        training_result = client_state.trainer.train_epochs(
            message.content.array_records["arrays"].to_numpy_ndarrays(),
            saved_state.to_numpy_ndarrays() if saved_state else None,
            client_state.examples,
            range(first_epoch, first_epoch + client_state.local_epochs),
            client_state.seed + client_state.client_index,
        )
        # Discard non-finite optimiser state, which would propagate to every later round.
        if all(np.isfinite(values).all() for values in training_result.state):
            context.state["state"] = ArrayRecord(training_result.state)
        metric_values = {
            "loss": training_result.loss,
            "accuracy": training_result.accuracy,
            "client": client_state.client_index,
        }
        metrics = MetricRecord({"num-examples": len(client_state.examples.clips), **metric_values})
        reply = RecordDict({"arrays": ArrayRecord(training_result.weights), "metrics": metrics})
        return Message(reply, reply_to=message)

    return app
