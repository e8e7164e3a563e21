"""Training copies in which zero padding says nothing about the class."""

import numpy as np

from bench.arrays import Float32Array
from bench.features.waveform_augmentation import sample_crop

# A clip is short if it fills less than this fraction of the window.
MIN_FILLED_FRACTION = 0.9
_FRAME_LENGTH = 512
_NOISE_FLOOR_PERCENTILE = 20


def invert_padding(
    clip: Float32Array,
    window_length: int,
    short_fractions: tuple[float, ...],
    rng: np.random.Generator,
) -> Float32Array:
    """Return a copy that is padded if `clip` is not, and fills the window if `clip` is short.

    A long clip is cropped to one of `short_fractions` of the window. A short clip is surrounded
    with noise that has the spectrum of its own quietest frames, as in a continuous recording.
    """
    if len(clip) >= MIN_FILLED_FRACTION * window_length:
        return sample_crop(clip, max(1, round(rng.choice(short_fractions) * window_length)), rng)
    from scipy.signal import get_window, oaconvolve

    taper = get_window("hann", _FRAME_LENGTH)
    frames = np.resize(clip, (max(1, len(clip) // _FRAME_LENGTH), _FRAME_LENGTH))
    powers = np.abs(np.fft.rfft(frames * taper)) ** 2 / (taper @ taper)
    # A bin's power in noise is exponentially distributed, which relates a percentile to the mean.
    noise_floor = np.percentile(powers, _NOISE_FLOOR_PERCENTILE, axis=0)
    noise_floor /= -np.log1p(-_NOISE_FLOOR_PERCENTILE / 100)
    taps = np.fft.fftshift(np.fft.irfft(np.sqrt(np.minimum(noise_floor, powers.mean(axis=0)))))
    white_noise = rng.standard_normal(window_length + _FRAME_LENGTH - 1)
    window: Float32Array = oaconvolve(white_noise, taps * taper, "valid").astype(np.float32)
    start = rng.integers(window_length - len(clip) + 1)
    window[start : start + len(clip)] = clip
    return window
