"""The waveform that a model takes."""

from dataclasses import dataclass


@dataclass(frozen=True)
class TensorSpec:
    """A mono float32 input of `sample_count` samples at `sample_rate` Hz."""

    sample_rate: int
    sample_count: int

    @property
    def seconds(self) -> float:
        return self.sample_count / self.sample_rate
