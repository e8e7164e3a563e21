"""The ClientApp and ServerApp in process, on a minimal network."""

from dataclasses import replace

import numpy as np
import pytest

from bench.training.batches import Examples
from bench.training.config import TrainingConfig

TRAINING_CONFIG = TrainingConfig(
    "every_window", epochs=6, batch_size=4, learning_rate=0.01, norm_momentum=0.5
)
KERNEL_INDEX, MOVING_MEAN_INDEX = 4, 2


def build_encoder():
    import keras

    log_mel = keras.Input((None, 8))
    x = keras.layers.Dropout(0.2)(keras.layers.BatchNormalization()(log_mel))
    return keras.Model(log_mel, keras.layers.GlobalAveragePooling1D()(x))


def create_examples(clip_count, mean=0.0, class_count=2):
    labels = np.arange(clip_count, dtype=np.int32) % class_count
    noise = np.random.default_rng(clip_count).normal(mean, 1, (clip_count, 1, 5, 8))
    return Examples(list(noise + np.eye(8)[labels][:, None, None]), labels, 2)


@pytest.fixture(scope="module")
def get_trainer(tf):
    from functools import cache

    from bench.federated.local_trainer import create_local_trainer

    return cache(
        lambda mu=None: create_local_trainer(
            build_encoder, 8, 2, replace(TRAINING_CONFIG, proximal_mu=mu), 0
        )
    )


def run_federation(
    trainer, client_examples, round_count=1, client_fraction=1.0, dropout=0.0, checkpoint_path=None
):
    from bench.federated import checkpoint
    from bench.federated.client import ClientState, create_client_app
    from bench.federated.grid import LocalGrid, create_node_context
    from bench.federated.server import ServerState, create_server_app

    app = create_client_app(
        lambda context: ClientState(
            context.node_id - 2, trainer, client_examples[context.node_id - 2], 2, 0
        )
    )
    grid = LocalGrid(
        range(len(client_examples)),
        lambda requests: [(app(*request), request[1]) for request in requests],
        dropout,
    )

    def on_round_end(server_state):
        if checkpoint_path:
            checkpoint.save_checkpoint(checkpoint_path, server_state, grid.contexts)

    mu = trainer.config.proximal_mu
    server_state = ServerState(
        round_count, mu, client_fraction, 0, trainer.initial_result.weights, on_round_end
    )
    if checkpoint_path:
        checkpoint.restore_checkpoint(checkpoint_path, server_state, grid.contexts)
    create_server_app(lambda _: server_state)(grid, create_node_context(1))
    return server_state


def assert_weights_close(actual, expected, atol=0.0):
    for actual_array, expected_array in zip(actual, expected, strict=True):
        np.testing.assert_allclose(actual_array, expected_array, atol=atol, rtol=0)


@pytest.mark.parametrize("mu", [None, 0.5], ids=["fedavg", "fedprox"])
def test_aggregate_is_weighted_mean_of_weights_and_moving_statistics(get_trainer, mu):
    client_examples, trainer = (
        [create_examples(4, mean=-3), create_examples(12, mean=5)],
        get_trainer(mu),
    )
    small_result, large_result = (
        trainer.train_epochs(trainer.initial_result.weights, None, examples, range(2), seed)
        for seed, examples in enumerate(client_examples)
    )
    server_state = run_federation(trainer, client_examples)
    mean = [
        (a + 3 * b) / 4 for a, b in zip(small_result.weights, large_result.weights, strict=True)
    ]
    assert_weights_close(server_state.weights, mean, 1e-6)
    assert (
        small_result.weights[MOVING_MEAN_INDEX].max()
        < -1
        < 4
        < large_result.weights[MOVING_MEAN_INDEX].min()
    )
    payload_bytes = sum(weights.nbytes for weights in mean)
    assert (
        4 * payload_bytes < server_state.history[0]["bytes"] < 4 * (payload_bytes + 200 * len(mean))
    )


