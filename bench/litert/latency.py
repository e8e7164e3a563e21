"""Measures inference latency in LiteRT.

Models are timed round-robin, so that transient host load affects all of them equally.
"""

import time
from collections.abc import Mapping, Sequence
from itertools import zip_longest
from pathlib import Path

import numpy as np

from bench.litert.interpreter import LiteRtInterpreter
from bench.litert.model_file import get_quantisation, quantise_input

# The shape at which a dynamic input is timed. None is the shape in the file.
type InputShape = tuple[int, ...] | None

ROUND_COUNT = 10
# Both minimums apply to each model in each round.
MIN_SECONDS_PER_ROUND = 0.03
MIN_RUNS_PER_ROUND = 4
MAX_LOADED_INTERPRETERS = 32
# A measurement is noisy if its noise exceeds both this fraction of its median and this minimum.
MAX_NOISE_FRACTION, MIN_NOISE_MS = 0.1, 0.01
MAX_ATTEMPTS = 3


def is_noisy(measurement: Mapping[str, float]) -> bool:
    noise_limit_ms = max(MAX_NOISE_FRACTION * measurement["latency_ms"], MIN_NOISE_MS)
    return measurement["latency_noise_ms"] > noise_limit_ms


def measure_latency(
    model_paths: Sequence[Path], threads: int = 1, input_shapes: Sequence[InputShape] = ()
) -> list[dict[str, float]]:
    """Return each model's median latency, 95th percentile and noise, in milliseconds.

    The noise is the range between the 10th and 90th percentiles of the per-round medians. A
    model is measured up to `MAX_ATTEMPTS` times while that is noisy, and the attempt with the least
    noise is returned. `input_shapes`, if given, has an entry for each model.
    """
    models = list(zip_longest(model_paths, input_shapes))
    measurements = _measure_round_robin(models, threads)
    for _ in range(MAX_ATTEMPTS - 1):
        noisy_indices = [index for index, entry in enumerate(measurements) if is_noisy(entry)]
        retries = _measure_round_robin([models[index] for index in noisy_indices], threads)
        for index, retry in zip(noisy_indices, retries, strict=True):
            if retry["latency_noise_ms"] < measurements[index]["latency_noise_ms"]:
                measurements[index] = retry
    return measurements


def _measure_round_robin(
    models: Sequence[tuple[Path, InputShape]], threads: int
) -> list[dict[str, float]]:
    measurements = []
    for start in range(0, len(models), MAX_LOADED_INTERPRETERS):
        interpreters = [
            _prepare_interpreter(path, threads, input_shape)
            for path, input_shape in models[start : start + MAX_LOADED_INTERPRETERS]
        ]
        rounds = [
            [_time_round(interpreter) for interpreter in interpreters] for _ in range(ROUND_COUNT)
        ]
        for model_rounds in zip(*rounds, strict=True):
            median, p95 = np.percentile(np.concatenate(model_rounds), [50, 95])
            p10, p90 = np.percentile([np.median(times_ms) for times_ms in model_rounds], [10, 90])
            metrics = {"latency_ms": median, "latency_p95_ms": p95, "latency_noise_ms": p90 - p10}
            measurements.append({key: round(float(value), 4) for key, value in metrics.items()})
    return measurements


def _prepare_interpreter(
    model_path: Path, threads: int, input_shape: InputShape
) -> LiteRtInterpreter:
    runtime = LiteRtInterpreter(model_path.read_bytes(), threads, input_shape)
    rng = np.random.default_rng(0)
    for details in runtime.interpreter.get_input_details():
        # An unquantised integer input may hold indices, for which zero is always valid.
        is_real_valued = np.dtype(details["dtype"]).kind == "f" or get_quantisation(details)[0]
        values = rng.uniform(-0.1, 0.1, details["shape"])
        example = (
            quantise_input(values, details)
            if is_real_valued
            else np.zeros_like(values, details["dtype"])
        )
        runtime.interpreter.set_tensor(details["index"], example)
    return runtime


def _time_round(runtime: LiteRtInterpreter) -> list[float]:
    runtime.interpreter.invoke()
    times_ms: list[float] = []
    deadline = time.perf_counter() + MIN_SECONDS_PER_ROUND
    while (start := time.perf_counter()) < deadline or len(times_ms) < MIN_RUNS_PER_ROUND:
        runtime.interpreter.invoke()
        times_ms.append((time.perf_counter() - start) * 1e3)
    return times_ms
