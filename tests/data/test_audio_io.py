"""Reads recordings as recorders leave them: mislabelled, unfinished, concatenated or corrupt."""

import csv
import functools
import io
import os
import struct
import threading
from datetime import UTC, datetime
from pathlib import Path
from tempfile import TemporaryDirectory

import av
import numpy as np
import pytest
import soundfile
from hypothesis import given, settings
from hypothesis import strategies as st

import bench
from bench.data import ffmpeg_decoder
from bench.data.audio_io import UnreadableAudioError, format_damage, open_audio, read_creation_time
from bench.data.containers import find_sections
from bench.litert.graph_builder import GraphBuilder
from tests.audio_factories import SAMPLE_RATE, generate_waveform, write_audio_file

# Muxer and encoder.
FORMATS = [
    *[("wav", codec) for codec in ("pcm_s16le", "pcm_u8", "pcm_f32le", "adpcm_ms", "pcm_mulaw")],
    *[("w64", "pcm_s24le"), ("aiff", "pcm_s16be"), ("caf", "pcm_s16le"), ("au", "pcm_s16be")],
    *[("flac", "flac"), ("wv", "wavpack"), ("mp3", "libmp3lame"), ("mp2", "mp2"), ("adts", "aac")],
    *[("ogg", "libopus"), ("ogg", "flac"), ("webm", "libopus"), ("matroska", "aac")],
    *[("ipod", "aac"), ("ipod", "alac"), ("asf", "wmav2"), ("avi", "libmp3lame")],
    *[("mpegts", "aac"), ("flv", "aac")],
]


def generate_tone(seconds, sample_rate=SAMPLE_RATE):
    times = np.arange(round(seconds * sample_rate)) / sample_rate
    return (0.3 * np.sin(2 * np.pi * 440 * times)).astype(np.float32)


def encode_audio(waveform, muxer, codec, sample_rate=SAMPLE_RATE, *, gap=None, **settings):
    """Return the file's bytes. The packets in `gap`, `(start, end)` in seconds, are omitted."""
    buffer, channels = io.BytesIO(), np.atleast_2d(waveform)
    layout = "mono" if len(channels) == 1 else "stereo"
    with av.open(buffer, "w", muxer, container_options=settings.get("options")) as container:
        container.metadata.update(settings.get("tags", {}))
        stream = container.add_stream(codec, sample_rate, layout=layout)
        stream.cctx.bit_rate = 32_000
        if settings.get("video_seconds"):
            video = container.add_stream("mpeg4", 5, width=16, height=16)
            for index in range(5 * settings["video_seconds"]):
                image = av.VideoFrame.from_ndarray(np.zeros((16, 16, 3), np.uint8))
                image.pts = index
                container.mux(video.encode(image))
            container.mux(video.encode(None))
        frame = av.AudioFrame.from_ndarray(channels, "fltp", layout)
        frame.sample_rate, frame.pts = sample_rate, 0
        for packet in [*stream.encode(frame), *stream.encode(None)]:
            if not (gap and gap[0] <= packet.pts * packet.time_base < gap[1]):
                container.mux(packet)
    return buffer.getvalue()


def encode_with_soundfile(waveform, container, sample_rate=SAMPLE_RATE, **options):
    buffer = io.BytesIO()
    soundfile.write(buffer, waveform, sample_rate, format=container, **options)
    return buffer.getvalue()


def read_audio(content, name="recording.wav"):
    """Return the first channel of the file with `content`, and its exhausted stream."""
    with TemporaryDirectory() as directory:
        (path := Path(directory, name)).write_bytes(content)
        with open_audio(path) as stream:
            return np.concatenate(list(stream.blocks))[:, 0], stream


