"""The hyperparameters of one training job, resolved from a recipe."""

from dataclasses import asdict, dataclass
from typing import Any, Literal


@dataclass(frozen=True)
class TrainingConfig:
    # `every_window`: an epoch holds every window and augmented copy. `one_window`: an epoch samples
    # and augments one window per clip. `probe`: logistic regression, solved to convergence.
    method: Literal["every_window", "one_window", "probe"]
    epochs: int = 0
    batch_size: int = 32
    learning_rate: float = 1e-3
    # Warm up over 10% of the steps, then apply cosine decay. Otherwise the rate is constant.
    anneal: bool = False
    # A triangular schedule: the rate rises from `min_lr_fraction * learning_rate` to
    # `learning_rate` in `half_cycle` epochs, falls in as many, and repeats.
    min_lr_fraction: float = 1.0
    half_cycle: float | None = None
    # If not 0, run a learning-rate range test of this many steps instead of training.
    range_test_steps: int = 0
    # Decoupled decay: each step multiplies the weights by `1 - weight_decay * learning rate`.
    weight_decay: float = 0.0
    # Use Muon for channel-mixing kernels. Otherwise AdamW updates all weights.
    orthogonal_updates: bool = False
    label_smoothing: float = 0.0
    # FedProx: the coefficient of half the squared distance from the round's initial weights.
    proximal_mu: float | None = None
    # Activations and products in bfloat16. Weights, statistics and the loss stay in float32.
    bfloat16: bool = False
    norm_momentum: float = 0.99
    standardise: bool = False
    # Initialise depthwise kernels near the identity, so that a deep stack learns from step 1.
    identity_initialisation: bool = False
    balance_classes: bool = False
    keep_silent: bool = False
    # Stop after this many epochs without a lower validation loss, and restore the best weights.
    early_stopping_epochs: int | None = None

    # The initial fraction of the epochs that trains on crops of `crop_frames`.
    cropped_epoch_fraction: float = 0.0
    crop_frames: int = 0
    # The maximum random gain, in natural-log amplitude.
    max_log_gain: float = 0.0
    max_band_mask_fraction: float = 0.0
    # The natural-log amplitude that corresponds to one unit of the features.
    log_amplitude_per_unit: float = 1.0
    # The fraction of the examples that are mixed with another example.
    mixed_fraction: float = 0.0
    # The maximum tempo change, and the maximum pitch shift as a fraction of the bands.
    max_stretch_factor: float = 1.0
    max_band_shift_fraction: float = 0.0
    # Preserve pretrained features: initialise the head with a linear probe, so that early gradients
    # do not distort them. After training, average the encoder's initial and final weights, and fit
    # the probe again.
    probe_initialisation: bool = False

    # Distillation: how many times each mixture is used, the weight of the teacher's probabilities
    # in the soft label, and the weight of the mean squared error on the teacher's features.
    distillation_passes: int = 0
    teacher_label_weight: float = 0.0
    feature_loss_weight: float = 0.0

    # The paper's waveform augmentations. Any tuple, even an empty one, disables the recipe's own.
    augmentation: tuple[str, ...] | None = None
    # The noise level in the augmented copy of each clip. None adds no copy.
    waveform_noise: float | None = None
    # The copies of each clip that are played through a random room and phone.
    acoustic_copy_count: int = 0
    # Whether the training may add a copy of each clip with the opposite zero padding.
    balance_padding: bool = False
    # The weight of a clip against all its acoustic or padding copies together.
    original_weight: float = 0.5
    masked_copy: bool = False
    embedding_noise: float = 0.0

    # Whether scores are calibrated, and gated against unknown sounds, on held-out training clips.
    calibrate: bool = False
    # The probe's inverse regularisation strength.
    probe_c: float = 0.1
    # Selects the objective.
    target_type: str = "class"


# The fields whose key in `details.schedule` of results.json differs from their name.
_STORED_KEYS = {
    "min_lr_fraction": "lowest_share",
    "range_test_steps": "sweep",
    "identity_initialisation": "identity_start",
    "early_stopping_epochs": "patience",
    "cropped_epoch_fraction": "cropped_share",
    "max_log_gain": "gain",
    "max_band_mask_fraction": "band_mask",
    "log_amplitude_per_unit": "unit",
    "mixed_fraction": "mixed_share",
    "max_stretch_factor": "stretch",
    "max_band_shift_fraction": "band_shift",
    "probe_initialisation": "careful",
    "distillation_passes": "passes",
    "teacher_label_weight": "teacher_share",
    "feature_loss_weight": "feature_weight",
}


def serialise_training_config(config: TrainingConfig) -> dict[str, Any]:
    """Return `config` in field order, with the keys of `details.schedule` in results.json."""
    return {_STORED_KEYS.get(name, name): value for name, value in asdict(config).items()}
