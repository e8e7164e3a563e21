"""The ServerApp and ClientApp for a deployed SuperLink, configured by Flower's run config."""

import json
import logging
from dataclasses import replace
from typing import Any

import numpy as np

# Imported before `flwr`, because it disables Flower's telemetry.
import bench.federated  # noqa: F401  # isort: skip
from flwr.app import Context

from bench.api.options import resolve_single_cell
from bench.data.dataset import format_indented_list, normalise_text
from bench.data.directory_reader import read_class_directories
from bench.deploy.export import export_network
from bench.deploy.export_spec import ExportSpec
from bench.errors import BadInputError, format_unknown_name
from bench.federated.client import ClientState, create_client_app
from bench.federated.local_trainer import LocalTrainer, create_local_trainer
from bench.federated.server import ServerState, create_server_app
from bench.files import expand_user_path, get_storage_directory, write_atomically
from bench.models.heads import pool_embeddings
from bench.planning.dataset_shards import ShardedDataset
from bench.planning.planner import Planner
from bench.planning.prepared_dataset import list_decode_errors
from bench.runner.dataset_scan import scan_datasets
from bench.runner.job_scheduler import JobScheduler
from bench.runner.machine import get_local_machine
from bench.runner.plugin_inspection import inspect_plugins
from bench.runner.store import JobStore
from bench.stages.training import LabelledClips
from bench.training.network import TrainedNetwork
from bench.training.recipes import resolve_federated_recipe

logger = logging.getLogger("flwr")
# The other keys of the run config are suite settings.
DEPLOYMENT_KEYS = ("classes", "nodes", "timeout", "seed", "out")


class FederatedRunConfig:
    """One cell of a federated suite. The server and every client resolve it from `config`."""

    def __init__(self, config: dict[str, Any]) -> None:
        settings = {
            key.replace("-", "_"): value
            for key, value in config.items()
            if key not in DEPLOYMENT_KEYS
        }
        self.suite_file, self.cell, self.model = resolve_single_cell(
            "run config", task="federated", **settings
        )
        self.class_names = [
            normalise_text(label) for label in str(config.get("classes", "")).split("/")
        ]
        if len({label.casefold() for label in self.class_names} - {""}) < max(
            2, len(self.class_names)
        ):
            raise BadInputError(
                "run config: `classes` must list two or more distinct names, "
                f'such as "rain/snoring", got {self.class_names}'
            )
        self.seed, self.study = int(config.get("seed", 0)), self.cell.study
        epoch_count = self.study["rounds"] * self.study["local_epochs"]
        assert self.cell.recipe
        self.training_config = resolve_federated_recipe(
            self.cell.recipe, self.model, epoch_count, False, self.study["mu"]
        )

    def create_trainer(self, input_width: int) -> LocalTrainer:
        build_encoder = None if self.model.head else self.model.encoder.build_model
        return create_local_trainer(
            build_encoder, input_width, len(self.class_names), self.training_config, self.seed
        )


def _create_client_state(context: Context) -> ClientState:
    """Load the node's examples. Features are cached locally, so only round 1 computes them."""
    run_config, node_config = FederatedRunConfig(dict(context.run_config)), context.node_config
    if "sounds" not in node_config or "client" not in node_config:
        raise BadInputError(
            """start the node with --node-config 'sounds="DIRECTORY" client=NUMBER'"""
        )
    sharded_dataset = ShardedDataset(
        read_class_directories(
            expand_user_path(str(node_config["sounds"])), class_names=run_config.class_names
        )
    )
    folded_class_names = [label.casefold() for label in run_config.class_names]
    errors = [
        format_unknown_name("class", label, run_config.class_names)
        for label in sharded_dataset.dataset.classes
        if label.casefold() not in folded_class_names
    ]
    if errors := errors or list_decode_errors(
        sharded_dataset, *scan_datasets([sharded_dataset], None)
    ):
        # File names go only to the client's log, because the exception reaches the server.
        logger.error("%s:%s", node_config["sounds"], format_indented_list(errors))
        raise BadInputError(
            f"client {node_config['client']} has unreadable clips or unknown classes: see its log"
        )
    store, machine = JobStore(get_storage_directory("cache")), get_local_machine()
    labels = np.array(
        [folded_class_names.index(clip.label.casefold()) for clip in sharded_dataset.dataset.clips],
        np.int32,
    )
    labelled_clips = LabelledClips(np.arange(len(labels)), labels)
    # The cached features must not outlive an edit to a file that a plug-in reads.
    run_config.model = inspect_plugins(run_config.model)
    planner = Planner(run_config.suite_file, machine.device)
    train_job = planner.build_train_job(
        run_config.model,
        sharded_dataset,
        config=run_config.training_config,
        seed=run_config.seed,
        training_clips=labelled_clips,
    )
    train_job = replace(train_job, class_count=len(folded_class_names))
    with JobScheduler(store, machine, machine.core_count) as scheduler:
        scheduler.run_jobs("Features", train_job.inputs)
    examples = train_job.load_examples(labelled_clips, store.get_directory, augmented=True)
    trainer = run_config.create_trainer(examples.clips[0].shape[-1])
    return ClientState(
        int(node_config["client"]),
        trainer,
        examples,
        run_config.study["local_epochs"],
        run_config.seed,
    )


def _create_server_state(context: Context) -> ServerState:
    config = dict(context.run_config)
    run_config, output_directory = (
        FederatedRunConfig(config),
        expand_user_path(str(config.get("out", ""))),
    )
    if not output_directory.is_absolute() or any(output_directory.glob("*")):
        raise BadInputError(
            "run config: `out` must be the absolute path of a new or empty directory, "
            f"got {output_directory}"
        )
    if run_config.cell.precision == "int8":
        raise BadInputError(
            "run config: precision int8 requires representative clips, and the server has none. "
            "Use dynamic."
        )
    model, encoder = run_config.model, run_config.model.encoder.build_model()
    embedding = np.ones([size or 1 for size in encoder.output_shape])
    trainer = run_config.create_trainer(pool_embeddings(embedding, model.head).shape[-1])

    def write_round_outputs(server_state: ServerState) -> None:
        for reason in server_state.exclusion_reasons:
            logger.warning(
                "A client was excluded from round %d: %s", len(server_state.history), reason
            )
        write_atomically(output_directory / "history.json", json.dumps(server_state.history))
        if len(server_state.history) == server_state.round_count:
            server_state.check_any_client_aggregated()
        trained_weights = trainer.create_trained_model(server_state.weights, server_state.history)
        trained_weights.save(output_directory)
        if len(server_state.history) == server_state.round_count:
            network = TrainedNetwork(encoder, model.head, trained_weights)
            spec = ExportSpec(
                frontend=model.frontend,
                sample_count=model.window_samples,
                labels=tuple(run_config.class_names),
                precision=run_config.cell.precision or "float32",
            )
            write_atomically(output_directory / "model.tflite", export_network(network, spec))

    return ServerState(
        round_count=run_config.study["rounds"],
        proximal_mu=run_config.study["mu"],
        client_fraction=run_config.study["client_share"],
        seed=run_config.seed,
        weights=trainer.initial_result.weights,
        on_round_end=write_round_outputs,
        min_node_count=int(config.get("nodes", 2)),
        timeout=int(config.get("timeout", 3600)),
    )


client = create_client_app(_create_client_state)
server = create_server_app(_create_server_state)
