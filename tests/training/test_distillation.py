import numpy as np
import pytest

from bench.features.frontend import Frontend
from bench.features.mixtures import sample_excerpt, sample_mixture
from bench.training import distillation
from bench.training.batches import Examples, Scaler
from bench.training.config import TrainingConfig
from tests.audio_factories import generate_waveform


def test_excerpt_contains_tone_with_bounded_pitch_shift():
    clip = np.zeros(160_000, "f")
    clip[100_000:104_000] = np.sin(2 * np.pi * 1000 * np.arange(4000) / 16_000)
    excerpts = [sample_excerpt(clip, 16_000, np.random.default_rng(seed)) for seed in range(30)]
    peaks_hz = [np.abs(np.fft.rfft(excerpt)).argmax() for excerpt in excerpts]
    assert 1000 / 1.21 < min(peaks_hz) < 920 < 1080 < max(peaks_hz) < 1000 * 1.21


@pytest.mark.parametrize("sample_count", [1, 100, 16_000, 100_000])
def test_mixture_has_requested_length_and_bounded_amplitude(sample_count):
    loud_clip = np.resize(generate_waveform(0, frequency_hz=500) * 3, sample_count)
    clips = [np.zeros(sample_count, "f"), loud_clip] * 2
    for seed in range(20):
        waveform, fractions = sample_mixture(clips, seed % 4, 8000, np.random.default_rng(seed))
        assert (waveform.shape, waveform.dtype) == ((8000,), np.float32)
        assert np.abs(waveform).max() <= 1 + 1e-6
        assert sum(fractions.values()) == pytest.approx(1)


def test_distillation_input_and_target_come_from_same_mixture(monkeypatch):
    """Both transforms output only the waveform's level, so an input determines its target."""
    monkeypatch.setattr(distillation, "MAX_POOL_BYTES", 100_000)
    frontend, embedded_durations = Frontend(), []

    def create_embedder(seconds):
        return lambda waveform: (
            embedded_durations.append(seconds) or np.full(8, waveform.std(), "f")
        )

    def create_log_mel(seconds):
        return lambda waveform: np.full(
            (frontend.count_frames(len(waveform)), 64), waveform.std(), "f"
        )

    kernel, bias = np.zeros((8, 2), "f"), np.array([50, 0], "f")
    waveforms = [generate_waveform(seed) for seed in range(8)]
    teacher = distillation.Teacher(
        16_000, waveforms, create_embedder, kernel, bias, create_log_mel, frontend
    )
    examples = Examples([np.zeros((1, 98, 64))] * 8, np.ones(8, int), 2)
    config = TrainingConfig(
        "one_window",
        20,
        8,
        cropped_epoch_fraction=0.8,
        crop_frames=32,
        distillation_passes=4,
        teacher_label_weight=0.75,
    )
    scaler = Scaler.create_identity(64)
    source = distillation.DistillationBatches(teacher, examples, config, scaler, 0)
    batches = [batch for epoch in range(20) for batch in source.iter_epoch(epoch)]
    assert [inputs.shape[1] for inputs, _ in batches] == [32] * 16 + [98] * 4
    assert (len(embedded_durations), embedded_durations.count(None)) == (40, 8)
    levels = np.concatenate([inputs[:, 0, 0] for inputs, _ in batches])
    targets = np.concatenate([batch_targets for _, batch_targets in batches])
    np.testing.assert_allclose(targets[:, :2], [[0.75, 0.25]] * 160, atol=1e-3)
    assert abs(np.corrcoef(levels, targets[:, 2])[0, 1]) > 0.999
