"""Runs a `.tflite` file over recordings, as `bench detect` does."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from bench.arrays import Float32Array
from bench.deploy.recording_scores import score_recording
from bench.deploy.window_scores import WindowScores
from bench.features.ragged import write_ragged
from bench.features.soundscapes import compute_frame_powers
from bench.litert.tensor_spec import TensorSpec
from bench.stages.conditions import StreamCondition
from bench.stages.inference import load_classifier, write_model_description
from bench.stages.job import HashedFile, Job, JobContext
from bench.stages.recordings import AUDIO_LIBRARIES, AudioSegment

POWER_FRAME_SECONDS = 0.25


@dataclass(frozen=True, eq=False)
class RecordingInferenceJob(Job):
    """Writes `WindowScores`, and each segment's mean square in frames as ragged arrays."""

    libraries = ("ai-edge-litert", *AUDIO_LIBRARIES)

    model: Job | HashedFile
    labels: tuple[str, ...]
    sample_rate: int
    segments: tuple[AudioSegment, ...]
    hop_seconds: float
    condition: StreamCondition | None = None

    def run(self, output_directory: Path, context: JobContext) -> None:
        classifier = load_classifier(self.model, self.labels, self.sample_rate, context)
        spec = TensorSpec(self.sample_rate, classifier.sample_count)
        recordings, powers_by_segment = [], []
        for segment in self.segments:
            powers: list[Float32Array] = []
            blocks = segment.iterate_blocks(context, self.sample_rate)
            if self.condition:
                # A mixed recording's job depends on the sample rate, but its layout does not.
                digest = segment.source.digest if isinstance(segment.source, HashedFile) else ""
                identity = digest, segment.start_seconds, segment.end_seconds
                blocks = self.condition.convert_blocks(blocks, self.sample_rate, context, identity)
            blocks = self._record_powers(blocks, powers)
            recordings.append(score_recording(classifier, blocks, spec, self.hop_seconds))
            powers_by_segment.append(np.concatenate(powers))
        WindowScores.from_clips((item.window_starts, item.scores) for item in recordings).save(
            output_directory
        )
        write_ragged(output_directory, powers_by_segment, "float32")
        write_model_description(classifier, output_directory)

    def _record_powers(
        self, blocks: Iterable[Float32Array], powers: list[Float32Array]
    ) -> Iterator[Float32Array]:
        """Yield `blocks`, and append the powers of their frames to `powers`."""
        frame_length = round(POWER_FRAME_SECONDS * self.sample_rate)
        remainder = np.empty(0, np.float32)
        for block in blocks:
            samples = np.concatenate([remainder, block])
            frames, remainder = np.split(samples, [len(samples) // frame_length * frame_length])
            powers.append(compute_frame_powers(frames, frame_length))
            yield block
        powers.append(compute_frame_powers(remainder, frame_length))
