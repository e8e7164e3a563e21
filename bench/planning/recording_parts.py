"""Prepares the recordings of the detection task: annotated ones, or those mixed from clips."""

import itertools
import json
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from bench.data.dataset import TRAIN_ONLY_FOLD, Clip, Dataset, format_indented_list
from bench.data.events import crop_events
from bench.data.index_groups import Indices
from bench.data.partitions import get_duration_seconds, partition_recordings
from bench.data.recording_audit import RecordingStatistics, audit_recordings
from bench.data.recordings import has_annotations, load_recordings, select_events
from bench.data.splits import create_split
from bench.data.training_fingerprints import MAX_SECONDS
from bench.errors import BadInputError
from bench.files import compute_json_digest
from bench.planning.clip_parts import (
    include_background_classes,
    prepare_mixed_recordings,
    select_foreground_classes,
)
from bench.planning.dataset_shards import ShardedDataset, hash_files
from bench.planning.distractors import Distractors, prepare_distractors
from bench.planning.finished_files import JobRunner
from bench.planning.item_digests import compute_item_digests, describe_test_items
from bench.planning.partitioned_dataset import (
    DatasetRequest,
    Part,
    PartitionedDataset,
    Segment,
    summarise_test_segments,
)
from bench.results.audit_schema import Audit
from bench.results.schema import DatasetRecord
from bench.stages.detector_features import SoundSource, SoundSpec
from bench.stages.job import HashedFile
from bench.stages.recordings import AudioSegment, RecordingScanJob
from bench.stages.training_fingerprints import FingerprintedClips
from bench.suite.settings import SplitSetting

# A part's mixtures are drawn from at most this much of its audio, in excerpts.
MAX_EXCERPT_TOTAL_SECONDS, MIN_EXCERPT_SECONDS = 1500, 10
# An excerpt has a background of its own. This is the probability of adding another.
BACKGROUND_PROBABILITY = 0.3
_SCAN_SHARD_BYTES = 20_000_000


@dataclass(frozen=True)
class PartitionedRecordings(PartitionedDataset):
    distractors: Distractors
    excerpt_seconds: float

    @cached_property
    def _excerpts(self) -> dict[Part, ShardedDataset]:
        return {
            part: ShardedDataset(Dataset(part.name, self._select_excerpts(part)))
            for part in self.parts
        }

    def _select_excerpts(self, part: Part) -> tuple[Clip, ...]:
        """Take excerpts in turn from those with each class, and from all, until the limit."""
        excerpts = [
            excerpt
            for index in part.indices
            for excerpt in _cut_excerpts(self.dataset.clips[index], self.excerpt_seconds)
        ]
        order = np.random.default_rng(0).permutation(len(excerpts)).tolist()
        indices_by_label: dict[str, list[int]] = {}
        for index in order:
            for label in sorted({event.label for event in excerpts[index].events}):
                indices_by_label.setdefault(label, []).append(index)
        turns = itertools.chain.from_iterable(
            itertools.zip_longest(order, *indices_by_label.values())
        )
        indices = [index for index in dict.fromkeys(turns) if index is not None]
        max_count = math.ceil(MAX_EXCERPT_TOTAL_SECONDS / self.excerpt_seconds)
        return tuple(excerpts[index] for index in sorted(indices[:max_count]))

    def create_sound_source(self, part: Part, sample_rate: int) -> SoundSource:
        excerpts = self._excerpts[part]
        sounds = tuple(
            SoundSpec(
                index,
                tuple(
                    (event.onset_seconds, event.offset_seconds, self.class_names.index(event.label))
                    for event in clip.events
                ),
            )
            for index, clip in enumerate(excerpts.dataset.clips)
        )
        return SoundSource(
            sample_rate=sample_rate,
            class_count=len(self.class_names),
            audio_jobs=excerpts.get_decode_jobs(sample_rate),
            sounds=sounds,
            backgrounds=sounds,
            background_probability=BACKGROUND_PROBABILITY,
            distractor_jobs=self.distractors.get_decode_jobs(sample_rate),
            distractor_indices=tuple(clip.index for clip in self.distractors.clips[part.name]),
        )

    def create_audio_segments(self, part: Part, sample_rate: int) -> tuple[AudioSegment, ...]:
        clips = (self.dataset.clips[index] for index in part.indices)
        files = self.sharded_dataset.files
        return tuple(AudioSegment(files[clip.path], clip.start, clip.end or 0) for clip in clips)

    @cached_property
    def _fingerprints(self) -> FingerprintedClips:
        return _fingerprint_recordings(self.dataset)

    def select_fingerprints(self, clip_indices: Indices) -> FingerprintedClips:
        return replace(self._fingerprints, indices=self._fingerprints.indices[clip_indices])


