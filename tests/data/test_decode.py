import tracemalloc

import numpy as np
import pytest

from bench.data import decode
from bench.data.audio_io import is_audio_filename
from bench.data.decode import decode_clips
from tests.audio_factories import (
    SAMPLE_RATE,
    encode_audio_file,
    generate_waveform,
    write_audio_file,
)


def decode_full_file(path):
    return next(decode_clips(path, [(0, None)], SAMPLE_RATE))


def assert_440_hz_tone(waveform):
    assert len(waveform) == pytest.approx(SAMPLE_RATE, abs=0.15 * SAMPLE_RATE)
    spectrum = np.abs(np.fft.rfft(waveform))
    assert spectrum.argmax() * SAMPLE_RATE / len(waveform) == pytest.approx(440, abs=3)
    assert waveform[4000:12_000].std() == pytest.approx(0.3 / 2**0.5, rel=0.2)


@pytest.mark.parametrize(
    ("name", "subtype", "sample_rate", "channel_count"),
    [
        ("a.wav", "PCM_U8", 8000, 1),
        ("a.WAV", "PCM_24", 96_000, 2),
        ("a.wav", "PCM_32", 48_000, 6),
        ("a.wav", "DOUBLE", 44_100, 1),
        ("a.wav", "IMA_ADPCM", 22_050, 1),
        ("a.wav", "MS_ADPCM", 22_050, 2),
        ("a.wav", "GSM610", 8000, 1),
        ("ça va.flac", "PCM_16", 44_100, 2),
        ("a.ogg", "VORBIS", 32_000, 1),
        ("a.ogg", "OPUS", 48_000, 1),
        ("a.mp3", "MPEG_LAYER_III", 44_100, 2),
    ],
)
def test_decode_clips_supports_bit_depths_sample_rates_and_channel_counts(
    tmp_path, name, subtype, sample_rate, channel_count
):
    tone = 0.3 * np.sin(2 * np.pi * 440 * np.arange(sample_rate) / sample_rate)
    path = write_audio_file(
        tmp_path / name, np.stack([tone] * channel_count, 1), sample_rate, subtype=subtype
    )
    waveform, statistics = decode_full_file(path)
    assert_440_hz_tone(waveform)
    assert f"{sample_rate} Hz, {channel_count} ch" in statistics.format


@pytest.mark.parametrize(
    ("name", "codec", "sample_rate", "bit_rate"),
    [
        ("a.m4a", "aac", 44_100, 64_000),
        ("a.aac", "aac", 48_000, 64_000),
        ("a.webm", "libopus", 48_000, 32_000),
        ("a.opus", "libopus", 48_000, 32_000),
        ("a.3gp", "aac", 16_000, 32_000),
    ],
)
def test_decode_clips_supports_pyav_formats(tmp_path, name, codec, sample_rate, bit_rate):
    path = encode_audio_file(
        tmp_path / name, generate_waveform(0, frequency_hz=440), codec, sample_rate, bit_rate
    )
    assert_440_hz_tone(decode_full_file(path.rename(path.with_suffix(path.suffix.upper())))[0])


def test_decode_clips_reads_every_non_empty_sample_file(require_dataset):
    files = [
        path for name in ("formats", "urbansound8k") for path in require_dataset(name).rglob("*")
    ]
    errors = {
        path.name: decode_full_file(path)[1].error for path in files if is_audio_filename(path.name)
    }
    assert len(errors) == 31
    assert {name: error for name, error in errors.items() if error} == {
        "test1_empty.wav": "the audio stream has 0 samples"
    }


@pytest.mark.parametrize("max_concurrent_seconds", [1, 13, 10_000])
def test_decode_clips_extracts_overlapping_segments_exactly(
    tmp_path, monkeypatch, max_concurrent_seconds
):
    monkeypatch.setattr(decode, "_MAX_HEAP_CLIP_BYTES", 100_000)
    monkeypatch.setattr(decode, "MAX_CONCURRENT_SECONDS", max_concurrent_seconds)
    waveform = generate_waveform(0, 30)
    path = write_audio_file(tmp_path / "long.wav", waveform, subtype="FLOAT")
    spans = [(0, 12.0), (1.0, 2.0), (8.0, 9.5), (20.0, None), (29.0, 30.05)]
    for (start, end), (clip, _) in zip(spans, decode_clips(path, spans, SAMPLE_RATE), strict=True):
        np.testing.assert_array_equal(
            clip, waveform[int(start * SAMPLE_RATE) : end and int(end * SAMPLE_RATE)]
        )


