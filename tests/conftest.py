import os
from pathlib import Path

import pytest
from hypothesis import settings

from bench.runner.machine import build_worker_environment

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def subprocess_warning_filters(pytestconfig):
    """Make every Python subprocess import the `sitecustomize` module that applies the filters."""
    startup_directory = str(Path(__file__).with_name("subprocess_startup"))
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("BENCH_TEST_WARNING_FILTERS", "\n".join(pytestconfig.getini("filterwarnings")))
        patch.setenv("PYTHONPATH", startup_directory, prepend=os.pathsep)
        # A `WorkerPool` replaces `PYTHONPATH` with `sys.path`.
        patch.syspath_prepend(startup_directory)
        yield


@pytest.fixture(scope="session", autouse=True)
def isolated_environment(tmp_path_factory, subprocess_warning_filters):
    """Use an empty cache, disable downloads, and override the user's default directories."""
    root = tmp_path_factory.mktemp("home")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("BENCH_CACHE", str(root / "cache"))
        patch.setenv("BENCH_OFFLINE", "1")
        patch.delenv("GITHUB_STEP_SUMMARY", raising=False)
        for kind in ("data", "weights"):
            name = f"BENCH_{kind.upper()}"
            patch.setenv(name, os.path.abspath(os.environ.get(name) or root / kind))
        yield


@pytest.fixture(scope="session")
def tf():
    """TensorFlow, initialised with a worker's environment variables."""
    with pytest.MonkeyPatch.context() as patch:
        for name, value in build_worker_environment(thread_count=2).items():
            patch.setenv(name, value)
        import tensorflow

        tensorflow.constant(0)
    return tensorflow


def _create_path_resolver(variable_name):
    def require_path(name):
        path = Path(os.environ.get(variable_name, "unset")) / name
        if not path.exists():
            pytest.skip(f"needs {name} in {variable_name}")
        return path

    return require_path


@pytest.fixture(scope="session")
def require_dataset(isolated_environment):
    return _create_path_resolver("BENCH_DATA")


@pytest.fixture(scope="session")
def require_weights(isolated_environment):
    return _create_path_resolver("BENCH_WEIGHTS")


@pytest.fixture(scope="session")
def require_reference():
    return _create_path_resolver("BENCH_REFERENCE")


@pytest.fixture
def cli(tmp_path, monkeypatch):
    """A function that invokes `bench` with `tmp_path` as the working directory."""
    from click.testing import CliRunner

    from bench.cli import main

    monkeypatch.chdir(tmp_path)
    return lambda *arguments: CliRunner().invoke(
        main, list(map(str, arguments)), catch_exceptions=False
    )


@pytest.fixture(scope="session")
def tone_results(tmp_path_factory, isolated_environment):
    """The results of a small unmocked run on class directories. Tests must not modify them."""
    import bench
    from tests.audio_factories import write_tone_dataset

    root = tmp_path_factory.mktemp("tones")
    write_tone_dataset(root / "sounds")
    (root / "tones.yaml").write_text(
        "dataset: {path: sounds}\n"
        "split: {count: 2}\n"
        "matrix: {model: dw, audio_length: 0.5}\n"
        "recipe: {epochs: 40, batch_size: 8}\n"
        "precision: [float32, int8]\n"
        "budgets: {min_accuracy: 0.9}\n"
    )
    return bench.run(root / "tones.yaml", out=root / "out")
