"""Tags a recording with a sliding window, buffering only a few windows in memory."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from bench.data.audio_io import compute_level_dbfs, open_audio, resample_blocks
from bench.deploy.classifier import WaveformClassifier
from bench.features.windows import iterate_sliding_windows, pad_or_trim_waveform

UNKNOWN_LABEL = "unknown"


@dataclass(frozen=True)
class Tag:
    """One predicted label for one window. `start` and `end` are in seconds."""

    file: str
    start: float
    end: float
    label: str
    score: float
    level_dbfs: float


def get_rejection_label(labels: Sequence[str]) -> str:
    """Return `unknown`, in parentheses if that is also the name of a class."""
    label, class_names = UNKNOWN_LABEL, {name.casefold() for name in labels}
    while label in class_names:
        label = f"({label})"
    return label


def tag_recording(
    classifier: WaveformClassifier, path: Path, overlap: float, threshold: float, top_k: int
) -> Iterator[Tag]:
    """For each window, yield those of the `top_k` labels whose score is at least `threshold`.

    If there are none, yield `get_rejection_label` with the top score. `overlap` is a fraction of
    the window length, in [0, 1).
    """
    sample_rate, file_name = classifier.sample_rate, str(path).encode(errors="replace").decode()
    rejection_label = get_rejection_label(classifier.labels)
    hop_length = max(1, round(classifier.sample_count * (1 - overlap)))
    with open_audio(path) as stream:
        blocks = resample_blocks(stream.blocks, stream.sample_rate, sample_rate)
        for start, window in iterate_sliding_windows(blocks, classifier.sample_count, hop_length):
            scores = classifier(pad_or_trim_waveform(window, classifier.sample_count))
            top_indices = np.argsort(-scores, kind="stable")[:top_k]
            predictions = [
                (classifier.labels[i], scores[i]) for i in top_indices if scores[i] >= threshold
            ]
            level_dbfs = compute_level_dbfs(window)
            for label, score in predictions or [(rejection_label, scores[top_indices[0]])]:
                yield Tag(
                    file_name,
                    start / sample_rate,
                    (start + len(window)) / sample_rate,
                    label,
                    float(score),
                    level_dbfs,
                )
