"""The settings of one cell. Each can be set once for the suite, or be an axis of its matrix."""

import re
from pathlib import PurePosixPath
from typing import Annotated, Any, ClassVar, Literal, Self, get_args
from urllib.parse import urlsplit

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainSerializer,
    model_validator,
)

MAX_AUDIO_LENGTH = 60


def redact_absolute_path(path: str) -> str:
    """Reduce an absolute `path` to its last component, so that reports do not expose it."""
    return PurePosixPath(path).name if re.match(r"/|~|[A-Za-z]:", path) else path


Lowercased = BeforeValidator(lambda value: value.lower() if isinstance(value, str) else value)
OneOrMany = BeforeValidator(lambda value: value if isinstance(value, list | tuple) else [value])
Name = Annotated[str, Lowercased]
Names = Annotated[list[str], OneOrMany, Field(min_length=1)]
FilePath = Annotated[
    str,
    Field(min_length=1),
    AfterValidator(lambda path: path.replace("\\", "/")),
    PlainSerializer(redact_absolute_path, when_used="json"),
]
AudioLength = Annotated[float, Field(ge=0.25, le=MAX_AUDIO_LENGTH)]
SampleRate = Annotated[int, Field(ge=1000, le=384_000)]
Precision = Annotated[Literal["float32", "float16", "dynamic", "int8"], Lowercased]
Head = Annotated[Literal["pooled", "embeddings", "native"], Lowercased]
EncoderMode = Annotated[Literal["frozen", "tuned"], Lowercased]
Pooling = Annotated[Literal["mean", "max"], Lowercased]


class StrictModel(BaseModel):
    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        allow_inf_nan=False,
        coerce_numbers_to_str=True,
        populate_by_name=True,
        defer_build=True,
    )


class Setting(StrictModel):
    """A mapping with a short form that sets one key: `fast` is equivalent to `{name: fast}`."""

    main_key: ClassVar[str] = "name"

    @model_validator(mode="before")
    @classmethod
    def _expand_short_form(cls, value: Any) -> Any:
        return {cls.get_short_form_key(value): value} if isinstance(value, str) else value

    @classmethod
    def get_short_form_key(cls, value: str) -> str:
        return cls.main_key

    @property
    def label(self) -> str:
        """The identifier used in rows, `--only` and `where`: `fast`, or `fast+epochs=5`."""
        main_value = getattr(self, self.main_key)
        parts = [
            f"{key}={format_setting_value(value)}" for key, value in self.get_overrides().items()
        ]
        return "+".join([format_setting_value(main_value), *parts] if main_value else parts)

    def get_overrides(self) -> dict[str, Any]:
        return self.model_dump(mode="json", exclude_defaults=True, exclude={self.main_key})


def format_setting_value(value: object) -> str:
    """Format `value` as it is written in cell ids and in `--only` options."""
    if isinstance(value, Setting):
        return value.label
    if isinstance(value, list):
        return "/".join(map(format_setting_value, value))
    return f"{value:g}" if isinstance(value, float) else str(value)


class DatasetSetting(Setting):
    name: Name | None = None
    path: FilePath | None = None
    classes: Names | None = None
    group_by: str | None = None
    # The column of an annotation table that holds the labels.
    label_column: str | None = None
    unreadable: Annotated[Literal["stop", "skip"], Lowercased] = "stop"
    # Only for `synthetic`.
    seed: int = Field(default=0, ge=0)
    clips_per_class: int = Field(default=30, ge=1, le=10_000)

    @model_validator(mode="after")
    def _validate_source(self) -> Self:
        if self.name is None and self.path is None:
            raise ValueError("a `name` or a `path` is required")
        if self.name != "synthetic" and self.model_dump(
            include={"seed", "clips_per_class"}, exclude_defaults=True
        ):
            raise ValueError("only `synthetic` takes `seed` and `clips_per_class`")
        return self


class SplitSetting(Setting):
    main_key: ClassVar[str] = "kind"
    kind: Annotated[Literal["folds", "thesis", "all"], Lowercased] = "folds"
    count: int = Field(default=5, ge=2, le=100)
    only: Names | None = None
    exclude: Names | None = None

    @model_validator(mode="after")
    def _validate_fold_selection(self) -> Self:
        if self.kind != "folds" and (self.only or self.exclude):
            raise ValueError(
                f"the {self.kind} split has no folds, so it takes neither `only` nor `exclude`"
            )
        return self


