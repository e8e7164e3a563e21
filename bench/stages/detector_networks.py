"""Trains a whole network on the log-mels of mixtures, with a sigmoid for each class."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from bench.arrays import Float32Array
from bench.stages.detector_heads import load_examples
from bench.stages.encoder import KerasJob
from bench.stages.job import Job, JobContext
from bench.training.batches import Examples
from bench.training.config import TrainingConfig
from bench.training.detector_head import DetectorHead, fit_detector_head
from bench.training.distillation import MAX_COMPONENTS, fit_pca_projection

# The number of mixtures that the gates are fitted on.
GATE_EXAMPLE_COUNT = 3000


@dataclass(frozen=True)
class _ExamplesWithFeatures(Examples):
    """Only the first `label_count` targets are classes. The others are a teacher's features."""

    label_count: int = 0

    def compute_class_weights(self, balanced: bool) -> Float32Array:
        """The mixtures are balanced already."""
        return np.ones(self.label_count, np.float32)


@dataclass(frozen=True, eq=False)
class DetectorNetworkJob(KerasJob):
    """Writes `TrainedWeights`, and the `DetectorHead` that gates the network's dense layer."""

    libraries = (*KerasJob.libraries, "scikit-learn", "scipy")
    is_training = True

    example_jobs: tuple[Job, ...]
    training_config: TrainingConfig
    seed: int
    device: str
    # For distillation: a frozen teacher's embeddings of the same mixtures, and its head.
    teacher_example_jobs: tuple[Job, ...] = ()
    teacher_head_job: Job | None = None

    def run(self, output_directory: Path, context: JobContext) -> None:
        import tensorflow as tf

        from bench.training.loop import map_clip_windows
        from bench.training.train import reset_keras_session, train_network

        log_mels, labels = load_examples(self.example_jobs, context)
        targets, label_count = self._add_teacher_targets(labels, context), labels.shape[1]
        examples = _ExamplesWithFeatures(
            log_mels, targets, targets.shape[1], label_count=label_count
        )
        reset_keras_session(self.seed)
        encoder = self.encoder.build_model()
        weights = train_network(encoder, examples, None, self.training_config, self.seed)
        kernel, bias = weights.kernel[:, :label_count], weights.bias[:label_count]
        replace(weights, kernel=kernel, bias=bias).save(output_directory)
        indices = np.random.default_rng(self.seed).permutation(len(labels))[:GATE_EXAMPLE_COUNT]
        embeddings = map_clip_windows(
            tf.function(encoder, autograph=False), [log_mels[i] for i in indices], weights.scaler
        )
        head = fit_detector_head(
            np.concatenate(embeddings), labels[indices], self.seed, (kernel, bias)
        )
        head.save(output_directory)

    def _add_teacher_targets(self, labels: Float32Array, context: JobContext) -> Float32Array:
        if self.teacher_head_job is None:
            return labels
        embeddings = np.concatenate(load_examples(self.teacher_example_jobs, context)[0], dtype="f")
        scores = DetectorHead.load(context.get_directory(self.teacher_head_job)).compute_scores(
            embeddings
        )
        project = fit_pca_projection(embeddings[::4], min(MAX_COMPONENTS, embeddings.shape[1]))
        soft_labels = labels + self.training_config.teacher_label_weight * (scores - labels)
        return np.hstack([soft_labels, project(embeddings)])
