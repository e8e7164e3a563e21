"""Computes the log-mel, or a frozen encoder's embedding, of each window of each waveform."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import ClassVar

import numpy as np
import xxhash

from bench.arrays import Float32Array
from bench.features.conditions import ChannelSimulator
from bench.features.frontend import Frontend
from bench.features.logmel import build_log_mel_model
from bench.features.padding import invert_padding
from bench.features.ragged import read_ragged, write_ragged
from bench.features.thesis_augmentation import augment_waveform
from bench.features.windows import extract_windows, pad_or_trim_waveform
from bench.litert.interpreter import LiteRtInterpreter
from bench.stages.conditions import AcousticSources, iterate_seeded_clips
from bench.stages.decoding import DecodeJob
from bench.stages.job import Job, JobContext

# The start of each window within its clip, in seconds.
WINDOW_STARTS_FILE = "start_seconds.npy"


@dataclass(frozen=True)
class ThesisAugmentation:
    noise_level: float
    seed: int


@dataclass(frozen=True, eq=False)
class AugmentationJob(Job):
    """Writes one augmented copy of each clip, which is independent of the other clips."""

    libraries = ("librosa",)

    audio_job: Job
    window_samples: int
    augmentation: ThesisAugmentation

    @property
    def has_large_output(self) -> bool:
        return True

    def run(self, output_directory: Path, context: JobContext) -> None:
        def iterate_augmented_waveforms() -> Iterator[Float32Array]:
            for waveform in read_ragged([context.get_directory(self.audio_job)]):
                rng = np.random.default_rng(
                    [self.augmentation.seed, xxhash.xxh3_64_intdigest(waveform.tobytes())]
                )
                yield augment_waveform(
                    pad_or_trim_waveform(waveform, max(len(waveform), self.window_samples)),
                    self.augmentation.noise_level,
                    rng,
                )

        write_ragged(output_directory, iterate_augmented_waveforms(), "float32")


@dataclass(frozen=True, eq=False)
class FeatureExtractionJob(Job):
    libraries: ClassVar[tuple[str, ...]] = ("ai-edge-litert", "librosa")

    audio_job: Job
    frontend: Frontend
    window_samples: int
    keep_silent: bool
    # A `CompileEncoderJob`. If set, the features are that encoder's embeddings of the log-mels.
    encoder_job: Job | None = None

    @property
    def has_large_output(self) -> bool:
        return self.encoder_job is None

    def run(self, output_directory: Path, context: JobContext) -> None:
        models = [build_log_mel_model(self.frontend, self.window_samples)]
        if self.encoder_job is not None:
            models.append((context.get_directory(self.encoder_job) / "encoder.tflite").read_bytes())
        interpreters = [LiteRtInterpreter(model, context.thread_count) for model in models]

        def compute_features(tensor: Float32Array) -> Float32Array:
            for interpreter in interpreters:
                tensor = interpreter(tensor)
            return tensor

        start_seconds: list[float] = []

        def compute_clip_features(waveform: Float32Array) -> Float32Array:
            windows = extract_windows(waveform, self.window_samples, self.keep_silent)
            start_seconds.extend(start / self.frontend.sample_rate for start in windows)
            return np.stack(list(map(compute_features, windows.values())))

        waveforms = self.iterate_waveforms(context)
        write_ragged(output_directory, map(compute_clip_features, waveforms), "float16")
        np.save(output_directory / WINDOW_STARTS_FILE, start_seconds)

    def iterate_waveforms(self, context: JobContext) -> Iterator[Float32Array]:
        yield from read_ragged([context.get_directory(self.audio_job)])


@dataclass(frozen=True)
class CopySpec:
    """How training copies differ from their clips."""

    # None unless the copies are played through random rooms and phones.
    acoustic_sources: AcousticSources | None = None
    # If not empty, copies get the opposite zero padding. See `invert_padding`.
    short_fractions: tuple[float, ...] = ()

    def create_simulator(self, context: JobContext, sample_rate: int) -> ChannelSimulator | None:
        sources = self.acoustic_sources
        return sources.create_simulator(context, sample_rate, is_training=True) if sources else None


@dataclass(frozen=True, eq=False)
class CopyFeatureJob(FeatureExtractionJob):
    """Computes the features of one altered copy of each clip, without storing its audio."""

    libraries = (*FeatureExtractionJob.libraries, "scipy")

    audio_job: DecodeJob
    copy_spec: CopySpec = field(kw_only=True)
    copy_index: int = field(kw_only=True)

    def iterate_waveforms(self, context: JobContext) -> Iterator[Float32Array]:
        simulator = self.copy_spec.create_simulator(context, self.frontend.sample_rate)
        fractions, purpose = self.copy_spec.short_fractions, ["training", self.copy_index]
        for waveform, rng in iterate_seeded_clips(self.audio_job, context, purpose):
            # An unreadable clip is empty, and is never trained on.
            if len(waveform) and fractions and self.copy_index % 3 != 2:
                waveform = invert_padding(waveform, self.window_samples, fractions, rng)
            yield (
                simulator.augment_waveform(waveform, rng)
                if simulator and len(waveform)
                else waveform
            )
