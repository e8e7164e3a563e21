"""Plays clips through simulated rooms and phones, for testing and for training."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from bench.arrays import Float32Array
from bench.features.conditions import Channel, ChannelSimulator
from bench.features.ragged import read_ragged, write_ragged
from bench.features.windows import iterate_sliding_windows
from bench.files import compute_json_digest
from bench.stages.decoding import DecodeJob
from bench.stages.job import Job, JobContext

# Stored as a phone records: 16-bit samples.
_FULL_SCALE = 32_767
STREAM_CHUNK_SECONDS = 60


@dataclass(frozen=True)
class AcousticSources:
    """The decoded shards of recorded noise and of impulse responses. Either may be empty."""

    noise_jobs: tuple[Job, ...] = ()
    room_jobs: tuple[Job, ...] = ()

    def create_simulator(
        self, context: JobContext, sample_rate: int, *, is_training: bool
    ) -> ChannelSimulator:
        return ChannelSimulator(
            sample_rate=sample_rate,
            is_training=is_training,
            noises=read_ragged(list(map(context.get_directory, self.noise_jobs))),
            impulse_responses=read_ragged(list(map(context.get_directory, self.room_jobs))),
        )


def iterate_seeded_clips(
    decode_job: DecodeJob, context: JobContext, purpose: object
) -> Iterator[tuple[Float32Array, np.random.Generator]]:
    """Yield each clip with a generator seeded by its content and by `purpose`.

    A clip's random draws therefore depend neither on the other clips nor on the sample rate.
    """
    identities = [(file.digest, span) for file, spans in decode_job.files for span in spans]
    waveforms = read_ragged([context.get_directory(decode_job)])
    for identity, waveform in zip(identities, waveforms, strict=True):
        yield waveform, np.random.default_rng(int(compute_json_digest([identity, purpose]), 16))


@dataclass(frozen=True, eq=False)
class ConditionJob(Job):
    """Writes one shard of clips under one test condition. All models of its rate share it."""

    libraries = ("scipy", "av", "soxr")

    audio_job: DecodeJob
    channel: Channel
    sources: AcousticSources

    @property
    def has_large_output(self) -> bool:
        return True

    def run(self, output_directory: Path, context: JobContext) -> None:
        simulator = self.sources.create_simulator(
            context, self.audio_job.sample_rate, is_training=False
        )

        def convert_clip(waveform: Float32Array, rng: np.random.Generator) -> Float32Array:
            if not len(waveform):
                return waveform
            samples = simulator.apply_channel(waveform, self.channel, rng)
            samples *= _FULL_SCALE
            return np.rint(samples, out=samples)

        clips = iterate_seeded_clips(self.audio_job, context, "test")
        write_ragged(output_directory, (convert_clip(clip, rng) for clip, rng in clips), "int16")


@dataclass(frozen=True)
class StreamCondition:
    """A test condition for recordings, which are too long to convert whole."""

    channel: Channel
    sources: AcousticSources

    def convert_blocks(
        self,
        blocks: Iterable[Float32Array],
        sample_rate: int,
        context: JobContext,
        identity: object,
    ) -> Iterator[Float32Array]:
        """Treat each `STREAM_CHUNK_SECONDS` as a clip. `identity` seeds one room for all chunks."""
        simulator = self.sources.create_simulator(context, sample_rate, is_training=False)
        seed, chunk_length = (
            int(compute_json_digest(identity), 16),
            STREAM_CHUNK_SECONDS * sample_rate,
        )
        position = 0
        for start, chunk in iterate_sliding_windows(blocks, chunk_length, chunk_length):
            samples = simulator.apply_channel(chunk, self.channel, np.random.default_rng(seed))
            # The last chunk overlaps the one before it.
            yield convert_to_float(
                np.rint(samples[position - start :] * _FULL_SCALE).astype(np.int16)
            )
            position = start + len(chunk)


def convert_to_float(waveform: np.ndarray) -> Float32Array:
    """Return a clip from a `ConditionJob` or a `DecodeJob` in [-1, 1]."""
    return waveform if waveform.dtype.kind == "f" else waveform * np.float32(1 / _FULL_SCALE)
