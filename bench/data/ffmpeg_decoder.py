"""Decodes a file with FFmpeg, through PyAV, to the end of its data and along its timestamps."""

from collections.abc import Generator, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from itertools import chain
from typing import Any, BinaryIO

import av
import numpy as np
from av.container import InputContainer

from bench.data.audio_stream import (
    BLOCK_FRAMES,
    SAMPLE_RATE_RANGE,
    AudioStream,
    Damage,
    UnreadableAudioError,
    append_damage,
    describe_format,
)
from bench.data.containers import TRUNCATED, Section, SectionReader, read_bytes
from bench.data.frame_conversion import convert_frames

# Smaller deviations from the timestamps are jitter. They accumulate until they reach this value.
GAP_TOLERANCE_SECONDS = 0.05
# The limit on the silence inserted into one file. A corrupt timestamp can be years ahead.
MAX_TOTAL_GAP_SECONDS = 24 * 3600
# Allows for the encoder delay and padding that a header counts in its duration.
DURATION_TOLERANCE_SECONDS = 0.2
# Some containers declare one duration for the audio and the video, which may be longer.
SHARED_DURATION_TOLERANCE_SECONDS = 2
MAX_CONSECUTIVE_READ_ERRORS = 1000

# These containers store timestamps. For the others, FFmpeg computes them from packet durations.
_TIMESTAMPED_DEMUXERS = ("mov", "matroska", "ogg", "flac", "asf", "avi", "flv", "mpeg", "mpegts")
_SHARED_DURATION_DEMUXERS = ("asf", "avi", "flv", "matroska")
_OTHER_DEMUXERS = (
    *("wav", "w64", "aiff", "caf", "au", "nistsphere", "voc", "ircam"),
    *("mp3", "aac", "loas", "amr", "ac3", "eac3", "wv", "ape", "tta"),
)
# FFmpeg also opens playlists, which could reference other files or URLs.
_OPTIONS = {"format_whitelist": ",".join(_TIMESTAMPED_DEMUXERS + _OTHER_DEMUXERS)}
_TAG_SIGNATURES = (b"ID3", b"TAG", b"APETAGEX", b"LYRICS")
_CONSTANT_BLOCK_CODEC_PREFIXES = ("pcm_", "adpcm_ms", "adpcm_ima_", "gsm")
# libsndfile's names, so that the format in the audit does not depend on the decoder.
_FORMAT_NAMES = {
    "mov": "MP4",
    "pcm_s16": "PCM_16",
    "pcm_s24": "PCM_24",
    "pcm_s32": "PCM_32",
    "pcm_f32": "FLOAT",
    "pcm_f64": "DOUBLE",
    "pcm_alaw": "ALAW",
    "pcm_mulaw": "ULAW",
    "adpcm_ms": "MS_ADPCM",
    "adpcm_ima_wav": "IMA_ADPCM",
    "gsm_ms": "GSM610",
}


@dataclass(frozen=True)
class _Track:
    file: BinaryIO
    # None if the file is not seekable.
    section: Section | None
    container: InputContainer
    stream: av.AudioStream

    @property
    def demuxer(self) -> str:
        return self.container.format.name.split(",")[0]

    @property
    def codec(self) -> str:
        return self.stream.cctx.codec.canonical_name

    @property
    def block_data_range(self) -> range | None:
        """The byte range of the samples, if it can be divided into packets without a demuxer."""
        is_constant_block = self.codec.startswith(_CONSTANT_BLOCK_CODEC_PREFIXES)
        if self.section and is_constant_block and self.stream.cctx.block_align:
            return self.section.data_range
        return None

    @property
    def declared_seconds(self) -> float:
        """The duration in the header, or 0 if FFmpeg only estimated it."""
        if self.container.duration_estimation_method != "stream":
            return 0
        if self.stream.duration:
            return float(self.stream.duration * self.stream.time_base)
        return (self.container.duration or 0) / av.time_base

    @property
    def duration_tolerance_seconds(self) -> float:
        is_shared = self.demuxer in _SHARED_DURATION_DEMUXERS and self.container.streams.video
        return SHARED_DURATION_TOLERANCE_SECONDS if is_shared else DURATION_TOLERANCE_SECONDS