def compute_segment_levels(waveform, sample_rate):
    """Return the RMS of each complete 0.1 s segment."""
    length = sample_rate // 10
    return waveform[: len(waveform) // length * length].reshape(-1, length).std(axis=1)


@functools.cache
def encode_reference(muxer, codec):
    """Return a 3 s file, and the end offset and end time of each of its packets."""
    content = encode_audio(generate_waveform(0, 3, 440), muxer, codec)
    packet_ends, seconds = [], 0
    with av.open(io.BytesIO(content)) as container:
        for packet in container.demux(audio=0):
            seconds += sum(frame.samples / frame.sample_rate for frame in packet.decode())
            packet_ends.append((packet.pos, packet.size, seconds))
    # A packet is certainly intact if the cut is after the start of a later page or packet.
    starts = sorted({position for position, _, _ in packet_ends if position is not None})
    ends = dict(zip(starts, [*starts[1:], len(content)], strict=True))
    return content, [
        (max(ends[position], position + size), seconds)
        for position, size, seconds in packet_ends
        if position is not None
    ]


@pytest.mark.parametrize(("muxer", "codec"), FORMATS)
@settings(max_examples=12)
@given(
    kept_fraction=st.just(1) | st.floats(0, 1),
    extension=st.sampled_from(["", ".wav", ".MP3", ".m4a", ".ogg", ".amr"]),
)
def test_cut_and_renamed_file_is_read_to_intact_end_or_rejected(
    muxer, codec, kept_fraction, extension
):
    content, packet_ends = encode_reference(muxer, codec)
    size = round(kept_fraction * len(content))
    intact_seconds = max((seconds for end, seconds in packet_ends if end <= size), default=0)
    try:
        waveform, stream = read_audio(content[:size], f"recording{extension}")
    except UnreadableAudioError:
        # An MP4 file has its index at the end.
        assert intact_seconds < 0.3 or (muxer == "ipod" and size < len(content))
        return
    full_waveform, full_stream = read_audio(content)
    assert len(full_waveform) / stream.sample_rate == pytest.approx(3, abs=0.2)
    assert full_stream.damage == []
    seconds = len(waveform) / stream.sample_rate
    assert intact_seconds - 0.15 <= seconds <= len(full_waveform) / stream.sample_rate + 0.1
    compared_count = max(0, len(waveform) - stream.sample_rate // 4)
    np.testing.assert_allclose(waveform[:compared_count], full_waveform[:compared_count], atol=1e-4)
    # These formats have no length, so a cut between two frames leaves a valid file.
    if seconds < 2.7 and muxer not in ("adts", "mp2", "mpegts"):
        assert stream.damage


@pytest.mark.parametrize("declared_size", [0, 32_000, 0x7FFF_FFFF, 0xFFFF_FFFF])
@pytest.mark.parametrize(
    ("container", "chunk_id", "size_offset", "size_format", "extra_size"),
    [
        ("WAV", b"data", 4, "<I", 0),
        ("RF64", b"ds64", 16, "<Q", 0),
        ("W64", b"data", 16, "<Q", 24),
        ("AIFF", b"SSND", 4, ">I", 8),
        ("CAF", b"data", 4, ">Q", 4),
    ],
)
def test_wrong_data_size_is_reported_and_all_samples_are_read(
    container, chunk_id, size_offset, size_format, extra_size, declared_size
):
    content = bytearray(encode_with_soundfile(generate_waveform(0, 3), container))
    expected, _ = soundfile.read(io.BytesIO(content), dtype="float32")
    size = min(declared_size + extra_size, 0xFFFF_FFFF)
    struct.pack_into(size_format, content, content.index(chunk_id) + size_offset, size)
    waveform, stream = read_audio(content)
    np.testing.assert_array_equal(waveform, expected)
    [damage] = stream.damage
    assert damage.start_seconds == pytest.approx(1 if declared_size == 32_000 else 3)
    assert stream.format == f"{container.replace('RF64', 'WAV')} PCM_16, 16000 Hz, 1 ch"


@pytest.mark.parametrize("trailer", [b"", b"iXML" + struct.pack("<I", 2000) + b" " * 2000])
def test_wav_data_size_wraps_at_4_gib(tmp_path, trailer):
    path = write_audio_file(tmp_path / "a.wav", generate_waveform(0))
    data_end = path.stat().st_size + (1 << 32)
    os.truncate(path, data_end)
    with path.open("ab") as file:
        file.write(trailer)
    with path.open("rb") as file:
        assert [section.data_range for section in find_sections(file)] == [range(44, data_end)]
    with open_audio(path) as stream:
        assert stream.min_duration_seconds == pytest.approx(1 + (1 << 31) / SAMPLE_RATE)


@pytest.mark.parametrize(
    "trailer",
    [b"LIST" + bytes(900), b"smpl" + struct.pack("<I", 901) + bytes(902), b"TAG" + bytes(125)],
)
def test_metadata_after_wav_data_is_not_audio(trailer):
    waveform, stream = read_audio(encode_with_soundfile(generate_tone(1), "WAV") + trailer)
    assert (len(waveform), stream.damage) == (SAMPLE_RATE, [])


@pytest.mark.parametrize(
    ("muxer", "codec"),
    [
        ("adts", "aac"),
        ("mp3", "libmp3lame"),
        ("ogg", "flac"),
        ("ogg", "libopus"),
        ("wav", "pcm_u8"),
    ],
)
def test_concatenated_streams_keep_duration_and_pitch_at_any_rate(muxer, codec):
    stereo_tone = np.stack([generate_tone(2, 24_000)] * 2)
    waveform, stream = read_audio(
        encode_audio(generate_tone(2), muxer, codec)
        + encode_audio(stereo_tone, muxer, codec, 24_000)
    )
    assert len(waveform) / stream.sample_rate == pytest.approx(4, abs=0.2)
    last_second = waveform[-round(1.5 * stream.sample_rate) :][: stream.sample_rate]
    assert np.abs(np.fft.rfft(last_second)).argmax() == 440
    assert last_second.std() == pytest.approx(0.3 / 2**0.5, rel=0.15)
    assert stream.damage == []


def test_chained_vorbis_is_read_to_end():
    waveform, _ = read_audio(encode_with_soundfile(generate_waveform(0, 3), "OGG") * 2)
    assert len(waveform) == 6 * SAMPLE_RATE


def test_vbr_mp3_without_xing_frame_is_read_to_end():
    waveform = np.pad(generate_waveform(0, 2), (0, 10 * SAMPLE_RATE))
    content = encode_with_soundfile(waveform, "MP3", bitrate_mode="VARIABLE", compression_level=0)
    assert b"Xing" in content
    decoded, _ = read_audio(content.replace(b"Xing", bytes(4)))
    assert len(decoded) / SAMPLE_RATE == pytest.approx(12, abs=0.2)


def test_mp3_has_no_dropout_at_block_boundaries():
    waveform, _ = read_audio(encode_audio(generate_tone(20), "mp3", "libmp3lame"))
    assert len(waveform) / SAMPLE_RATE == pytest.approx(20, abs=0.05)
    assert compute_segment_levels(waveform, SAMPLE_RATE)[1:].min() > 0.19


def test_timestamp_gap_is_silence_and_later_sound_keeps_its_time():
    waveform, stream = read_audio(encode_audio(generate_tone(6), "webm", "libopus", gap=(2, 5)))
    levels = compute_segment_levels(waveform, stream.sample_rate)
    assert np.flatnonzero(levels < 0.12).tolist() == list(range(20, 50))
    [damage] = stream.damage
    assert (damage.start_seconds, damage.end_seconds) == pytest.approx((2, 5), abs=0.03)


def test_gap_above_limit_is_removed_and_reported(monkeypatch):
    monkeypatch.setattr(ffmpeg_decoder, "MAX_TOTAL_GAP_SECONDS", 2)
    waveform, stream = read_audio(encode_audio(generate_tone(6), "webm", "libopus", gap=(2, 5)))
    assert len(waveform) / stream.sample_rate == pytest.approx(3, abs=0.05)
    assert "a gap of 3 s was removed" in format_damage(stream.damage)


@pytest.mark.parametrize(
    ("muxer", "codec", "corrupt_fraction"),
    [
        ("mp3", "libmp3lame", 0.4),
        ("adts", "aac", 0.4),
        ("flac", "flac", 0.4),
        ("ipod", "aac", 0.4),
        ("ogg", "libopus", 0.4),
        ("ogg", "libopus", 0.02),
    ],
)
def test_corrupt_bytes_are_reported_and_later_sound_keeps_its_time(muxer, codec, corrupt_fraction):
    signal = generate_waveform(0, 10)
    signal[8 * SAMPLE_RATE :] += generate_tone(2)
    content = bytearray(encode_audio(signal, muxer, codec))
    offset = round(corrupt_fraction * len(content))
    content[offset : offset + 2000] = bytes(2000)
    waveform, stream = read_audio(content)
    onset_index = (compute_segment_levels(waveform, stream.sample_rate) > 0.15).argmax()
    assert onset_index / 10 == pytest.approx(8, abs=0.2)
    assert stream.damage[0].start_seconds == pytest.approx(10 * corrupt_fraction, abs=1.2)


def test_amr_pauses_keep_their_duration():
    speech_frames = (b"\x04" + bytes(range(12))) * 50
    pause_frames = b"\x44" + bytes(5) + b"\x7c" * 99
    waveform, stream = read_audio(b"#!AMR\n" + speech_frames + pause_frames + speech_frames)
    assert (len(waveform), stream.sample_rate, stream.damage) == (4 * 8000, 8000, [])


@pytest.mark.parametrize("muxer", ["mp4", "mov", "matroska", "avi", "mpegts"])
def test_audio_track_of_video_is_read(muxer):
    waveform, stream = read_audio(encode_audio(generate_tone(2), muxer, "aac", video_seconds=3))
    assert len(waveform) / SAMPLE_RATE == pytest.approx(2, abs=0.2)
    assert stream.damage == []


def test_open_audio_reads_fifo(tmp_path):
    os.mkfifo(path := tmp_path / "pipe")
    content = encode_with_soundfile(generate_tone(1), "WAV")
    writer = threading.Thread(target=path.write_bytes, args=[content])
    writer.start()
    with open_audio(path) as stream:
        assert sum(map(len, stream.blocks)) == SAMPLE_RATE
    writer.join()


@pytest.mark.parametrize(
    ("muxer", "codec", "tags", "expected"),
    [
        (
            "ipod",
            "aac",
            {"creation_time": "2026-03-01T23:10:05Z"},
            datetime(2026, 3, 1, 23, 10, 5, tzinfo=UTC),
        ),
        (
            "wav",
            "pcm_s16le",
            {"origination_date": "2026:03:01", "origination_time": "23-10-05"},
            datetime(2026, 3, 1, 23, 10, 5),
        ),
        ("flac", "flac", {"date": "2026-03-01"}, None),
        ("ipod", "aac", {}, None),
    ],
)
def test_read_creation_time(tmp_path, muxer, codec, tags, expected):
    options = {"write_bext": "1"} if muxer == "wav" else None
    content = encode_audio(generate_tone(0.2), muxer, codec, tags=tags, options=options)
    (tmp_path / "a").write_bytes(content)
    assert read_creation_time(tmp_path / "a") == expected


@pytest.fixture
def run_predict(cli, tmp_path):
    """A function that tags files in 0.1 s windows, and returns the result and the CSV rows."""
    graph = GraphBuilder("x", [1, 1600])
    scores = graph.add_dense(graph.input, np.ones((1600, 1)))
    (tmp_path / "m.tflite").write_bytes(graph.serialise_model(scores, "y"))
    (tmp_path / "labels.txt").write_text("sound\n")

    def run_predict(*paths):
        options = "--labels", "labels.txt", "--sample-rate", SAMPLE_RATE, "--overlap", 0
        result = cli("predict", "m.tflite", *paths, *options)
        return result, list(csv.DictReader(io.StringIO(result.stdout)))

    return run_predict


def test_predict_reports_damage_and_tags_intact_audio(run_predict, tmp_path):
    content = encode_with_soundfile(generate_tone(3), "WAV")
    (tmp_path / "night.wav").write_bytes(content[: 44 + 4 * SAMPLE_RATE])
    result, tags = run_predict("night.wav")
    assert (result.exit_code, tags[-1]["end"]) == (0, "2.000")
    assert "night.wav: at 2.00 s, the file is truncated" in result.stderr


def test_recorder_files_have_expected_durations(require_dataset, run_predict, tmp_path):
    directory = require_dataset("recorders")
    with (directory / "expected.tsv").open() as file:
        rows = list(csv.DictReader(file, delimiter="\t"))
    assert len(rows) == 10
    _, tags = run_predict(directory)
    for row in rows:
        expected = pytest.approx(float(row["seconds"]), abs=0.2)
        file_tags = [tag for tag in tags if Path(tag["file"]).name == row["file"]]
        assert float(file_tags[-1]["end"]) == expected, row["file"]
        if row["file"] == "steady-tone.mp3":
            assert np.ptp([float(tag["level_dbfs"]) for tag in file_tags[1:]]) < 1
    lines = [f"{directory / row['file']},{index % 2}" for index, row in enumerate(rows)]
    (tmp_path / "clips.csv").write_text("\n".join(["path,label", *lines]))
    audit = bench.audit(tmp_path / "clips.csv")
    assert audit.unreadable == {}
    total_seconds = sum(float(row["seconds"]) for row in rows)
    assert audit.seconds["total"] == pytest.approx(total_seconds, abs=0.3)
    assert {Path(name).stem for name in audit.damaged} == {
        "zero-size",
        "stale-size",
        "timestamp-gap",
        "cut-last-frame",
    }
