"""Trains a student on a teacher's outputs for mixtures of one fold's training clips."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import soxr

from bench.arrays import Float32Array
from bench.features.frontend import Frontend
from bench.features.logmel import build_log_mel_model
from bench.features.padding import invert_padding
from bench.features.ragged import read_ragged
from bench.features.windows import pad_or_trim_waveform
from bench.litert.interpreter import LiteRtInterpreter
from bench.models.heads import pool_embeddings
from bench.stages.features import CopySpec
from bench.stages.job import JobContext
from bench.stages.training import TrainJob
from bench.training.distillation import Teacher, WaveformTransform
from bench.training.trained_weights import TrainedWeights


@dataclass(frozen=True, eq=False)
class DistillationJob(TrainJob):
    # Trained on the same `training_clips`.
    teacher_job: TrainJob
    # The sample rate of `audio_jobs`, in Hz.
    sample_rate: int
    # How the student's input is altered. Its jobs are at `sample_rate`.
    copy_spec: CopySpec

    def run(self, output_directory: Path, context: JobContext) -> None:
        from bench.training.train import adapt_config_to_encoder, reset_keras_session, train_network

        teacher_weights = TrainedWeights.load(context.get_directory(self.teacher_job))
        waveforms = read_ragged([context.get_directory(job) for job in self.audio_jobs])
        config = adapt_config_to_encoder(
            self.training_config, self.teacher_job.encoder.build_model()
        )
        clips = [waveforms[index] for index in self.training_clips.clip_indices]
        if fractions := self.copy_spec.short_fractions:
            rng = np.random.default_rng(self.seed)
            window_length = self.window_samples * self.sample_rate // self.frontend.sample_rate
            clips += [invert_padding(clip, window_length, fractions, rng) for clip in clips]
        simulator = self.copy_spec.create_simulator(context, self.sample_rate)
        teacher = Teacher(
            self.sample_rate,
            clips,
            lambda seconds: self._create_teacher_embedder(
                teacher_weights, seconds, context.thread_count
            ),
            teacher_weights.kernel,
            teacher_weights.bias,
            lambda seconds: self._create_log_mel_transform(self.frontend, seconds),
            self.frontend,
            simulator.augment_waveform if simulator else None,
        )
        reset_keras_session(self.seed)
        examples = self.load_examples(self.training_clips, context.get_directory)
        held_out = self.load_optional_examples(self.calibration_clips, context.get_directory)
        train_network(
            self.encoder.build_model(),
            examples,
            None,
            config,
            self.seed,
            teacher,
            held_out=held_out,
        ).save(output_directory)

    def _create_log_mel_transform(self, frontend: Frontend, seconds: float) -> WaveformTransform:
        sample_count = frontend.count_samples(seconds)
        interpreter = LiteRtInterpreter(build_log_mel_model(frontend, sample_count))

        def compute_log_mel(waveform: Float32Array) -> Float32Array:
            if frontend.sample_rate != self.sample_rate:
                waveform = soxr.resample(waveform, self.sample_rate, frontend.sample_rate, "MQ")
            return interpreter(pad_or_trim_waveform(waveform, sample_count))

        return compute_log_mel

    def _create_teacher_embedder(
        self, teacher_weights: TrainedWeights, seconds: float | None, thread_count: int
    ) -> WaveformTransform:
        """Create an embedder for inputs of `seconds`, or of the teacher's window if it is None."""
        frontend, encoder = self.teacher_job.frontend, self.teacher_job.encoder
        if seconds is None:
            seconds = frontend.count_samples_for_frames(encoder.frame_count) / frontend.sample_rate
        compute_log_mel = self._create_log_mel_transform(frontend, seconds)
        encoder = replace(
            encoder, frame_count=frontend.count_frames(frontend.count_samples(seconds))
        )
        interpreter = LiteRtInterpreter(
            encoder.compile_tflite(teacher_weights.encoder_weights), thread_count
        )

        def embed_waveform(waveform: Float32Array) -> Float32Array:
            log_mel = compute_log_mel(waveform)
            embedding = interpreter(
                teacher_weights.scaler(log_mel) if teacher_weights.scaler else log_mel
            )
            return np.asarray(pool_embeddings(embedding[None], self.teacher_job.head)[0])

        return embed_waveform
