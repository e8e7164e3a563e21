import shutil
import subprocess

import librosa
import numpy as np
import pytest

from bench.features.frontend import Frontend
from bench.features.logmel import build_log_mel_model
from bench.features.phase_vocoder import change_tempo_and_pitch
from bench.features.range_compression import COMPRESSION_PRESETS
from bench.features.waveform_augmentation import SEMITONE_SHIFTS, TEMPO_FACTORS, WaveformAugmenter
from bench.litert.interpreter import LiteRtInterpreter
from bench.suite.settings import AUGMENTATIONS, FrontendSetting
from tests.audio_factories import generate_waveform

SAMPLE_RATE = 44_100
PAPER_FRONTEND = Frontend.from_name(**FrontendSetting(name="paper").model_dump())


def generate_tone(frequency_hz, seconds=1.0):
    return (
        0.5 * np.sin(2 * np.pi * frequency_hz * np.arange(seconds * SAMPLE_RATE) / SAMPLE_RATE)
    ).astype("f")


def estimate_pitch(waveform):
    return np.abs(np.fft.rfft(waveform * np.hanning(len(waveform)), 10 * SAMPLE_RATE)).argmax() / 10


def compute_frame_levels_db(waveform, frame_length=441):
    frames = waveform[: len(waveform) // frame_length * frame_length].reshape(-1, frame_length)
    return 10 * np.log10(np.mean(frames.astype(float) ** 2, axis=1))


@pytest.mark.parametrize("semitones", SEMITONE_SHIFTS)
@pytest.mark.parametrize("tempo", TEMPO_FACTORS)
def test_semitones_scale_frequency_and_tempo_scales_only_length(tempo, semitones):
    transformed = change_tempo_and_pitch(generate_tone(1000), SAMPLE_RATE, tempo, semitones)
    assert (len(transformed), transformed.dtype) == (round(SAMPLE_RATE / tempo), np.float32)
    assert estimate_pitch(transformed) == pytest.approx(1000 * 2 ** (semitones / 12), abs=0.5)
    assert np.median(compute_frame_levels_db(transformed)) == pytest.approx(-9, abs=2)


def test_tempo_scales_onset_and_offset_after_digital_silence():
    transformed = change_tempo_and_pitch(
        np.pad(generate_tone(1000, 0.5), (SAMPLE_RATE, SAMPLE_RATE)), SAMPLE_RATE, 0.81, 2
    )
    active_times = np.flatnonzero(compute_frame_levels_db(transformed + 1e-9) > -25) / 100
    assert (active_times[0], active_times[-1]) == pytest.approx((1 / 0.81, 1.5 / 0.81), abs=0.04)


@pytest.mark.parametrize("name", COMPRESSION_PRESETS)
def test_compander_matches_sox(name):
    if not shutil.which("sox"):
        pytest.skip("needs SoX")
    levels_db = np.repeat([-75, -30, -8, -55, -62, -20, -45, -85], SAMPLE_RATE // 2)
    waveform = (generate_tone(700, 4) * 10 ** (levels_db / 20)).astype("f")
    preset, raw_format_options = (
        COMPRESSION_PRESETS[name],
        ["-t", "f32", "-r", str(SAMPLE_RATE), "-c", "1", "-"],
    )
    points = ",".join(str(level) for point in preset.transfer_points for level in point)
    options = (
        f"{preset.attack_seconds},{preset.decay_seconds} {points} "
        f"{preset.gain_db} 0 {preset.lookahead_seconds}"
    ).split()
    command = ["sox", *raw_format_options, *raw_format_options, "compand", *options]
    process = subprocess.run(command, input=waveform.tobytes(), capture_output=True, check=True)
    expected = compute_frame_levels_db(np.frombuffer(process.stdout, "f"))
    assert np.ptp(expected - compute_frame_levels_db(waveform)) > 10
    np.testing.assert_allclose(
        compute_frame_levels_db(preset(waveform, SAMPLE_RATE)), expected, atol=1
    )


def test_noise_is_mixed_at_sampled_weight_from_noises_or_clips():
    def sample_output_means(augmenter):
        rng = np.random.default_rng(0)
        return np.array([augmenter.augment_clip(0, 100, ["noise"], rng).mean() for _ in range(300)])

    silence, constant_noise = np.zeros(100, "f"), np.ones(30, "f")
    explicit_noise_means = sample_output_means(
        WaveformAugmenter([silence], PAPER_FRONTEND, 100, [constant_noise])
    )
    assert np.mean(explicit_noise_means == 0) == pytest.approx(0.2, abs=0.07)
    assert (
        explicit_noise_means[explicit_noise_means > 0].min(),
        explicit_noise_means.max(),
    ) == pytest.approx((0.1, 0.3), abs=0.01)
    # A clip used as noise is attenuated to the norm of the augmented clip.
    clip_noise_means = sample_output_means(
        WaveformAugmenter([np.full(100, -0.01, "f"), constant_noise], PAPER_FRONTEND, 100)
    )
    assert (clip_noise_means.min(), clip_noise_means.max()) == pytest.approx(
        (-0.01, -0.004), abs=2e-4
    )


def test_augment_clip_without_augmentations_returns_non_silent_crop():
    clip = np.pad(np.arange(1, 201, dtype="f"), (5000, 3000))
    rng, augmenter = np.random.default_rng(0), WaveformAugmenter([clip], PAPER_FRONTEND, 1000)
    crops = [augmenter.augment_clip(0, 1000, (), rng) for _ in range(50)]
    assert all(crop.any() and crop.tobytes() in clip.tobytes() for crop in crops)
    assert len({crop.tobytes() for crop in crops}) > 40


@pytest.mark.parametrize(
    "clip", [np.zeros(SAMPLE_RATE, "f"), generate_tone(500)[:1], generate_tone(500)[:300]]
)
def test_silent_and_short_clips_produce_finite_full_length_examples(clip):
    rng, log_mel = (
        np.random.default_rng(0),
        LiteRtInterpreter(build_log_mel_model(PAPER_FRONTEND, 20_000)),
    )
    for _ in range(10):
        example = WaveformAugmenter([clip], PAPER_FRONTEND, 20_000).augment_clip(
            0, 20_000, AUGMENTATIONS, rng
        )
        assert (example.shape, example.dtype) == ((20_000,), np.float32)
        assert np.isfinite(log_mel(example)).all()


def test_paper_frontend_matches_standardised_librosa_decibels():
    waveform = np.pad(generate_waveform(0, 7, frequency_hz=900), (0, 3 * SAMPLE_RATE - 7 * 16_000))
    settings = {"n_fft": 1024, "hop_length": 1024, "center": False, "n_mels": 128}
    expected = librosa.power_to_db(
        librosa.feature.melspectrogram(y=waveform, sr=SAMPLE_RATE, **settings)
    )
    expected = expected.T[:128]
    actual = LiteRtInterpreter(build_log_mel_model(PAPER_FRONTEND, 3 * SAMPLE_RATE))(waveform)
    assert actual.shape == (128, 128)
    np.testing.assert_allclose(actual, (expected - expected.mean()) / expected.std(), atol=2e-3)