def _fingerprint_recordings(dataset: Dataset) -> FingerprintedClips:
    """Give each segment the fingerprint of the start of its file."""
    long_paths = {clip.path for clip in dataset.clips if (clip.end or 0) > MAX_SECONDS}
    index_by_path = {p: i for i, p in enumerate(dict.fromkeys(c.path for c in dataset.clips))}
    clips = (
        Clip(p, p.name, "", end=MAX_SECONDS if p in long_paths else None) for p in index_by_path
    )
    return ShardedDataset(Dataset(dataset.name, tuple(clips))).select_fingerprints(
        [index_by_path[clip.path] for clip in dataset.clips]
    )


def _identify_segments(sharded: ShardedDataset) -> list[tuple[str, object]]:
    """Return each segment's name, and its audio and events without their file and line."""
    return [
        (clip.name, (sharded.files[clip.path].digest, clip.start, clip.end, sorted(events)))
        for clip in sharded.dataset.clips
        for events in [[(e.onset_seconds, e.offset_seconds, e.label) for e in clip.events]]
    ]


def _exclude_trained_recordings(
    request: DatasetRequest, dataset: Dataset
) -> tuple[Dataset, dict[str, object]]:
    """Drop the recordings that a finished file was trained on, and return their record fields."""
    files, indices = request.finished_files, np.arange(len(dataset.clips))
    if not files.training_fingerprints:
        return dataset, {}
    trained = files.find_trained_clips(_fingerprint_recordings(dataset), request.run_jobs)
    is_tested = [request.split.kind == "all" or c.fold != TRAIN_ONLY_FOLD for c in dataset.clips]
    test_indices = indices[is_tested]
    trained.require_untrained_clips(test_indices, dataset.name)
    is_dropped = np.isin(indices, np.setdiff1d(test_indices, trained.remove_from(test_indices)))
    digests = compute_item_digests(_identify_segments(ShardedDataset(dataset)))
    dropped_names = [dataset.clips[index].name for index in indices[is_dropped]]
    fields: dict[str, object] = {
        "trained_test_clips": trained.count_by_model(test_indices),
        "excluded_items": {name: digests[name] for name in dropped_names},
    }
    return replace(dataset, clips=tuple(dataset.clips[i] for i in indices[~is_dropped])), fields


def _cut_excerpts(segment: Clip, excerpt_seconds: float) -> Iterator[Clip]:
    duration = get_duration_seconds(segment)
    edges = np.linspace(0, duration, max(1, int(duration / excerpt_seconds)) + 1).tolist()
    events_by_index: dict[int, list[int]] = {}
    for event_index, event in enumerate(segment.events):
        first, last = (int(time / edges[1]) for time in (event.onset_seconds, event.offset_seconds))
        for index in range(first, last + 1):
            events_by_index.setdefault(index, []).append(event_index)
    for index, (start, end) in enumerate(itertools.pairwise(edges)):
        events = crop_events(
            (segment.events[i] for i in events_by_index.get(index, ())), start, end
        )
        yield replace(
            segment, start=segment.start + start, end=segment.start + end, events=tuple(events)
        )


def scan_and_audit_recordings(
    dataset: Dataset, band_hz: tuple[float, float], run_jobs: JobRunner
) -> tuple[Dataset, Audit]:
    """Decode the recordings, and return the result of `audit_recordings`."""
    files = list(hash_files([clip.path for clip in dataset.clips]).values())
    shards: list[list[HashedFile]] = []
    byte_count = _SCAN_SHARD_BYTES
    for file in files:
        if byte_count >= _SCAN_SHARD_BYTES:
            shards.append([])
            byte_count = 0
        shards[-1].append(file)
        byte_count += _get_file_size(file.path)
    statistics = [
        RecordingStatistics(**values)
        for directory in run_jobs([RecordingScanJob(tuple(s), estimated_seconds=2) for s in shards])
        for values in json.loads((directory / "statistics.json").read_text())
    ]
    return audit_recordings(dataset, statistics, [file.digest for file in files], band_hz)


