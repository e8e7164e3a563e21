"""An audited and split dataset, on which cells are trained and evaluated."""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from bench.data.audit import DatasetScan, audit_dataset, select_readable_clips
from bench.data.dataset import Dataset, format_indented_list
from bench.data.index_groups import Indices
from bench.data.leaks import exclude_leaked_test_clips
from bench.data.splits import Split, create_split
from bench.errors import BadInputError
from bench.files import compute_json_digest
from bench.planning.dataset_shards import ShardedDataset
from bench.planning.finished_files import TrainedClips
from bench.planning.item_digests import compute_item_digests, describe_test_items
from bench.results.schema import DatasetRecord
from bench.stages.training_fingerprints import FingerprintedClips
from bench.suite.settings import DatasetSetting, SplitSetting


@dataclass(frozen=True)
class PreparedDataset:
    sharded_dataset: ShardedDataset
    # The readable clips only. `split` and the three per-clip fields below are indexed like them.
    dataset: Dataset
    # The index of each clip in the concatenated shards of `sharded_dataset`.
    shard_indices: Indices
    durations_seconds: list[float]
    levels_dbfs: list[float]
    split: Split
    record: DatasetRecord

    def select_fingerprints(self, clip_indices: Indices) -> FingerprintedClips:
        return self.sharded_dataset.select_fingerprints(self.shard_indices[clip_indices])


def list_decode_errors(sharded_dataset: ShardedDataset, scan: DatasetScan) -> list[str]:
    pairs = zip(sharded_dataset.dataset.clips, scan.clip_statistics, strict=True)
    return [f"{clip.name}: {statistics.error}" for clip, statistics in pairs if statistics.error]


def prepare_dataset(
    sharded_dataset: ShardedDataset,
    scan: DatasetScan,
    dataset_setting: DatasetSetting,
    split_setting: SplitSetting,
    band_hz: tuple[float, float],
    *,
    needs_training: bool = True,
    trained_clips: TrainedClips | None = None,
) -> PreparedDataset:
    """Drop the unreadable clips, then split and audit the dataset.

    `trained_clips` indexes the readable clips. Raises `BadInputError` if a clip is unreadable and
    `dataset_setting.unreadable` is "stop", if a class has no readable clips, or if every test clip
    duplicates a training clip.
    """
    decode_errors = list_decode_errors(sharded_dataset, scan)
    dataset = select_readable_clips(sharded_dataset.dataset, scan)
    readable_scan = scan.select_readable()
    empty_classes = [
        label for label in sharded_dataset.dataset.classes if label not in dataset.class_counts
    ]
    if decode_errors and (dataset_setting.unreadable == "stop" or empty_classes):
        hint = "Repair or remove them, or set `dataset: {unreadable: skip}`."
        if empty_classes:
            hint = " ".join(
                f'Without them the class "{label}" has no clips.' for label in empty_classes
            )
        raise BadInputError(
            f"{dataset_setting.path or dataset.name}: {len(decode_errors)} of "
            f"{len(scan.clip_statistics)} clips cannot be read. "
            f"{hint}{format_indented_list(decode_errors)}"
        )
    duplicates, trained_clips = readable_scan.duplicates, trained_clips or TrainedClips()
    full_split = create_split(dataset, split_setting, duplicates, needs_training=needs_training)
    split = exclude_leaked_test_clips(dataset, split_setting, full_split, duplicates)
    unleaked_indices = split.test_indices
    split = trained_clips.exclude_from_tests(split, dataset.name)
    test_indices = split.test_indices
    # Synthetic audio is rounded differently on each processor, so it is identified by its path,
    # which encodes the seed and the generator ID.
    clip_identities = [
        (
            clip.path.parts[-3:] if dataset.synthetic else sharded_dataset.files[clip.path].digest,
            clip.start,
            clip.end,
            clip.label,
        )
        for clip in dataset.clips
    ]
    identity = [
        clip_identities,
        [(fold.train.tolist(), fold.test.tolist()) for fold in full_split.folds],
        *[test_indices.tolist()] * (len(test_indices) < len(unleaked_indices)),
    ]
    clips, is_multilabel = dataset.clips, bool(dataset.target_counts)
    item_digests = compute_item_digests(
        (
            clips[i].name,
            (*clip_identities[i][:3], clips[i].label_set if is_multilabel else clips[i].label),
        )
        for i in np.sort(full_split.test_indices)
    )
    record = DatasetRecord(
        name=dataset.name,
        fingerprint=compute_json_digest(identity)[:16],
        rule=split.rule,
        comparable=split_setting.kind != "thesis",
        folds=[fold.name for fold in split.folds],
        classes=dataset.classes,
        test_clips=len(test_indices),
        excluded_test_clips=len(full_split.test_indices) - len(unleaked_indices),
        trained_test_clips=trained_clips.count_by_model(unleaked_indices),
        recordings=len(set(split.recording_ids[test_indices].tolist())),
        majority_accuracy=max(Counter(dataset.labels[test_indices].tolist()).values())
        / len(test_indices),
        synthetic=dataset.synthetic,
        official=dataset.official,
        licence=dataset.licence,
        citation=dataset.citation,
        audit=audit_dataset(sharded_dataset.dataset, scan, full_split, band_hz),
    ).model_copy(update=describe_test_items(item_digests, (clips[i].name for i in test_indices)))
    durations_seconds = [
        statistics.duration_seconds for statistics in readable_scan.clip_statistics
    ]
    levels_dbfs = [statistics.level_dbfs for statistics in readable_scan.clip_statistics]
    return PreparedDataset(
        sharded_dataset,
        dataset,
        np.array(scan.readable_indices),
        durations_seconds,
        levels_dbfs,
        split,
        record,
    )