def test_fedprox_regularises_trainable_weights_but_not_moving_statistics(get_trainer):
    fedavg_weights, fedprox_weights = (
        run_federation(get_trainer(mu), [create_examples(40, mean=5)]).weights
        for mu in (None, 50.0)
    )
    initial_kernel = get_trainer().initial_result.weights[KERNEL_INDEX]
    assert (
        np.abs(fedprox_weights[KERNEL_INDEX] - initial_kernel).max()
        < np.abs(fedavg_weights[KERNEL_INDEX] - initial_kernel).max() / 4
    )
    np.testing.assert_allclose(
        fedprox_weights[MOVING_MEAN_INDEX], fedavg_weights[MOVING_MEAN_INDEX], atol=1e-6
    )


def test_one_client_reproduces_centralised_training(get_trainer):
    from bench.training.train import reset_keras_session, train_network

    server_state = run_federation(get_trainer(), [create_examples(12)], round_count=3)
    reset_keras_session(0)
    centralised = train_network(build_encoder(), create_examples(12), None, TRAINING_CONFIG, 0)
    assert_weights_close(
        server_state.weights,
        [*centralised.encoder_weights, centralised.kernel, centralised.bias],
        1e-6,
    )


def test_client_returning_nan_is_excluded_and_counted(get_trainer):
    nan_examples = replace(
        create_examples(8), clips=[clip * np.nan for clip in create_examples(8).clips]
    )
    server_state = run_federation(get_trainer(), [create_examples(12), nan_examples], round_count=2)
    assert [entry["left_out"] for entry in server_state.history] == [1, 1]
    assert_weights_close(
        server_state.weights,
        run_federation(get_trainer(), [create_examples(12)], round_count=2).weights,
    )
    with pytest.raises(FloatingPointError, match=r"every client was excluded.*NaN"):
        run_federation(get_trainer(), [nan_examples]).check_any_client_aggregated()


def test_client_fraction_is_sampled_and_dropouts_are_counted(get_trainer):
    client_examples = [create_examples(4, class_count=1)] * 10
    history = run_federation(
        get_trainer(), client_examples, round_count=3, client_fraction=0.7, dropout=0.5
    ).history
    assert [entry["clients"] for entry in history] == [7, 7, 7]
    assert 4 < sum(entry["left_out"] for entry in history) < 17


def test_resumed_run_matches_uninterrupted_run(get_trainer, tmp_path):
    def run_rounds(round_count, checkpoint_path=None):
        return run_federation(
            get_trainer(),
            [create_examples(4), create_examples(8), create_examples(12)],
            round_count,
            0.7,
            0.2,
            checkpoint_path,
        )

    uninterrupted, checkpoint_path = run_rounds(3), tmp_path / "round.npz"
    run_rounds(2, checkpoint_path)
    assert len(run_rounds(1, checkpoint_path).history) == 2
    resumed = run_rounds(3, checkpoint_path)
    assert_weights_close(resumed.weights, uninterrupted.weights)
    assert resumed.history == uninterrupted.history
    content = bytearray(checkpoint_path.read_bytes())
    content[len(content) // 2 : len(content) // 2 + 400] = bytes(400)
    checkpoint_path.write_bytes(content)
    assert_weights_close(run_rounds(3, checkpoint_path).weights, uninterrupted.weights)


def test_flower_telemetry_and_update_check_are_disabled():
    import os
    import subprocess
    import sys

    program = (
        "import bench.federated.grid, os; from flwr.supercore import telemetry; "
        "print(telemetry.FLWR_TELEMETRY_ENABLED, os.environ['FLWR_DISABLE_UPDATE_CHECK'])"
    )
    environment = {key: value for key, value in os.environ.items() if not key.startswith("FLWR")}
    process = subprocess.run(
        [sys.executable, "-c", program], env=environment, capture_output=True, text=True
    )
    assert process.stdout == "0 1\n"
