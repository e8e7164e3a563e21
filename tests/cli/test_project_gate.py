import os
import shutil
import subprocess
import sys
from pathlib import Path

REPOSITORY_ROOT = Path(__file__).parents[2]


def test_project_gate_fails_on_mutated_frontend_with_warm_cache(
    require_dataset, require_weights, tmp_path
):
    require_dataset("esc50")
    require_weights("yamnet.h5")
    shutil.copytree(REPOSITORY_ROOT / "bench", tmp_path / "bench")

    def run_gate():
        def run_bench(*arguments):
            environment = os.environ | {"PYTHONPATH": str(tmp_path)}
            command = [sys.executable, "-m", "bench", *map(str, arguments)]
            return subprocess.run(command, cwd=tmp_path, env=environment).returncode

        assert run_bench("run", REPOSITORY_ROOT / ".ci/esc10.yaml", "--out", "out") == 0
        baseline = REPOSITORY_ROOT / ".ci/baselines/esc10"
        return run_bench("gate", "out", "--baseline", baseline, "--max-slowdown", "10000%")

    assert run_gate() == 0
    source_path = tmp_path / "bench/features/logmel.py"
    mutated_source = source_path.read_text().replace('"LOG"', '"SQRT"')
    assert mutated_source != source_path.read_text()
    source_path.write_text(mutated_source)
    assert run_gate() == 1
