"""Decodes audio files to mono waveforms at one sample rate."""

import json
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import Path

from bench.arrays import Float32Array
from bench.data.decode import TimeSpan, decode_clips
from bench.features.ragged import write_ragged
from bench.stages.job import HashedFile, Job, JobContext


@dataclass(frozen=True, eq=False)
class DecodeJob(Job):
    libraries = ("soundfile", "av", "soxr")

    files: tuple[tuple[HashedFile, tuple[TimeSpan, ...]], ...]
    sample_rate: int

    @property
    def has_large_output(self) -> bool:
        return True

    def run(self, output_directory: Path, context: JobContext) -> None:
        clip_statistics = []

        def iterate_waveforms() -> Iterator[Float32Array]:
            for file, spans in self.files:
                for waveform, statistics in decode_clips(file.path, spans, self.sample_rate):
                    clip_statistics.append(asdict(statistics))
                    yield waveform
                    del waveform

        write_ragged(output_directory, iterate_waveforms(), "float32")
        (output_directory / "statistics.json").write_text(json.dumps(clip_statistics))
