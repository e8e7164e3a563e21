"""The built-in models that a suite can name. Importing this module loads no backend."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from bench.features.frontend import Frontend
from bench.models import weight_registry
from bench.models.weights import PretrainedWeights


@dataclass(frozen=True)
class InitialisationSpec:
    """A model's initial weights, and the settings with which the `fast` recipe trains from them."""

    weights: PretrainedWeights | None = None
    epochs: int = 0
    learning_rate: float = 1e-3
    # The first `cropped_epoch_fraction` of the epochs train on crops of `crop_fraction` of the
    # window length.
    cropped_epoch_fraction: float = 0.9
    crop_fraction: float = 0.26
    # Overrides of `TrainingConfig` fields.
    config_overrides: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class ModelSpec:
    summary: str
    # `module:function`, which builds a Keras encoder.
    target: str
    # Keyed by the suite's `init` value. The last entry is the default.
    initialisations: Mapping[str, InitialisationSpec]
    # Approximate MMACs per second of audio, used to order jobs and estimate the remaining time.
    mmacs: float
    # The supported `encoder` modes for pretrained weights, default first. `frozen` trains only a
    # head.
    encoders: tuple[str, ...] = ("tuned", "frozen")
    # The front end that the weights were trained with. None selects the suite's front end.
    frontend: Frontend | None = None
    min_frames: int = 16
    min_bands: int = 16
    # Set only if both speed and accuracy were measured in bfloat16.
    faster_in_bfloat16: bool = False
    thesis_learning_rate: float = 1e-3
    thesis_early_stopping_epochs: int | None = None
    # For `recipe: cyclic`: the published (minimum, maximum) learning rate, if any, and the
    # augmentations to disable.
    cyclic_learning_rate_bounds: tuple[float, float] | None = None
    cyclic_excluded_augmentations: tuple[str, ...] = ()
    # The supported export precisions. None allows all.
    precisions: tuple[str, ...] | None = None
    # Additional keyword arguments for the function at `target`.
    arguments: tuple[tuple[str, Any], ...] = ()
    # What trains and exports the model.
    backend: Literal["keras", "model_maker"] = "keras"
    # The only window in seconds that the model takes, in place of the suite's `audio_length`.
    fixed_audio_length: float | None = None

    @property
    def has_encoder(self) -> bool:
        """Whether bench builds the encoder, so that studies and students can use its features."""
        return self.backend == "keras"

    @property
    def inits(self) -> list[str]:
        return list(self.initialisations)

    @property
    def pretrained(self) -> list[str]:
        return [
            name for name, initialisation in self.initialisations.items() if initialisation.weights
        ]

    @property
    def has_patches(self) -> bool:
        return bool(self.frontend and (self.frontend.patches or self.frontend.raw))


def create_scratch_initialisations(
    random_initialisation: InitialisationSpec, distilled_epochs: int
) -> dict[str, InitialisationSpec]:
    return {
        "distilled": create_distilled_initialisation(
            distilled_epochs, random_initialisation.learning_rate
        ),
        "random": random_initialisation,
    }


def create_distilled_initialisation(epochs: int, learning_rate: float) -> InitialisationSpec:
    return InitialisationSpec(
        None, epochs, learning_rate, cropped_epoch_fraction=0.93, crop_fraction=0.39
    )


def _create_imagenet_initialisations(
    imagenet_weights: PretrainedWeights, learning_rate: float
) -> dict[str, InitialisationSpec]:
    imagenet_initialisation = InitialisationSpec(
        imagenet_weights, 12, learning_rate, cropped_epoch_fraction=0.6, crop_fraction=0.39
    )
    return create_scratch_initialisations(InitialisationSpec(epochs=30, learning_rate=2e-3), 40) | {
        "imagenet": imagenet_initialisation
    }


def create_hub_model_spec(
    weights: PretrainedWeights, sample_rate: int, output: str | None
) -> ModelSpec:
    """Declare a frozen TF Hub encoder, float32 only: quantisation degrades its front end."""
    return ModelSpec(
        "From TF Hub",
        "bench.models.encoders.hub:build_hub_encoder",
        {"pretrained": InitialisationSpec(weights)},
        mmacs=200,
        encoders=("frozen",),
        frontend=Frontend.for_raw_waveform(sample_rate),
        min_bands=1,
        precisions=("float32",),
        arguments=(("sample_rate", sample_rate), ("output", output)),
    )


def create_tflite_encoder_spec(
    weights: PretrainedWeights, sample_rate: int, embedding: str, sample_count: int | None
) -> ModelSpec:
    """`sample_count` is the file's input length, or None if that is dynamic."""
    return replace(
        create_hub_model_spec(weights, sample_rate, None),
        summary="A .tflite file",
        target="bench.models.encoders.tflite:build_tflite_encoder",
        arguments=(("embedding", embedding),),
        fixed_audio_length=sample_count / sample_rate if sample_count else None,
    )


_EFFICIENT_AT_FRONTEND = Frontend(
    sample_rate=32_000,
    window=800,
    hop=320,
    bands=128,
    fmin=0,
    fmax=15_000,
    preemphasis=0.97,
    centred=True,
    symmetric_window=True,
    power=True,
    floor=1e-5,
    shift=4.5,
    divisor=5,
)
_AUGMENTATION_OVERRIDES = {
    "mixed_fraction": 0.5,
    "max_stretch_factor": 1.2,
    "max_band_shift_fraction": 0.03,
}
_FINE_TUNING_OVERRIDES = {
    "probe_initialisation": True,
    "weight_decay": 0.0,
    "label_smoothing": 0.0,
    **_AUGMENTATION_OVERRIDES,
}

