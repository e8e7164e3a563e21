"""The suite settings of `task: detection`."""

from pydantic import Field

from bench.suite.settings import StrictModel


class MixingSetting(StrictModel):
    """The recording that is mixed from each fold of a dataset of clips."""

    minutes: float = Field(default=60, ge=0.5, le=24 * 60)
    events_per_hour: float = Field(default=144, gt=0, le=3600)
    distractors_per_hour: float = Field(default=96, ge=0, le=3600)
    # Each event is its clip at a gain within ± this.
    gain_db: float = Field(default=6, ge=0, le=60)
    # The fraction of the events that start during the one before.
    overlap: float = Field(default=0.15, ge=0, le=1)
    seed: int = Field(default=0, ge=0, lt=2**31)


class ToleranceSetting(StrictModel):
    """The intersection criterion: the fractions of a detection and of an event to be covered."""

    detection: float = Field(default=0.1, gt=0, le=1)
    event: float = Field(default=0.1, gt=0, le=1)
