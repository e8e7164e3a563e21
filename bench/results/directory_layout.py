"""The layout of a results directory."""

import re
import shutil
import time
from pathlib import Path

from bench.files import compute_file_digest, compute_json_digest
from bench.results.schema import Row


def sanitise_file_name(text: str) -> str:
    """Return a portable file name. If `text` is altered, a digest suffix keeps the name unique."""
    sanitised = re.sub(r"[^\w.=+-]+", "_", text).strip(".").encode()[:150].decode(errors="ignore")
    return sanitised if sanitised == text else f"{sanitised}-{compute_json_digest(text)[:6]}"


def get_relative_model_path(row: Row) -> str:
    """Return the path of the exported model of `row`, relative to the results directory.

    It is derived from `row.id`, because a path stored in a results file is untrusted.
    """
    return f"models/{sanitise_file_name(row.id)}.tflite"


def back_up_results(results_directory: Path) -> Path:
    """Copy the results and models to a new subdirectory of `previous/`, and return its path."""
    backup_name = (
        f"{time.strftime('%Y%m%d-%H%M%S')}-"
        f"{compute_file_digest(results_directory / 'results.json')[:4]}"
    )
    backup_directory = results_directory / "previous" / backup_name
    backup_directory.mkdir(parents=True, exist_ok=True)
    for file_name in ("results.json", "predictions.csv"):
        if (results_directory / file_name).exists():
            shutil.copy2(results_directory / file_name, backup_directory)
    if (results_directory / "models").is_dir():
        shutil.copytree(
            results_directory / "models", backup_directory / "models", dirs_exist_ok=True
        )
    return backup_directory
