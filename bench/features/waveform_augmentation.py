"""The paper's four waveform augmentations, with parameters sampled for each example."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np

from bench.arrays import Float32Array
from bench.features.frontend import Frontend
from bench.features.mixtures import sample_index_by_amplitude
from bench.features.phase_vocoder import change_tempo_and_pitch
from bench.features.range_compression import COMPRESSION_PRESETS
from bench.features.windows import pad_or_trim_waveform

TEMPO_FACTORS = (0.81, 0.93, 1, 1.07, 1.23)
SEMITONE_SHIFTS = (-3.5, -2.5, -2, -1, 0, 1, 2, 2.5, 3.5)
# The paper samples one of four background scenes, or none.
NOISE_PROBABILITY = 0.8
NOISE_WEIGHT_RANGE = (0.1, 0.3)


@dataclass(frozen=True)
class WaveformAugmenter:
    """Generates augmented examples from training `waveforms` at `frontend.sample_rate`."""

    waveforms: Sequence[Float32Array]
    frontend: Frontend
    # The length of an uncropped window.
    sample_count: int
    # Background noise waveforms. If empty, noise is sampled from `waveforms`.
    noises: Sequence[Float32Array] = ()

    def augment_clip(
        self,
        clip_index: int,
        sample_count: int,
        augmentations: Collection[str],
        rng: np.random.Generator,
    ) -> Float32Array:
        """Return a random crop of `waveforms[clip_index]`, augmented, with `sample_count` samples.

        `augmentations` holds any of `stretch`, `pitch`, `compression` and `noise`. Cropping comes
        first, so the rest of the clip is not processed.
        """
        sample_rate = self.frontend.sample_rate
        tempo = float(rng.choice(TEMPO_FACTORS)) if "stretch" in augmentations else 1.0
        semitones = float(rng.choice(SEMITONE_SHIFTS)) if "pitch" in augmentations else 0.0
        crop = sample_crop(self.waveforms[clip_index], round(sample_count * tempo), rng)
        waveform = pad_or_trim_waveform(
            change_tempo_and_pitch(crop, sample_rate, tempo, semitones), sample_count
        )
        if "compression" in augmentations:
            waveform = list(COMPRESSION_PRESETS.values())[rng.integers(len(COMPRESSION_PRESETS))](
                waveform, sample_rate
            )
        if "noise" in augmentations and rng.uniform() < NOISE_PROBABILITY:
            weight = rng.uniform(*NOISE_WEIGHT_RANGE)
            waveform = (1 - weight) * waveform + weight * self._sample_noise(waveform, rng)
        return waveform

    def _sample_noise(self, waveform: Float32Array, rng: np.random.Generator) -> Float32Array:
        noises, sample_count = self.noises or self.waveforms, len(waveform)
        noise = np.resize(
            sample_crop(noises[int(rng.integers(len(noises)))], sample_count, rng), sample_count
        )
        if self.noises:
            return noise
        # `noise` may be of another class, so limit its L2 norm to that of the labelled `waveform`.
        return noise * min(1.0, float(np.linalg.norm(waveform) / (np.linalg.norm(noise) + 1e-9)))


def sample_crop(clip: Float32Array, sample_count: int, rng: np.random.Generator) -> Float32Array:
    """The crop contains an index sampled in proportion to amplitude, which avoids silent crops."""
    if len(clip) <= sample_count:
        return clip
    anchor_index = sample_index_by_amplitude(clip, rng)
    start = rng.integers(
        max(0, anchor_index - sample_count + 1), min(anchor_index, len(clip) - sample_count) + 1
    )
    return clip[start : start + sample_count]
