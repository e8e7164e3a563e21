"""End-to-end tests of each study, from the suite file to the report and the gate."""

import re
import shutil
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

import bench
from bench.api.options import open_session
from bench.results.results import read_results, write_results
from tests.audio_factories import generate_waveform, write_audio_file


def create_plans(suite):
    return open_session(suite, (), (), None).create_plans()


def read_leaderboard(results):
    return (results.folder / "leaderboard.md").read_text()


def test_sample_size_subsets_are_nested_trained_independently_and_have_equal_test_clips(
    write_study_suite,
):
    small_plan, large_plan = create_plans(
        write_study_suite("sample_size", "clips_per_class: [2, 5]", "seeds: [0, 1]", model="dw")
    )
    for small, large in zip(small_plan.trials, large_plan.trials, strict=True):
        assert np.bincount(large.train_job.training_clips.labels).tolist() == [5, 5, 5]
        assert set(small.train_job.training_clips.clip_indices) < set(
            large.train_job.training_clips.clip_indices
        )
        assert list(small.inference_job.clip_indices) == list(large.inference_job.clip_indices)
        assert not set(large.train_job.training_clips.clip_indices) & set(
            large.inference_job.clip_indices
        )
        assert small.train_job not in large.train_job.inputs
    assert (
        len({tuple(trial.train_job.training_clips.clip_indices) for trial in small_plan.trials})
        == 4
    )


def test_head_predictions_on_embeddings_match_exported_model(write_study_suite, tmp_path):
    curve = bench.run(
        write_study_suite("sample_size", "clips_per_class: [1, 5, 10]"), out=tmp_path / "curve"
    )
    # A study's scores are not calibrated.
    suite = write_study_suite("classification", "recipe: {calibrate: false}")
    exported = bench.run(suite, out=tmp_path / "exported")
    head_table, export_table = (
        results.predictions[results.rows[-1].id] for results in (curve, exported)
    )
    assert list(head_table["predicted"]) == list(export_table["predicted"])
    np.testing.assert_allclose(head_table["confidence"], export_table["confidence"], atol=2e-3)
    assert "It levels off at 5" in read_leaderboard(curve)
    merged = bench.report(curve.folder, exported.folder, out=tmp_path / "both", latex=True)
    assert "Learning curves" in read_leaderboard(merged)
    reversed_merge = bench.report(exported.folder, curve.folder, out=tmp_path / "reversed")
    for results in (merged, reversed_merge):
        suite_paths = re.findall(r"bench export (\S+)", read_leaderboard(results))
        assert {Path(path).name for path in suite_paths} == {"classification.yaml"}


def test_clustering_is_reported_and_gated(write_study_suite, tmp_path):
    results = bench.run(
        write_study_suite("clustering", "budgets: {min_nmi: 0.9}"), out=tmp_path / "out"
    )
    assert [row.method for row in results.rows] == ["scan", "kmeans", "spectral"]
    kmeans_row = results.rows[1]
    assert (kmeans_row.matched_accuracy, kmeans_row.purity, kmeans_row.nmi) == (
        1,
        1,
        pytest.approx(1),
    )
    assert kmeans_row.unknown_auroc > 0.85
    assert not kmeans_row.saw_labels
    for chart in ("t-SNE", "PCA", "Clusters by class", "Classes by cluster", "neighbours"):
        assert chart in read_leaderboard(results)
    degraded_results = read_results(results.folder)
    degraded_results.rows[1].unknown_auroc -= 0.1
    write_results(degraded_results, tmp_path / "worse")
    breaches = bench.gate(tmp_path / "worse", baseline=results.folder).breaches
    assert "unknown_auroc against baseline" in [check.subject for check in breaches]


def test_permuting_the_labels_leaves_the_clusters_unchanged(write_study_suite, tmp_path):
    def run_clustering(name, labels):
        files = sorted(write_study_suite("clustering").parent.glob("sounds/*/*.wav"))
        lines = [
            f"{file},{label},{index % 2}"
            for index, (file, label) in enumerate(zip(files, labels, strict=True))
        ]
        (tmp_path / f"{name}.csv").write_text("\n".join(["path,label,fold", *lines]))
        dataset = {"dataset.path": tmp_path / f"{name}.csv"}
        results = bench.run(
            write_study_suite("clustering", "unknown: none"), set=dataset, out=tmp_path / name
        )
        clusters = [details.study["map"]["clusters"] for details in results.details.values()]
        return clusters, results.rows[1].nmi

    labels = np.repeat(list("abc"), 20)
    (true_clusters, true_nmi), (permuted_clusters, permuted_nmi) = (
        run_clustering("true", labels),
        run_clustering("permuted", np.random.default_rng(0).permutation(labels)),
    )
    assert true_clusters == permuted_clusters
    assert permuted_nmi < 0.2 < 0.9 < true_nmi


def test_unknown_sounds_directory_is_detected_and_forms_separate_cluster(
    write_study_suite, tmp_path
):
    results = bench.run(
        write_study_suite("clustering", "method: kmeans", "unknown: {path: new}"), out=tmp_path
    )
    [row] = results.rows
    assert row.unknown_auroc > 0.9
    assert row.matched_accuracy_with_new == 1
    assert results.details[row.id].study["unknown"]["(new sounds)"]["own_cluster"] == 1