@contextmanager
def open_container(file: BinaryIO, section: Section | None) -> Iterator[InputContainer]:
    """Open `section` of `file`, or all of a file that is not seekable."""
    options = dict(_OPTIONS)
    signature = section.signature if section else b""
    if signature.startswith((b"\xff\xf0", b"\xff\xf1", b"\xff\xf8", b"\xff\xf9")):
        # The parser would hide the byte ranges that the ADTS demuxer skips.
        options["fflags"] = "+noparse+nofillin"
    try:
        container = av.open(SectionReader(file, section) if section else file, "r", options=options)
    except av.FFmpegError as error:
        cause = error.strerror
        if section and section.start == section.end:
            cause = "it has 0 bytes"
        elif section and read_bytes(file, section.start + 4, 4) == b"ftyp":
            cause = "the MP4 index, which a recorder writes when it stops, is missing or corrupt"
        raise UnreadableAudioError(f"the file cannot be decoded ({cause})") from error
    with container:
        yield container


@contextmanager
def open_with_ffmpeg(file: BinaryIO, sections: Sequence[Section | None]) -> Iterator[AudioStream]:
    """Raises `UnreadableAudioError` if no section has a decodable frame."""
    decoder = _FileDecoder()
    with closing(decoder.decode_sections(file, sections)) as items:
        leading_gaps: list[float] = []
        for item in items:
            if isinstance(item, av.AudioFrame):
                break
            leading_gaps.append(item)
        else:
            raise UnreadableAudioError(decoder.failure_cause)
        sample_rate, channel_count = item.sample_rate, item.layout.nb_channels
        container_name, encoding = (
            _FORMAT_NAMES.get(name.removesuffix("le").removesuffix("be"), name.upper())
            for name in decoder.format_names
        )
        yield AudioStream(
            sample_rate,
            describe_format(container_name, encoding, sample_rate, channel_count),
            convert_frames(chain(leading_gaps, [item], items), sample_rate, channel_count),
            decoder.damage,
            decoder.min_duration_seconds,
        )


class _FileDecoder:
    """Yields the decoded frames of a file, and between them the seconds of missing audio."""

    def __init__(self) -> None:
        self.damage: list[Damage] = []
        self.failure_cause = "the audio stream has 0 samples"
        # The demuxer and the codec of the current section.
        self.format_names = ("", "")
        self.min_duration_seconds = 0.0
        self._seconds = self._total_gap_seconds = 0.0

    def decode_sections(
        self, file: BinaryIO, sections: Sequence[Section | None]
    ) -> Generator[av.AudioFrame | float]:
        for section in sections:
            try:
                with open_container(file, section) as container:
                    yield from self._decode_track(
                        _Track(file, section, container, _select_audio_stream(container))
                    )
            except (UnreadableAudioError, OSError) as error:
                self.failure_cause = str(error)
                self._report_damage(f"the rest of the stream was skipped: {error}")

    def _decode_track(self, track: _Track) -> Iterator[av.AudioFrame | float]:
        self.format_names = track.demuxer, track.codec
        if track.block_data_range and track.codec.startswith("pcm_"):
            codec = track.stream.cctx
            frame_count = len(track.block_data_range) // codec.block_align
            self.min_duration_seconds += frame_count / max(codec.sample_rate, 1)
        has_timestamps = track.demuxer in _TIMESTAMPED_DEMUXERS
        start_seconds, previous_timestamp = self._seconds, -np.inf
        # Added to a timestamp, it gives the time in the file. A video may start before its audio.
        offset_seconds = start_seconds
        if not (track.section and track.section.has_corrupt_start):
            offset_seconds -= (track.container.start_time or 0) / av.time_base
        has_frames = has_error = False
        for frame, lost_seconds in _decode_packets(track):
            if frame is None:
                has_error, self.failure_cause = True, "the file has no decodable audio frame"
                continue
            if has_timestamps and (timestamp := frame.time) is not None:
                if timestamp < previous_timestamp - GAP_TOLERANCE_SECONDS:
                    offset_seconds = self._seconds - timestamp
                previous_timestamp = timestamp
                lost_seconds = max(0, timestamp + offset_seconds - self._seconds)
            if has_error or lost_seconds > GAP_TOLERANCE_SECONDS:
                if self._total_gap_seconds + lost_seconds > MAX_TOTAL_GAP_SECONDS:
                    self._report_damage(
                        f"a gap of {lost_seconds:,.0f} s was removed, since the gaps of a file are "
                        f"limited to {MAX_TOTAL_GAP_SECONDS:,} s. Later times are early"
                    )
                    offset_seconds, lost_seconds = offset_seconds - lost_seconds, 0
                elif has_error or has_frames or (track.section and track.section.has_corrupt_start):
                    self._report_gap(lost_seconds, has_error, has_timestamps)
                self._seconds += lost_seconds
                self._total_gap_seconds += lost_seconds
                yield lost_seconds
            has_frames, has_error = True, False
            self._seconds += frame.samples / frame.sample_rate
            yield frame
        self._report_end_damage(track, start_seconds, has_error)

    def _report_gap(self, seconds: float, has_error: bool, has_timestamps: bool) -> None:
        if not has_timestamps:
            cause = "corrupt data was replaced by silence, whose length is an estimate"
        elif has_error:
            cause = "corrupt data was replaced by silence"
        else:
            cause = "a gap in the timestamps was filled with silence"
        self._report_damage(cause, seconds)

    def _report_end_damage(self, track: _Track, start_seconds: float, has_error: bool) -> None:
        seconds = self._seconds - start_seconds
        header_damage = track.section.list_header_damage(seconds) if track.section else []
        for time_seconds, cause in header_damage:
            time_seconds += start_seconds
            self.damage.append(Damage(time_seconds, time_seconds, cause))
        if header_damage or (track.section and track.section.data_range):
            return
        if seconds < track.declared_seconds - track.duration_tolerance_seconds:
            self._report_damage(f"{TRUNCATED}: its header declares {track.declared_seconds:.2f} s")
        elif has_error:
            self._report_damage(f"{TRUNCATED}, or its last frames are corrupt")

    def _report_damage(self, cause: str, seconds: float = 0) -> None:
        append_damage(self.damage, Damage(self._seconds, self._seconds + seconds, cause))