def test_decode_clips_fails_only_segments_beyond_end_of_file(tmp_path):
    path = write_audio_file(tmp_path / "a.wav", generate_waveform(0, 2))
    spans = [(0.5, 9.0), (1.0, 2.0), (5.0, 6.0)]
    errors = [statistics.error for _, statistics in decode_clips(path, spans, SAMPLE_RATE)]
    message = "the file ends at 2.00 s, before the end of the segment"
    assert errors == [message, None, message]


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.wav", b"", "cannot be decoded"),
        ("a.mp3", b"text, not audio" * 50, "cannot be decoded"),
        ("a.m4a", b"text, not audio" * 50, "cannot be decoded"),
        ("a.m4a", b"ffconcat version 1.0\nfile other.wav\n", "cannot be decoded"),
        ("a.wav", None, "no such file"),
    ],
)
def test_decode_clips_reports_cause_for_unreadable_file(tmp_path, name, content, cause):
    write_audio_file(tmp_path / "other.wav", generate_waveform(0))
    if content is not None:
        (tmp_path / name).write_bytes(content)
    assert cause in decode_full_file(tmp_path / name)[1].error


def test_decode_clips_silences_and_reports_nan_samples_in_affected_segment(tmp_path):
    expected = generate_waveform(0, 3)
    waveform = expected.copy()
    waveform[24_000:25_600], expected[24_000:25_600] = np.nan, 0
    path = write_audio_file(tmp_path / "a.wav", waveform, subtype="FLOAT")
    clips = list(decode_clips(path, [(0, 1), (1, 2), (2, None)], SAMPLE_RATE))
    np.testing.assert_array_equal(np.concatenate([clip for clip, _ in clips]), expected)
    assert [statistics.damage for _, statistics in clips] == [
        None,
        "from 1.50 to 1.60 s, NaN or infinite samples were replaced by silence",
        None,
    ]


@pytest.mark.parametrize("gains", [(1, -1), (1, -0.7), (1, 1, -1, -1), (1, 1), (1, 0)])
def test_decode_clips_preserves_sound_at_any_channel_polarity(tmp_path, gains):
    waveform = generate_waveform(0, 10)
    path = write_audio_file(tmp_path / "a.wav", np.outer(waveform, gains), subtype="FLOAT")
    expected = waveform * np.abs(gains).mean()
    np.testing.assert_allclose(decode_full_file(path)[0], expected, atol=1e-6)


def test_decode_clips_averages_uncorrelated_channels(tmp_path):
    channels = np.stack([generate_waveform(seed, 10) for seed in range(3)], 1)
    path = write_audio_file(tmp_path / "a.wav", channels, subtype="FLOAT")
    np.testing.assert_allclose(decode_full_file(path)[0], channels.mean(1), atol=1e-6)


def test_decode_clips_memory_does_not_depend_on_source_size(tmp_path):
    path = write_audio_file(tmp_path / "a.wav", np.ones((60 * 192_000, 2), np.int16), 192_000)
    decode_full_file(encode_audio_file(tmp_path / "imports.aac", generate_waveform(0), "aac", 8000))
    tracemalloc.start()
    try:
        waveform, _ = decode_full_file(path)
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert len(waveform) == 60 * SAMPLE_RATE
    # The source is 92 MB as float32, and the clip 4 MB.
    assert peak_bytes < 15e6


@pytest.mark.parametrize("name", ["a.wav", "a.aiff", "a.flac"])
def test_max_clip_seconds_applies_to_segment_not_file(tmp_path, monkeypatch, name):
    monkeypatch.setattr(decode, "MAX_CLIP_SECONDS", 2)
    path = write_audio_file(tmp_path / name, generate_waveform(0, 3))
    assert "longer than 2 s" in decode_full_file(path)[1].error
    assert next(decode_clips(path, [(1.5, None)], SAMPLE_RATE))[1].duration_seconds == 1.5
