import numpy as np
import pytest

from bench.data.decode import decode_clips
from bench.data.training_fingerprints import (
    MAX_DISTANCE,
    NO_FINGERPRINT,
    compute_training_fingerprint,
    match_fingerprints,
)
from tests.audio_factories import encode_audio_file, generate_waveform


def compute_fingerprints(waveforms):
    return np.array(list(map(compute_training_fingerprint, waveforms)), np.uint64)


def test_fingerprint_is_the_value_that_exports_store():
    times = np.arange(16_000) / 16_000
    waveform = np.sin(2 * np.pi * 300 * times + 900 * np.sin(7 * times) ** 3) * np.cos(20 * times)
    assert compute_training_fingerprint(waveform.astype(np.float32)) == 14233318741768111048


@pytest.mark.parametrize(
    ("suffix", "codec", "sample_rate"), [("m4a", "aac", 44_100), ("mp3", "libmp3lame", 22_050)]
)
def test_reencoded_copy_matches_only_its_original(tmp_path, suffix, codec, sample_rate):
    waveforms = [generate_waveform(seed, 2) for seed in range(20)]
    path = encode_audio_file(
        tmp_path / f"copy.{suffix}", np.pad(waveforms[3] / 2, 900), codec, sample_rate
    )
    [(copy, _)] = decode_clips(path, [(0, None)], 16_000)
    is_matched = match_fingerprints(compute_fingerprints(waveforms), compute_fingerprints([copy]))
    assert np.flatnonzero(is_matched).tolist() == [3]


def test_silence_matches_nothing():
    fingerprints = compute_fingerprints([np.zeros(8000, np.float32), np.zeros(0, np.float32)])
    assert fingerprints.tolist() == [NO_FINGERPRINT] * 2
    assert not match_fingerprints(fingerprints, np.array([0, 1], np.uint64)).any()


def test_indexed_matching_equals_comparing_all_pairs():
    rng = np.random.default_rng(0)
    stored = rng.integers(2**64, size=2000, dtype=np.uint64)
    flips = np.packbits(rng.random((2000, 64)) < 0.12, axis=1).view(np.uint64).ravel()
    queries = stored ^ flips
    expected = (np.bitwise_count(queries[:, None] ^ stored) <= MAX_DISTANCE).any(axis=1)
    assert 0.3 < expected.mean() < 0.7
    assert (match_fingerprints(queries, stored) == expected).all()
