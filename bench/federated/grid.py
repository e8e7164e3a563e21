"""An in-process Flower Grid that delivers messages to the ClientApp by function call."""

import logging
from collections.abc import Callable, Iterable, Sequence

import numpy as np
from flwr.app import Context, Message, RecordDict
from flwr.supercore.task_identity import TaskIdentity

MessageWithContext = tuple[Message, Context]


def create_node_context(node_id: int) -> Context:
    return Context(run_id=1, node_id=node_id, node_config={}, state=RecordDict(), run_config={})


class LocalGrid:
    """The subset of Grid that Flower's strategies use. Client index `i` has node id `i + 2`."""

    FIRST_NODE_ID = 2

    def __init__(
        self,
        client_indices: Sequence[int],
        deliver: Callable[[list[MessageWithContext]], Iterable[MessageWithContext]],
        dropout: float = 0.0,
        seed: int = 0,
    ) -> None:
        """`deliver` maps each (message, context) pair to its (reply, updated context) pair.

        `dropout` is the probability that a message is dropped, sampled with `seed`.
        """
        # `Message` reads its sender from `TaskIdentity`, and a SuperLink's node id is 1.
        TaskIdentity.task_id = TaskIdentity.run_id = TaskIdentity.node_id = 1
        logging.getLogger("flwr").setLevel(logging.ERROR)
        node_ids = [client_index + self.FIRST_NODE_ID for client_index in client_indices]
        self.contexts = {node_id: create_node_context(node_id) for node_id in node_ids}
        self.deliver, self.dropout, self.seed = deliver, dropout, seed

    def get_node_ids(self) -> list[int]:
        return list(self.contexts)

    def send_and_receive(self, messages: Iterable[Message], timeout: float) -> list[Message]:
        requests = [
            (message, self.contexts[message.metadata.dst_node_id])
            for message in messages
            if self._is_delivered(message)
        ]
        responses = list(self.deliver(requests))
        self.contexts |= {context.node_id: context for _, context in responses}
        return [reply for reply, _ in responses]

    def _is_delivered(self, message: Message) -> bool:
        round_number = int(message.content.config_records["config"]["round"])  # type: ignore[arg-type]
        rng = np.random.default_rng([self.seed, round_number, message.metadata.dst_node_id])
        return bool(rng.uniform() >= self.dropout)
