"""Decodes audio files as streams of float32 blocks `[frames, channels]`, with full scale at 1.

The format is identified by the content. The extension only selects the files of a directory.
"""

import logging
import os
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from datetime import datetime
from pathlib import Path
from typing import BinaryIO

import numpy as np

from bench.arrays import Float32Array
from bench.data.audio_stream import BLOCK_FRAMES, SAMPLE_RATE_RANGE, append_damage, describe_format
from bench.data.audio_stream import AudioStream as AudioStream
from bench.data.audio_stream import Damage as Damage
from bench.data.audio_stream import UnreadableAudioError as UnreadableAudioError
from bench.data.audio_stream import format_damage as format_damage
from bench.data.containers import Section, find_sections
from bench.data.mono import Downmixer, MonoResampler

logger = logging.getLogger("bench")

AUDIO_EXTENSIONS = {
    *(".wav", ".wave", ".bwf", ".w64", ".rf64", ".aif", ".aiff", ".aifc", ".au", ".caf"),
    *(".flac", ".wv", ".ogg", ".oga", ".opus", ".spx", ".mp2", ".mp3", ".aac", ".ac3", ".wma"),
    *(".m4a", ".m4b", ".mka", ".weba", ".amr", ".awb", ".3ga", ".3gp", ".3gpp", ".3g2"),
    *(".mp4", ".m4v", ".mov", ".webm", ".mkv", ".avi", ".wmv", ".flv", ".mpg", ".mts", ".m2ts"),
}
# Half a 16-bit quantisation step. Codec and resampler residue in padding is below this amplitude.
SILENCE_THRESHOLD = 2.0**-16
MIN_LEVEL_DBFS = -120.0
# A float recorder can exceed full scale, but a peak above +24 dBFS indicates unscaled integers.
MAX_PLAUSIBLE_PEAK = 16
MAX_SAMPLE_MAGNITUDE = 2.0**31
# The maximum number of samples, over all channels, in a file that libsndfile reads.
MAX_SHORT_FILE_SAMPLES = 1 << 22


def is_audio_filename(filename: str) -> bool:
    extension = os.path.splitext(filename)[1].lower()
    return not filename.startswith(".") and extension in AUDIO_EXTENSIONS


@contextmanager
def open_audio(path: Path, *, log_damage: bool = True) -> Iterator[AudioStream]:
    """Open `path` for streaming decoding.

    Raises `UnreadableAudioError` if the file has no decodable sample. Iteration over `blocks` does
    not raise: it skips or silences what is damaged, and appends an entry to `damage`. If
    `log_damage`, the entries are logged as one warning when the stream is closed.
    """
    with ExitStack() as stack:
        try:
            file = stack.enter_context(path.open("rb"))
            sections = find_sections(file) if file.seekable() else []
            stream = _read_short_file(file, sections[0]) if len(sections) == 1 else None
        except OSError as error:
            raise UnreadableAudioError(str(error.strerror).lower()) from error
        if stream is None:
            from bench.data.ffmpeg_decoder import open_with_ffmpeg

            stream = stack.enter_context(open_with_ffmpeg(file, sections or [None]))
        yield replace(stream, blocks=_validate_blocks(stream))
    if log_damage and stream.damage:
        logger.warning("%s: %s", path, format_damage(stream.damage))


def _read_short_file(file: BinaryIO, section: Section) -> AudioStream | None:
    """Decode a short, intact WAV or Ogg Vorbis clip with libsndfile. Return None for other files.

    FFmpeg takes several times longer on a short WAV, and drops the end of a one-page Vorbis stream.
    """
    is_wav = section.signature == b"RIFF" and section.data_range
    if not (section.is_intact and (is_wav or section.signature == b"OggS")):
        return None
    import soundfile

    # The duplicate descriptor shares the file offset, which the buffered `file` does not expect.
    original_offset = os.lseek(file.fileno(), 0, os.SEEK_CUR)
    os.lseek(file.fileno(), 0, os.SEEK_SET)
    try:
        # libsndfile closes the descriptor on failure, so it receives a duplicate.
        with soundfile.SoundFile(os.dup(file.fileno())) as sound_file:
            frame_count, channel_count = sound_file.frames, sound_file.channels
            sample_rate, encoding = sound_file.samplerate, sound_file.subtype
            if (
                not 0 < frame_count * channel_count <= MAX_SHORT_FILE_SAMPLES
                or encoding.startswith(("MPEG", "OPUS"))
                or sample_rate not in SAMPLE_RATE_RANGE
            ):
                return None
            samples = sound_file.read(frame_count, "float32", always_2d=True)
    except soundfile.LibsndfileError:
        return None
    finally:
        os.lseek(file.fileno(), original_offset, os.SEEK_SET)
    if len(samples) != frame_count:
        return None
    return AudioStream(
        sample_rate,
        describe_format("WAV" if is_wav else "OGG", encoding, sample_rate, channel_count),
        (samples[start : start + BLOCK_FRAMES] for start in range(0, frame_count, BLOCK_FRAMES)),
    )