MODELS = {
    "cnn": ModelSpec(
        "Three convolution blocks",
        "bench.models.encoders.convnets:build_cnn",
        create_scratch_initialisations(
            InitialisationSpec(epochs=28, learning_rate=5e-3), distilled_epochs=60
        ),
        mmacs=16,
        faster_in_bfloat16=True,
    ),
    "dw": ModelSpec(
        "Three depthwise-separable blocks",
        "bench.models.encoders.convnets:build_dw",
        create_scratch_initialisations(
            InitialisationSpec(epochs=70, learning_rate=1.5e-2), distilled_epochs=130
        ),
        mmacs=3,
        faster_in_bfloat16=True,
    ),
    "mobilenet_v1": ModelSpec(
        "MobileNetV1 at width 1.0",
        "bench.models.encoders.mobilenet:build_mobilenet_v1",
        {
            "distilled": create_distilled_initialisation(40, 2e-3),
            "random": InitialisationSpec(
                epochs=11, learning_rate=2e-3, cropped_epoch_fraction=0.91, crop_fraction=0.19
            ),
            "imagenet": InitialisationSpec(
                weight_registry.MOBILENET_V1,
                12,
                1.5e-3,
                cropped_epoch_fraction=0.6,
                crop_fraction=0.39,
            ),
        },
        mmacs=70,
        min_frames=32,
        min_bands=32,
        faster_in_bfloat16=True,
        thesis_learning_rate=5e-4,
        thesis_early_stopping_epochs=20,
    ),
    "yamnet": ModelSpec(
        "Frozen YAMNet with a trained head",
        "bench.models.encoders.yamnet:build_yamnet",
        {"audioset": InitialisationSpec(weight_registry.YAMNET)},
        mmacs=140,
        encoders=("frozen",),
        frontend=Frontend(patches=(96, 48)),
    ),
    "yamnet_model_maker": ModelSpec(
        "Frozen YAMNet, trained and exported by TFLite Model Maker itself",
        "",
        {"audioset": InitialisationSpec(weight_registry.HUB_YAMNET)},
        mmacs=140,
        encoders=("frozen",),
        frontend=Frontend(),
        precisions=("float32",),
        backend="model_maker",
    ),
    "mn04": ModelSpec(
        "EfficientAT's MobileNetV3 at width 0.4",
        "bench.models.encoders.mn04:build_mn04",
        {
            "audioset": InitialisationSpec(
                weight_registry.MN04,
                6,
                1e-4,
                cropped_epoch_fraction=0,
                config_overrides=_FINE_TUNING_OVERRIDES,
            )
        },
        mmacs=40,
        encoders=("frozen", "tuned"),
        frontend=_EFFICIENT_AT_FRONTEND,
        thesis_learning_rate=1e-4,
        thesis_early_stopping_epochs=20,
    ),
    "tiny": ModelSpec(
        "Within the DCASE limits for a whole 5 s clip",
        "bench.models.encoders.tiny:build_tiny",
        {
            "random": InitialisationSpec(
                None,
                100,
                1.5e-2,
                0.93,
                0.39,
                {**_AUGMENTATION_OVERRIDES, "orthogonal_updates": True},
            ),
            "distilled": create_distilled_initialisation(130, 1.5e-2),
        },
        mmacs=5,
    ),
    "mobilenet_v2": ModelSpec(
        "MobileNetV2 at width 1.0",
        "bench.models.encoders.mobilenet_v2:build_mobilenet_v2",
        _create_imagenet_initialisations(weight_registry.MOBILENET_V2, 5e-4),
        mmacs=40,
        min_frames=32,
        min_bands=32,
        thesis_learning_rate=5e-4,
        thesis_early_stopping_epochs=20,
        cyclic_learning_rate_bounds=(3.16e-5, 1.1e-3),
    ),
    "xception": ModelSpec(
        "Xception",
        "bench.models.encoders.xception:build_xception",
        _create_imagenet_initialisations(weight_registry.XCEPTION, 1.5e-3),
        mmacs=550,
        min_frames=32,
        min_bands=32,
        thesis_learning_rate=5e-4,
        thesis_early_stopping_epochs=20,
        cyclic_learning_rate_bounds=(7.5e-5, 3.16e-3),
    ),
    "densenet169": ModelSpec(
        "DenseNet-169 with group norm and standardised kernels",
        "bench.models.encoders.densenet:build_densenet169",
        create_scratch_initialisations(
            InitialisationSpec(epochs=30, learning_rate=3e-4), distilled_epochs=40
        ),
        mmacs=420,
        min_frames=32,
        min_bands=32,
        thesis_learning_rate=1e-4,
        cyclic_learning_rate_bounds=(3.16e-6, 1.1e-4),
        cyclic_excluded_augmentations=("masks", "mixup"),
        # Group norm subtracts per-window statistics, which int8 activations cannot represent.
        precisions=("float32", "float16", "dynamic"),
    ),
}
