"""Simulates other rooms and phones. Test conditions and the acoustic augmentation both use it.

A channel adds noise, then applies the room and the frequency response, then the gain and clipping,
and last the codec. The same channel describes the same sound at every sample rate.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from bench.arrays import Float32Array
from bench.features.codecs import apply_codec

# The slope of each colour's power spectrum: the power is proportional to frequency ** slope.
NOISE_SLOPES = {"white": 0.0, "pink": -1.0, "brown": -2.0}
# The power of coloured noise is measured in this band, which every model hears.
NOISE_BAND_HZ = (20, 8000)
_NOISE_SECONDS = 16
# The frequency response has an independent gain at each of these frequencies.
RESPONSE_FREQUENCIES_HZ = (125, 250, 500, 1000, 2000, 4000, 8000, 16_000)
_FILTER_SECONDS = 0.032


@dataclass(frozen=True)
class Channel:
    gain_db: float = 0.0
    # Samples are clipped this far below the waveform's peak. They are always clipped at full scale.
    clip_db: float = 0.0
    # None adds no noise. The ratio is that of the mean powers of the whole waveforms.
    snr_db: float | None = None
    # None draws from the simulator's noise recordings.
    noise_slope: float | None = None
    # The reverberation time of a simulated room, and its direct-to-reverberant energy ratio.
    rt60_seconds: float = 0.0
    direct_ratio_db: float = 0.0
    # Draws one of the simulator's impulse responses.
    uses_measured_room: bool = False
    # The gain in each octave is drawn uniformly from ±`eq_db`.
    eq_db: float = 0.0
    band_hz: tuple[float, float] | None = None
    codec: str | None = None
    bit_rate: int | None = None


@dataclass(frozen=True)
class ChannelSimulator:
    """`noises` and `impulse_responses` are recordings at `sample_rate`."""

    sample_rate: int
    # Training and testing have separate coloured noise.
    is_training: bool
    noises: Sequence[Float32Array] = ()
    impulse_responses: Sequence[Float32Array] = ()

    def apply_channel(
        self, waveform: Float32Array, channel: Channel, rng: np.random.Generator
    ) -> Float32Array:
        """Return a new waveform of the same length and timing, within [-1, 1]."""
        room_rng, response_rng, noise_rng = rng.spawn(3)
        if channel.snr_db is not None:
            noise = self._sample_noise(len(waveform), channel.noise_slope, noise_rng)
            waveform = waveform + noise * (compute_rms(waveform) * 10 ** (-channel.snr_db / 20))
        if channel.uses_measured_room or channel.rt60_seconds:
            room = self._sample_room(channel, room_rng)
            reverberant = _convolve(waveform, room, delay=int(np.abs(room).argmax()))
            waveform = reverberant * (compute_rms(waveform) / max(compute_rms(reverberant), 1e-12))
        if channel.eq_db or channel.band_hz:
            taps = self._design_filter(channel, response_rng)
            waveform = _convolve(waveform, taps, delay=len(taps) // 2)
        waveform = waveform * np.float32(10 ** (channel.gain_db / 20))
        limit = 1.0
        if channel.clip_db:
            limit = min(limit, float(np.abs(waveform).max()) * 10 ** (-channel.clip_db / 20))
        waveform.clip(-limit, limit, out=waveform)
        if channel.codec:
            return apply_codec(waveform, self.sample_rate, channel.codec, channel.bit_rate)
        return waveform

    def sample_training_channel(self, rng: np.random.Generator) -> Channel:
        """Draw the channel of one example of the acoustic augmentation."""
        has_noise, has_room, has_response, has_band = rng.uniform(size=4) < (0.55, 0.4, 0.5, 0.3)
        uses_recorded_noise = bool(self.noises) and rng.uniform() < 0.5
        uses_measured_room = bool(has_room and self.impulse_responses and rng.uniform() < 0.5)
        low_hz, high_hz = np.exp(rng.uniform(np.log([60, 2800]), np.log([500, 8000])))
        return Channel(
            gain_db=rng.uniform(-25, 14),
            snr_db=rng.uniform(-3, 25) if has_noise else None,
            noise_slope=None if uses_recorded_noise else int(rng.integers(-8, 1)) / 4,
            rt60_seconds=rng.uniform(0.15, 1.0) if has_room else 0.0,
            direct_ratio_db=rng.uniform(-10, 10),
            uses_measured_room=uses_measured_room,
            eq_db=rng.uniform(3, 14) if has_response else 0.0,
            band_hz=(low_hz, high_hz) if has_band else None,
        )

    def augment_waveform(self, waveform: Float32Array, rng: np.random.Generator) -> Float32Array:
        return self.apply_channel(waveform, self.sample_training_channel(rng), rng)

    def _sample_noise(
        self, sample_count: int, slope: float | None, rng: np.random.Generator
    ) -> Float32Array:
        """Return noise of unit power, from a random position, repeated if it is too short."""
        if slope is None:
            source = self.noises[int(rng.integers(len(self.noises)))]
        else:
            source = generate_coloured_noise(slope, self.sample_rate, self.is_training)
        start = int(rng.uniform() * (len(source) - sample_count * (sample_count < len(source))))
        noise = source[start : start + sample_count]
        if len(noise) < sample_count:
            noise = np.resize(np.roll(source, -start), sample_count)
        return noise if slope is not None else noise / np.float32(max(compute_rms(noise), 1e-9))

    def _sample_room(self, channel: Channel, rng: np.random.Generator) -> Float32Array:
        if channel.uses_measured_room:
            return self.impulse_responses[int(rng.integers(len(self.impulse_responses)))]
        # Polack's model: a direct path, then Gaussian noise that decays by 60 dB in the RT60.
        length = max(2, round(channel.rt60_seconds * self.sample_rate))
        room = rng.standard_normal(length, np.float32)
        room *= np.exp(np.linspace(0, np.log(1e-3), length, dtype=np.float32))
        room[0] = np.linalg.norm(room[1:]) * 10 ** (channel.direct_ratio_db / 20)
        return room

    def _design_filter(self, channel: Channel, rng: np.random.Generator) -> Float32Array:
        """Return the taps of a linear-phase filter, centred on the middle tap."""
        tap_count = 2 * round(_FILTER_SECONDS * self.sample_rate / 2)
        frequencies = np.fft.rfftfreq(tap_count, 1 / self.sample_rate)
        gains_db = rng.uniform(-channel.eq_db, channel.eq_db, len(RESPONSE_FREQUENCIES_HZ))
        log_frequencies = np.log(np.maximum(frequencies, 1))
        gains = 10 ** (np.interp(log_frequencies, np.log(RESPONSE_FREQUENCIES_HZ), gains_db) / 20)
        if channel.band_hz:
            gains *= (frequencies >= channel.band_hz[0]) & (frequencies <= channel.band_hz[1])
        taps = np.fft.fftshift(np.fft.irfft(gains)) * np.hanning(tap_count + 1)[:-1]
        return taps.astype(np.float32)


def compute_rms(waveform: Float32Array) -> float:
    return float(np.sqrt(np.dot(waveform, waveform) / max(len(waveform), 1)))


def _convolve(waveform: Float32Array, taps: Float32Array, delay: int) -> Float32Array:
    """Convolve by overlap-save, which takes half the time of `scipy.signal.oaconvolve`.

    The output is advanced by `delay` samples, and has the length of `waveform`.
    """
    from scipy import fft

    overlap = len(taps) - 1
    fft_size = fft.next_fast_len(max(4096, 3 * overlap), real=True)
    step = fft_size - overlap
    padded = np.zeros(-(-(len(waveform) + delay) // step) * step + overlap, np.float32)
    padded[overlap : overlap + len(waveform)] = waveform
    spectra = fft.rfft(np.lib.stride_tricks.sliding_window_view(padded, fft_size)[::step])
    spectra *= fft.rfft(taps, fft_size)
    blocks = fft.irfft(spectra, fft_size, overwrite_x=True)[:, overlap:]
    return np.asarray(blocks.reshape(-1)[delay : delay + len(waveform)])


@lru_cache(maxsize=16)
def generate_coloured_noise(slope: float, sample_rate: int, is_training: bool) -> Float32Array:
    """Return periodic noise with unit power in `NOISE_BAND_HZ`, and none below that band."""
    sample_count = _NOISE_SECONDS * sample_rate
    frequencies = np.fft.rfftfreq(sample_count, 1 / sample_rate)
    low_hz, high_hz = NOISE_BAND_HZ
    magnitudes = np.maximum(frequencies, low_hz) ** (slope / 2) * (frequencies >= low_hz)
    magnitudes *= sample_count / np.sqrt(2 * np.sum(magnitudes[frequencies <= high_hz] ** 2))
    phases = np.random.default_rng(int(is_training)).uniform(0, 2 * np.pi, len(frequencies))
    return np.fft.irfft(magnitudes * np.exp(1j * phases), sample_count).astype(np.float32)
