"""Draws training windows for a detector: a background, up to two events, and a distractor."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import soxr

from bench.arrays import Float32Array
from bench.features.conditions import NOISE_SLOPES, generate_coloured_noise
from bench.features.mixer import Layer, convert_db_to_gain, mix_layers
from bench.features.soundscapes import (
    BACKGROUND_FADE_SECONDS,
    EVENT_FADE_SECONDS,
    LEVEL_FRAME_SECONDS,
    compute_frame_powers,
    measure_clip_extent,
)

# The probabilities of 0, 1 and 2 events, and of a distractor without and with an event.
EVENT_COUNT_PROBABILITIES = (0.25, 0.45, 0.3)
DISTRACTOR_PROBABILITIES = (0.85, 0.3)
# The fraction of the windows that hold only zeros or dither.
NO_SIGNAL_FRACTION = 0.01
MAX_EVENT_GAIN_DB, MAX_BACKGROUND_GAIN_DB, MAX_SPEED_FACTOR = 8.0, 4.0, 1.1
DISTRACTOR_LEVELS_DBFS, NOISE_LEVELS_DBFS = (-50.0, -20.0), (-75.0, -45.0)
# A target rises from 0 to 1 over each of these ranges: the overlap of the event and the window as
# a fraction of the shorter one, the level in the window relative to the event's peak, and the
# ratio of the event's energy to that of the other layers.
OVERLAP_RANGE, RELATIVE_LEVEL_RANGE_DB, SNR_RANGE_DB = (0.1, 0.6), (-28, -18), (-20, -8)


@dataclass(frozen=True)
class LabelledSound:
    waveform: Float32Array
    # The onset and offset in seconds and the class index of each event.
    events: Sequence[tuple[float, float, int]] = ()


@dataclass(frozen=True)
class MixtureSampler:
    sample_rate: int
    sample_count: int
    class_count: int
    sounds: Sequence[LabelledSound]
    # If empty, the background is coloured noise.
    backgrounds: Sequence[LabelledSound]
    distractors: Sequence[Float32Array]
    # The probability of adding a background to an event.
    background_probability: float

    @cached_property
    def _events_by_class(self) -> list[list[tuple[LabelledSound, float, float]]]:
        events: dict[int, list[tuple[LabelledSound, float, float]]] = {}
        for sound in self.sounds:
            for onset, offset, class_index in sound.events:
                events.setdefault(class_index, []).append((sound, onset, offset))
        return list(events.values())

    def sample_mixture(self, rng: np.random.Generator) -> tuple[Float32Array, Float32Array]:
        """Return a waveform within [-1, 1], and the presence of each class, from 0 to 1."""
        targets = np.zeros(self.class_count, np.float32)
        if rng.uniform() < NO_SIGNAL_FRACTION:
            dither = rng.integers(-1, 2, self.sample_count) * int(rng.integers(2)) / 2**15
            return dither.astype(np.float32), targets
        event_count = rng.choice(3, p=EVENT_COUNT_PROBABILITIES) if self._events_by_class else 0
        layers = []
        for _ in range(event_count):
            sound, onset, offset = _sample_item(_sample_item(self._events_by_class, rng), rng)
            gain_db = rng.uniform(-MAX_EVENT_GAIN_DB, MAX_EVENT_GAIN_DB)
            layers.append(self._position_sound(sound, (onset, offset), gain_db, rng))
        if not layers or rng.uniform() < self.background_probability:
            layers += self._sample_background(rng)
        if self.distractors and rng.uniform() < DISTRACTOR_PROBABILITIES[event_count > 0]:
            distractor = _sample_item(self.distractors, rng)
            extent = measure_clip_extent(distractor, self.sample_rate)
            gain_db = rng.uniform(*DISTRACTOR_LEVELS_DBFS) - extent.level_dbfs
            span = extent.onset_seconds, extent.offset_seconds
            layers.append(self._position_sound(LabelledSound(distractor), span, gain_db, rng))
        tracks = [mix_layers([layer], self.sample_count) for layer, _ in layers]
        mixture = np.sum(tracks, axis=0)
        for (layer, sound), track in zip(layers, tracks, strict=True):
            for onset, offset, class_index in sound.events:
                presence = self._compute_presence(layer, (onset, offset), track, mixture)
                targets[class_index] = max(targets[class_index], presence)
        return mixture.clip(-1, 1), targets

    def _position_sound(
        self,
        sound: LabelledSound,
        span_seconds: tuple[float, float],
        gain_db: float,
        rng: np.random.Generator,
    ) -> tuple[Layer, LabelledSound]:
        """Change the speed of `sound`, and position it so that the window overlaps its span."""
        speed = 1.0
        if rng.uniform() < 0.5:
            speed = MAX_SPEED_FACTOR ** rng.uniform(-1, 1)
            sound = LabelledSound(
                soxr.resample(sound.waveform, speed, 1, "QQ"),
                [(onset / speed, offset / speed, index) for onset, offset, index in sound.events],
            )
        onset, offset = (seconds * self.sample_rate / speed for seconds in span_seconds)
        min_overlap = min(self.sample_count, offset - onset) * min(1, rng.uniform(0.1, 1.6))
        start = int(rng.uniform(onset + min_overlap - self.sample_count, offset - min_overlap + 1))
        fade_samples = round(EVENT_FADE_SECONDS * self.sample_rate)
        return Layer(sound.waveform, -start, convert_db_to_gain(gain_db), fade_samples), sound

    def _sample_background(self, rng: np.random.Generator) -> list[tuple[Layer, LabelledSound]]:
        """Return crossfaded layers that cover the window."""
        sounds, gain_db = self.backgrounds, rng.uniform(-1, 1) * MAX_BACKGROUND_GAIN_DB
        if not sounds:
            slope = _sample_item(list(NOISE_SLOPES.values()), rng)
            sounds = [LabelledSound(generate_coloured_noise(slope, self.sample_rate, True))]
            gain_db = rng.uniform(*NOISE_LEVELS_DBFS)
        layers: list[tuple[Layer, LabelledSound]] = []
        start = 0
        while start < self.sample_count:
            sound = _sample_item(sounds, rng)
            length = len(sound.waveform)
            fade_samples = min(round(BACKGROUND_FADE_SECONDS * self.sample_rate), length // 4)
            if not layers:
                start = -int(rng.uniform(fade_samples, length - fade_samples))
            layers.append(
                (Layer(sound.waveform, start, convert_db_to_gain(gain_db), fade_samples), sound)
            )
            start += max(1, length - fade_samples)
        return layers

    def _compute_presence(
        self,
        layer: Layer,
        span_seconds: tuple[float, float],
        track: Float32Array,
        mixture: Float32Array,
    ) -> float:
        """Return the target for an event of `layer`, whose samples in `mixture` are `track`."""
        onset, offset = (round(seconds * self.sample_rate) for seconds in span_seconds)
        first, stop = max(0, onset + layer.start), min(self.sample_count, offset + layer.start)
        event_samples = layer.waveform[onset:offset]
        if first >= stop or not len(event_samples):
            return 0.0
        frame_length = round(LEVEL_FRAME_SECONDS * self.sample_rate)
        signal, others = track[first:stop], mixture[first:stop] - track[first:stop]
        window_peak = compute_frame_powers(signal, frame_length).max()
        event_peak = compute_frame_powers(event_samples, frame_length).max() * layer.gain**2
        snr_db = _compute_ratio_db(float(signal @ signal), float(others @ others))
        overlap = (stop - first) / min(self.sample_count, offset - onset)
        return float(
            float(compute_overlap_targets(overlap))
            * np.interp(_compute_ratio_db(window_peak, event_peak), RELATIVE_LEVEL_RANGE_DB, (0, 1))
            * np.interp(snr_db, SNR_RANGE_DB, (0, 1))
        )


def compute_overlap_targets(overlaps: Float32Array | float) -> Float32Array:
    """Convert overlaps, as fractions of the shorter of an event and a window, to targets."""
    return np.asarray(np.interp(overlaps, OVERLAP_RANGE, (0, 1)), np.float32)


def _compute_ratio_db(power: float | np.floating, reference_power: float | np.floating) -> float:
    return float(10 * np.log10((power + 1e-20) / (reference_power + 1e-14)))


def _sample_item[T](items: Sequence[T], rng: np.random.Generator) -> T:
    return items[int(rng.integers(len(items)))]
