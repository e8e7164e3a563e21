from pathlib import Path

import numpy as np
import pytest

import bench
from bench.api.options import open_session
from tests.audio_factories import write_tone_dataset


@pytest.fixture
def write_suite(tmp_path):
    write_tone_dataset(tmp_path / "sounds", clips_per_class=12)

    def write_file(*lines, dataset="{path: sounds}"):
        base_lines = ["task: federated", f"dataset: {dataset}", "model: dw", "audio_length: 0.5"]
        (tmp_path / "s.yaml").write_text(
            "\n".join([*base_lines, "split: {count: 2, only: 1}", *lines])
        )
        return tmp_path / "s.yaml"

    return write_file


def test_client_reference_and_representative_clips_exclude_test_clips(write_suite):
    matrix = "partition: [iid, quantity, dirichlet]", "balance: [none, public, all_public]"
    suite_path = write_suite(*matrix, "precision: int8", "public_share: 0.5", "clients: 2")
    plans = open_session(suite_path, (), (), None).create_plans()
    assert len(plans) == 9
    for plan in plans:
        [trial], [partition] = plan.trials, plan.partitions
        training_indices = set(
            trial.train_job.training_clips.clip_indices[
                np.concatenate(trial.train_job.client_indices)
            ]
        )
        assert not (training_indices | set(trial.inference_job.model.representative_clips)) & set(
            trial.inference_job.clip_indices
        )
        assert (
            training_indices
            == set(partition.centralised_job.training_clips.clip_indices)
            == set(partition.local_job.training_clips.clip_indices)
        )
        # Each class has 3 public clips. With the default beta of 0.5, `public` fills each class up
        # to 1.5 times the client's largest class, rounded down.
        private_counts = partition.private_class_counts
        target_counts = private_counts.max(axis=1, keepdims=True) * 3 // 2
        added_counts_by_balance = {
            "none": np.zeros_like(private_counts),
            "public": np.minimum(3, target_counts - private_counts),
            "all_public": np.full_like(private_counts, 3),
        }
        added_counts = partition.total_class_counts - private_counts
        assert [
            balance
            for balance, expected_counts in added_counts_by_balance.items()
            if np.array_equal(added_counts, expected_counts)
        ] == [plan.cell.study["balance"]]


def test_mu_is_an_axis_only_for_fedprox(write_suite):
    session = open_session(write_suite("strategy: [fedavg, fedprox]", "mu: [0.1, 1]"), (), (), None)
    id_suffixes = [cell.id.partition("none-")[2] for cell in session.cells]
    assert id_suffixes == ["fedavg", "fedprox-mu=0.1", "fedprox-mu=1"]


def test_federated_run_is_exported_reported_and_gated(write_suite, tmp_path):
    """The job has all the cores, so its clients run in subprocesses. One client has no clips."""
    lines = "partition: dirichlet", "alpha: 0.01", "clients: 4", "rounds: 4", "local_epochs: 8"
    budget = "budgets: {max_bytes_sent: 1000}"
    results = bench.run(
        write_suite(*lines, "recipe: {batch_size: 4}", budget), out=tmp_path / "out"
    )
    [row] = results.rows
    study = results.details[row.id].study
    assert None in study["alone"]
    assert [entry["round"] for entry in row.history] == [1, 2, 3, 4]
    assert row.history[-1]["accuracy"] == pytest.approx(row.accuracy, abs=1e-3)
    assert row.alone_accuracy < 0.7 < row.centralised_accuracy
    assert row.bytes_sent > 4 * 2 * row.history[0]["clients"] * 4 * row.params
    assert bench.profile(tmp_path / "out" / row.tflite)["params"] == row.params
    assert [check.subject for check in bench.gate(results.folder).breaches] == ["bytes_sent"]
    assert "Each client's classes" in (tmp_path / "out/leaderboard.md").read_text()


def test_group_partition_creates_one_client_per_training_group(write_suite):
    suite_path = write_suite("partition: group", dataset=r"{path: sounds, group_by: '(\d)\.wav'}")
    [plan] = open_session(suite_path, (), (), None).create_plans()
    test_groups = {plan.data.dataset.clips[index].group for index in plan.trials[0].fold.test}
    assert sorted([*plan.partitions[0].client_names, *test_groups]) == list("0123456789")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("partition: group", "names no groups"),
        ("clients: 19", "Choose from 1 to 18."),
        ("recipe: {epochs: 3}", "set `rounds` and `local_epochs`"),
        ("init: distilled", "cannot be federated"),
        ("balance: public\npublic_share: 0", "no public clip"),
        ("strategy: fedsgd", 'Did you mean "fedavg"?'),
    ],
)
def test_invalid_settings_are_rejected_before_training(write_suite, cli, line, message):
    result = cli("run", write_suite(line))
    assert result.exit_code == 2
    assert message in result.stderr
    assert not Path("reports").exists()


def test_missing_flower_error_includes_install_command(write_suite, cli, monkeypatch):
    monkeypatch.setattr("bench.tasks.federated.find_spec", lambda name: None)
    assert 'pip install -c constraints.txt ".[federated]"' in cli("run", write_suite()).stderr


def test_report_notes_balances_with_identical_partitions():
    from bench.reporting.markdown import render_markdown
    from bench.reporting.studies.federated import build_findings
    from bench.results.comparison import RowComparison
    from tests.factories import create_results

    common_fields = {"model": "dw", "task": "federated", "alone_accuracy": 0.5}
    keys = {"none": "a", "public": "b", "all_public": "b"}
    results = create_results(
        {name: common_fields | {"balance": name, "key": key} for name, key in keys.items()}
    )
    text = render_markdown(build_findings(RowComparison(results, results.rows))).replace("\\", "")
    assert "Balance public against none: +0.0" in text
    assert "Balance public gives each client the very clips that all_public does." in text
