"""Converts FFmpeg's frames, whose format may change within a file, to blocks of one format."""

from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import cast

import av
import numpy as np

from bench.arrays import Float32Array
from bench.data.audio_stream import BLOCK_FRAMES
from bench.data.mono import Downmixer


def convert_frames(
    items: Iterable[av.AudioFrame | float], sample_rate: int, channel_count: int
) -> Iterator[Float32Array]:
    """Yield non-empty blocks of `items`, in which a number is that many seconds of silence."""
    for frame_format, group in groupby(items, _get_frame_format):
        if frame_format is None:
            frame_count = round(sum(cast(Iterator[float], group)) * sample_rate)
            for start in range(0, frame_count, BLOCK_FRAMES):
                yield np.zeros((min(BLOCK_FRAMES, frame_count - start), channel_count), np.float32)
            continue
        source_rate, source_channel_count, _ = frame_format
        blocks = _join_frames(cast(Iterator[av.AudioFrame], group))
        if source_channel_count != channel_count:
            mono_blocks = map(Downmixer().mix_block, blocks)
            blocks = (np.repeat(block[:, None], channel_count, 1) for block in mono_blocks)
        if source_rate != sample_rate:
            blocks = _resample_channels(blocks, source_rate, sample_rate, channel_count)
        yield from filter(len, blocks)


def _get_frame_format(item: av.AudioFrame | float) -> tuple[int, int, str] | None:
    if isinstance(item, av.AudioFrame):
        return item.sample_rate, item.layout.nb_channels, item.format.name
    return None


def _join_frames(frames: Iterable[av.AudioFrame]) -> Iterator[Float32Array]:
    fifo = av.AudioFifo()
    for frame in frames:
        # The FIFO rejects timestamps that are not exactly continuous.
        frame.pts = None
        fifo.write(frame)
        while fifo.samples >= BLOCK_FRAMES and (joined_frame := fifo.read(BLOCK_FRAMES)):
            yield _convert_to_float(joined_frame)
    if joined_frame := fifo.read():
        yield _convert_to_float(joined_frame)


def _convert_to_float(frame: av.AudioFrame) -> Float32Array:
    samples = frame.to_ndarray()
    samples = samples.T if frame.format.is_planar else samples.reshape(frame.samples, -1)
    with np.errstate(over="ignore", invalid="ignore"):
        block = samples.astype(np.float32, order="C")
    if samples.dtype.kind == "u":
        block -= 128
    if samples.dtype.kind != "f":
        block *= 2.0 ** (1 - 8 * samples.itemsize)
    return block


def _resample_channels(
    blocks: Iterable[Float32Array], source_rate: int, target_rate: int, channel_count: int
) -> Iterator[Float32Array]:
    import soxr

    resampler = soxr.ResampleStream(source_rate, target_rate, channel_count)
    yield from map(resampler.resample_chunk, blocks)
    yield resampler.resample_chunk(np.empty((0, channel_count), np.float32), last=True)
