"""MP3 previews for HTML pages, such as each row's most confident misclassifications."""

import io
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from bench.arrays import Float32Array
from bench.data.dataset import Clip
from bench.data.decode import decode_clips
from bench.data.load import load_dataset
from bench.errors import BadInputError
from bench.reporting.row_details import compute_audio_key, select_most_confident_errors
from bench.results.results import Results
from bench.suite.settings import DatasetSetting

PREVIEW_SAMPLE_RATE = 16_000
MAX_PREVIEW_SECONDS = 15
AMPLIFIED_PEAK, MAX_PREVIEW_GAIN = 0.7, 100


def encode_misclassified_clips(
    results: Results, settings: Sequence[DatasetSetting], base_directory: Path
) -> dict[str, bytes]:
    mp3_by_key = {}
    for setting in settings:
        clip_names_by_key = {
            compute_audio_key(row.data, clip_name): clip_name
            for row in results.rows
            if row.dataset == setting.label and row.id in results.predictions
            if row.task_spec.target_type == "class"
            for clip_name in select_most_confident_errors(results.predictions[row.id])["clip"]
        }
        clips_by_name = (
            {clip.name: clip for clip in load_dataset(setting, base_directory).clips}
            if clip_names_by_key
            else {}
        )
        for key, clip_name in clip_names_by_key.items():
            if clip_name not in clips_by_name:
                raise BadInputError(
                    f"{setting.label}: the dataset no longer contains the clip {clip_name}"
                )
            mp3_by_key[key] = _encode_clip(clips_by_name[clip_name])
    return mp3_by_key


def _encode_clip(clip: Clip) -> bytes:
    waveform, statistics = next(
        decode_clips(clip.path, [(clip.start, clip.end)], PREVIEW_SAMPLE_RATE)
    )
    if statistics.error:
        raise BadInputError(f"{clip.path}: {statistics.error}")
    return encode_mp3(waveform)


def encode_mp3(waveform: Float32Array) -> bytes:
    import soundfile

    buffer = io.BytesIO()
    soundfile.write(
        buffer,
        np.clip(waveform[: MAX_PREVIEW_SECONDS * PREVIEW_SAMPLE_RATE], -1, 1),
        PREVIEW_SAMPLE_RATE,
        format="MP3",
    )
    return buffer.getvalue()


def encode_amplified_mp3(waveform: Float32Array) -> bytes:
    """Normalise the peak first: night recordings are quiet, and a page cannot amplify them."""
    peak = float(np.abs(waveform).max(initial=AMPLIFIED_PEAK / MAX_PREVIEW_GAIN))
    return encode_mp3(waveform * (AMPLIFIED_PEAK / peak))
