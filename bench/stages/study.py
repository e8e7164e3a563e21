"""The base class of the study jobs, each of which writes one JSON result."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

from bench.stages.job import Job, JobContext


@dataclass(frozen=True, eq=False)
class StudyJob(Job):
    libraries: ClassVar[tuple[str, ...]] = ("scikit-learn", "scipy")
    is_training = True

    def compute_result(self, context: JobContext) -> dict[str, Any]:
        raise NotImplementedError

    def run(self, output_directory: Path, context: JobContext) -> None:
        (output_directory / "result.json").write_text(
            json.dumps(self.compute_result(context), allow_nan=False)
        )
