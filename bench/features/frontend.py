"""The settings of a log-mel front end. Lengths are in samples, frequencies in hertz."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Frontend:
    """Defaults: periodic Hann window, magnitude, HTK mel bands, ln(x + 0.001), no centring."""

    sample_rate: int = 16_000
    window: int = 400
    hop: int = 160
    bands: int = 64
    fmin: float = 125.0
    fmax: float = 7500.0
    # Min-max scale each waveform to [-1, 1] before framing: the `external` variant.
    rescale: bool = False
    # Scale each waveform to this root mean square about its mean, so that its gain has no effect.
    normalised_rms: float | None = None
    # (patch length, patch hop), in frames. The waveform is zero-padded to complete the last patch.
    patches: tuple[int, int] | None = None
    # y[n] = x[n + 1] - preemphasis * x[n], so y is one sample shorter than x.
    preemphasis: float = 0.0
    # Centre frame t on sample t * hop, using reflection padding.
    centred: bool = False
    symmetric_window: bool = False
    power: bool = False
    # The output is (ln(x + floor) + shift) / divisor.
    floor: float = 0.001
    shift: float = 0.0
    divisor: float = 1.0
    # librosa's area-normalised filters on the Slaney scale, in place of triangles on HTK's.
    slaney_filters: bool = False
    # Values further than this below a spectrogram's maximum are raised to that level.
    dynamic_range_db: float | None = None
    # Each spectrogram gets a mean of 0 and a variance of 1.
    standardised: bool = False
    # The frame count is rounded down to a multiple of this.
    frame_multiple: int = 1
    # Bypass the log-mel: each sample is a one-band frame, for an encoder with its own front end.
    raw: bool = False

    @classmethod
    def for_raw_waveform(cls, sample_rate: int) -> Frontend:
        return cls(sample_rate, window=1, hop=1, bands=1, raw=True)

    @classmethod
    def from_name(cls, name: str, **settings: Any) -> Frontend:
        """Create the variant that a suite selects with `name`. `settings` are field values."""
        if name == "paper":
            return cls(
                **settings,
                power=True,
                floor=1e-10,
                slaney_filters=True,
                dynamic_range_db=80,
                standardised=True,
                frame_multiple=2,
            )
        return cls(**settings, rescale=name == "external")

    @property
    def fft_size(self) -> int:
        return 1 << (self.window - 1).bit_length()

    @property
    def log_amplitude_per_unit(self) -> float:
        """The change in ln(amplitude) that corresponds to a change of 1 in the output."""
        # A spectrogram's standard deviation is typically 13 dB.
        return 1.5 if self.standardised else self.divisor / (2 if self.power else 1)

    def count_samples(self, seconds: float) -> int:
        return round(seconds * self.sample_rate)

    def count_samples_for_frames(self, frame_count: int) -> int:
        """Return the minimum waveform length that produces `frame_count` frames."""
        return (frame_count - 1) * self.hop + self.window - self._length_adjustment

    @property
    def _length_adjustment(self) -> int:
        return self.centred * (self.window // 2 * 2) - bool(self.preemphasis)

    def count_frames(self, sample_count: int) -> int:
        sample_count += self._length_adjustment
        if self.patches is None:
            frame_count = max(0, 1 + (sample_count - self.window) // self.hop)
            return frame_count - frame_count % self.frame_multiple
        patch_length, patch_hop = self.patches
        samples_after_first_patch = max(
            0, sample_count - (patch_length - 1) * self.hop - self.window
        )
        return patch_length + patch_hop * -(-samples_after_first_patch // (patch_hop * self.hop))
