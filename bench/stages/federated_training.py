"""Trains on clips partitioned among clients: federated through Flower, or locally per client."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from bench.data.index_groups import Indices
from bench.stages.job import JobContext
from bench.stages.training import TrainJob

if TYPE_CHECKING:
    from bench.federated.client import ClientState
    from bench.federated.grid import MessageWithContext
    from bench.federated.local_trainer import LocalTrainer, WeightArrays


@dataclass(frozen=True, eq=False)
class ClientTrainingJob(TrainJob):
    """`validation_clips` holds the test clips, which are used only for reported metrics."""

    # For each client, the indices of its clips in `training_clips`.
    client_indices: tuple[Indices, ...]
    local_epochs: int

    @property
    def round_count(self) -> int:
        return self.training_config.epochs // self.local_epochs

    @contextmanager
    def open_parallel_map(self, context: JobContext) -> Iterator[Any]:
        """Yield a `map` over worker processes. A head is too cheap for that, and runs serially."""
        worker_count = min(context.thread_count, len(self.client_indices))
        if worker_count == 1 or self.head:
            yield map
            return
        with context.create_worker_pool(worker_count) as pool:
            yield pool.map


class ClientSimulator:
    """Simulates a job's clients in one process, sequentially on one compiled model."""

    def __init__(self, job: ClientTrainingJob, context: JobContext) -> None:
        from bench.federated.local_trainer import create_local_trainer

        self.job, self.context = job, context
        self.training_examples = job.load_examples(
            job.training_clips, context.get_directory, augmented=True
        )
        self.test_examples = job.load_optional_examples(job.validation_clips, context.get_directory)
        if job.head:
            self.training_examples = self.training_examples.flatten_patches()
            self.test_examples = self.test_examples and self.test_examples.flatten_patches()
        build_encoder = None if job.head else job.encoder.build_model
        input_width = self.training_examples.clips[0].shape[-1]
        self.trainer: LocalTrainer = create_local_trainer(
            build_encoder, input_width, job.class_count, job.training_config, job.seed
        )

    def create_client_state(self, client_index: int) -> ClientState:
        from bench.federated.client import ClientState

        job, examples = self.job, self.training_examples
        # The examples are the original clips, followed by any augmented copies in the same order.
        copy_offsets = range(0, len(examples.clips), len(job.training_clips.clip_indices))
        example_indices = np.concatenate(
            [job.client_indices[client_index] + offset for offset in copy_offsets]
        )
        return ClientState(
            client_index,
            self.trainer,
            examples.select_clips(example_indices),
            job.local_epochs,
            job.seed,
        )

    def evaluate_weights(self, weights: WeightArrays) -> dict[str, float]:
        """Return the test `loss` and `accuracy`, or an empty dict if there are no test clips."""
        if self.test_examples is None:
            return {}
        probabilities, labels = (
            self.trainer.predict_probabilities(weights, list(self.test_examples.clips)),
            self.test_examples.labels,
        )
        true_class_probabilities = np.nan_to_num(probabilities[np.arange(len(labels)), labels])
        return {
            "loss": float(-np.log(np.maximum(true_class_probabilities, 1e-7)).mean()),
            "accuracy": float(np.mean(probabilities.argmax(axis=1) == labels)),
        }


_simulator_cache: dict[str, ClientSimulator] = {}


def get_client_simulator(job: ClientTrainingJob, context: JobContext) -> ClientSimulator:
    """Return the simulator for `job`. Each process caches only that of its most recent job."""
    if job.key not in _simulator_cache:
        _simulator_cache.clear()
        _simulator_cache[job.key] = ClientSimulator(job, context)
    return _simulator_cache[job.key]


@dataclass(frozen=True, eq=False)
class FederatedTrainJob(ClientTrainingJob):
    libraries = (*TrainJob.libraries, "flwr")

    client_fraction: float
    dropout: float

    def run(self, output_directory: Path, context: JobContext) -> None:
        from bench.federated import checkpoint
        from bench.federated.grid import LocalGrid, create_node_context
        from bench.federated.server import ServerState, create_server_app

        simulator = get_client_simulator(self, context)
        checkpoint_path = context.checkpoint_directory / "round.npz"
        with self.open_parallel_map(context) as parallel_map:
            non_empty_clients = [
                client_index
                for client_index, clip_indices in enumerate(self.client_indices)
                if len(clip_indices)
            ]
            deliver_messages = partial(parallel_map, partial(_handle_client_call, self, context))
            grid = LocalGrid(non_empty_clients, deliver_messages, self.dropout, self.seed)

            def record_round(server_state: ServerState) -> None:
                server_state.history[-1] |= simulator.evaluate_weights(server_state.weights)
                checkpoint.save_checkpoint(checkpoint_path, server_state, grid.contexts)

            server_state = ServerState(
                round_count=self.round_count,
                proximal_mu=self.training_config.proximal_mu,
                client_fraction=self.client_fraction,
                seed=self.seed,
                weights=simulator.trainer.initial_result.weights,
                on_round_end=record_round,
            )
            checkpoint.restore_checkpoint(checkpoint_path, server_state, grid.contexts)
            create_server_app(lambda _: server_state)(grid, create_node_context(1))  # type: ignore[arg-type]
        server_state.check_any_client_aggregated()
        simulator.trainer.create_trained_model(server_state.weights, server_state.history).save(
            output_directory
        )


def _handle_client_call(
    job: FederatedTrainJob, context: JobContext, call: MessageWithContext
) -> MessageWithContext:
    from bench.federated.client import create_client_app
    from bench.federated.grid import LocalGrid

    simulator = get_client_simulator(job, context)
    app = create_client_app(
        lambda node: simulator.create_client_state(node.node_id - LocalGrid.FIRST_NODE_ID)
    )
    return app(*call), call[1]


@dataclass(frozen=True, eq=False)
class LocalTrainJob(ClientTrainingJob):
    """A baseline in which each client trains for all epochs without aggregation.

    With a single client that holds every clip, this is centralised training, and the model is
    evaluated after every round.
    """

    def run(self, output_directory: Path, context: JobContext) -> None:
        with self.open_parallel_map(context) as parallel_map:
            histories = list(
                parallel_map(
                    partial(_train_client_locally, self, context), range(len(self.client_indices))
                )
            )
        (output_directory / "histories.json").write_text(json.dumps(histories))


def _train_client_locally(
    job: LocalTrainJob, context: JobContext, client_index: int
) -> list[dict[str, float]]:
    if not len(job.client_indices[client_index]):
        return []
    simulator = get_client_simulator(job, context)
    client = simulator.create_client_state(client_index)
    result, history = simulator.trainer.initial_result, []
    evaluation_interval = (
        job.local_epochs if len(job.client_indices) == 1 else job.training_config.epochs
    )
    for first_epoch in range(0, job.training_config.epochs, evaluation_interval):
        epochs = range(first_epoch, first_epoch + evaluation_interval)
        result = client.trainer.train_epochs(
            result.weights, result.state, client.examples, epochs, client.seed + client_index
        )
        history.append(simulator.evaluate_weights(result.weights))
    return history
