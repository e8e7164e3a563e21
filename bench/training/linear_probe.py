"""A linear probe: logistic regression on fixed features."""

from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bench.arrays import Float32Array
from bench.training.batches import Examples
from bench.training.config import TrainingConfig
from bench.training.objectives import OBJECTIVES

# Adjacent windows overlap by 75%, so a few evenly spaced windows represent a clip.
WINDOWS_PER_CLIP = 4
# The covariance of the copies gets this multiple of its mean eigenvalue added to its diagonal.
WHITENING_SHRINKAGE = 5


def select_probe_windows(clip: NDArray[Any]) -> NDArray[Any]:
    """Return at most `WINDOWS_PER_CLIP` evenly spaced windows of `clip`."""
    positions = np.linspace(0, len(clip) - 1, min(len(clip), WINDOWS_PER_CLIP))
    return np.asarray(clip[positions.round().astype(int)])


def fit_probe(examples: Examples, config: TrainingConfig) -> tuple[Float32Array, Float32Array]:
    """Return the kernel `[features, classes]` and bias `[classes]` for unnormalised features.

    A clip's sample weight does not depend on its window count.
    """
    examples = examples.flatten_patches()
    whitening = _fit_copy_whitening(examples) if config.acoustic_copy_count else None
    examples, clip_weights = examples.flatten_copies(config.original_weight)
    clip_windows = [select_probe_windows(clip) for clip in examples.clips]
    window_counts = np.array([len(windows) for windows in clip_windows])
    features = np.concatenate(clip_windows, dtype=np.float32)
    if whitening is not None:
        features = features @ whitening
    # Use one scale for all features: per-feature scaling would amplify the sparse ones.
    mean, scale = features.mean(axis=0), max(float(np.sqrt(features.var(axis=0).mean())), 1e-6)
    features -= mean
    features /= scale
    if examples.labels.ndim == 1:
        clip_weights *= examples.compute_class_weights(config.balance_classes)[examples.labels]
    fit_linear_head = partial(
        OBJECTIVES[config.target_type].fit_linear_head,
        targets=np.repeat(examples.labels, window_counts, axis=0),
        class_count=examples.class_count,
        sample_weights=np.repeat(clip_weights / window_counts, window_counts),
        penalty=1 / config.probe_c,
    )
    if 2 * len(features) < features.shape[1]:
        from scipy import linalg

        # The solution lies in the span of the examples, so solve in that smaller subspace.
        gram = (features @ features.T).astype(np.float64)
        factor = linalg.cholesky(gram + np.eye(len(gram)) * 1e-4 * features.shape[1], lower=True)
        subspace_kernel, bias = fit_linear_head(factor.astype(np.float32))
        dual = linalg.solve_triangular(factor, subspace_kernel, trans="T", lower=True)
        kernel = (dual.T.astype(np.float32) @ features).T
    else:
        kernel, bias = fit_linear_head(features)
    kernel, bias = kernel / scale, bias - kernel.T @ mean / scale
    return kernel if whitening is None else whitening @ kernel, bias


def _fit_copy_whitening(examples: Examples) -> Float32Array | None:
    """Return a matrix that shrinks the directions in which copies differ from their originals.

    The probe's penalty then steers it towards features that rooms and phones do not change.
    """
    from scipy import linalg

    if not examples.copies:
        return None
    originals = np.stack([clip.mean(axis=0, dtype=np.float32) for clip in examples.clips])
    covariance = np.zeros((originals.shape[1],) * 2, np.float32)
    for copy in examples.copies:
        differences = np.stack([clip.mean(axis=0, dtype=np.float32) for clip in copy]) - originals
        covariance += differences.T @ differences
    covariance /= WHITENING_SHRINKAGE * covariance.diagonal().mean() + 1e-12
    covariance[np.diag_indices_from(covariance)] += 1
    return np.asarray(linalg.lapack.strtri(linalg.cholesky(covariance))[0])
