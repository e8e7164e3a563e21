"""Evaluates a classifier's scores: under other conditions, as probabilities, and on unknowns."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bench.data.index_groups import Indices
from bench.deploy.window_scores import WindowScores
from bench.metrics.calibration import (
    compute_acceptance_curve,
    compute_calibration_error,
    compute_reliability_bins,
)
from bench.stages.inference import InferenceJob
from bench.tasks.plan import JobOutputs, read_job_json

CURVE_THRESHOLDS = np.linspace(0, 1, 51)


@dataclass(frozen=True)
class LabelledInference:
    job: InferenceJob
    # The true label of each of the job's clips. None for sounds of no known class.
    true_labels: Sequence[str] | None


@dataclass(frozen=True)
class _WindowPredictions:
    """One value for each window. The weights of a clip's windows sum to 1."""

    confidences: NDArray[np.floating]
    is_correct: NDArray[np.bool_]
    thresholds: NDArray[np.floating]
    weights: NDArray[np.floating]

    @classmethod
    def read(
        cls, outputs: JobOutputs, inferences: Sequence[LabelledInference]
    ) -> _WindowPredictions:
        parts = []
        for inference in inferences:
            scores = WindowScores.load(outputs.get_directory(inference.job))
            counts: Indices = scores.window_counts
            predicted_labels = np.take(inference.job.labels, scores.scores.argmax(axis=1))
            threshold = read_job_json(outputs, inference.job, "model.json")["default_threshold"]
            parts.append(
                (
                    scores.scores.max(axis=1),
                    predicted_labels == np.repeat(inference.true_labels, counts)
                    if inference.true_labels
                    else np.zeros(counts.sum(), bool),
                    np.full(counts.sum(), threshold),
                    np.repeat(1 / counts, counts),
                )
            )
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    def compute_mean(self, values: NDArray[Any]) -> float:
        return float(np.average(values, weights=self.weights))

    def compute_curve(self) -> list[float]:
        curve = compute_acceptance_curve(self.confidences, self.weights, CURVE_THRESHOLDS)
        return _round_values(curve)


def evaluate_scores(
    outputs: JobOutputs, known: Sequence[LabelledInference], unknown: Sequence[LabelledInference]
) -> tuple[dict[str, float], dict[str, list[float]]]:
    """Return the row's metrics on single windows, and the curves that the report plots."""
    windows = _WindowPredictions.read(outputs, known)
    is_accepted = windows.confidences >= windows.thresholds
    metrics = {
        "default_threshold": round(windows.compute_mean(windows.thresholds), 4),
        "calibration_error": compute_calibration_error(
            windows.is_correct, windows.confidences, windows.weights
        ),
        "known_accepted": windows.compute_mean(is_accepted),
        "known_accepted_correct": windows.compute_mean(is_accepted & windows.is_correct),
    }
    _, confidences, accuracies = compute_reliability_bins(
        windows.is_correct, windows.confidences, windows.weights
    )
    curves = {
        "confidence": _round_values(confidences),
        "accuracy": _round_values(accuracies),
        "thresholds": _round_values(CURVE_THRESHOLDS),
        "known": windows.compute_curve(),
    }
    if unknown:
        windows = _WindowPredictions.read(outputs, unknown)
        metrics["unknown_accepted"] = windows.compute_mean(
            windows.confidences >= windows.thresholds
        )
        curves["unknown"] = windows.compute_curve()
    return metrics, curves


def compute_clip_accuracy(
    outputs: JobOutputs, inferences: Sequence[LabelledInference], pooling: str
) -> float:
    is_correct = [
        np.take(
            inference.job.labels,
            WindowScores.load(outputs.get_directory(inference.job)).pool_scores(pooling).argmax(1),
        )
        == inference.true_labels
        for inference in inferences
    ]
    return float(np.concatenate(is_correct).mean())


def _round_values(values: NDArray[np.floating]) -> list[float]:
    return [round(float(value), 4) for value in values]