def _select_audio_stream(container: InputContainer) -> av.AudioStream:
    """Return the first audio stream that has a decoder, and discard all other streams."""
    if not container.streams.audio:
        raise UnreadableAudioError("the file has no audio track")
    selected = next((stream for stream in container.streams.audio if stream.cctx), None)
    if selected is None:
        raise UnreadableAudioError("the file cannot be decoded (its codec is not supported)")
    for stream in container.streams:
        if stream.index != selected.index:
            stream.discard = av.stream.Discard.all
    if selected.cctx.name == "flac":
        selected.cctx.options = {"err_detect": "crccheck+explode"}
    return selected


def _decode_packets(track: _Track) -> Iterator[tuple[av.AudioFrame | None, float]]:
    """Yield each frame, or None for an error, with an estimate of the seconds lost before it.

    The estimate converts the size of the undecodable data at the mean bit rate so far.
    """
    codec, is_headerless = track.stream.cctx, track.demuxer in ("aac", "mp3")
    decoded_seconds, decoded_size, lost_size, expected_position = 0.0, 0, 0, None
    for packet in _read_packets(track):
        if packet is None:
            yield None, 0
            continue
        if is_headerless and (position := packet.pos) is not None:
            lost_size += max(0, position - (expected_position or position))
            expected_position = position + packet.size
        try:
            frames = codec.decode(packet)
        except av.FFmpegError:
            if packet.size and not bytes(packet).startswith(_TAG_SIGNATURES):
                lost_size += packet.size
                yield None, 0
            continue
        decoded_size += packet.size
        for frame in frames:
            if frame.sample_rate not in SAMPLE_RATE_RANGE:
                raise UnreadableAudioError(f"the sample rate of {frame.sample_rate} Hz is invalid")
            if frame.samples:
                decoded_seconds += frame.samples / frame.sample_rate
                yield frame, lost_size and lost_size * decoded_seconds / max(decoded_size, 1)
                lost_size = 0


def _read_packets(track: _Track) -> Iterator[av.Packet[Any] | None]:
    """Yield each packet, or None for a read error."""
    if (data_range := track.block_data_range) is not None:
        block_size = track.stream.cctx.block_align
        packet_size = max(1, BLOCK_FRAMES // block_size) * block_size
        end = data_range.stop - len(data_range) % block_size
        for offset in range(data_range.start, end, packet_size):
            yield av.Packet(read_bytes(track.file, offset, min(packet_size, end - offset)))
        return
    error_count = 0
    while error_count < MAX_CONSECUTIVE_READ_ERRORS:
        try:
            for packet in track.container.demux(track.stream):
                error_count = 0
                yield packet
        except av.FFmpegError:
            error_count += 1
            yield None
        else:
            return
