import csv
import io

import pytest

from tests.tone_detector import write_tone_detector


@pytest.fixture
def run_detect(cli, tmp_path):
    """Runs `bench detect` with a tone detector in `model.tflite`, and parses the printed CSV."""
    write_tone_detector(tmp_path / "model.tflite")

    def run_detect(*arguments, exit_code=0):
        result = cli("detect", "model.tflite", *arguments)
        assert result.exit_code == exit_code, result.stderr
        result.rows = list(csv.DictReader(io.StringIO(result.stdout)))
        return result

    return run_detect