def test_tuned_encoder_is_marked_and_evaluated_only_on_held_out_clips(write_study_suite, tmp_path):
    settings = "method: kmeans", "recipe: {epochs: 2}", "unknown: {classes: LOW}"
    suite = write_study_suite("clustering", *settings, model="dw")
    [plan] = create_plans(suite)
    for batch in plan.batches:
        assert not set(batch.job.clip_indices) & set(
            batch.job.embedding_job.train_job.training_clips.clip_indices
        )
    low_index = plan.data.dataset.classes.index("low")
    assert [
        low_index in job.embedding_job.train_job.training_clips.labels for job in plan.open_set_jobs
    ] == [False] * 2
    assert "tuned with labels" in read_leaderboard(
        bench.run(suite, out=tmp_path, set={"split.only": 1})
    )
    [plan] = create_plans(write_study_suite("labelling", "method: random", model="dw"))
    for _, _, job, _ in plan.trials:
        assert not set(job.training_clips.clip_indices) & set(
            job.embedding_job.train_job.training_clips.clip_indices
        )


def test_many_classes_are_held_out_in_groups_and_excluded_from_training(
    write_study_suite, tmp_path
):
    names = [f"class {index}" for index in range(23)]
    for class_index, name in enumerate(names):
        for clip_index in range(2):
            write_audio_file(
                tmp_path / name / f"{clip_index}.wav",
                generate_waveform([class_index, clip_index], 0.5),
            )
    suite, overrides = (
        write_study_suite("clustering", "method: kmeans"),
        {"dataset.path": str(tmp_path)},
    )
    [plan] = open_session(suite, (), overrides, None).create_plans()
    assert len(plan.open_set_jobs) == 10 * 2
    assert Counter(
        name for job in plan.open_set_jobs for name in job.unknown_indices
    ) == dict.fromkeys(names, 2)
    dataset = plan.data.dataset
    for job in plan.open_set_jobs:
        known_names = {
            dataset.clips[clip].label
            for clip in (*job.training_clips.clip_indices, *job.test_indices)
        }
        assert known_names == set(names) - set(job.unknown_indices)


def test_labelling_counts_the_labels_gained(write_study_suite, tmp_path):
    results = bench.run(
        write_study_suite("labelling", "questions: 3", "neighbours: 4"), out=tmp_path
    )
    row = results.rows[1]
    assert (row.labels_gained, row.labels_right, row.accuracy) == (12, 12, 1)
    assert "centres gives 12.0 correct labels of 12.0" in read_leaderboard(results)


def test_labelling_pool_excludes_clips_below_min_level(write_study_suite, tmp_path):
    import soundfile

    shutil.copytree(write_study_suite("labelling").parent, tmp_path / "copy")
    for path in (tmp_path / "copy/sounds/low").iterdir():
        soundfile.write(path, soundfile.read(path)[0] / 100, 16_000)
    session = open_session(tmp_path / "copy/labelling.yaml", (), {"min_level": -40}, None)
    assert len(session.create_plans()[0].trials[0][2].training_clips.clip_indices) == 20


def test_central_update_adds_class_without_using_test_clips(write_study_suite, tmp_path):
    suite = write_study_suite("central_update", "new_class: mid", "clips_sent: [1, 4]")
    for _, _, job in create_plans(suite)[1].trials:
        subsets = [
            job.training_clips.clip_indices,
            job.sent_clips.clip_indices,
            job.validation_clips.clip_indices,
            job.test_indices,
        ]
        assert len(set(np.concatenate(subsets))) == sum(map(len, subsets))
    row = bench.run(suite, out=tmp_path).rows[1]
    assert (row.new_class_accuracy_before, row.new_class_accuracy, row.accepted) == (0, 1, 1)
    assert (row.old_class_accuracy_before, row.old_class_accuracy) == (1, 1)


@pytest.mark.parametrize(
    ("task", "line", "message"),
    [
        ("sample_size", "clips_per_class: [5, 11]", ":6: clips_per_class: 11 is too many"),
        ("sample_size", "clips_per_class: 11", "Choose from 1 to 10."),
        ("sample_size", "", ":1: `task: sample_size` needs `clips_per_class`"),
        ("clustering", "clusters: 31", "Choose from 1 to 30."),
        ("clustering", "method: centres", "Choose from: scan, kmeans, spectral."),
        ("clustering", "unknown: {classes: [bark]}", "Choose from: high, low, mid."),
        ("clustering", "unknown: {path: nowhere}", "nowhere: expected a directory"),
        ("clustering", "precision: int8", "`precision` is not a setting of `task: clustering`"),
        ("classification", "questions: 3", "It is for `task: labelling`"),
        ("labelling", "questions: 16", "Choose from 1 to 15."),
        ("labelling", "min_level: -1", "dBFS"),
        ("central_update", "new_class: lo\nclips_sent: 1", 'Did you mean "low"?'),
        ("central_update", "new_class: low\nclips_sent: 5", "Choose from 1 to 4."),
    ],
)
def test_invalid_settings_are_rejected_before_training(write_study_suite, cli, task, line, message):
    result = cli("run", write_study_suite(task, line, model="dw"))
    assert result.exit_code == 2
    assert message in result.stderr
    assert not Path("reports").exists()
