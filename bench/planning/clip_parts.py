"""Prepares a dataset of clips for the multi-label task, or mixes recordings from it."""

from dataclasses import dataclass, replace

import numpy as np

from bench.arrays import Float32Array
from bench.data.dataset import Dataset
from bench.data.events import merge_events
from bench.data.index_groups import Indices
from bench.data.label_sets import assign_strata, select_labels, unite_labels_of_copies
from bench.data.leaks import exclude_leaked_test_clips
from bench.data.load import DatasetSettingError, load_dataset, resolve_class_names
from bench.data.partitions import partition_clips
from bench.data.splits import create_split
from bench.data.targets import Event
from bench.features.soundscapes import (
    ClipExtent,
    Placement,
    Soundscape,
    SoundscapeSpec,
    SourceClip,
    lay_out_soundscape,
)
from bench.files import compute_json_digest
from bench.planning.dataset_shards import ShardedDataset, read_dataset_scan
from bench.planning.distractors import Distractors, measure_clip_extents, prepare_distractors
from bench.planning.item_digests import compute_item_digests, describe_test_items
from bench.planning.partitioned_dataset import (
    DatasetRequest,
    Part,
    PartitionedDataset,
    Segment,
    summarise_test_segments,
)
from bench.planning.prepared_dataset import prepare_dataset
from bench.stages.detector_features import SoundSource, SoundSpec
from bench.stages.recordings import AudioSegment, MixRecordingJob
from bench.suite.detection import MixingSetting
from bench.suite.settings import DatasetSetting

# The probability that a training mixture of multi-label clips gets a background.
BACKGROUND_PROBABILITY = 0.5


@dataclass(frozen=True)
class PartitionedClips(PartitionedDataset):
    # Indexed like `dataset`.
    extents: list[ClipExtent]
    distractors: Distractors
    # By part name.
    soundscapes: dict[str, Soundscape]

    def encode_label_sets(self, indices: Indices) -> Float32Array:
        """Return whether each clip has each class, with shape `[len(indices), classes]`."""
        label_sets = (self.dataset.clips[index].label_set for index in indices)
        return np.array(
            [[name in labels for name in self.class_names] for labels in label_sets], "f"
        )

    def list_source_clips(self, part: Part) -> list[SourceClip]:
        return [
            SourceClip(int(self.shard_indices[i]), self.extents[i], self.dataset.clips[i].label_set)
            for i in part.indices
        ]

    def create_sound_source(self, part: Part, sample_rate: int) -> SoundSource:
        sounds = [
            SoundSpec(
                clip.index,
                tuple(
                    (
                        clip.extent.onset_seconds,
                        clip.extent.offset_seconds,
                        self.class_names.index(label),
                    )
                    for label in clip.labels
                ),
            )
            for clip in self.list_source_clips(part)
        ]
        return SoundSource(
            sample_rate=sample_rate,
            class_count=len(self.class_names),
            audio_jobs=self.sharded_dataset.get_decode_jobs(sample_rate),
            sounds=tuple(sound for sound in sounds if sound.events),
            backgrounds=tuple(sound for sound in sounds if not sound.events),
            background_probability=1.0 if self.is_mixed else BACKGROUND_PROBABILITY,
            distractor_jobs=self.distractors.get_decode_jobs(sample_rate),
            distractor_indices=tuple(clip.index for clip in self.distractors.clips[part.name]),
        )

    def create_audio_segments(self, part: Part, sample_rate: int) -> tuple[AudioSegment, ...]:
        soundscape = self.soundscapes[part.name]
        mix_job = MixRecordingJob(
            soundscape=soundscape,
            audio_jobs=self.sharded_dataset.get_decode_jobs(sample_rate),
            distractor_jobs=self.distractors.get_decode_jobs(sample_rate),
            sample_rate=sample_rate,
            estimated_seconds=soundscape.duration_seconds / 2000,
        )
        return (AudioSegment(mix_job, 0.0, soundscape.duration_seconds),)


def include_background_classes(request: DatasetRequest) -> DatasetSetting:
    """Return the dataset's setting, with `background` added to its selection of `classes`."""
    setting, background = request.dataset, request.suite_file.suite.background or []
    classes = setting.classes and [*setting.classes, *background]
    return setting.model_copy(update={"classes": classes})


def select_foreground_classes(request: DatasetRequest, dataset: Dataset) -> list[str]:
    """Return the classes of `dataset` that are not the suite's `background`."""
    create_error, names = (
        request.suite_file.source.create_error,
        request.suite_file.suite.background,
    )
    try:
        background_names = resolve_class_names(names or [], dataset.target_counts)
    except DatasetSettingError as error:
        raise create_error(["background"], f"{dataset.name} has an {error}") from error
    class_names = [name for name in dataset.target_counts if name not in background_names]
    if not class_names:
        raise create_error(["background"], f"every class of {dataset.name} is background")
    return class_names


