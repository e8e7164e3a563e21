from pathlib import Path

import numpy as np
import pytest
from scipy.signal import butter, sosfilt

import bench
from bench.api.options import open_session, resolve_single_model
from tests.audio_factories import SAMPLE_RATE, write_audio_file

EXAMPLES_DIRECTORY = Path(__file__).parents[2] / "examples"
IMPORTS_SOURCE = "import keras\nfrom keras import layers\n\n\n"
MEAN_POOL_TEMPLATE = """def build(bands):
    x = keras.Input((None, bands))
    return keras.Model(x, layers.Dense({})(layers.GlobalAveragePooling1D()(x)))
"""


def test_example_plugin_is_checked_trained_and_exported(cli):
    check_result = cli(
        "check-model", EXAMPLES_DIRECTORY / "my_models.py:build", "--audio-length", 1
    )
    assert (check_result.exit_code, check_result.stdout.count("It exports at")) == (0, 4)
    results = bench.run(
        EXAMPLES_DIRECTORY / "own_model.yaml", out="out", only={"model": "my_models.py:build"}
    )
    [row] = results.rows
    assert row.accuracy > 2 * row.majority_accuracy
    assert bench.profile(Path("out", row.tflite))["params"] == row.params == 63_816
    assert not list(EXAMPLES_DIRECTORY.glob("__pycache__"))


def test_model_check_reports_each_plugin_error(tmp_path):
    """All checks run in one worker, which must isolate plug-in modules with the same name."""
    from bench.files import get_storage_directory
    from bench.runner.job_scheduler import JobScheduler
    from bench.runner.machine import get_local_machine
    from bench.runner.model_check import create_required_check_job, run_model_checks
    from bench.runner.plugin_inspection import inspect_plugins
    from bench.runner.store import JobStore

    function_prefix = "def build(bands):\n    x = keras.Input((None, bands))\n"
    messages_by_source = {
        "def other(): pass": 'unknown function "build"',
        "def build(band): pass": 'unknown argument "band". Did you mean "bands"?',
        "def build(): return 1 / 0": "ZeroDivisionError: division by zero (mine.py:5)",
        "import nowhere": "No module named 'nowhere' (mine.py:5)",
        "def build(): pass": "returns NoneType, not a keras.Model",
        function_prefix + "    return keras.Model(x, layers.ReLU()(x))": "must give one embedding",
        MEAN_POOL_TEMPLATE.format(8).replace("bands))", "40))"): "must take the log-mel",
        MEAN_POOL_TEMPLATE.format("8, 'softmax'"): "it ends in a softmax",
        MEAN_POOL_TEMPLATE.format("8, keras.ops.log"): "it cannot be trained",
        function_prefix
        + "    return keras.Model(x, layers.LSTM(4)(x))": "cannot be exported at float32",
    }
    store = JobStore(get_storage_directory("cache"))
    with JobScheduler(store, get_local_machine(), max_workers=1) as scheduler:
        for index, (source, expected_message) in enumerate(messages_by_source.items()):
            (tmp_path / str(index)).mkdir()
            (tmp_path / f"{index}/mine.py").write_text(IMPORTS_SOURCE + source)
            model = resolve_single_model(f"{tmp_path}/{index}/mine.py:build", 0.5)
            job = create_required_check_job(inspect_plugins(model, scheduler.pools[0]), ["float32"])
            [error_message] = run_model_checks(scheduler, [job])
            assert expected_message in (error_message or "")


