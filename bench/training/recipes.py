"""Resolves a recipe into the `TrainingConfig` for one model and one training set."""

import math
from dataclasses import dataclass, replace
from typing import Any

from bench.features.frontend import Frontend
from bench.models.registry import InitialisationSpec, ModelSpec
from bench.suite.settings import AUGMENTATIONS, RecipeSetting
from bench.training.config import TrainingConfig

# A smaller training set gets more epochs, to match the step count of this many clips, up to
# `MAX_EPOCH_FACTOR` times the default.
REFERENCE_CLIP_COUNT = 640
MAX_EPOCH_FACTOR = 8
MIN_CROP_SECONDS = 0.96
ACOUSTIC_COPY_COUNT = 6
# A linear head has too little capacity to fit the copies without losing clean clips.
PROBE_ORIGINAL_WEIGHT = 0.8
# -26 dBFS, the usual level of recordings that pretrained encoders have seen.
NORMALISED_RMS = 0.05
PROBE_CONFIG = TrainingConfig("probe")
FEDERATED_BATCH_SIZE = 16
_FEDERATED_HEAD_CONFIG = TrainingConfig("every_window", learning_rate=3e-3, anneal=True)
# Defaults for models without published bounds: a head's maximum learning rate, and the minimum
# learning rate as a fraction of the maximum.
_CYCLIC_HEAD_LEARNING_RATE, _CYCLIC_MIN_LR_FRACTION = 1e-2, 0.03
_DISTILLATION_OVERRIDES: dict[str, Any] = {
    "orthogonal_updates": True,
    "label_smoothing": 0.0,
    "max_band_mask_fraction": 0.0,
    "max_log_gain": 0.0,
    "distillation_passes": 5,
    "weight_decay": 0.05,
    "teacher_label_weight": 0.8,
    "feature_loss_weight": 3.0,
}


@dataclass(frozen=True)
class ModelVariant:
    """A model with the settings that one cell trains it with."""

    model: ModelSpec
    initialisation: InitialisationSpec
    frontend: Frontend
    window_seconds: float
    # The head type on a frozen encoder. None trains the whole network.
    head: str | None = None
    distilled: bool = False
    # Names from `AUGMENTATIONS`. None uses the recipe's default.
    augmentation: tuple[str, ...] | None = None
    # `augmentation: acoustic`.
    is_acoustic: bool = False

    @property
    def needs_scaling(self) -> bool:
        """Pretrained weights with their own front end expect its output unscaled."""
        return self.model.frontend is None and not self.frontend.standardised


def resolve_recipe(
    recipe: RecipeSetting,
    variant: ModelVariant,
    clip_count: int,
    balance_classes: bool,
    bfloat16: bool = False,
) -> TrainingConfig:
    """Return the config for `clip_count` training clips. Values set in `recipe` take precedence.

    `balance_classes` is the default for `recipe.balance_classes`. `bfloat16` is whether the
    machine supports that type.
    """
    factories = {"thesis": _create_thesis_config, "cyclic": _create_cyclic_config}
    config = (
        factories[recipe.name](variant)
        if recipe.name in factories
        else _create_fast_config(variant, clip_count)
    )
    if variant.augmentation is not None:
        disabled_copies: dict[str, Any] = {"waveform_noise": None, "masked_copy": False}
        config = replace(
            config, method="one_window", augmentation=variant.augmentation, **disabled_copies
        )
    if variant.is_acoustic:
        config = replace(
            config,
            acoustic_copy_count=ACOUSTIC_COPY_COUNT,
            original_weight=PROBE_ORIGINAL_WEIGHT if variant.head else config.original_weight,
            augmentation=None,
            waveform_noise=None,
            masked_copy=False,
        )
    config = replace(
        config,
        calibrate=True,
        balance_padding=variant.is_acoustic
        or (recipe.name == "fast" and config.augmentation is None),
    )
    is_bfloat16_faster = bfloat16 and variant.model.faster_in_bfloat16 and variant.head is None
    overrides = _get_recipe_overrides(recipe)
    overrides["bfloat16"] = is_bfloat16_faster and recipe.bfloat16 is not False
    if config.method == "probe":
        overrides = recipe.model_dump(include={"balance_classes", "calibrate"}, exclude_none=True)
    return replace(config, **{"balance_classes": balance_classes, **overrides})