def prepare_multilabel_clips(request: DatasetRequest) -> PartitionedClips:
    """Load, audit and split the clips. Raises `BadInputError` for invalid data or settings."""
    setting = include_background_classes(request)
    dataset = load_dataset(setting, request.suite_file.directory, is_multilabel=True)
    if request.suite_file.suite.task == "multilabel":
        digests = {path: file.digest for path, file in ShardedDataset(dataset).files.items()}
        dataset = replace(dataset, clips=unite_labels_of_copies(dataset.clips, digests))
    elif setting.classes:
        # The clips of other classes are not a background to mix events over.
        dataset = replace(dataset, clips=tuple(clip for clip in dataset.clips if clip.label_set))
    class_names = select_foreground_classes(request, dataset)
    dataset = assign_strata(dataset, request.split.count)
    sharded = ShardedDataset(replace(dataset, clips=select_labels(dataset.clips, class_names)))
    scan = read_dataset_scan(*request.run_jobs([sharded.scan_job]))
    files = request.finished_files
    readable_clips = sharded.select_fingerprints(scan.readable_indices)
    trained_clips = files.find_trained_clips(readable_clips, request.run_jobs)
    data = prepare_dataset(
        sharded,
        scan,
        setting,
        request.split,
        request.band_hz,
        needs_training=files.needs_training,
        trained_clips=trained_clips,
    )
    # The parts do not depend on which folds are tested.
    all_folds = request.split.model_copy(update={"only": None})
    duplicates = scan.select_readable().duplicates
    complete_split = create_split(
        data.dataset, all_folds, duplicates, needs_training=files.needs_training
    )
    complete_split = exclude_leaked_test_clips(data.dataset, all_folds, complete_split, duplicates)
    complete_split = trained_clips.exclude_from_tests(complete_split, dataset.name)
    indices_by_part = partition_clips(data.dataset, complete_split)
    distractors = prepare_distractors(request, sharded, class_names, list(indices_by_part))
    extents = measure_clip_extents(sharded, request.run_jobs)
    label_sets = [clip.label_set for clip in data.dataset.clips]
    audit = data.record.audit.model_copy(update={"classes": dataset.target_counts})
    record = data.record.model_copy(
        update={
            "classes": class_names,
            "fingerprint": compute_json_digest([data.record.fingerprint, label_sets])[:16],
            "audit": audit,
        }
    )
    return PartitionedClips(
        **vars(replace(data, record=record)),
        class_names=tuple(class_names),
        parts=tuple(Part(name, indices) for name, indices in indices_by_part.items()),
        is_mixed=False,
        extents=[extents[index] for index in data.shard_indices],
        distractors=distractors,
        soundscapes={},
    )


def prepare_mixed_recordings(request: DatasetRequest) -> PartitionedClips:
    """Lay out one recording for each part, from its own clips and distractors only."""
    data, mixing = (
        prepare_multilabel_clips(request),
        request.suite_file.suite.mixing or MixingSetting(),
    )
    spec = SoundscapeSpec(
        duration_seconds=60 * mixing.minutes,
        events_per_hour=mixing.events_per_hour,
        distractors_per_hour=mixing.distractors_per_hour,
        max_gain_db=mixing.gain_db,
        overlap_fraction=mixing.overlap,
    )
    soundscapes, parts = {}, []
    for part_index, part in enumerate(data.parts):
        clips = data.list_source_clips(part)
        soundscape = soundscapes[part.name] = lay_out_soundscape(
            spec,
            event_clips=[clip for clip in clips if clip.labels],
            background_clips=[clip for clip in clips if not clip.labels],
            distractor_clips=data.distractors.clips[part.name],
            rng=np.random.default_rng([mixing.seed, part_index]),
        )
        segment = Segment(
            name=f"mixture {part.name}",
            start_seconds=0.0,
            duration_seconds=spec.duration_seconds,
            events=tuple(merge_events(soundscape.events)),
            group=part.name,
            sounds=_list_sounds(data, part, soundscape),
        )
        parts.append(replace(part, segments=(segment,)))
    data = replace(data, parts=tuple(parts), is_mixed=True, soundscapes=soundscapes)
    test_segments = [
        segment
        for fold in data.split.folds
        for part in data.select_parts(fold.test)
        for segment in part.segments
    ]
    if not any(segment.events for segment in test_segments):
        raise request.suite_file.source.create_error(
            ["mixing"], "no event fits into the recordings. Raise `minutes` or `events_per_hour`."
        )
    identity = [
        data.record.fingerprint,
        data.distractors.fingerprint,
        mixing.model_dump(),
        [list(vars(event).values()) for segment in test_segments for event in segment.events],
    ]
    rule = (
        f"{data.record.rule} Each test recording is mixed from its fold's clips only."
        f"{data.distractors.rule}"
    )
    items = compute_item_digests(
        (segment.name, [*identity[1:3], _identify_mixture(data, part, segment)])
        for fold in data.split.folds
        for part in data.select_parts(fold.test)
        for segment in part.segments
    )
    fields: dict[str, object] = {"fingerprint": compute_json_digest(identity)[:16], "rule": rule}
    fields |= describe_test_items(items, items)
    record = data.record.model_copy(update={**fields, **summarise_test_segments(test_segments)})
    return replace(data, record=record)


def _identify_mixture(data: PartitionedClips, part: Part, segment: Segment) -> list[object]:
    clip_digests = [data.record.test_items[data.dataset.clips[i].name] for i in part.indices]
    return [clip_digests, [list(vars(event).values()) for event in segment.events]]


def _list_sounds(data: PartitionedClips, part: Part, soundscape: Soundscape) -> tuple[Event, ...]:
    def create_event(placement: Placement, clip: SourceClip, name: str) -> Event:
        start, extent = placement.start_seconds, clip.extent
        return Event(start + extent.onset_seconds, start + extent.offset_seconds, name)

    clips = {clip.index: clip for clip in data.list_source_clips(part) if clip.labels}
    distractors = {clip.index: clip for clip in data.distractors.clips[part.name]}
    all_clips = data.sharded_dataset.dataset.clips
    return (
        *(
            create_event(item, clips[item.clip_index], all_clips[item.clip_index].name)
            for item in soundscape.placements
            if item.clip_index in clips
        ),
        *(
            create_event(
                item, distractors[item.clip_index], data.distractors.get_clip_name(item.clip_index)
            )
            for item in soundscape.distractor_placements
        ),
    )
