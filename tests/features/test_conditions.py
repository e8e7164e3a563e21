import numpy as np
import pytest
from scipy import signal

from bench.features.codecs import CODECS
from bench.features.conditions import Channel, ChannelSimulator, compute_rms
from bench.features.padding import invert_padding
from bench.planning.conditions import create_channel
from bench.suite.conditions import list_standard_conditions
from tests.audio_factories import generate_waveform

NOISE = np.random.default_rng(0).normal(0, 0.02, 64_000).astype("f")


def apply_channel(waveform, sample_rate=16_000, is_training=False, sources=None, **settings):
    simulator = ChannelSimulator(sample_rate, is_training, **sources or {})
    return simulator.apply_channel(waveform, Channel(**settings), np.random.default_rng(1))


def measure_band_db(waveform, low_hz, high_hz, sample_rate=16_000):
    frequencies, power = signal.welch(waveform, sample_rate, nperseg=sample_rate // 8)
    return 10 * np.log10(power[(frequencies >= low_hz) & (frequencies < high_hz)].sum() * 8)


def test_gain_scales_and_clips_at_full_scale_or_below_the_peak():
    np.testing.assert_allclose(apply_channel(NOISE, gain_db=-20), NOISE / 10, rtol=1e-6)
    assert apply_channel(NOISE, gain_db=40).max() == 1
    assert apply_channel(NOISE, clip_db=20).max() == pytest.approx(np.abs(NOISE).max() / 10)


@pytest.mark.parametrize("sample_rate", [16_000, 32_000])
@pytest.mark.parametrize(("slope", "octave_step_db"), [(0, 3), (-1, 0), (-2, -3)])
def test_noise_has_its_ratio_and_slope_at_every_sample_rate(sample_rate, slope, octave_step_db):
    noise = apply_channel(NOISE, sample_rate, snr_db=10, noise_slope=slope) - NOISE
    expected_db = 20 * np.log10(compute_rms(NOISE)) - 10
    # The noise has unit power over its whole length, of which this is an excerpt.
    assert measure_band_db(noise, 0, 8000, sample_rate) == pytest.approx(expected_db, abs=1)
    low, high = (measure_band_db(noise, hz, 2 * hz, sample_rate) for hz in (1000, 2000))
    assert high - low == pytest.approx(octave_step_db, abs=0.4)


def test_training_and_testing_have_unrelated_noise():
    test_noise, training_noise = (
        apply_channel(NOISE, is_training=is_training, snr_db=0, noise_slope=0) - NOISE
        for is_training in (False, True)
    )
    assert np.abs(signal.correlate(test_noise, training_noise)).max() < 0.05 * NOISE @ NOISE


def test_short_noise_recording_is_repeated_at_the_ratio():
    noise = apply_channel(NOISE, sources={"noises": [NOISE[:1000] * 7]}, snr_db=20) - NOISE
    assert compute_rms(noise) == pytest.approx(compute_rms(NOISE) / 10, rel=1e-3)
    np.testing.assert_allclose(noise[:1000], noise[1000:2000], atol=1e-7)


def test_simulated_room_decays_by_60_db_in_rt60_and_measured_room_adds_no_delay():
    impulse = np.eye(1, 16_000, 100, dtype="f")[0] / 2
    response = apply_channel(impulse, rt60_seconds=0.6)
    early, late = (compute_rms(response[start : start + 1600]) for start in (200, 5000))
    assert 20 * np.log10(early / late) == pytest.approx(30, abs=1)
    room = np.array([0, 0, 0, 1, 0, 0.5], "f")
    response = apply_channel(
        impulse, sources={"impulse_responses": [room]}, uses_measured_room=True
    )
    np.testing.assert_allclose(response[99:103] * np.sqrt(5), [0, 1, 0, 0.5], atol=1e-5)


def test_band_and_frequency_response_have_their_gains():
    filtered = apply_channel(NOISE, band_hz=(300, 3400))
    stop_low, passed, stop_high = (
        measure_band_db(filtered, *band) - measure_band_db(NOISE, *band)
        for band in ((50, 200), (400, 3300), (3600, 8000))
    )
    assert max(stop_low, stop_high) < -35
    assert passed == pytest.approx(0, abs=0.1)
    equalised = apply_channel(NOISE, eq_db=12)
    gains = [
        measure_band_db(equalised, hz, hz + 40) - measure_band_db(NOISE, hz, hz + 40)
        for hz in (250, 500, 1000, 2000, 4000)
    ]
    assert np.abs(gains).max() < 12.5
    assert np.ptp(gains) > 6


@pytest.mark.parametrize("codec", CODECS)
def test_codec_changes_samples_but_keeps_length_and_sound(codec):
    waveform = generate_waveform(0, frequency_hz=700)
    coded = apply_channel(waveform, codec=codec)
    assert coded.shape == waveform.shape
    assert compute_rms(coded - waveform) > 1e-3
    assert measure_band_db(coded, 650, 750) == pytest.approx(
        measure_band_db(waveform, 650, 750), abs=3
    )


def test_standard_conditions_never_change():
    simulator = ChannelSimulator(16_000, is_training=False)
    samples = [
        simulator.apply_channel(NOISE, create_channel(setting), np.random.default_rng(0))[30_000]
        for setting in list_standard_conditions()
    ]
    assert samples == pytest.approx(
        [-0.002211, -0.088032, -0.035668, -0.064979, 0.001925, -0.024322, -0.005083], abs=1e-5
    )


def test_padding_copy_crops_long_clip_and_fills_short_clip_with_its_noise_floor():
    rng = np.random.default_rng(0)
    assert len(invert_padding(NOISE[:16_000], 16_000, (0.4,), rng)) == 6400
    call = NOISE[:6400] + np.pad(0.5 * np.sin(np.arange(2000, dtype="f")), 2200)
    filled = invert_padding(call, 16_000, (0.4,), rng)
    start = np.flatnonzero(filled == call[0])[0]
    assert np.array_equal(filled[start : start + 6400], call)
    surroundings = np.delete(filled, np.s_[start : start + 6400])
    assert 0.5 < compute_rms(surroundings) / compute_rms(NOISE) < 2
