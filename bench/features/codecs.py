"""Passes a waveform through a real lossy codec, in memory."""

import io
from dataclasses import dataclass

import numpy as np

from bench.arrays import Float32Array
from bench.features.windows import pad_or_trim_waveform


@dataclass(frozen=True)
class Codec:
    encoder: str
    container: str
    sample_rate: int
    default_bit_rate: int


CODECS = {
    "aac": Codec("aac", "mp4", 32_000, 32_000),
    "mp3": Codec("libmp3lame", "mp3", 32_000, 32_000),
    "opus": Codec("libopus", "ogg", 48_000, 16_000),
}


def apply_codec(
    waveform: Float32Array, sample_rate: int, name: str, bit_rate: int | None = None
) -> Float32Array:
    """Encode and decode `waveform`. Raises `ValueError` if the encoder rejects `bit_rate`."""
    import av
    import soxr

    codec, file = CODECS[name], io.BytesIO()
    # Trailing zeros carry the end of the waveform through the encoder's delay.
    source = np.pad(soxr.resample(waveform, sample_rate, codec.sample_rate), (0, 2048))
    frame = av.AudioFrame.from_ndarray(source[None], "fltp", "mono")
    frame.sample_rate, frame.pts = codec.sample_rate, 0
    with av.open(file, "w", format=codec.container) as output:
        stream = output.add_stream(codec.encoder, codec.sample_rate, layout="mono")
        assert isinstance(stream, av.AudioStream)
        stream.cctx.bit_rate = bit_rate or codec.default_bit_rate
        output.mux([*stream.encode(frame), *stream.encode(None)])
    file.seek(0)
    with av.open(file, "r", format=codec.container) as encoded:
        resampler = av.AudioResampler("fltp", "mono")
        blocks = [
            converted.to_ndarray()[0]
            for decoded in encoded.decode(audio=0)
            for converted in resampler.resample(decoded)
        ]
    restored = soxr.resample(np.concatenate(blocks), codec.sample_rate, sample_rate)
    return pad_or_trim_waveform(restored.clip(-1, 1), len(waveform))
