"""The `conditions` of a suite: the rooms and phones that test clips are played through."""

from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from bench.suite.settings import FilePath, Lowercased, OneOrMany, Setting

MAX_CONDITIONS = 50
MAX_RT60_SECONDS = 10
NOISE_COLOURS = ("white", "pink", "brown")
# A released version never changes. `standard` is version 1.
STANDARD_NAMES = ("standard", "standard-v1")


class ConditionSetting(Setting):
    """`standard`, or a `name` with the changes that it makes to each test clip."""

    name: str = Field(min_length=1, max_length=100)
    gain_db: float | None = Field(default=None, ge=-100, le=60)
    # Clipping, in decibels below the clip's peak.
    clip_db: float | None = Field(default=None, gt=0, le=60)
    # A colour, or a directory of recordings.
    noise: FilePath | None = None
    snr_db: float | None = Field(default=None, ge=-40, le=100)
    # An RT60 in seconds, or a directory of impulse responses.
    reverb: FilePath | None = None
    eq_db: float | None = Field(default=None, gt=0, le=60)
    band: list[Annotated[float, Field(ge=0)]] | None = None
    codec: Annotated[Literal["aac", "mp3", "opus"], Lowercased] | None = None
    bit_rate: int | None = Field(default=None, ge=4000, le=256_000)

    @property
    def noise_directory(self) -> str | None:
        return None if (self.noise or "").lower() in NOISE_COLOURS else self.noise

    @property
    def rt60_seconds(self) -> float | None:
        try:
            return float(self.reverb or "")
        except ValueError:
            return None

    @property
    def reverb_directory(self) -> str | None:
        return self.reverb if self.rt60_seconds is None else None

    @model_validator(mode="after")
    def _validate_changes(self) -> Self:
        if (self.name.lower() in STANDARD_NAMES) == bool(self.get_overrides()):
            raise ValueError(
                f'"{self.name}" must be `standard` alone, or another `name` with at least one of '
                "gain_db, clip_db, noise, reverb, eq_db, band and codec"
            )
        if (self.noise is None) != (self.snr_db is None):
            raise ValueError("`noise` and `snr_db` must be set together")
        if self.bit_rate and not self.codec:
            raise ValueError("`bit_rate` needs a `codec`")
        if self.rt60_seconds is not None and not 0 < self.rt60_seconds <= MAX_RT60_SECONDS:
            raise ValueError(
                f"`reverb` must be in the range (0, {MAX_RT60_SECONDS}] seconds, got {self.reverb}"
            )
        if self.band is not None and not (len(self.band) == 2 and self.band[0] < self.band[1]):
            raise ValueError(f"`band` must be [low, high] in Hz, got {self.band}")
        return self


def list_standard_conditions() -> list[ConditionSetting]:
    return [
        ConditionSetting(name="-20 dB", gain_db=-20),
        ConditionSetting(name="+12 dB", gain_db=12),
        ConditionSetting(name="pink, 10 dB", noise="pink", snr_db=10),
        ConditionSetting(name="pink, 0 dB", noise="pink", snr_db=0),
        ConditionSetting(name="RT60 0.6 s", reverb="0.6"),
        ConditionSetting(name="EQ ±12 dB", eq_db=12),
        ConditionSetting(name="300-3,400 Hz", band=[300, 3400]),
    ]


def _expand_standard_conditions(settings: list[ConditionSetting]) -> list[ConditionSetting]:
    conditions = [
        condition
        for setting in settings
        for condition in (
            list_standard_conditions() if setting.name.lower() in STANDARD_NAMES else [setting]
        )
    ]
    names = [condition.name for condition in conditions]
    for name in (name for name in names if names.count(name) > 1):
        raise ValueError(f'two conditions are named "{name}"')
    return conditions


Conditions = Annotated[
    list[ConditionSetting],
    OneOrMany,
    Field(max_length=MAX_CONDITIONS),
    AfterValidator(_expand_standard_conditions),
]
