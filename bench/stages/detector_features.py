"""Computes the features of a part's training mixtures, and the embeddings of its recordings.

A job that makes training examples writes one array of features for each, and `TARGETS_FILE`.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import soxr

from bench.arrays import Float32Array
from bench.deploy.recording_scores import score_recording
from bench.features.frontend import Frontend
from bench.features.logmel import build_log_mel_model
from bench.features.ragged import read_ragged, write_ragged
from bench.features.training_mixtures import LabelledSound, MixtureSampler
from bench.features.windows import pad_or_trim_waveform
from bench.litert.interpreter import LiteRtInterpreter
from bench.litert.tensor_spec import TensorSpec
from bench.models.heads import pool_embeddings
from bench.stages.conditions import AcousticSources
from bench.stages.features import WINDOW_STARTS_FILE
from bench.stages.job import Job, JobContext
from bench.stages.recordings import AUDIO_LIBRARIES, AudioSegment

TARGETS_FILE = "targets.npy"
# The fraction of the mixtures that get the acoustic augmentation.
AUGMENTED_FRACTION = 1 / 3


@dataclass(frozen=True)
class WindowEncoder:
    """Maps a waveform to its log-mel, or to its pooled embedding if `encoder_job` is set."""

    frontend: Frontend
    window_samples: int
    # A `CompileEncoderJob`.
    encoder_job: Job | None = None
    head: str | None = None

    @property
    def input_spec(self) -> TensorSpec:
        return TensorSpec(self.frontend.sample_rate, self.window_samples)

    def create_function(self, context: JobContext) -> Callable[[Float32Array], Float32Array]:
        log_mel_model = build_log_mel_model(self.frontend, self.window_samples)
        compute_log_mel = LiteRtInterpreter(log_mel_model, context.thread_count)
        if self.encoder_job is None:
            return compute_log_mel
        content = (context.get_directory(self.encoder_job) / "encoder.tflite").read_bytes()
        encode = LiteRtInterpreter(content, context.thread_count)
        return lambda window: pool_embeddings(encode(compute_log_mel(window))[None], self.head)[0]


@dataclass(frozen=True)
class SoundSpec:
    # The index in the concatenated shards.
    index: int
    # As in `LabelledSound`.
    events: tuple[tuple[float, float, int], ...] = ()


@dataclass(frozen=True)
class SoundSource:
    """The audio of one part, from which training mixtures are drawn."""

    sample_rate: int
    class_count: int
    audio_jobs: tuple[Job, ...]
    sounds: tuple[SoundSpec, ...]
    backgrounds: tuple[SoundSpec, ...]
    background_probability: float
    distractor_jobs: tuple[Job, ...]
    distractor_indices: tuple[int, ...]

    def create_sampler(self, context: JobContext, seconds: float) -> MixtureSampler:
        waveforms = read_ragged(list(map(context.get_directory, self.audio_jobs)))
        distractors = read_ragged(list(map(context.get_directory, self.distractor_jobs)))
        sounds, backgrounds = (
            [LabelledSound(waveforms[s.index], s.events) for s in specs if len(waveforms[s.index])]
            for specs in (self.sounds, self.backgrounds)
        )
        return MixtureSampler(
            sample_rate=self.sample_rate,
            sample_count=round(seconds * self.sample_rate),
            class_count=self.class_count,
            sounds=sounds,
            backgrounds=backgrounds,
            distractors=[distractors[index] for index in self.distractor_indices],
            background_probability=self.background_probability,
        )


@dataclass(frozen=True)
class MixtureSet:
    """A reproducible sequence of mixtures. A teacher and its student therefore get the same."""

    source: SoundSource
    seconds: float
    count: int
    seed: tuple[int, ...]
    # None disables the acoustic augmentation.
    acoustic_sources: AcousticSources | None

    def iterate_mixtures(
        self, context: JobContext, input_spec: TensorSpec
    ) -> Iterator[tuple[Float32Array, Float32Array]]:
        """Yield each waveform, converted to `input_spec`, and its targets."""
        sample_rate, rng = self.source.sample_rate, np.random.default_rng(self.seed)
        sampler = self.source.create_sampler(context, self.seconds)
        simulator = self.acoustic_sources and self.acoustic_sources.create_simulator(
            context, sample_rate, is_training=True
        )
        for _ in range(self.count):
            waveform, targets = sampler.sample_mixture(rng)
            if simulator and rng.uniform() < AUGMENTED_FRACTION:
                waveform = simulator.augment_waveform(waveform, rng)
            if sample_rate != input_spec.sample_rate:
                waveform = soxr.resample(waveform, sample_rate, input_spec.sample_rate, "MQ")
            yield pad_or_trim_waveform(waveform, input_spec.sample_count), targets


@dataclass(frozen=True, eq=False)
class MixtureFeatureJob(Job):
    libraries = ("ai-edge-litert", "librosa", "scipy", "soxr")

    mixtures: MixtureSet
    encoder: WindowEncoder

    @property
    def has_large_output(self) -> bool:
        return self.encoder.encoder_job is None

    def run(self, output_directory: Path, context: JobContext) -> None:
        encode_window, all_targets = self.encoder.create_function(context), []

        def iterate_features() -> Iterator[Float32Array]:
            for window, targets in self.mixtures.iterate_mixtures(context, self.encoder.input_spec):
                all_targets.append(targets)
                yield encode_window(window)[None]

        write_ragged(output_directory, iterate_features(), "float16")
        np.save(output_directory / TARGETS_FILE, all_targets)


@dataclass(frozen=True, eq=False)
class RecordingFeatureJob(Job):
    """Embeds every window of `segments`, once for all folds, like a `FeatureExtractionJob`."""

    libraries = ("ai-edge-litert", "librosa", *AUDIO_LIBRARIES)

    segments: tuple[AudioSegment, ...]
    encoder: WindowEncoder
    hop_seconds: float

    def run(self, output_directory: Path, context: JobContext) -> None:
        encode_window, spec = self.encoder.create_function(context), self.encoder.input_spec
        window_starts = []

        def embed_segment(segment: AudioSegment) -> Float32Array:
            embeddings = score_recording(
                lambda window: encode_window(window).astype(np.float16),
                segment.iterate_blocks(context, spec.sample_rate),
                spec,
                self.hop_seconds,
            )
            window_starts.append(embeddings.window_starts)
            return embeddings.scores

        write_ragged(output_directory, map(embed_segment, self.segments), "float16")
        np.save(output_directory / WINDOW_STARTS_FILE, np.concatenate(window_starts))
