"""The types that the decoders share. Blocks are float32 `[frames, channels]`, full scale at 1."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

from bench.arrays import Float32Array

BLOCK_FRAMES = 1 << 17
SAMPLE_RATE_RANGE = range(100, 2_000_001)
MAX_FORMATTED_DAMAGE = 5
# Damage with one cause is merged across intact intervals up to this length.
DAMAGE_MERGE_SECONDS = 0.1


class UnreadableAudioError(Exception):
    """The file contains no decodable audio. The message gives the cause, without the file name."""


@dataclass(frozen=True)
class Damage:
    """A defect in an interval of a recording. The times are equal for a defect at one position."""

    start_seconds: float
    end_seconds: float
    cause: str

    def __str__(self) -> str:
        start, end = f"{self.start_seconds:.2f}", f"{self.end_seconds:.2f}"
        return f"{f'at {start}' if start == end else f'from {start} to {end}'} s, {self.cause}"


@dataclass(frozen=True)
class AudioStream:
    # The rate of the first samples in the file. Later samples at another rate are converted to it.
    sample_rate: int
    # Container, encoding, sample rate and channel count, for the audit.
    format: str
    # Missing audio is replaced by zeros, so a frame's index divided by `sample_rate` is its time.
    blocks: Iterator[Float32Array]
    # Grows during iteration over `blocks`, and covers at least the blocks yielded so far.
    damage: list[Damage] = field(default_factory=list)
    # A lower bound that is known without decoding. It is 0 for compressed audio.
    min_duration_seconds: float = 0.0


def append_damage(damage_list: list[Damage], damage: Damage) -> None:
    """Append `damage`, or extend the last entry if it is adjacent and has the same cause."""
    if (
        damage_list
        and damage_list[-1].cause == damage.cause
        and damage.start_seconds - damage_list[-1].end_seconds <= DAMAGE_MERGE_SECONDS
    ):
        damage_list[-1] = replace(damage_list[-1], end_seconds=damage.end_seconds)
    else:
        damage_list.append(damage)


def format_damage(damage_list: Sequence[Damage]) -> str:
    """Format the earliest `MAX_FORMATTED_DAMAGE` entries on one line, and count the others."""
    ordered = sorted(damage_list, key=lambda damage: damage.start_seconds)
    descriptions = list(map(str, ordered[:MAX_FORMATTED_DAMAGE]))
    if omitted := ordered[MAX_FORMATTED_DAMAGE:]:
        descriptions.append(f"and {len(omitted):,} more, until {omitted[-1].end_seconds:.2f} s")
    return "; ".join(descriptions)


def describe_format(container: str, encoding: str, sample_rate: int, channel_count: int) -> str:
    name = encoding if container == encoding else f"{container} {encoding}"
    return f"{name}, {sample_rate} Hz, {channel_count} ch"
