"""A dataset in parts, on which detectors and multi-label models are trained and evaluated."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from bench.data.index_groups import Indices
from bench.data.splits import Fold
from bench.data.targets import Event
from bench.errors import BadInputError
from bench.planning.finished_files import FinishedFiles, JobRunner
from bench.planning.prepared_dataset import PreparedDataset
from bench.stages.detector_features import SoundSource
from bench.stages.recordings import AudioSegment
from bench.suite.load import SuiteFile
from bench.suite.settings import DatasetSetting, SplitSetting

# Intervals resample groups of recordings if there are this many, and otherwise blocks in time.
MIN_RESAMPLED_GROUPS = 10
MIN_BLOCK_COUNT, MAX_BLOCK_SECONDS = 30, 600
# Short segments share a job up to this duration.
MIN_SHARD_SECONDS = 1200


@dataclass(frozen=True)
class DatasetRequest:
    """The argument of a task's `prepare` function."""

    suite_file: SuiteFile
    dataset: DatasetSetting
    split: SplitSetting
    band_hz: tuple[float, float]
    # Of all cells of the suite, so that they share their folds.
    max_window_seconds: float
    run_jobs: JobRunner
    finished_files: FinishedFiles = field(default_factory=FinishedFiles)


@dataclass(frozen=True)
class Segment:
    """A recording, or its block in one part."""

    name: str
    # Within the recording. `events` and `sounds` are timed from here.
    start_seconds: float
    duration_seconds: float
    events: tuple[Event, ...]
    # Segments with the same value come from the same source.
    group: object
    # In a mixed recording: every clip but the backgrounds, labelled with its name.
    sounds: tuple[Event, ...] = ()


@dataclass(frozen=True, eq=False)
class Part:
    name: str
    # Into `PreparedDataset.dataset`.
    indices: Indices
    # Empty in a multi-label dataset.
    segments: tuple[Segment, ...] = ()

    def iterate_shards(self) -> Iterator[slice]:
        """Yield the slices of `segments` that each go to one job."""
        first, seconds = 0, 0.0
        for stop, segment in enumerate(self.segments, 1):
            seconds += segment.duration_seconds
            if seconds >= MIN_SHARD_SECONDS or stop == len(self.segments):
                yield slice(first, stop)
                first, seconds = stop, 0.0


@dataclass(frozen=True)
class PartitionedDataset(PreparedDataset):
    class_names: tuple[str, ...]
    parts: tuple[Part, ...]
    # Whether the segments are mixed from the dataset's clips.
    is_mixed: bool

    def select_parts(self, indices: Indices) -> tuple[Part, ...]:
        return tuple(part for part in self.parts if np.isin(part.indices, indices).all())

    def get_training_parts(self, fold: Fold) -> tuple[Part, ...]:
        """Raises `BadInputError` if there are too few to hold one out."""
        parts = self.select_parts(fold.train)
        if len(parts) < 2:
            raise BadInputError(
                f"{self.record.name}: fold {fold.name} trains on one recording or group, so none "
                "is left to choose thresholds on. Add recordings, or use more folds."
            )
        return parts

    def create_sound_source(self, part: Part, sample_rate: int) -> SoundSource:
        raise NotImplementedError

    def create_audio_segments(self, part: Part, sample_rate: int) -> tuple[AudioSegment, ...]:
        """Return the audio of `part.segments`, for a model with `sample_rate` Hz."""
        raise NotImplementedError


def assign_resampling_units(segments: Sequence[Segment]) -> list[list[int]]:
    """Return the unit of each equal block of each segment. Intervals resample the units."""
    units_by_group = {
        group: index for index, group in enumerate(dict.fromkeys(s.group for s in segments))
    }
    if len(units_by_group) >= MIN_RESAMPLED_GROUPS:
        return [[units_by_group[segment.group]] for segment in segments]
    durations = np.array([segment.duration_seconds for segment in segments])
    block_seconds = min(MAX_BLOCK_SECONDS, durations.sum() / MIN_BLOCK_COUNT)
    stops = np.cumsum(np.maximum(1, (durations / block_seconds).round())).astype(int).tolist()
    return [list(range(first, stop)) for first, stop in zip([0, *stops], stops, strict=False)]


def summarise_test_segments(segments: Sequence[Segment]) -> dict[str, float]:
    """Return the fields of a `DatasetRecord` that describe its test recordings."""
    return {
        "test_clips": len(segments),
        "recordings": len({unit for units in assign_resampling_units(segments) for unit in units}),
        "test_events": sum(len(segment.events) for segment in segments),
        "test_hours": round(sum(segment.duration_seconds for segment in segments) / 3600, 4),
    }
