"""Lays out and renders a soundscape: a long recording that is mixed from clips.

A layout is in seconds, so it describes the same recording at every sample rate.
"""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from bench.arrays import Float32Array
from bench.data.audio_io import compute_level_dbfs
from bench.data.targets import Event
from bench.features.mixer import Layer, convert_db_to_gain, mix_layers

LEVEL_FRAME_SECONDS = 0.05
# A clip's event excludes the leading and trailing frames that are this far below its loudest.
ACTIVE_RANGE_DB = 40.0
DISTRACTOR_LEVELS_DBFS = (-45.0, -25.0)
# Without background clips, the background is pink noise at this level.
NOISE_FLOOR_DBFS = -60.0
EVENT_FADE_SECONDS, BACKGROUND_FADE_SECONDS = 0.01, 0.25
_MIN_EVENT_GAP_SECONDS = 1.0
_MAX_CANDIDATES = 20
_BLOCK_SECONDS = 60


@dataclass(frozen=True)
class ClipExtent:
    duration_seconds: float
    # The active part of the clip, and its RMS level.
    onset_seconds: float
    offset_seconds: float
    level_dbfs: float


@dataclass(frozen=True)
class SourceClip:
    # The index in the concatenated shards of the dataset, or of the distractors.
    index: int
    extent: ClipExtent
    labels: tuple[str, ...] = ()


@dataclass(frozen=True)
class Placement:
    clip_index: int
    start_seconds: float
    gain_db: float
    fade_seconds: float


@dataclass(frozen=True)
class Soundscape:
    duration_seconds: float
    # Of the dataset's clips: backgrounds and events.
    placements: tuple[Placement, ...]
    distractor_placements: tuple[Placement, ...]
    has_background: bool
    events: tuple[Event, ...]


@dataclass(frozen=True)
class SoundscapeSpec:
    duration_seconds: float
    events_per_hour: float
    distractors_per_hour: float
    # Each event's gain is drawn uniformly from ±`max_gain_db`.
    max_gain_db: float
    # The fraction of the events that start during the one before.
    overlap_fraction: float


def compute_frame_powers(waveform: Float32Array, frame_length: int) -> Float32Array:
    """Return the mean square of each frame. The last frame is padded with zeros."""
    frames = np.pad(waveform, (0, -len(waveform) % frame_length)).reshape(-1, frame_length)
    return np.asarray(np.einsum("ij,ij->i", frames, frames) / np.float32(frame_length))


def measure_clip_extent(waveform: Float32Array, sample_rate: int) -> ClipExtent:
    frame_length = round(LEVEL_FRAME_SECONDS * sample_rate)
    powers = compute_frame_powers(waveform, frame_length) if len(waveform) else np.zeros(1)
    active_frames = np.flatnonzero(powers >= powers.max() * 10 ** (-ACTIVE_RANGE_DB / 10))
    first = int(active_frames[0]) * frame_length
    stop = min((int(active_frames[-1]) + 1) * frame_length, len(waveform))
    return ClipExtent(
        len(waveform) / sample_rate,
        first / sample_rate,
        stop / sample_rate,
        round(compute_level_dbfs(waveform[first:stop]), 1),
    )


def lay_out_soundscape(
    spec: SoundscapeSpec,
    event_clips: Sequence[SourceClip],
    background_clips: Sequence[SourceClip],
    distractor_clips: Sequence[SourceClip],
    rng: np.random.Generator,
) -> Soundscape:
    """Draw a layout in which the classes, and the clips of each, are used equally often.

    Events that do not fit into `spec.duration_seconds` are omitted.
    """
    event_rng, background_rng, distractor_rng = rng.spawn(3)
    placements, events = _lay_out_events(spec, event_clips, event_rng)
    start_seconds = -BACKGROUND_FADE_SECONDS
    for clip in _cycle_shuffled(background_clips, background_rng):
        if start_seconds >= spec.duration_seconds:
            break
        fade_seconds = min(BACKGROUND_FADE_SECONDS, clip.extent.duration_seconds / 4)
        placements.append(Placement(clip.index, start_seconds, 0.0, fade_seconds))
        start_seconds += clip.extent.duration_seconds - fade_seconds
    distractor_count = round(spec.distractors_per_hour * spec.duration_seconds / 3600)
    distractor_placements = tuple(
        Placement(
            clip.index,
            distractor_rng.uniform(0, spec.duration_seconds) - clip.extent.onset_seconds,
            distractor_rng.uniform(*DISTRACTOR_LEVELS_DBFS) - clip.extent.level_dbfs,
            EVENT_FADE_SECONDS,
        )
        for clip in itertools.islice(
            _cycle_shuffled(distractor_clips, distractor_rng), distractor_count
        )
    )
    return Soundscape(
        spec.duration_seconds,
        tuple(placements),
        distractor_placements,
        bool(background_clips),
        tuple(sorted(events)),
    )


