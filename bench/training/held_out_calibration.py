"""Calibrates a trained model on training clips that it was not fitted on."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from bench.arrays import Float32Array
from bench.data.index_groups import Indices
from bench.models.heads import compute_window_outputs
from bench.training.batches import Examples
from bench.training.config import TrainingConfig
from bench.training.linear_probe import fit_probe, select_probe_windows
from bench.training.score_calibration import (
    HeldOutWindows,
    Prototypes,
    fit_score_calibration,
)
from bench.training.trained_weights import TrainedWeights

# Cross-validation stops once it has held out this many clips.
SUFFICIENT_CLIP_COUNT = 500
# Its probes are fitted on this many copies of each clip: further ones change them little.
MAX_CROSS_VALIDATION_COPIES = 3
# The windows of a network's training clips that are embedded for the prototypes.
MAX_PROTOTYPE_WINDOWS_PER_CLASS = 32


def calibrate_probe(
    weights: TrainedWeights, examples: Examples, partition_ids: Indices, config: TrainingConfig
) -> TrainedWeights:
    """Cross-validate the probe over `partition_ids`, so that `weights` can keep every clip."""
    parts: list[HeldOutWindows] = []
    held_out_count = 0
    for partition_id in np.unique(partition_ids):
        is_training = partition_ids != partition_id
        # A class with no training clip would be an error that the final probe cannot make.
        is_held_out = ~is_training & np.isin(examples.labels, examples.labels[is_training])
        if not is_held_out.any() or held_out_count >= SUFFICIENT_CLIP_COUNT:
            continue
        training = examples.select_clips(np.flatnonzero(is_training))
        training = replace(training, copies=training.copies[:MAX_CROSS_VALIDATION_COPIES])
        kernel, bias = fit_probe(training, config)
        fold_weights = replace(weights, kernel=kernel, bias=bias)
        held_out = examples.select_clips(np.flatnonzero(is_held_out))
        prototypes = _fit_prototypes(fold_weights, training, config)
        parts.append(_score_held_out(fold_weights, prototypes, held_out, config))
        held_out_count += len(held_out.clips)
    if not parts:
        return weights
    calibration = fit_score_calibration(HeldOutWindows.concatenate(parts))
    return replace(
        weights, prototypes=_fit_prototypes(weights, examples, config), calibration=calibration
    )


def calibrate_on_held_out_clips(
    weights: TrainedWeights,
    training: Examples,
    held_out: Examples,
    config: TrainingConfig,
    embed_clips: Callable[[list[Float32Array]], list[Float32Array]] | None,
) -> TrainedWeights:
    """`embed_clips` maps log-mel windows to features. It is None if the clips hold features."""
    if embed_clips:
        training = embed_examples(_sample_prototype_windows(training, config), embed_clips)
        held_out = embed_examples(held_out, embed_clips)
    prototypes = _fit_prototypes(weights, training, config)
    calibration = fit_score_calibration(_score_held_out(weights, prototypes, held_out, config))
    return replace(weights, prototypes=prototypes, calibration=calibration)


def _sample_prototype_windows(examples: Examples, config: TrainingConfig) -> Examples:
    flat_examples, clip_weights = examples.flatten_copies(config.original_weight)
    rng = np.random.default_rng(0)
    windows, labels = [], []
    for label in np.unique(examples.labels):
        indices = np.flatnonzero(flat_examples.labels == label)
        probabilities = clip_weights[indices].astype(float) / clip_weights[indices].sum(dtype=float)
        count = min(len(indices), MAX_PROTOTYPE_WINDOWS_PER_CLASS)
        for index in rng.choice(indices, count, replace=False, p=probabilities):
            clip = flat_examples.clips[index]
            windows.append(clip[rng.integers(len(clip))][None])
            labels.append(label)
    return Examples(windows, np.array(labels), examples.class_count)


def embed_examples(
    examples: Examples, embed_clips: Callable[[list[Float32Array]], list[Float32Array]]
) -> Examples:
    clips, *copies = (
        embed_clips(list(map(select_probe_windows, clips)))
        for clips in (examples.clips, *examples.copies)
    )
    return replace(examples, clips=clips, copies=copies)


def _collect_windows(
    weights: TrainedWeights, examples: Examples, config: TrainingConfig
) -> tuple[Float32Array, Float32Array, Indices, Float32Array]:
    """Return each window's features, logits, label and weight. A clip's weights sum to 1."""
    flat_examples, clip_weights = examples.flatten_copies(config.original_weight)
    clips = list(map(select_probe_windows, flat_examples.clips))
    counts = np.array(list(map(len, clips)))
    features, logits = compute_window_outputs(
        np.concatenate(clips, dtype=np.float32), lambda x: x @ weights.kernel + weights.bias
    )
    window_weights = np.repeat(clip_weights / counts, counts).astype(np.float32)
    return features, logits, np.repeat(flat_examples.labels, counts), window_weights


def _fit_prototypes(
    weights: TrainedWeights, examples: Examples, config: TrainingConfig
) -> Prototypes:
    features, _, labels, window_weights = _collect_windows(weights, examples, config)
    return Prototypes.fit(features, labels.astype(np.int32), window_weights, examples.class_count)


def _score_held_out(
    weights: TrainedWeights, prototypes: Prototypes, examples: Examples, config: TrainingConfig
) -> HeldOutWindows:
    features, logits, labels, window_weights = _collect_windows(weights, examples, config)
    cosines = prototypes.compute_cosines(features)
    return HeldOutWindows(logits, cosines, labels.astype(np.int32), window_weights)
