"""Measures the latencies of a set of exported models together on one host."""

import json
from dataclasses import dataclass
from pathlib import Path

from bench.litert.latency import InputShape, measure_latency
from bench.stages.job import HashedFile, Job, JobContext


@dataclass(frozen=True, eq=False)
class LatencyJob(Job):
    libraries = ("ai-edge-litert",)
    # Concurrent jobs would distort the measurements.
    is_exclusive = True

    models: tuple[HashedFile, ...]
    host: str
    # Distinguishes a repeated measurement from the noisy one that is already stored.
    attempt_index: int = 0
    # Empty, or one for each of `models`.
    input_shapes: tuple[InputShape, ...] = ()

    def run(self, output_directory: Path, context: JobContext) -> None:
        latencies = measure_latency([model.path for model in self.models], 1, self.input_shapes)
        (output_directory / "latency.json").write_text(json.dumps(latencies))
