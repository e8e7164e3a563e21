"""The scores of every window of some clips. Pooling, thresholds and metrics all read these."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike, NDArray

from bench.arrays import Float32Array

_FILE_NAME = "scores.npz"


@dataclass(frozen=True)
class WindowScores:
    # `[windows, labels]`, clip after clip.
    scores: Float32Array
    # `[windows]`: each window's start within its clip.
    start_seconds: NDArray[np.float64]
    # `[clips]`. Every clip has at least one window.
    window_counts: NDArray[np.int_]

    @classmethod
    def from_clips(cls, clips: Iterable[tuple[ArrayLike, Float32Array]]) -> WindowScores:
        """Join each clip's start times and scores. Raises `FloatingPointError` on NaN."""
        start_seconds, scores = zip(*clips, strict=True)
        joined_scores = np.concatenate(scores, dtype=np.float32)
        if not np.isfinite(joined_scores).all():
            raise FloatingPointError("the model's output scores are NaN or infinite")
        return cls(joined_scores, np.concatenate(start_seconds), np.array(list(map(len, scores))))

    def save(self, directory: Path) -> None:
        np.savez(directory / _FILE_NAME, **vars(self))

    @classmethod
    def load(cls, directory: Path) -> WindowScores:
        with np.load(directory / _FILE_NAME) as arrays:
            return cls(**arrays)

    def pool_scores(self, pooling: str) -> Float32Array:
        """Return `[clips, labels]`: the `mean` or the `max` over each clip's windows."""
        first_indices = np.cumsum(self.window_counts) - self.window_counts
        if pooling == "max":
            return np.maximum.reduceat(self.scores, first_indices)
        sums = np.add.reduceat(self.scores, first_indices)
        return np.asarray(sums / self.window_counts[:, None], np.float32)

    def predict_classes(self, pooling: str) -> list[tuple[int, float]]:
        """Return each clip's top label index, and its score rounded to 4 decimals."""
        return [
            (int(row.argmax()), round(float(row.max()), 4)) for row in self.pool_scores(pooling)
        ]


def select_class_scores(
    scores: Float32Array, labels: Sequence[str], class_names: Sequence[str]
) -> Float32Array:
    """Map `[windows, labels]` to `[windows, classes]`: the top score of each class's labels."""
    return np.stack([scores[:, np.equal(labels, name)].max(axis=1) for name in class_names], axis=1)
