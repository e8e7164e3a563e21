"""The settings of an export, apart from its weights."""

from dataclasses import dataclass

from bench.features.frontend import Frontend


@dataclass(frozen=True)
class ExportSpec:
    frontend: Frontend
    # The length of the input waveform.
    sample_count: int
    labels: tuple[str, ...]
    precision: str
    # The classes that were trained on audio with no signal, and so may be predicted for it.
    no_signal_labels: tuple[str, ...] = ()
    training_fingerprints: tuple[int, ...] = ()
