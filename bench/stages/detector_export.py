"""Converts a trained detector to a `.tflite` file."""

from dataclasses import dataclass
from pathlib import Path

from bench.deploy.export_spec import ExportSpec
from bench.stages.detector_features import MixtureSet, WindowEncoder
from bench.stages.encoder import KerasJob
from bench.stages.job import Job, JobContext
from bench.stages.training_fingerprints import FingerprintedClips
from bench.training.detector_head import DetectorHead
from bench.training.trained_weights import TrainedWeights


@dataclass(frozen=True, eq=False)
class DetectorExportJob(KerasJob):
    libraries = (*KerasJob.libraries, "ai-edge-litert")

    # The pooling of a frozen encoder. If None, `train_job` also trained the encoder.
    head: str | None
    train_job: Job
    spec: ExportSpec
    # For int8: the training mixtures from which activation ranges are estimated.
    representative_mixtures: MixtureSet | None
    training_clips: FingerprintedClips

    def run(self, output_directory: Path, context: JobContext) -> None:
        import keras

        from bench.deploy.export import export_network
        from bench.training.detector_network import DetectorNetwork

        keras.backend.clear_session()
        directory = context.get_directory(self.train_job)
        detector_head = DetectorHead.load(directory)
        weights = (
            TrainedWeights(None, [], detector_head.kernel, detector_head.bias, [])
            if self.head
            else TrainedWeights.load(directory)
        )
        network = DetectorNetwork(self.encoder.build_model(), self.head, weights, detector_head)
        log_mels = []
        if self.representative_mixtures:
            encoder = WindowEncoder(self.spec.frontend, self.spec.sample_count)
            mixtures = self.representative_mixtures.iterate_mixtures(context, encoder.input_spec)
            log_mels = list(map(encoder.create_function(context), (item[0] for item in mixtures)))
        (output_directory / "model.tflite").write_bytes(
            export_network(network, self.training_clips.add_to_spec(self.spec, context), log_mels)
        )
