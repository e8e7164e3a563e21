"""Converts trained weights to a deployable `.tflite` file."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from bench.arrays import Float32Array
from bench.deploy.export_spec import ExportSpec
from bench.features.logmel import build_log_mel_model
from bench.features.ragged import read_ragged
from bench.features.windows import extract_windows
from bench.litert.interpreter import LiteRtInterpreter
from bench.stages.encoder import KerasJob
from bench.stages.job import Job, JobContext
from bench.stages.training_fingerprints import FingerprintedClips
from bench.training.trained_weights import TrainedWeights


@dataclass(frozen=True, eq=False)
class ExportJob(KerasJob):
    libraries = (*KerasJob.libraries, "ai-edge-litert")

    head: str | None
    train_job: Job
    spec: ExportSpec
    target_type: str
    # For int8: the audio shards, and the indices in them of the training clips from which
    # activation ranges are estimated.
    audio_jobs: tuple[Job, ...] = ()
    representative_clips: NDArray[np.int_] | None = None
    # None if no single party has the training clips, as in federated learning.
    training_clips: FingerprintedClips | None = None

    def run(self, output_directory: Path, context: JobContext) -> None:
        import keras

        from bench.deploy.export import export_network
        from bench.training.network import TrainedNetwork

        keras.backend.clear_session()
        network = TrainedNetwork(
            self.encoder.build_model(),
            self.head,
            TrainedWeights.load(context.get_directory(self.train_job)),
            self.target_type,
        )
        spec = (
            self.training_clips.add_to_spec(self.spec, context)
            if self.training_clips
            else self.spec
        )
        content = export_network(network, spec, self._compute_representative_log_mels(context))
        (output_directory / "model.tflite").write_bytes(content)

    def _compute_representative_log_mels(self, context: JobContext) -> list[Float32Array]:
        if self.representative_clips is None:
            return []
        waveforms = read_ragged([context.get_directory(job) for job in self.audio_jobs])
        compute_log_mel = LiteRtInterpreter(
            build_log_mel_model(self.spec.frontend, self.spec.sample_count)
        )
        windows_by_clip = [
            list(extract_windows(waveforms[index], self.spec.sample_count).values())
            for index in self.representative_clips
        ]
        return [
            compute_log_mel(windows[index % len(windows)])
            for index, windows in enumerate(windows_by_clip)
        ]
