import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bench.features.sound_level import LevelMeter

# IEC 61672-1:2013, table 3. By nominal frequency in Hz: the A-weighting, and the upper and lower
# acceptance limits of class 1, in dB.
CLASS_1_LIMITS = {
    10: (-70.4, 3.0, math.inf),
    12.5: (-63.4, 2.5, math.inf),
    16: (-56.7, 2.0, 4.0),
    20: (-50.5, 2.0, 2.0),
    25: (-44.7, 2.0, 1.5),
    31.5: (-39.4, 1.5, 1.5),
    **{
        frequency: (weighting, 1.0, 1.0)
        for frequency, weighting in zip(
            (40, 50, 63, 80, 100, 125, 160, 200, 250, 315, 400, 500, 630, 800),
            (
                -34.6,
                -30.2,
                -26.2,
                -22.5,
                -19.1,
                -16.1,
                -13.4,
                -10.9,
                -8.6,
                -6.6,
                -4.8,
                -3.2,
                -1.9,
                -0.8,
            ),
            strict=True,
        )
    },
    1000: (0.0, 0.7, 0.7),
    1250: (0.6, 1.0, 1.0),
    1600: (1.0, 1.0, 1.0),
    2000: (1.2, 1.0, 1.0),
    2500: (1.3, 1.0, 1.0),
    3150: (1.2, 1.0, 1.0),
    4000: (1.0, 1.0, 1.0),
    5000: (0.5, 1.5, 1.5),
    6300: (-0.1, 1.5, 2.0),
    8000: (-1.1, 1.5, 2.5),
    10_000: (-2.5, 2.0, 3.0),
    12_500: (-4.3, 2.0, 5.0),
    16_000: (-6.6, 2.5, 16.0),
    20_000: (-9.3, 3.0, math.inf),
}
SAMPLE_RATES = (16_000, 44_100, 48_000)
AMPLITUDE = 0.5
SINE_LEVEL_DB = 20 * math.log10(AMPLITUDE / math.sqrt(2))


def generate_sine(frequency_hz, seconds, sample_rate, amplitude=AMPLITUDE):
    times = np.arange(round(seconds * sample_rate)) / sample_rate
    return amplitude * np.sin(2 * np.pi * frequency_hz * times)


def measure_waveform(waveform, sample_rate, split_indices=()):
    meter = LevelMeter(sample_rate)
    for block in np.split(np.asarray(waveform, np.float32), sorted(split_indices)):
        meter.add_block(block)
    return meter.finish_history()


@pytest.mark.parametrize("sample_rate", [8000, *SAMPLE_RATES, 96_000])
def test_a_weighting_is_within_class_1_limits_up_to_four_tenths_of_the_rate(sample_rate):
    for nominal_hz, (weighting_db, upper_db, lower_db) in CLASS_1_LIMITS.items():
        exact_hz = 10 ** (round(10 * math.log10(nominal_hz)) / 10)
        if exact_hz <= 0.4 * sample_rate:
            history = measure_waveform(generate_sine(exact_hz, 2.5, sample_rate), sample_rate)
            error_db = history.measure_interval(0.5, 2.5).laeq_db - SINE_LEVEL_DB - weighting_db
            assert -min(lower_db, 0.15) <= error_db <= min(upper_db, 0.15), nominal_hz


@pytest.mark.parametrize("sample_rate", SAMPLE_RATES)
@pytest.mark.parametrize(("frequency_hz", "weighting_db"), [(1000, 0.0), (4000, 0.96)])
@pytest.mark.parametrize("burst_seconds", [2, 0.5, 0.2, 0.05, 0.01])
def test_tone_burst_levels_match_analytic_values(
    sample_rate, frequency_hz, weighting_db, burst_seconds
):
    silence = np.zeros(round(1.0137 * sample_rate))
    burst = generate_sine(frequency_hz, burst_seconds, sample_rate)
    history = measure_waveform(np.concatenate([silence, burst, silence]), sample_rate, [12_345])
    levels = history.measure_interval(0.51, 1.51 + burst_seconds)
    steady_db = SINE_LEVEL_DB + weighting_db
    sel_db = steady_db + 10 * math.log10(burst_seconds)
    assert (levels.sel_db, levels.laeq_db, levels.lafmax_db) == pytest.approx(
        (
            sel_db,
            sel_db - 10 * math.log10(1 + burst_seconds),
            steady_db + 10 * math.log10(1 - math.exp(-burst_seconds / 0.125)),
        ),
        abs=0.15,
    )


@settings(max_examples=20)
@given(
    st.sampled_from([2000, 11_025, 44_100]),
    st.integers(1, 90_000),
    st.lists(st.integers(0, 90_000), max_size=6),
)
def test_history_is_independent_of_block_boundaries(sample_rate, sample_count, split_indices):
    waveform = np.random.default_rng(0).normal(0, 0.1, sample_count)
    whole = measure_waveform(waveform, sample_rate)
    split = measure_waveform(waveform, sample_rate, split_indices)
    assert split.duration_seconds == sample_count / sample_rate
    assert abs(len(split.energies) - 20 * split.duration_seconds) <= 1
    np.testing.assert_allclose(split.energies, whole.energies, rtol=1e-3)
    np.testing.assert_allclose(split.max_powers, whole.max_powers, rtol=1e-3)


def test_background_excludes_the_interval_other_events_and_digital_silence():
    quiet, loud = (generate_sine(1000, 10, 8000, amplitude) for amplitude in (0.005, AMPLITUDE))
    waveform = np.concatenate([np.full(80_000, 0.1), quiet, loud, loud, loud])
    history = measure_waveform(waveform, 8000)
    background_db = 10 * math.log10(history.measure_background_power(20, 40))
    assert background_db == pytest.approx(SINE_LEVEL_DB - 40, abs=0.1)
    assert history.measure_background_power(10, 50) is None
    np.testing.assert_allclose(history.find_intervals_below(-110, 2), [[0, 10]], atol=0.2)
