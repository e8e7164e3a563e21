from dataclasses import asdict
from pathlib import Path
from typing import Any

from bench.files import expand_user_path
from bench.litert.complexity import compute_complexity
from bench.litert.dcase import meets_dcase_limits
from bench.litert.latency import measure_latency
from bench.litert.model_file import TfliteFile, get_first_error_line
from bench.runner.machine import describe_host


def profile(model: str | Path, *, threads: int = 1) -> dict[str, Any]:
    """Measure the complexity and latency of any `.tflite`.

    Returns the keys of a results row, plus `layers`. For a file that bench did not export, the
    counts include the front end (`counted_whole`).
    """
    model_file = TfliteFile.read(expand_user_path(model))
    complexity = compute_complexity(model_file)
    latency: dict[str, Any] = {"latency_ms": None, "latency_p95_ms": None, "error": None}
    try:
        latency |= measure_latency([expand_user_path(model)], threads)[0]
    except (RuntimeError, ValueError) as error:
        latency["error"] = f"LiteRT cannot run it: {get_first_error_line(error)}"
    return {
        "tflite": str(model),
        "audio_length": model_file.duration_seconds,
        **{key: value for key, value in complexity.items() if key != "layers"},
        "dcase": meets_dcase_limits(complexity, model_file.duration_seconds)
        if model_file.duration_seconds
        else None,
        **latency,
        "threads": threads,
        "host": describe_host(),
        "layers": [asdict(layer) for layer in complexity["layers"]],
    }
