"""Runs with `--only`, and the export command that a report prints."""

import json
import shlex
import shutil
from pathlib import Path

import pytest

import bench
from bench.runner.provenance import format_run_command
from bench.suite.load import load_suite


@pytest.fixture
def suite_path(tone_results):
    return tone_results.folder.parent / "tones.yaml"


def test_gate_breaches_until_every_bound_cell_has_run(suite_path, tmp_path):
    bench.run(suite_path, out=tmp_path, only={"precision": "int8"})
    [breach] = bench.gate(tmp_path).breaches
    assert (breach.row_id, breach.measured) == ("dw-0.5s-random-float32", "missing")
    bench.run(suite_path, out=tmp_path, only={"precision": "float32"})
    assert bench.gate(tmp_path).passed


def test_omitted_row_is_stale_while_its_inputs_differ(cli, tone_results, tmp_path):
    model_paths = [tone_results.folder / row.tflite for row in tone_results.rows]
    for name in ("a", "b"):
        shutil.copy(model_paths[0], f"{name}.tflite")
    dataset = json.dumps(str(tone_results.folder.parent / "sounds"))
    Path("s.yaml").write_text(
        f"dataset: {{path: {dataset}}}\nsplit: {{count: 2}}\nbudgets: {{min_accuracy: 0.5}}\n"
        "model: [{tflite: a.tflite}, {tflite: b.tflite}]"
    )

    def run_first_cell():
        results = bench.run("s.yaml", only={"model": "a.tflite"})
        assert results.ok
        return [row.status for row in results.rows], bench.gate(results.folder).passed

    bench.run("s.yaml")
    shutil.copy(model_paths[1], "b.tflite")
    assert run_first_cell() == (["ok", "stale"], False)
    Path("b.tflite").unlink()
    assert run_first_cell() == (["ok", "stale"], False)
    shutil.copy(model_paths[0], "b.tflite")
    assert run_first_cell() == (["ok", "ok"], True)
    assert not (tmp_path / "reports/s/previous").exists()


@pytest.mark.parametrize("suite_directory", ["work", "work/suites", "beside", "home/me/suites"])
def test_recorded_command_resolves_absolute_paths_without_exposing_them(
    tmp_path, monkeypatch, suite_directory
):
    path, dataset_directory = tmp_path / suite_directory / "s.yaml", tmp_path / "data/sounds"
    for directory in (path.parent, tmp_path / "work"):
        directory.mkdir(parents=True, exist_ok=True)
    path.write_text("model: dw")
    monkeypatch.chdir(tmp_path / "work")
    monkeypatch.setenv("HOME", str(tmp_path / "home/me"))
    command = format_run_command(str(path), [f"dataset.path={dataset_directory}"])
    assert str(tmp_path) not in command
    assert "me/" not in command
    _, _, suite, _, override = shlex.split(command)
    suite_file = load_suite(suite, [override])
    assert suite_file.path.samefile(path)
    assert (
        suite_file.resolve_path(suite_file.suite.matrix.dataset[0].path).resolve()
        == dataset_directory
    )
