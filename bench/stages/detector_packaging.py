"""Stores a detector's thresholds and post-processing in its `.tflite` file."""

from dataclasses import dataclass
from pathlib import Path
from statistics import median_low

from bench.deploy.detector_metadata import update_provenance
from bench.litert.model_file import TfliteFile
from bench.stages.decoding_search import read_decoding_settings
from bench.stages.inference import get_model_path
from bench.stages.job import Job, JobContext


@dataclass(frozen=True, eq=False)
class DetectorPackagingJob(Job):
    """Changes only the metadata, so another operating point needs no inference."""

    libraries = ("ai-edge-litert",)

    export_job: Job
    search_job: Job

    def run(self, output_directory: Path, context: JobContext) -> None:
        file = TfliteFile.read(get_model_path(self.export_job, context.get_directory))
        settings = read_decoding_settings(context.get_directory(self.search_job))
        # For readers that take one threshold for all classes.
        threshold = min(1.0, median_low(item.threshold for item in settings.classes.values()))
        content = update_provenance(file, decoding=settings.to_json(), threshold=threshold)
        (output_directory / "model.tflite").write_bytes(content)
