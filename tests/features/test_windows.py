import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from bench.features.ragged import read_ragged, write_ragged
from bench.features.thesis_augmentation import augment_waveform, mask_spectrogram, shift_waveform
from bench.features.windows import compute_window_starts, extract_windows


def test_five_second_clip_has_seven_two_second_windows():
    assert compute_window_starts(80_000, 32_000) == list(range(0, 48_001, 8000))


@given(st.integers(1, 3000), st.integers(4, 500))
def test_windows_cover_clip_and_last_window_aligns_with_end(sample_count, window_length):
    starts = compute_window_starts(sample_count, window_length)
    assert (starts[0], starts[-1] + window_length) == (0, max(sample_count, window_length))
    assert all(0 < hop_length <= window_length // 4 for hop_length in np.diff(starts))


def test_extract_windows_pads_short_clip():
    assert extract_windows(np.ones(2, "f"), 4)[0].tolist() == [1, 1, 0, 0]


def test_extract_windows_drops_silent_windows_unless_all_are_silent():
    clip = np.array([0.5, 0, 0, 0, 0, 0], "f")
    assert (len(extract_windows(clip, 4)), len(extract_windows(clip, 4, keep_silent=True))) == (
        1,
        3,
    )
    assert len(extract_windows(clip * 0, 4)) == 1


def test_shift_waveform_fills_with_zeros():
    ramp = np.arange(1, 5, dtype="f")
    assert [shift_waveform(ramp, n).tolist() for n in (1, -2)] == [[0, 1, 2, 3], [3, 4, 0, 0]]


def test_augment_waveform_normalises_peak_and_preserves_length_and_pitch():
    tone = (0.3 * np.sin(2 * np.pi * 1000 * np.arange(16_000) / 16_000)).astype("f")
    augmented = augment_waveform(tone, 0.025, np.random.default_rng(0))
    assert len(augmented) == len(tone)
    assert abs(np.abs(np.fft.rfft(augmented)).argmax() - 1000) <= 1
    assert 0.6 < np.abs(augmented).max() < 1.2


def test_mask_spectrogram_uses_published_widths():
    spectrograms = [
        mask_spectrogram(np.ones((498, 64)), np.random.default_rng(seed)) for seed in range(20)
    ]
    assert max((masked == 0).all(axis=1).sum() for masked in spectrograms) == 2 * 74
    assert max((masked == 0).all(axis=0).sum() for masked in spectrograms) == 2 * 6


def test_ragged_shards_round_trip(tmp_path):
    clips = [np.full((n, 3), n) for n in (2, 0, 1)]
    write_ragged(tmp_path, clips, "float16")
    assert [c.tolist() for c in read_ragged([tmp_path, tmp_path])] == [
        c.tolist() for c in clips
    ] * 2