def _get_file_size(path: Path) -> int:
    return path.stat().st_size if path.is_file() else 0


def prepare_recordings(request: DatasetRequest) -> PartitionedDataset:
    """Load, audit and split the dataset. Raises `BadInputError` for invalid data or settings."""
    suite_file, setting = request.suite_file, request.dataset
    if not has_annotations(setting, suite_file.directory):
        return prepare_mixed_recordings(request)
    if suite_file.suite.mixing:
        message = f"`mixing` is for a dataset of clips, but {setting.path} has annotated recordings"
        raise suite_file.source.create_error(["mixing"], message)
    if request.split.kind == "thesis":
        message = "annotated recordings need `split: folds`"
        raise suite_file.source.create_error(["matrix", "split"], message)
    dataset = load_recordings(include_background_classes(request), suite_file.directory)
    dataset = select_events(dataset, set(select_foreground_classes(request, dataset)))
    dataset, audit = scan_and_audit_recordings(dataset, request.band_hz, request.run_jobs)
    if audit.unreadable and (setting.unreadable == "stop" or not audit.classes):
        raise BadInputError(
            f"{setting.path}: {len(audit.unreadable)} recordings cannot be read. Repair or remove "
            "them, or set `dataset: {unreadable: skip}`."
            + format_indented_list([f"{name}: {cause}" for name, cause in audit.unreadable.items()])
        )
    split_setting, needs_training = request.split, request.finished_files.needs_training
    if not (needs_training or dataset.fold_origin or split_setting.only or split_setting.exclude):
        split_setting = SplitSetting(kind="all")
    leaks = [" = ".join(names) for names in audit.duplicates_across_folds]
    if leaks and split_setting.kind != "all":
        raise BadInputError(
            f"{setting.path}: these recordings are identical but in different folds, so a model "
            "would be tested on its training audio. Remove the copies:"
            + format_indented_list(leaks)
        )
    dataset, exclusion_fields = _exclude_trained_recordings(request, dataset)
    class_names = list(dataset.target_counts)
    indices_by_part = {"all": np.arange(len(dataset.clips))}
    if split_setting.kind != "all":
        dataset, indices_by_part = partition_recordings(
            dataset, split_setting.count, request.max_window_seconds
        )
    split = create_split(dataset, split_setting, needs_training=needs_training)
    sharded = ShardedDataset(dataset)
    segments = [
        Segment(clip.name, clip.start, get_duration_seconds(clip), clip.events, clip.group)
        for clip in dataset.clips
    ]
    test_segments = [segments[index] for fold in split.folds for index in fold.test]
    if not any(segment.events for segment in test_segments):
        raise BadInputError(f"{setting.path}: the test recordings have no events")
    identities = [
        (sharded.files[clip.path].digest, clip.start, [list(vars(e).values()) for e in clip.events])
        for clip in dataset.clips
    ]
    fold_indices = [(fold.train.tolist(), fold.test.tolist()) for fold in split.folds]
    named_identities = _identify_segments(sharded)
    items = compute_item_digests(named_identities[index] for index in np.sort(split.test_indices))
    record = DatasetRecord.model_validate(
        {
            "name": dataset.name,
            "fingerprint": compute_json_digest([identities, fold_indices])[:16],
            "rule": split.rule,
            "comparable": True,
            "folds": [fold.name for fold in split.folds],
            "classes": class_names,
            "majority_accuracy": 0,
            "synthetic": False,
            "official": None,
            "licence": "",
            "citation": "",
            "audit": audit,
            **summarise_test_segments(test_segments),
            **describe_test_items(items, items),
            **exclusion_fields,
        }
    )
    return PartitionedRecordings(
        sharded_dataset=sharded,
        dataset=dataset,
        shard_indices=np.arange(len(segments)),
        durations_seconds=[segment.duration_seconds for segment in segments],
        levels_dbfs=[],
        split=split,
        record=record,
        class_names=tuple(class_names),
        parts=tuple(
            Part(name, indices, tuple(segments[index] for index in indices))
            for name, indices in indices_by_part.items()
        ),
        is_mixed=False,
        distractors=prepare_distractors(request, sharded, class_names, list(indices_by_part)),
        excerpt_seconds=max(MIN_EXCERPT_SECONDS, 2 * request.max_window_seconds),
    )
