"""Factories for test waveforms and audio files."""

import av
import numpy as np
import soundfile
import soxr

SAMPLE_RATE = 16_000


def generate_waveform(seed, seconds=1.0, frequency_hz=None):
    """Generate noise with a seeded envelope and spectrum, plus a sine at `frequency_hz` if set."""
    rng = np.random.default_rng(seed)
    sample_count = round(seconds * SAMPLE_RATE)
    envelope = np.interp(
        np.arange(sample_count), np.linspace(0, sample_count, 9), rng.uniform(0.2, 1, 9)
    )
    noise = np.convolve(rng.normal(0, 0.03, sample_count), rng.normal(0, 0.5, 5), "same") * envelope
    tone = 0.3 * np.sin(2 * np.pi * (frequency_hz or 0) * np.arange(sample_count) / SAMPLE_RATE)
    return (noise + tone).astype(np.float32)


def write_audio_file(path, waveform, sample_rate=SAMPLE_RATE, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(path, waveform, sample_rate, **options)
    return path


def encode_audio_file(path, waveform, codec, sample_rate, bit_rate=64_000):
    """Resample `waveform` to `sample_rate` and encode it with `codec`, as a phone recorder does."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(path), "w") as container:
        stream = container.add_stream(codec, sample_rate, layout="mono")
        stream.cctx.bit_rate = bit_rate
        frame = av.AudioFrame.from_ndarray(
            soxr.resample(waveform, SAMPLE_RATE, sample_rate)[None], "fltp", "mono"
        )
        frame.sample_rate = sample_rate
        for packet in [*stream.encode(frame), *stream.encode(None)]:
            container.mux(packet)
    return path


def write_tone_dataset(
    root_directory, class_names=("low", "mid", "high"), clips_per_class=10, seconds=0.5
):
    """Write one directory per class. Tone frequency makes the classes trivially separable."""
    for class_index, label in enumerate(class_names):
        for clip_index in range(clips_per_class):
            waveform = generate_waveform(
                [class_index, clip_index],
                seconds,
                frequency_hz=400 * 2.5**class_index * (1 + clip_index / 100),
            )
            write_audio_file(root_directory / label / f"{clip_index + 1}.wav", waveform)
    return root_directory
