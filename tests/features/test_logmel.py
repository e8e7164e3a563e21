import numpy as np
import pytest
import soundfile

from bench.features.frontend import Frontend
from bench.features.logmel import build_log_mel_model
from bench.litert.interpreter import LiteRtInterpreter


def compute_reference_log_mel(tf, waveform, frontend):
    """Compute the log-mel with `tf.signal`, in float64 so that its rounding error is negligible."""
    spectrum = tf.signal.stft(
        waveform.astype(float), frontend.window, frontend.hop, frontend.fft_size
    )
    bin_count, sample_rate = frontend.fft_size // 2 + 1, frontend.sample_rate
    mel_matrix = tf.signal.linear_to_mel_weight_matrix(
        frontend.bands, bin_count, sample_rate, frontend.fmin, frontend.fmax, tf.float64
    )
    return tf.math.log(tf.abs(spectrum) @ mel_matrix + 0.001).numpy()


@pytest.mark.parametrize(
    ("frontend", "sample_count", "frame_count"),
    [
        (Frontend(), 80_000, 498),
        (Frontend(), 32_000, 198),
        (Frontend(), 12_345, 75),
        (Frontend(44_100, 1024, 1024, 128, 0, 22_050), 132_300, 129),
        (Frontend(22_050, 551, 221, 40, 50, 11_000), 22_050, 98),
        (Frontend(8000, 33, 100, 8, 0, 4000), 4000, 40),
    ],
)
def test_log_mel_matches_tf_signal(tf, frontend, sample_count, frame_count):
    waveform = np.random.default_rng(0).normal(0, 0.1, sample_count).astype("f")
    log_mel = LiteRtInterpreter(build_log_mel_model(frontend, sample_count))(waveform)
    assert (
        log_mel.shape
        == (frame_count, frontend.bands)
        == (frontend.count_frames(sample_count), frontend.bands)
    )
    np.testing.assert_allclose(
        log_mel, compute_reference_log_mel(tf, waveform, frontend), atol=1e-4
    )


def test_log_mel_of_esc50_clips_matches_tf_signal(tf, require_dataset):
    interpreter = LiteRtInterpreter(build_log_mel_model(Frontend(), 80_000))
    for path in sorted(require_dataset("esc50/audio").iterdir())[::200]:
        waveform, _ = soundfile.read(path, dtype="float32")
        error = np.abs(interpreter(waveform) - compute_reference_log_mel(tf, waveform, Frontend()))
        # float32 error dominates a low-energy band next to a high-energy one, also in tf.signal.
        assert (error < 1e-4).mean() > 0.999
        assert error.max() < 1e-3


def test_rescale_normalises_waveform_to_full_range():
    waveform = np.random.default_rng(0).uniform(-0.1, 0.3, 8000).astype("f")
    scaled = 2 * (waveform - waveform.min()) / np.ptp(waveform) - 1
    rescaled_log_mel = LiteRtInterpreter(build_log_mel_model(Frontend(rescale=True), 8000))(
        waveform
    )
    np.testing.assert_allclose(
        rescaled_log_mel,
        LiteRtInterpreter(build_log_mel_model(Frontend(), 8000))(scaled),
        atol=1e-4,
    )


@pytest.mark.parametrize("rescale", [False, True])
def test_log_mel_of_silence_equals_log_floor(rescale):
    log_mel = LiteRtInterpreter(build_log_mel_model(Frontend(rescale=rescale), 8000))(
        np.zeros(8000)
    )
    np.testing.assert_allclose(log_mel, np.log(0.001), rtol=1e-5)
