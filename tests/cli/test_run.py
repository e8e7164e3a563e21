"""End-to-end runs with unmocked training."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.stats import binom

import bench
from bench.results.results import read_results
from tests.audio_factories import generate_waveform, write_audio_file, write_tone_dataset


@pytest.fixture
def suite_path(tone_results):
    return tone_results.folder.parent / "tones.yaml"


def get_training_mtimes():
    artifact_manifests = Path(os.environ["BENCH_CACHE"]).glob("jobs/train/*/receipt.json")
    return {path: path.stat().st_mtime_ns for path in artifact_manifests}


def test_run_writes_all_reports_and_rows_that_match_predictions(tone_results):
    assert tone_results.table["id"].tolist() == ["dw-0.5s-random-float32", "dw-0.5s-random-int8"]
    predictions = pd.read_csv(tone_results.folder / "predictions.csv")
    for row in read_results(tone_results.folder).rows:
        row_predictions = predictions[predictions["row"] == row.id]
        assert row_predictions["clip"].nunique() == len(row_predictions) == 30
        assert (
            row.accuracy == (row_predictions["label"] == row_predictions["predicted"]).mean() > 0.9
        )
        assert row.accuracy_ci[0] <= row.accuracy <= row.accuracy_ci[1]
        assert (row.folds, row.params, row.trainable_params) == (2, 46_060, 45_612)
        assert row.size_bytes == (tone_results.folder / row.tflite).stat().st_size
        assert row.latency_ms > 0
    for name in ("results.json", "leaderboard.md", "leaderboard.html", "leaderboard.csv"):
        assert str(tone_results.folder.parent) not in (tone_results.folder / name).read_text()
    assert bench.gate(tone_results.folder).passed


def test_cached_run_skips_training_and_merges_filtered_rows(
    cli, suite_path, tone_results, tmp_path
):
    initial_mtimes = get_training_mtimes()
    first_run = cli("run", suite_path, "--only", "precision=int8")
    assert (first_run.exit_code, "Device: " in first_run.stderr) == (0, True)
    assert "dw-0.5s-random-int8" in first_run.stdout
    assert "float32" not in first_run.stdout
    cli("run", suite_path, "--only", "precision=float32")
    merged_results = read_results(tmp_path / "reports/tones")
    assert [(row.id, row.accuracy) for row in merged_results.rows] == [
        (row.id, row.accuracy) for row in tone_results.rows
    ]
    assert len(merged_results.predictions) == len(list(merged_results.folder.glob("models/*"))) == 2
    assert get_training_mtimes() == initial_mtimes


def test_run_with_overrides_preserves_previous_results(cli, suite_path, tmp_path):
    cli("run", suite_path)
    cli("run", suite_path, "--set", "split.only=1")
    assert len(list(tmp_path.glob("reports/tones*/results.json"))) == 2
    cli(
        "run",
        suite_path,
        "--set",
        "split.only=1",
        "--only",
        "precision=int8",
        "--out",
        "reports/tones",
    )
    assert [row.folds for row in read_results(tmp_path / "reports/tones").rows] == [1]
    [backup_directory] = tmp_path.glob("reports/tones/previous/*")
    assert [row.folds for row in read_results(backup_directory).rows] == [2, 2]


def test_predictions_are_deterministic_per_seed_and_differ_between_seeds(
    suite_path, tone_results, tmp_path
):
    initial_mtimes = get_training_mtimes()
    only = {"precision": "float32"}
    rerun_results = bench.run(
        suite_path, out=tmp_path, only=only, set={"seeds": [0, 1]}, fresh=True
    )
    assert len(get_training_mtimes().items() - initial_mtimes.items()) == 4
    [row] = rerun_results.rows
    first, second = (
        table.reset_index(drop=True)
        for _, table in rerun_results.predictions[row.id].groupby("seed")
    )
    pd.testing.assert_frame_equal(first, tone_results.predictions[row.id])
    assert not first["confidence"].equals(second["confidence"])
    assert (row.seeds, row.accuracy_std is None) == (2, False)


def test_random_labels_give_chance_accuracy_and_nan_loss_fails_one_row(cli, tmp_path):
    """Labels are independent draws, so without leakage the correct count is exactly binomial."""
    rng, test_count, training_count = np.random.default_rng(0), 300, 45
    manifest = pd.DataFrame({"fold": [1] * test_count + [2] * training_count})
    manifest["label"] = rng.choice(list("abc"), len(manifest))
    manifest["path"] = [
        write_audio_file(tmp_path / f"{index}.wav", generate_waveform(index, 0.5, frequency_hz))
        for index, frequency_hz in enumerate(rng.uniform(200, 7000, len(manifest)))
    ]
    manifest.to_csv(tmp_path / "random.csv", index=False)
    (tmp_path / "s.yaml").write_text(
        "dataset: {path: random.csv}\nsplit: {only: 1}\nmodel: dw\naudio_length: 0.5\n"
        "recipe: [{epochs: 100}, {epochs: 5, learning_rate: 1e30}]"
    )
    assert cli("run", "s.yaml").exit_code == 1
    results = read_results(tmp_path / "reports/s")
    random_row, diverged_row = results.rows
    # The model memorises its training labels, so it would also memorise leaked test labels.
    assert results.details[random_row.id].curves[0]["accuracy"][-1] > 0.7
    assert len(results.predictions[random_row.id]) == test_count
    min_correct, max_correct = binom.interval(0.9999, test_count, 1 / 3)
    assert min_correct <= round(random_row.accuracy * test_count) <= max_correct
    assert (diverged_row.status, diverged_row.accuracy) == ("failed", None)
    assert "NaN" in diverged_row.error


def test_thesis_recipe_and_split_handle_silent_and_unreadable_clips(cli, tmp_path):
    dataset_directory = write_tone_dataset(tmp_path / "sounds")
    write_audio_file(dataset_directory / "low/silent.wav", np.zeros(4000))
    write_audio_file(dataset_directory / "low/long.wav", generate_waveform(0, 3, frequency_hz=400))
    (dataset_directory / "low/broken.wav").touch()
    (dataset_directory / "mid/broken.mp3").touch()
    (tmp_path / "s.yaml").write_text(
        "dataset: {path: sounds}\nsplit: thesis\nmodel: dw\naudio_length: 0.5\n"
        "frontend: external\nrecipe: {name: thesis, epochs: 2}"
    )
    initial_mtimes, rejected_run = get_training_mtimes(), cli("run", "s.yaml")
    assert (rejected_run.exit_code, get_training_mtimes()) == (2, initial_mtimes)
    assert "2 of 34 clips cannot be read" in rejected_run.stderr
    assert "low/broken.wav: " in rejected_run.stderr
    assert "mid/broken.mp3: " in rejected_run.stderr

    assert cli("run", "s.yaml", "--set", "dataset.unreadable=skip", "--out", "out").exit_code == 0
    report = (tmp_path / "out/leaderboard.md").read_text()
    assert "**Not comparable.**" in report
    assert "**Skipped.** 2 clips could not be read." in report


def test_pretrained_yamnet_trains_with_every_head(suite_path, require_weights, tmp_path):
    require_weights("yamnet.h5")
    settings = {"model": "yamnet", "head": ["pooled", "embeddings", "native"], "split.only": 1}
    results = bench.run(suite_path, out=tmp_path, set=settings | {"precision": "float32"})
    assert [row.trainable_params for row in results.rows] == [6147, 3075, 3075]
    assert [row.params - row.trainable_params for row in results.rows] == [3_217_344] * 3
    assert min(row.accuracy for row in results.rows) > 0.85


def test_missing_weights_error_names_file_and_directory(cli, suite_path, tmp_path, monkeypatch):
    monkeypatch.setenv("BENCH_WEIGHTS", str(tmp_path / "none"))
    result = cli("run", suite_path, "--set", "model=[dw, yamnet]")
    assert result.exit_code == 2
    assert f"yamnet.h5 is not in {tmp_path / 'none'}" in result.stderr
    assert not (tmp_path / "reports").exists()


def test_run_evaluates_external_tflite_and_validates_labels(
    cli, suite_path, tone_results, tmp_path
):
    shutil.copy(tone_results.folder / tone_results.rows[1].tflite, tmp_path / "external.tflite")
    suite_prefix = (
        f"dataset: {{path: {suite_path.parent / 'sounds'}}}\nmodel: {{tflite: external.tflite"
    )
    (tmp_path / "s.yaml").write_text(suite_prefix + "}")
    assert "was trained on 15 of the test clips" in cli("run", "s.yaml").stdout
    [row] = read_results(tmp_path / "reports/s").rows
    assert (row.audio_length, row.precision, row.accuracy > 0.9) == (0.5, "int8", True)

    (tmp_path / "s.yaml").write_text(suite_prefix + ", labels: [LOW, mid, high]}")
    assert bench.run("s.yaml").rows[0].accuracy < 0.1
    (tmp_path / "s.yaml").write_text(suite_prefix + ", labels: [a, mid, high]}")
    rejected_run = cli("run", "s.yaml")
    assert (
        rejected_run.exit_code,
        "lack 1 of the dataset's classes (low)" in rejected_run.stderr,
    ) == (
        2,
        True,
    )


def test_export_trains_on_all_clips_and_writes_model_card(cli, suite_path, tone_results, tmp_path):
    assert "2 cells match" in cli("export", suite_path, "--out", "m.tflite").stderr
    arguments = "export", suite_path, "--only", "precision=int8", "--out", "m.tflite"
    initial_mtimes = get_training_mtimes()
    assert cli(*arguments).exit_code == 0
    assert len(get_training_mtimes().keys() - initial_mtimes.keys()) == 1
    card = (tmp_path / "m.tflite.md").read_text()
    assert "Trained on all the clips of sounds: 30 clips" in card
    assert f"Accuracy {tone_results.rows[1].accuracy:.1%}" in card
    tags = pd.DataFrame(bench.predict("m.tflite", suite_path.parent / "sounds", threshold=0))
    assert tags["label"].tolist() == [Path(file).parent.name for file in tags["file"]]
    assert (cli(*arguments).exit_code, cli(*arguments, "--force").exit_code) == (2, 0)


def test_init_derives_window_and_metric_from_dataset(cli, tmp_path):
    dataset_directory = write_tone_dataset(
        tmp_path / "my: sounds", ["no", "001"], clips_per_class=5, seconds=1.9
    )
    assert cli("init", dataset_directory, "--out", "suites/mine.yaml").exit_code == 0
    suite_text = (tmp_path / "suites/mine.yaml").read_text()
    assert "metric: accuracy" in suite_text
    stdout = cli("run", "suites/mine.yaml", "--dry-run").stdout
    assert stdout.splitlines()[2].startswith("mn04-2s-audioset-float32")
    assert "10 clips in 2 classes (001, no). 5 folds of contiguous blocks" in stdout

    write_tone_dataset(dataset_directory, ["no"], clips_per_class=15)
    assert cli("init", dataset_directory, "--out", "suites/mine.yaml").exit_code == 2
    assert (tmp_path / "suites/mine.yaml").read_text() == suite_text
    cli("init", dataset_directory, "--out", "suites/mine.yaml", "--force")
    assert "metric: macro_f1" in (tmp_path / "suites/mine.yaml").read_text()


def test_cache_prune_deletes_only_cache_entries(cli, tmp_path, monkeypatch):
    for name in ("CACHE", "DATA"):
        monkeypatch.setenv(f"BENCH_{name}", str(tmp_path))
    bench.audit(write_tone_dataset(tmp_path / "jobs/mine", clips_per_class=5))
    assert "cache: decode" in cli("cache").stdout
    cli("cache", "--prune", "--older-than", "1")
    assert list(tmp_path.glob("jobs/decode/*"))
    cli("cache", "--prune")
    assert not list(tmp_path.glob("jobs/decode/*"))
    assert len(list(tmp_path.rglob("*.wav"))) == 15


def test_list_prints_models_datasets_recipes_and_suites(cli):
    stdout = cli("list").stdout
    assert all(name in stdout for name in ("mobilenet_v1", "urbansound8k", "thesis", "demo"))


@pytest.mark.parametrize(
    ("command", "excluded_modules"),
    [
        ("--help", ["numpy", "pandas"]),
        ("gate out", ["tensorflow", "matplotlib"]),
        ("report out", ["tensorflow"]),
        ("run tones.yaml", ["tensorflow", "sklearn"]),
        ("predict out/models/dw-0.5s-random-int8.tflite sounds", ["tensorflow", "pandas"]),
    ],
)
def test_command_does_not_import_unneeded_modules(
    tone_results, tmp_path, command, excluded_modules
):
    shutil.copytree(tone_results.folder.parent, tmp_path, dirs_exist_ok=True)
    script = (
        "import atexit, json, sys; from bench.cli import main\n"
        "atexit.register(lambda: print(json.dumps(list(sys.modules)))); main()"
    )
    arguments = [sys.executable, "-c", script, *command.split()]
    output = subprocess.run(
        arguments, cwd=tmp_path, check=True, capture_output=True, text=True
    ).stdout
    assert not set(excluded_modules) & set(json.loads(output.splitlines()[-1]))