def resolve_federated_recipe(
    recipe: RecipeSetting,
    variant: ModelVariant,
    epochs: int,
    balance_classes: bool,
    mu: float | None = None,
) -> TrainingConfig:
    """Return a config that needs only one client's clips at a time.

    `epochs` is the total over all rounds, and `mu` is the weight of the FedProx proximal term.
    """
    config = resolve_recipe(recipe, variant, REFERENCE_CLIP_COUNT, balance_classes)
    if config.method == "probe":
        config = replace(_FEDERATED_HEAD_CONFIG, balance_classes=config.balance_classes)
    fixed_fields = {
        "epochs": epochs,
        "early_stopping_epochs": None,
        "probe_initialisation": False,
        "proximal_mu": mu,
        # No party holds clips of every class that the model was not trained on.
        "calibrate": False,
    }
    overrides = _get_recipe_overrides(recipe)
    return replace(config, **{"batch_size": FEDERATED_BATCH_SIZE, **overrides, **fixed_fields})


def _get_recipe_overrides(recipe: RecipeSetting) -> dict[str, Any]:
    """Return the values set in `recipe`, by `TrainingConfig` field name."""
    overrides = recipe.model_dump(exclude={"name", "bfloat16"}, exclude_none=True)
    if min_learning_rate := overrides.pop("min_learning_rate", None):
        overrides["min_lr_fraction"] = min_learning_rate / overrides["learning_rate"]
    return overrides


def _create_cyclic_config(variant: ModelVariant) -> TrainingConfig:
    model, is_frozen = variant.model, variant.head is not None
    max_lr = _CYCLIC_HEAD_LEARNING_RATE if is_frozen else variant.initialisation.learning_rate
    default_bounds = _CYCLIC_MIN_LR_FRACTION * max_lr, max_lr
    min_lr, max_lr = (not is_frozen and model.cyclic_learning_rate_bounds) or default_bounds
    augmentations = tuple(
        name for name in AUGMENTATIONS if name not in model.cyclic_excluded_augmentations
    )
    return TrainingConfig(
        "every_window" if is_frozen else "one_window",
        epochs=16,
        learning_rate=max_lr,
        min_lr_fraction=min_lr / max_lr,
        half_cycle=4,
        weight_decay=0.025,
        standardise=variant.needs_scaling and not is_frozen,
        augmentation=None if is_frozen else augmentations,
    )


def _create_thesis_config(variant: ModelVariant) -> TrainingConfig:
    has_external_frontend, has_native_head = variant.frontend.rescale, variant.head == "native"
    is_frozen = variant.head is not None
    return TrainingConfig(
        "every_window",
        epochs=50,
        batch_size=128 if has_external_frontend and variant.window_seconds <= 2 else 32,
        learning_rate=1e-3 if is_frozen else variant.model.thesis_learning_rate,
        early_stopping_epochs=50 if is_frozen else variant.model.thesis_early_stopping_epochs,
        keep_silent=True,
        waveform_noise=0.015 if has_native_head else 0.025,
        embedding_noise=0.2 if has_native_head else 0.0,
        masked_copy=has_external_frontend and not is_frozen,
    )


def _create_fast_config(variant: ModelVariant, clip_count: int) -> TrainingConfig:
    if variant.head is not None:
        return PROBE_CONFIG
    model, initialisation, frontend = variant.model, variant.initialisation, variant.frontend
    crop_seconds = max(MIN_CROP_SECONDS, initialisation.crop_fraction * variant.window_seconds)
    # A multiple of 32 is divisible by every cumulative stride, which avoids padding.
    crop_frames = 32 * round(crop_seconds * frontend.sample_rate / frontend.hop / 32)
    epoch_factor = min(max(1, REFERENCE_CLIP_COUNT / clip_count), MAX_EPOCH_FACTOR)
    config = TrainingConfig(
        "one_window",
        epochs=math.ceil(initialisation.epochs * epoch_factor),
        learning_rate=initialisation.learning_rate,
        anneal=True,
        weight_decay=0.1,
        label_smoothing=0.1,
        norm_momentum=0.9,
        standardise=variant.needs_scaling,
        identity_initialisation=initialisation.weights is None,
        cropped_epoch_fraction=initialisation.cropped_epoch_fraction,
        crop_frames=max(crop_frames, model.min_frames),
        max_log_gain=0.0 if frontend.standardised else 1.0,
        max_band_mask_fraction=0.15,
        log_amplitude_per_unit=frontend.log_amplitude_per_unit,
    )
    overrides = _DISTILLATION_OVERRIDES if variant.distilled else {}
    return replace(config, **{**overrides, **initialisation.config_overrides})