@pytest.mark.parametrize(
    ("model", "source", "expected_message"),
    [
        ("gone.py:build", "", "gone.py: no such file"),
        ("Mine.py", "", "FILE.py:FUNCTION"),
        ("Mine.py:build", "def build(:", "Mine.py:1: "),
        ("{name: dw, code: 'Mine.py:build'}", "", "a model of bench"),
        ("{code: 'Mine.py:build', weights: w.h5}", "", "w.h5: no such file"),
        ("Mine.py:build", "def build(): pass", "returns NoneType"),
    ],
)
def test_suite_with_invalid_plugin_fails_before_training(
    cli, tmp_path, model, source, expected_message
):
    (tmp_path / "Mine.py").write_text(source)
    (tmp_path / "s.yaml").write_text(f"dataset: synthetic\nmodel: {model}")
    result = cli("run", "s.yaml")
    assert result.exit_code == 2
    assert "s.yaml:2: " in result.stderr
    assert expected_message in result.stderr
    assert not (tmp_path / "reports").exists()


def test_editing_a_plugin_or_its_local_imports_changes_its_key(tmp_path):
    (tmp_path / "parts").mkdir()
    sources = {
        "mine.py": "from parts.stem import stem",
        "parts/__init__.py": "",
        "parts/stem.py": "from . import sizes",
        "parts/sizes.py": "WIDTH = 8",
        "unrelated.py": "",
    }
    for name, source in sources.items():
        (tmp_path / name).write_text(source)

    def is_key_changed(name, appended_line):
        original_encoder = resolve_single_model(f"{tmp_path}/mine.py:build", 1).encoder
        (tmp_path / name).write_text(f"{sources[name]}\n{appended_line}")
        return resolve_single_model(f"{tmp_path}/mine.py:build", 1).encoder != original_encoder

    assert not is_key_changed("parts/sizes.py", "# A comment.")
    assert [is_key_changed(name, "EDITED = 1") for name in sources] == [
        True,
        True,
        True,
        True,
        False,
    ]


def write_spectral_shape_dataset(directory):
    """Write 10 clips each of low-pass, band-pass and high-pass noise.

    Unlike tones, these keep their class under the speed changes of distillation, and differ in a
    way that a network which pools over frequency can learn with any seed.
    """
    rng = np.random.default_rng(0)
    for filter_type, cutoff_hz in {"low": 600, "bandpass": (1300, 2000), "high": 4000}.items():
        sections = butter(8, cutoff_hz, filter_type, fs=SAMPLE_RATE, output="sos")
        for index in range(10):
            noise = rng.normal(0, rng.uniform(0.05, 0.2), round(1.5 * SAMPLE_RATE))
            write_audio_file(directory / f"{filter_type}/{index}.wav", sosfilt(sections, noise))


def test_installed_fixed_length_plugin_works_as_teacher_and_student(cli, tmp_path, monkeypatch):
    site_directory = tmp_path / "site"
    (site_directory / "zoo-1.dist-info").mkdir(parents=True)
    (site_directory / "zoo-1.dist-info/METADATA").write_text("Name: zoo\nVersion: 1\n")
    (site_directory / "zoo-1.dist-info/entry_points.txt").write_text(
        "[bench.models]\nFlat = zoo:build\n"
    )
    (site_directory / "zoo.py").write_text(
        IMPORTS_SOURCE + "def build(frames, bands):\n    x = keras.Input((frames, bands))\n"
        "    return keras.Model(x, layers.Dense(16)(layers.Flatten()(x)))\n"
    )
    monkeypatch.syspath_prepend(site_directory)
    assert "zoo:build" in cli("list", "models").stdout
    write_spectral_shape_dataset(tmp_path / "sounds")
    (tmp_path / "s.yaml").write_text(
        "dataset: {path: sounds}\nsplit: {count: 2, only: 1}\nmodel: [flat, dw]\n"
        "init: distilled\nteacher: flat\naudio_length: 1.5\nrecipe: {epochs: 40, batch_size: 8}"
    )
    flat_row, dw_row = bench.run("s.yaml").rows
    for plan in open_session("s.yaml", (), (), None).create_plans():
        assert plan.trials[0].train_job.teacher_job.encoder.plugin_code.build
    assert flat_row.accuracy > 0.9
    assert dw_row.accuracy > 0.9
