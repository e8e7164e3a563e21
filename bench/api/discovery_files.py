"""The audio previews and the manifest that `bench discover` writes."""

import csv
import io
import itertools
import os
from collections.abc import Iterable
from pathlib import Path

from bench.api.audio_previews import PREVIEW_SAMPLE_RATE, encode_amplified_mp3
from bench.data.decode import decode_clips
from bench.runner.recording_embedding import RecordingWindow

MANIFEST_FOLD_COUNT = 5


def encode_window_previews(
    windows: list[RecordingWindow], indices: Iterable[int]
) -> dict[int, bytes]:
    """Return an MP3 for each of `indices` into `windows`, which are in time order."""
    mp3_by_index = {}
    for path, group in itertools.groupby(sorted(indices), lambda index: windows[index].path):
        file_indices = list(group)
        spans = [(windows[i].start_seconds, windows[i].end_seconds) for i in file_indices]
        decoded_clips = decode_clips(path, spans, PREVIEW_SAMPLE_RATE)
        for index, (waveform, _) in zip(file_indices, decoded_clips, strict=True):
            mp3_by_index[index] = encode_amplified_mp3(waveform)
    return mp3_by_index


def format_discovery_manifest(
    windows: list[RecordingWindow],
    column: str,
    values_by_index: dict[int, float],
    output_directory: Path,
) -> str:
    """Format the manifest as CSV, with paths relative to `output_directory`.

    It has a row for each index into `windows` in `values_by_index`, with the value in `column`.

    Fewer than `MANIFEST_FOLD_COUNT` recordings cannot be split by group, so a `fold` column is
    added: one fold per recording, or for a single recording, consecutive blocks in time with
    equal numbers of `windows`, which are in time order.
    """
    recording_numbers = {
        path: ordinal
        for ordinal, path in enumerate(dict.fromkeys(window.path for window in windows), 1)
    }
    # Every path starts with a dot, so that a spreadsheet cannot parse it as a formula.
    relative_paths = {
        path: Path(os.path.relpath(path.resolve(), output_directory.resolve())).as_posix()
        for path in recording_numbers
    }
    relative_paths = {
        path: relative_path if relative_path.startswith("../") else f"./{relative_path}"
        for path, relative_path in relative_paths.items()
    }
    buffer = io.StringIO()
    columns = ["path", "label", column, "start", "end", "level_dbfs", "group", "fold"]
    writer = csv.writer(buffer, lineterminator="\n")
    column_count = len(columns) - (len(recording_numbers) >= MANIFEST_FOLD_COUNT)
    writer.writerow(columns[:column_count])
    for index, value in values_by_index.items():
        window = windows[index]
        fold = (
            recording_numbers[window.path]
            if len(recording_numbers) > 1
            else 1 + index * MANIFEST_FOLD_COUNT // len(windows)
        )
        measurements = (
            round(window.start_seconds, 3),
            round(window.end_seconds, 3),
            round(window.level_dbfs, 1),
        )
        relative_path = relative_paths[window.path]
        writer.writerow(
            [relative_path, "", value, *measurements, relative_path, fold][:column_count]
        )
    # Excel needs the byte order mark to detect UTF-8.
    return "\ufeff" + buffer.getvalue()
