"""Scans, mixes and streams long recordings. No job holds a whole recording in memory."""

import json
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np

from bench.arrays import Float32Array
from bench.data.audio_io import UnreadableAudioError, format_damage, open_audio, resample_blocks
from bench.data.recording_audit import RecordingStatistics
from bench.features.conditions import NOISE_SLOPES, generate_coloured_noise
from bench.features.ragged import read_ragged
from bench.features.soundscapes import Soundscape, measure_clip_extent, render_soundscape
from bench.stages.decoding import DecodeJob
from bench.stages.job import HashedFile, Job, JobContext

AUDIO_LIBRARIES = ("soundfile", "av", "soxr")
MIXED_RECORDING_FILE = "recording.wav"


@dataclass(frozen=True, eq=False)
class RecordingScanJob(Job):
    """Decodes each file, because a header's duration may be wrong."""

    libraries = AUDIO_LIBRARIES

    files: tuple[HashedFile, ...]

    def run(self, output_directory: Path, context: JobContext) -> None:
        statistics = [asdict(_scan_recording(file.path)) for file in self.files]
        (output_directory / "statistics.json").write_text(json.dumps(statistics))


def _scan_recording(path: Path) -> RecordingStatistics:
    frame_count, peak = 0, 0.0
    try:
        with open_audio(path) as stream:
            for block in stream.blocks:
                frame_count += len(block)
                peak = max(peak, float(np.abs(block).max(initial=0)))
    except UnreadableAudioError as error:
        return RecordingStatistics(error=str(error))
    return RecordingStatistics(
        damage=format_damage(stream.damage),
        format=stream.format,
        duration_seconds=frame_count / stream.sample_rate,
        peak=peak,
    )


@dataclass(frozen=True, eq=False)
class ClipExtentJob(Job):
    """Finds the active part of each clip of a shard."""

    audio_job: DecodeJob

    def run(self, output_directory: Path, context: JobContext) -> None:
        extents = [
            asdict(measure_clip_extent(waveform, self.audio_job.sample_rate))
            for waveform in read_ragged([context.get_directory(self.audio_job)])
        ]
        (output_directory / "extents.json").write_text(json.dumps(extents))


@dataclass(frozen=True, eq=False)
class MixRecordingJob(Job):
    """Renders a soundscape as a phone would store it, in a 16-bit WAV file."""

    libraries = ("soundfile",)

    soundscape: Soundscape
    audio_jobs: tuple[Job, ...]
    distractor_jobs: tuple[Job, ...]
    sample_rate: int

    @property
    def has_large_output(self) -> bool:
        return True

    def run(self, output_directory: Path, context: JobContext) -> None:
        import soundfile

        blocks = render_soundscape(
            self.soundscape,
            read_ragged(list(map(context.get_directory, self.audio_jobs))),
            read_ragged(list(map(context.get_directory, self.distractor_jobs))),
            generate_coloured_noise(NOISE_SLOPES["pink"], self.sample_rate, False),
            self.sample_rate,
        )
        path = output_directory / MIXED_RECORDING_FILE
        with soundfile.SoundFile(path, "w", self.sample_rate, 1, "PCM_16") as file:
            for block in blocks:
                file.write(block)


@dataclass(frozen=True)
class AudioSegment:
    # An audio file, or the `MixRecordingJob` that writes one.
    source: HashedFile | Job
    start_seconds: float
    end_seconds: float

    def iterate_blocks(self, context: JobContext, sample_rate: int) -> Iterator[Float32Array]:
        """Yield the segment in mono at `sample_rate` Hz."""
        source = self.source
        path = (
            source.path
            if isinstance(source, HashedFile)
            else context.get_directory(source) / MIXED_RECORDING_FILE
        )
        with open_audio(path) as stream:
            first, stop = (
                round(stream.sample_rate * t) for t in (self.start_seconds, self.end_seconds)
            )
            blocks = _slice_blocks(stream.blocks, first, stop)
            yield from resample_blocks(blocks, stream.sample_rate, sample_rate)


def _slice_blocks(blocks: Iterable[Float32Array], first: int, stop: int) -> Iterator[Float32Array]:
    position = 0
    for block in blocks:
        if position + len(block) > first:
            yield block[max(0, first - position) : stop - position]
        position += len(block)
        if position >= stop:
            return
