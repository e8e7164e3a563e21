"""A deprecation warning that bench causes must be an error in every process of a test."""

import inspect
import subprocess
import sys

import pytest

from bench.runner.pool import WorkerError, WorkerPool


def emit_warning(category_name, module_name):
    import builtins
    import warnings

    warnings.warn_explicit("obsolete", getattr(builtins, category_name), "file.py", 1, module_name)


@pytest.mark.parametrize("category", [DeprecationWarning, PendingDeprecationWarning, FutureWarning])
def test_deprecation_in_bench_module_raises_in_pytest_worker_and_subprocess(category):
    arguments = category.__name__, "bench.stages.export"
    with pytest.raises(category):
        emit_warning(*arguments)
    script = f"{inspect.getsource(emit_warning)}\nemit_warning{arguments}"
    with WorkerPool([{}]) as pool, pytest.raises(WorkerError, match="obsolete"):
        pool.submit(exec, script, {}).result()
    process = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (process.returncode, "obsolete" in process.stderr) == (1, True)


def test_deprecation_between_libraries_does_not_raise_in_worker():
    script = f"{inspect.getsource(emit_warning)}\nemit_warning('DeprecationWarning', 'keras.src')"
    with WorkerPool([{}]) as pool:
        assert pool.submit(exec, script, {}).exception() is None