_CLASSIFIER_KEYS = ("labels", "label_map", "output", "activation", "audio_length")
_OPTIONAL_KEYS_BY_SOURCE = {
    "code": ("weights",),
    "hub": ("sample_rate", "output"),
    "tflite": (*_CLASSIFIER_KEYS, "sample_rate", "embedding"),
}
_MULTIPLE_SOURCES_MESSAGE = "`code`, `hub` and `tflite` are mutually exclusive"


class ModelSetting(Setting):
    name: Name | None = None
    # A user's builder function, as `file.py:function`, and its initial weights file.
    code: FilePath | None = None
    weights: FilePath | None = None
    # A TF Hub handle or a SavedModel directory.
    hub: FilePath | None = None
    # The embedding of a `hub` model, or the scores of a `tflite` file.
    output: str | None = None
    tflite: FilePath | None = None
    labels: list[str] | FilePath | None = None
    sample_rate: SampleRate | None = None
    # The model's labels for each class, or a file or bundled name of such a map.
    label_map: dict[str, list[str] | str] | FilePath | None = None
    activation: Annotated[Literal["softmax", "sigmoid", "none"], Lowercased] | None = None
    # The window of a file whose input length is dynamic.
    audio_length: AudioLength | None = None
    # Makes the `tflite` file a frozen encoder: the output or tensor on which a head is trained.
    embedding: str | None = None

    @property
    def is_finished_file(self) -> bool:
        return self.tflite is not None and self.embedding is None

    @classmethod
    def get_short_form_key(cls, value: str) -> str:
        return "code" if re.search(r"\.py\s*(:|$)", value, re.IGNORECASE) else "name"

    @model_validator(mode="after")
    def _validate_source(self) -> Self:
        set_keys = self.model_dump(exclude={"name"}, exclude_none=True).keys()
        source_key = next((key for key in ("tflite", "hub") if key in set_keys), "code")
        if source_key not in set_keys and not self.name:
            raise ValueError("one of `name`, `code`, `hub` and `tflite` is required")
        for key in sorted(set_keys - {source_key, *_OPTIONAL_KEYS_BY_SOURCE[source_key]}):
            valid_sources = " or ".join(
                f"`{source}`" for source, keys in _OPTIONAL_KEYS_BY_SOURCE.items() if key in keys
            )
            raise ValueError(
                f"`{key}` is valid only with {valid_sources}"
                if valid_sources
                else _MULTIPLE_SOURCES_MESSAGE
            )
        for key in sorted(set_keys & _CLASSIFIER_KEYS) if self.embedding is not None else ():
            raise ValueError(f"`{key}` is for a file's own scores, which `embedding` replaces")
        if self.code is not None and not re.fullmatch(r".+\.py\s*:\s*\w+", self.code):
            raise ValueError(
                "`code` must have the form FILE.py:FUNCTION, such as my_models.py:build, "
                f'got "{self.code}"'
            )
        return self

    @property
    def label(self) -> str:
        if self.hub and not self.name:
            url = urlsplit(self.hub)
            return "-".join(PurePosixPath(url.path).parts[-2 if url.netloc else -1 :])
        return (
            self.name
            or redact_absolute_path(self.code or "")
            or PurePosixPath(self.tflite or "").name + "+head" * (self.embedding is not None)
        )


class RecipeSetting(Setting):
    """A training recipe. Omitted keys take the recipe's defaults for the model."""

    name: Annotated[Literal["fast", "thesis", "cyclic"], Lowercased] = "fast"
    epochs: int | None = Field(default=None, ge=1, le=10_000)
    batch_size: int | None = Field(default=None, ge=2, le=4096)
    learning_rate: float | None = Field(default=None, gt=0)
    weight_decay: float | None = Field(default=None, ge=0)
    balance_classes: bool | None = None
    bfloat16: bool | None = None
    calibrate: bool | None = None
    # Only for `cyclic`, where `learning_rate` is the upper bound. `half_cycle` is in epochs.
    min_learning_rate: float | None = Field(default=None, gt=0)
    half_cycle: float | None = Field(default=None, gt=0)

    @model_validator(mode="after")
    def _validate_cyclic_settings(self) -> Self:
        if self.name != "cyclic" and (self.min_learning_rate or self.half_cycle):
            raise ValueError("only `cyclic` takes `min_learning_rate` and `half_cycle`")
        if (self.min_learning_rate or 0) > (self.learning_rate or 0):
            raise ValueError(
                "`min_learning_rate` needs a `learning_rate` of at least "
                f"{self.min_learning_rate}, got {self.learning_rate or 'none'}"
            )
        return self


Augmentation = Literal["stretch", "pitch", "compression", "noise", "masks", "mixup"]
AUGMENTATIONS: tuple[str, ...] = get_args(Augmentation)