def _cycle_shuffled[T](items: Sequence[T], rng: np.random.Generator) -> Iterator[T]:
    while items:
        yield from (items[index] for index in rng.permutation(len(items)))


def _lay_out_events(
    spec: SoundscapeSpec, clips: Sequence[SourceClip], rng: np.random.Generator
) -> tuple[list[Placement], list[Event]]:
    clips_by_labels: dict[tuple[str, ...], list[SourceClip]] = {}
    for clip in clips:
        clips_by_labels.setdefault(clip.labels, []).append(clip)
    class_cycles = [_cycle_shuffled(members, rng) for members in clips_by_labels.values()]
    event_count = round(spec.events_per_hour * spec.duration_seconds / 3600)
    selected_clips = [
        next(cycle) for cycle in itertools.islice(_cycle_shuffled(class_cycles, rng), event_count)
    ]
    # Pack the events, then distribute the remaining time over the gaps between clusters.
    packed: list[tuple[SourceClip, float, int]] = []
    end_seconds, cluster_count = 0.0, 0
    order = rng.permutation(len(selected_clips)).tolist()
    while order:
        onset, starts_cluster = end_seconds + _MIN_EVENT_GAP_SECONDS, True
        position = len(order) - 1
        if packed and rng.uniform() < spec.overlap_fraction:
            previous_clip, previous_onset, _ = packed[-1]
            # Overlapping events of one class would be merged, so take the next of another class.
            for candidate in reversed(range(len(order))[-_MAX_CANDIDATES:]):
                if not set(previous_clip.labels) & set(selected_clips[order[candidate]].labels):
                    onset = previous_onset + rng.uniform() * _get_active_seconds(previous_clip)
                    position, starts_cluster = candidate, False
                    break
        clip = selected_clips[order.pop(position)]
        if (offset := onset + _get_active_seconds(clip)) <= spec.duration_seconds:
            cluster_count += starts_cluster
            packed.append((clip, onset, cluster_count - 1))
            end_seconds = max(end_seconds, offset)
    delays = np.sort(rng.uniform(0, spec.duration_seconds - end_seconds, cluster_count)).tolist()
    placements, events = [], []
    for clip, packed_onset, cluster_index in packed:
        onset = round(packed_onset + delays[cluster_index], 3)
        offset = min(round(onset + _get_active_seconds(clip), 3), spec.duration_seconds)
        gain_db = rng.uniform(-spec.max_gain_db, spec.max_gain_db)
        placements.append(
            Placement(clip.index, onset - clip.extent.onset_seconds, gain_db, EVENT_FADE_SECONDS)
        )
        events += [Event(onset, offset, label) for label in clip.labels]
    return placements, events


def _get_active_seconds(clip: SourceClip) -> float:
    return clip.extent.offset_seconds - clip.extent.onset_seconds


def render_soundscape(
    soundscape: Soundscape,
    clips: Sequence[Float32Array] | Mapping[int, Float32Array],
    distractors: Sequence[Float32Array] | Mapping[int, Float32Array],
    noise_floor: Float32Array,
    sample_rate: int,
) -> Iterator[Float32Array]:
    """Yield the recording in blocks, clipped at full scale.

    `noise_floor` is periodic noise of unit power, which replaces missing background clips.
    """
    sample_count = round(soundscape.duration_seconds * sample_rate)
    layers = [
        Layer(
            waveforms[placement.clip_index],
            round(placement.start_seconds * sample_rate),
            convert_db_to_gain(placement.gain_db),
            round(placement.fade_seconds * sample_rate),
        )
        for waveforms, placements in (
            (clips, soundscape.placements),
            (distractors, soundscape.distractor_placements),
        )
        for placement in placements
    ]
    if not soundscape.has_background:
        gain = convert_db_to_gain(NOISE_FLOOR_DBFS)
        starts = range(0, sample_count, len(noise_floor))
        layers += [Layer(noise_floor, start, gain) for start in starts]
    block_length = _BLOCK_SECONDS * sample_rate
    for start in range(0, sample_count, block_length):
        yield mix_layers(layers, min(block_length, sample_count - start), start).clip(-1, 1)
