import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bench.data.audio_io import compute_level_dbfs
from bench.features.mixer import Layer, mix_layers
from bench.features.soundscapes import (
    ClipExtent,
    SoundscapeSpec,
    SourceClip,
    lay_out_soundscape,
    measure_clip_extent,
    render_soundscape,
)
from bench.features.training_mixtures import LabelledSound, MixtureSampler

RATE = 2000


def generate_tone(frequency_hz, seconds, amplitude=0.1):
    times = np.arange(round(seconds * RATE)) / RATE
    return (amplitude * np.sin(2 * np.pi * frequency_hz * times)).astype(np.float32)


@given(st.integers(-50, 120), st.integers(0, 40), st.integers(1, 99))
def test_mixing_in_blocks_equals_mixing_at_once(start, fade_samples, cut):
    layers = [Layer(np.ones(60, np.float32), start, 0.5, fade_samples)]
    blocks = mix_layers(layers, cut), mix_layers(layers, 100 - cut, cut)
    np.testing.assert_array_equal(np.concatenate(blocks), mix_layers(layers, 100))


def test_layout_has_the_requested_densities():
    extent = ClipExtent(5, 0, 5, -20)
    clips = [SourceClip(index, extent, ("abcd"[index % 4],)) for index in range(40)]
    spec = SoundscapeSpec(36_000, 144, 96, 6, 0.15)
    soundscape = lay_out_soundscape(spec, clips, [], clips[:3], np.random.default_rng(0))
    events = soundscape.events
    assert [sum(event.label == label for event in events) for label in "abcd"] == [360] * 4
    assert len(soundscape.distractor_placements) == 960
    overlaps = [b.onset_seconds < a.offset_seconds for a, b in itertools.pairwise(events)]
    assert np.mean(overlaps) == pytest.approx(0.15, abs=0.025)
    assert max(abs(placement.gain_db) for placement in soundscape.placements) == pytest.approx(
        6, abs=0.1
    )
    assert max(event.offset_seconds for event in events) <= 36_000


def test_rendered_audio_matches_its_events():
    clips = [np.pad(generate_tone(200, 1), RATE), generate_tone(50, 3, amplitude=0.001)]
    event_clip = SourceClip(0, measure_clip_extent(clips[0], RATE), ("tone",))
    background_clip = SourceClip(1, measure_clip_extent(clips[1], RATE))
    soundscape = lay_out_soundscape(
        SoundscapeSpec(130, 720, 0, 0, 0),
        [event_clip],
        [background_clip],
        [],
        np.random.default_rng(0),
    )
    waveform = np.concatenate(list(render_soundscape(soundscape, clips, [], clips[1], RATE)))
    is_event = np.zeros(130 * RATE, bool)
    for event in soundscape.events:
        assert event.offset_seconds - event.onset_seconds == pytest.approx(1)
        is_event[round(event.onset_seconds * RATE) : round(event.offset_seconds * RATE)] = True
    assert compute_level_dbfs(waveform[is_event]) == pytest.approx(-23, abs=0.1)
    assert compute_level_dbfs(waveform[~is_event]) == pytest.approx(-63, abs=1)


def test_training_targets_name_the_audible_classes():
    # The second event is annotated over 3 s, but sounds only in its first second.
    sounds = [
        LabelledSound(generate_tone(200, 3), [(0, 3, 0)]),
        LabelledSound(np.pad(generate_tone(500, 1), (0, 2 * RATE)), [(0, 3, 1)]),
    ]
    background = LabelledSound(generate_tone(50, 0.4, amplitude=0.001))
    sampler = MixtureSampler(RATE, RATE, 2, sounds, [background], [generate_tone(800, 2)], 1.0)
    rng = np.random.default_rng(0)
    waveforms, targets = map(
        np.array, zip(*(sampler.sample_mixture(rng) for _ in range(300)), strict=True)
    )
    powers = np.abs(np.fft.rfft(waveforms * np.hanning(RATE) ** 0.25) / RATE) ** 2
    band_powers = np.column_stack([powers[:, 175:225].sum(1), powers[:, 440:560].sum(1)])
    assert (targets > 0.9).all(axis=1).any()
    assert (targets == 0).all(axis=1).sum() > 50
    assert band_powers[targets > 0.9].min() > 1e-5
    assert targets[band_powers > 2e-3].min() > 0.5
