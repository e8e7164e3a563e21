"""Approximate single-core run times of jobs, for scheduling order and remaining-time estimates."""

from typing import TYPE_CHECKING

from bench.training.config import TrainingConfig

if TYPE_CHECKING:
    from bench.planning.keras_backend import TrainableModel

# Single-core throughput: MMACs of inference, seconds of training audio excluding its
# multiply-accumulates, and samples of waveform augmentation.
MMACS_PER_SECOND = 35_000
AUDIO_SECONDS_PER_SECOND = 1400
AUGMENTED_SAMPLES_PER_SECOND = 20_000_000
# Includes the general speedup of the newer processors that support bfloat16.
BFLOAT16_SPEEDUP = 3.5


def estimate_inference_seconds(mmacs_per_second: float, window_seconds: float) -> float:
    return window_seconds * (mmacs_per_second + 8) / MMACS_PER_SECOND


def estimate_export_seconds(model: TrainableModel, representative_clip_count: int) -> float:
    return (
        1
        + model.model.mmacs / 60
        + 3 * representative_clip_count * model.estimate_inference_seconds()
    )


def estimate_training_seconds(
    model: TrainableModel, config: TrainingConfig, clip_count: int, windows_per_clip: float
) -> float:
    if config.method == "probe":
        return 0.1 + clip_count * min(windows_per_clip, 4) / 800
    example_count = float(config.epochs * clip_count)
    if config.method == "every_window":
        example_count *= windows_per_clip * 2 * (1 + config.masked_copy)
    if model.head:
        return 2 + example_count * model.window_seconds / 20_000
    crop_fraction = min(1.0, config.crop_frames / model.frontend.count_frames(model.window_samples))
    example_count *= 1 - config.cropped_epoch_fraction * (1 - crop_fraction)
    seconds_per_example = model.window_seconds * (
        3.5 * model.model.mmacs / MMACS_PER_SECOND + 1 / AUDIO_SECONDS_PER_SECOND
    )
    seconds_per_example /= BFLOAT16_SPEEDUP if config.bfloat16 else 1
    if config.augmentation:
        seconds_per_example += model.window_samples / AUGMENTED_SAMPLES_PER_SECOND
    if model.teacher:
        seconds_per_example += (
            2 * model.teacher.estimate_inference_seconds() / config.distillation_passes
        )
    return 4 + example_count * seconds_per_example
