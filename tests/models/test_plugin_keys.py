"""A cached result must come from exactly the plug-in source and inputs that are in its key."""

import pickle
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import h5py
import numpy as np
import pytest

import bench
from bench.api.options import resolve_single_model
from bench.models import plugins
from bench.runner import dask_worker
from bench.runner.plugin_inspection import inspect_plugins
from bench.stages.code_digest import read_plugin_snapshot
from bench.stages.encoder import CompileEncoderJob
from tests.audio_factories import write_tone_dataset

PLUGIN_TEMPLATE = """import importlib, json, os, subprocess
from pathlib import Path

import h5py
import keras

DIRECTORY = Path(__file__).parent
{statement}


def build(bands, weights):
    x = keras.Input((None, bands))
    return keras.Model(x, keras.layers.Dense({width})(keras.layers.GlobalAveragePooling1D()(x)))
"""
SCALING_PLUGIN = """import keras
from parts.sizes import WIDTH


class Scale(keras.layers.Layer):
    def call(self, x):
        return x * 2


def build(bands):
    x = keras.Input((None, bands))
    return keras.Model(x, Scale()(keras.layers.GlobalAveragePooling1D()(x))[:, :WIDTH])
"""


class CountingExecutor(ThreadPoolExecutor):
    """Runs builds in this process, which saves importing TensorFlow in a worker."""

    call_count = 0

    def submit(self, *arguments):
        self.call_count += 1
        return super().submit(*arguments)


@pytest.fixture(autouse=True)
def isolated_imports(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", sys.dont_write_bytecode)
    yield
    plugins._snapshot_finder.activate_snapshot(plugins.SourceSnapshot(tmp_path / "empty", {}))


@pytest.fixture
def executor(tf):
    with CountingExecutor(1) as executor:
        yield executor


def write_plugin(width, statement=""):
    Path("mine.py").write_text(PLUGIN_TEMPLATE.format(width=width, statement=statement))


def create_job(executor):
    model = inspect_plugins(resolve_single_model("mine.py:build", 0.5), executor)
    return CompileEncoderJob(model.encoder)


def write_hdf5_width(width):
    with h5py.File("net.h5", "w") as file:
        file.attrs["width"] = width


def write_optional_file(width):
    Path("wide").touch() if width == 16 else Path("wide").unlink(missing_ok=True)


def write_directory_entries(width):
    Path("blocks").mkdir(exist_ok=True)
    Path("blocks/1").touch()
    Path("blocks/2").touch() if width == 16 else Path("blocks/2").unlink(missing_ok=True)


def write_json_width(width):
    Path("net.json").write_text(str(width))


@pytest.mark.parametrize(
    ("width_expression", "set_width"),
    [
        ("json.load(open('net.json'))", write_json_width),
        ("int((DIRECTORY / 'net.json').read_text())", write_json_width),
        ("int(h5py.File('net.h5').attrs['width'])", write_hdf5_width),
        ("16 if os.path.exists('wide') else 8", write_optional_file),
        ("8 * len(list(DIRECTORY.glob('blocks/*')))", write_directory_entries),
        ("importlib.import_module('net').W", lambda width: Path("net.py").write_text(f"W={width}")),
        ("int(os.environ['NET_WIDTH'])", None),
    ],
    ids=["open", "pathlib", "native", "optional", "glob", "dynamic_import", "variable"],
)
def test_key_follows_plugin_input_and_unchanged_plugin_is_not_rebuilt(
    executor, monkeypatch, width_expression, set_width
):
    set_width = set_width or (lambda width: monkeypatch.setenv("NET_WIDTH", str(width)))
    write_plugin(width_expression)
    set_width(8)
    original_key = create_job(executor).key
    Path("unrelated.txt").touch()
    write_plugin(width_expression, "# A comment.")
    assert (create_job(executor).key, executor.call_count) == (original_key, 1)
    set_width(16)
    wide_job = create_job(executor)
    assert wide_job.key != original_key
    assert wide_job.encoder.build_model().output_shape == (None, 16)
    set_width(8)
    assert create_job(executor).key == original_key


def test_key_follows_file_that_does_not_change_the_layers(executor):
    write_plugin(8, "SCALE = json.loads((DIRECTORY / 'net.json').read_text())")
    write_json_width(1)
    job = create_job(executor)
    write_json_width(2)
    assert create_job(executor).key != job.key
    with pytest.raises(bench.BadInputError, match=r"net\.json, which the model's code reads"):
        job.encoder.build_model()


def test_plugin_with_untraceable_input_is_keyed_on_its_layers_in_every_run(executor):
    write_plugin("int(subprocess.check_output('cat net.json', shell=True))")
    write_json_width(8)
    job = create_job(executor)
    assert (create_job(executor).key, executor.call_count) == (job.key, 2)
    write_json_width(16)
    assert create_job(executor).key != job.key
    with pytest.raises(bench.BadInputError, match="built different layers"):
        job.encoder.build_model()


@pytest.mark.parametrize("is_on_dask_worker", [False, True])
def test_job_runs_hashed_source_after_plugin_is_saved(tf, executor, is_on_dask_worker):
    Path("parts").mkdir()
    Path("parts/sizes.py").write_text("WIDTH = 3")
    Path("mine.py").write_text(SCALING_PLUGIN)
    job = create_job(executor)
    assert job.key
    Path("parts/sizes.py").write_text("WIDTH = 5")
    Path("mine.py").write_text(SCALING_PLUGIN.replace("x * 2", "x * 7"))
    if is_on_dask_worker:
        job = pickle.loads(dask_worker.serialise_job(job))
        dask_worker._verify_job_environment(job)
    log_mel = np.ones((1, 4, 64), "f")
    # AutoGraph, which `tf.function` applies, compiles `Scale.call` again from its source text.
    assert tf.function(job.encoder.build_model())(log_mel).numpy().tolist() == [[2] * 3]
    edited_encoder = create_job(executor).encoder.build_model()
    assert tf.function(edited_encoder)(log_mel).numpy().tolist() == [[7] * 5]


def test_dry_run_executes_no_plugin_code(cli):
    write_plugin(8, "(DIRECTORY / 'executed').touch()")
    write_tone_dataset(Path("sounds"))
    Path("s.yaml").write_text("dataset: {path: sounds}\nmodel: mine.py:build")
    assert cli("run", "s.yaml", "--dry-run").exit_code == 0
    assert not Path("executed").exists()


def test_snapshot_of_installed_plugin_excludes_other_distributions():
    site_directory = Path(pytest.__file__).parents[1]
    packages = {
        name.partition(".")[0] for name in read_plugin_snapshot(site_directory, "pytest").modules
    }
    assert "_pytest" in packages
    assert "pluggy" not in packages


@pytest.mark.slow
def test_run_ignores_source_saved_meanwhile_and_follows_edited_data_file():
    write_tone_dataset(Path("sounds"))
    Path("none.bin").touch()
    Path("s.yaml").write_text(
        "dataset: {path: sounds}\nsplit: {count: 2, only: 1}\naudio_length: 0.5\n"
        "model: {code: 'mine.py:build', weights: none.bin}"
    )
    # Importing the plug-in overwrites its file, as an editor might while the run is in progress.
    statement = "Path(__file__).write_text(Path(__file__).read_text().replace('1 ' + '*', '9 *'))"
    for width in (8, 16):
        write_plugin("1 * json.loads((DIRECTORY / 'net.json').read_text())", statement)
        write_json_width(width)
        [row] = bench.run("s.yaml", out=f"out{width}").rows
        assert "9 * json" in Path("mine.py").read_text()
        assert row.params == (64 + 1) * width + (width + 1) * 3