def _validate_blocks(stream: AudioStream) -> Iterator[Float32Array]:
    start_frame = 0

    def report_samples(is_affected: np.ndarray, cause: str) -> None:
        frame_indices = start_frame + np.flatnonzero(is_affected.any(axis=1))
        if len(frame_indices):
            first, last = int(frame_indices[0]), int(frame_indices[-1])
            append_damage(
                stream.damage,
                Damage(first / stream.sample_rate, (last + 1) / stream.sample_rate, cause),
            )

    for block in stream.blocks:
        # Comparisons with NaN are false.
        if not (block.max() <= MAX_PLAUSIBLE_PEAK and block.min() >= -MAX_PLAUSIBLE_PEAK):
            is_valid = np.abs(block) <= MAX_SAMPLE_MAGNITUDE
            report_samples(~is_valid, "NaN or infinite samples were replaced by silence")
            block = np.where(is_valid, block, np.float32(0))
            report_samples(
                np.abs(block) > MAX_PLAUSIBLE_PEAK,
                f"float samples exceed {MAX_PLAUSIBLE_PEAK} times full scale. "
                "If they are 16-bit integer values, divide them by 32768",
            )
        start_frame += len(block)
        yield block


def read_creation_time(path: Path) -> datetime | None:
    """Return the creation time in the file's tags, or None if they have no date with a time.

    It is in UTC for MP4 and Matroska, and naive for Broadcast WAV. Some recorders store the time at
    which the recording stopped.
    """
    from bench.data.ffmpeg_decoder import open_container

    tags: dict[str, str] = {}
    with suppress(OSError, UnreadableAudioError):
        if path.is_file():
            with path.open("rb") as file, open_container(file, find_sections(file)[0]) as container:
                stream_tags = [stream.metadata for stream in container.streams.audio[:1]]
                for metadata in (*stream_tags, container.metadata):
                    tags |= {key.lower(): value for key, value in metadata.items()}
    date, time = tags.get("date", ""), tags.get("creation_time", "")
    # Broadcast WAV has separate date and time fields, and allows any separator in them.
    broadcast_time = "T".join("".join(filter(str.isdigit, text)) for text in (date, time))
    for text in (time, broadcast_time, date):
        with suppress(ValueError):
            # An unset clock gives the epoch of MP4 or Unix.
            if len(text) > len("YYYY-MM-DD") and datetime.fromisoformat(text).year > 1970:
                return datetime.fromisoformat(text)
    return None


def compute_level_dbfs(waveform: Float32Array) -> float:
    """Return the RMS level in dBFS, at least `MIN_LEVEL_DBFS`. A constant of 1.0 is 0 dBFS."""
    power = float(np.einsum("i,i", waveform, waveform)) / max(len(waveform), 1)
    return max(10 * float(np.log10(power + 1e-30)), MIN_LEVEL_DBFS)


def resample_blocks(
    blocks: Iterable[Float32Array], source_rate: int, target_rate: int
) -> Iterator[Float32Array]:
    """Convert `[frames, channels]` blocks at `source_rate` Hz to mono at `target_rate` Hz."""
    resampler = MonoResampler(source_rate, target_rate)
    yield from map(resampler.resample_block, map(Downmixer().mix_block, blocks))
    if source_rate != target_rate:
        yield resampler.flush()
