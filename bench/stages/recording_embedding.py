"""Embeds each window that reaches a minimum level, in recordings of any duration."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bench.arrays import Float32Array
from bench.data.audio_io import (
    UnreadableAudioError,
    compute_level_dbfs,
    format_damage,
    open_audio,
    resample_blocks,
)
from bench.features.frontend import Frontend
from bench.features.logmel import build_log_mel_model
from bench.features.ragged import write_ragged
from bench.features.windows import iterate_sliding_windows, pad_or_trim_waveform
from bench.litert.interpreter import LiteRtInterpreter
from bench.models.heads import compute_clip_embedding
from bench.stages.job import HashedFile, Job, JobContext


@dataclass(frozen=True, eq=False)
class EmbedRecordingJob(Job):
    """Also writes windows.json: each file's error or damage, and its windows' times and levels.

    Times are in seconds and levels in dBFS. Windows below `min_level_dbfs` get no embedding.
    """

    libraries = ("soundfile", "av", "soxr", "ai-edge-litert")

    files: tuple[HashedFile, ...]
    encoder_job: Job
    frontend: Frontend
    window_samples: int
    head: str | None
    min_level_dbfs: float

    def run(self, output_directory: Path, context: JobContext) -> None:
        compute_log_mel = LiteRtInterpreter(
            build_log_mel_model(self.frontend, self.window_samples), context.thread_count
        )
        embed_log_mel = LiteRtInterpreter(
            (context.get_directory(self.encoder_job) / "encoder.tflite").read_bytes(),
            context.thread_count,
        )
        sample_rate, file_records = self.frontend.sample_rate, list[dict[str, Any]]()

        def embed_file(
            file: HashedFile, window_records: list[tuple[float, float, float]]
        ) -> Iterator[Float32Array]:
            with open_audio(file.path, log_damage=False) as stream:
                blocks = resample_blocks(stream.blocks, stream.sample_rate, sample_rate)
                for offset, window in iterate_sliding_windows(
                    blocks, self.window_samples, self.window_samples
                ):
                    window_records.append(
                        (
                            offset / sample_rate,
                            (offset + len(window)) / sample_rate,
                            compute_level_dbfs(window),
                        )
                    )
                    if window_records[-1][2] >= self.min_level_dbfs:
                        embedding = embed_log_mel(
                            compute_log_mel(pad_or_trim_waveform(window, self.window_samples))
                        )
                        yield compute_clip_embedding(embedding[None], self.head)[None]
                file_records[-1]["damage"] = format_damage(stream.damage)

        def embed_all_files() -> Iterator[Float32Array]:
            for file in self.files:
                file_records.append({"error": None, "damage": "", "windows": []})
                try:
                    yield from embed_file(file, file_records[-1]["windows"])
                except UnreadableAudioError as error:
                    file_records[-1]["error"] = str(error)

        write_ragged(output_directory, embed_all_files(), "float16")
        (output_directory / "windows.json").write_text(json.dumps(file_records))