class AugmentationSetting(Setting):
    """`acoustic`, the recipe's `default`, or some of the paper's six in place of the recipe's."""

    main_key: ClassVar[str] = "use"
    use: Annotated[
        list[Annotated[Literal["all", "none", "default", "acoustic", Augmentation], Lowercased]],
        OneOrMany,
    ] = Field(default_factory=lambda: ["all"], min_length=1)  # type: ignore[arg-type]
    without: Annotated[list[Annotated[Augmentation, Lowercased]], OneOrMany] | None = None
    # Directories of background noise and of impulse responses.
    noise: FilePath | None = None
    reverb: FilePath | None = None
    # Whether the export scales each window to one level.
    normalise: bool = False

    @property
    def is_acoustic(self) -> bool:
        return "acoustic" in self.use

    @property
    def replaces_recipe(self) -> bool:
        return "default" not in self.use and not self.is_acoustic

    @property
    def steps(self) -> tuple[str, ...]:
        requested_steps = [step for step in AUGMENTATIONS if {step, "all"} & {*self.use}]
        return tuple(step for step in requested_steps if step not in (self.without or ()))

    @model_validator(mode="after")
    def _validate_steps(self) -> Self:
        for name in {"none", "default", "acoustic"}.intersection(self.use):
            if others := [*self.use, *(self.without or ())][1:]:
                raise ValueError(
                    f"`{name}` cannot be combined with other augmentations, "
                    f"got {', '.join([self.use[0], *others])}"
                )
        if (self.reverb or self.normalise) and not self.is_acoustic:
            raise ValueError("`reverb` and `normalise` need `use: acoustic`")
        if self.noise and "noise" not in self.steps and not self.is_acoustic:
            raise ValueError(
                "a `noise` directory is set, but the noise augmentation is not enabled"
            )
        return self

    @property
    def label(self) -> str:
        """Omits `all+` if `without` is set, so that the filter `all` does not match the value."""
        return super().label.removeprefix("all+" * bool(self.without))


_PAPER_FRONTEND = {
    "sample_rate": 44_100,
    "window": 1024,
    "hop": 1024,
    "bands": 128,
    "fmin": 0,
    "fmax": 22_050,
}


class FrontendSetting(Setting):
    name: Annotated[Literal["compact", "external", "paper"], Lowercased] = "compact"
    sample_rate: SampleRate = 16_000
    window: int = Field(default=400, ge=32, le=8192)
    hop: int = Field(default=160, ge=16, le=8192)
    bands: int = Field(default=64, ge=8, le=512)
    fmin: float = Field(default=125.0, ge=0)
    fmax: float = Field(default=7500.0, gt=0)

    @model_validator(mode="before")
    @classmethod
    def _apply_paper_defaults(cls, value: Any) -> Any:
        mapping = {"name": value} if isinstance(value, str) else value
        if not isinstance(mapping, dict) or str(mapping.get("name")).lower() != "paper":
            return value
        return _PAPER_FRONTEND | mapping

    def get_overrides(self) -> dict[str, Any]:
        if self.name != "paper":
            return super().get_overrides()
        return {
            key: value
            for key, default in _PAPER_FRONTEND.items()
            if (value := getattr(self, key)) != default
        }

    @model_validator(mode="after")
    def _validate_frequency_range(self) -> Self:
        if not self.fmin < self.fmax <= self.sample_rate / 2:
            raise ValueError(
                f"expected fmin ({self.fmin:g}) < fmax ({self.fmax:g}) <= half the sample rate "
                f"({self.sample_rate / 2:g})"
            )
        return self


class UnknownSetting(Setting):
    """Unknown sounds: `each` class in turn, `classes`, a directory, a `dataset`, or `none`."""

    name: Annotated[Literal["each", "none"], Lowercased] = "each"
    classes: Names | None = None
    path: FilePath | None = None
    dataset: DatasetSetting | None = None

    @model_validator(mode="after")
    def _validate_source(self) -> Self:
        if sum(map(bool, (self.name == "none", self.classes, self.path, self.dataset))) > 1:
            raise ValueError(
                "`none`, held-out `classes`, a `path` and a `dataset` are mutually exclusive"
            )
        return self

    @property
    def source_key(self) -> str:
        """Identifies the other recordings. Empty if classes are held out instead."""
        return f"dataset {self.dataset.label}" if self.dataset else self.path or ""

    @property
    def label(self) -> str:
        return redact_absolute_path(self.path or "") or format_setting_value(
            (self.dataset and self.dataset.name) or self.dataset or self.classes or self.name
        )
