"""Splits a dataset into folds. Clips are identified by their index in the dataset."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from bench.data.dataset import TRAIN_ONLY_FOLD, Dataset, format_indented_list, get_natural_sort_key
from bench.data.index_groups import Indices, find_connected_components, group_indices_by_key
from bench.errors import BadInputError, format_unknown_name
from bench.suite.settings import SplitSetting

THESIS_SPLIT_FRACTIONS = {"test": 0.30, "validation": 0.14}
VALIDATION_FOLD_COUNT = 5


@dataclass(frozen=True)
class Fold:
    name: str
    train: Indices
    test: Indices
    # Set only if the split defines a validation set, which is disjoint from `train`.
    validation: Indices | None = None

    @property
    def seen_indices(self) -> Indices:
        """The clips that influence the fold's model."""
        return self.train if self.validation is None else np.append(self.train, self.validation)


@dataclass(frozen=True)
class Split:
    folds: list[Fold]
    rule: str
    # Each clip's source recording. Clips with the same file or group, and duplicates, have one ID.
    recording_ids: Indices

    @property
    def test_indices(self) -> Indices:
        return np.concatenate([fold.test for fold in self.folds])


def create_split(
    dataset: Dataset,
    setting: SplitSetting,
    duplicates: Sequence[Sequence[int]] = (),
    *,
    needs_training: bool = True,
) -> Split:
    """Create the folds that `setting` specifies.

    `duplicates` are sets of clip indices. Each set stays in one fold, except with predefined folds
    or the thesis split. Raises `BadInputError` if a fold name is unknown, or if there are too few
    clips or recordings to train every class in every fold. Unless `needs_training`, such a dataset
    is tested whole instead.
    """
    clips = dataset.clips
    indices_by_file = group_indices_by_key(clip.path for clip in clips)
    indices_by_group = group_indices_by_key(clip.group or clip.path for clip in clips)
    recording_ids = find_connected_components(
        len(clips), [*indices_by_file.values(), *indices_by_group.values(), *duplicates]
    )
    if setting.kind != "all":
        try:
            return _divide_clips(dataset, setting, recording_ids, needs_training)
        except BadInputError:
            if needs_training or setting.only or setting.exclude:
                raise
    indices = np.arange(len(clips))
    rule = "Nothing is trained, so there are no folds."
    if any(clip.fold == TRAIN_ONLY_FOLD for clip in clips):
        rule += " The dataset's training split is scored too."
    return Split([Fold("all", indices[:0], indices)], rule, recording_ids)


def _divide_clips(
    dataset: Dataset, setting: SplitSetting, recording_ids: Indices, needs_training: bool
) -> Split:
    clips = dataset.clips
    if setting.kind == "thesis":
        _require_clips_per_class(dataset, 4, "the thesis's split")
        rule = (
            "The thesis's stratified random 56/14/30 split. Cuts of one recording can be on both "
            "sides, so these metrics are not comparable with metrics on folds."
        )
        return Split([_create_thesis_fold(dataset.labels)], rule, recording_ids)

    if dataset.fold_origin:
        fold_names, rule = [clip.fold or "" for clip in clips], f"Split by {dataset.fold_origin}."
    else:
        _require_clips_per_class(dataset, setting.count, f"{setting.count} folds")
        if clips[0].group is not None:
            fold_indices = assign_grouped_folds(dataset.labels, recording_ids, setting.count)
            rule = f"{setting.count} stratified folds that keep groups and duplicates together."
        else:
            fold_indices = assign_contiguous_folds(dataset, setting.count)[recording_ids]
            rule = (
                f"{setting.count} folds of contiguous blocks of each class, sorted by name, with "
                "duplicates kept together. Neighbouring cuts of a recording mostly stay on one "
                "side, but only real groups (group_by) rule a leak out."
            )
        if len(set(fold_indices.tolist())) < setting.count:
            raise BadInputError(
                f"{dataset.name}: its {len(set(recording_ids.tolist()))} separate recordings "
                f"cannot fill {setting.count} folds. Add recordings, lower `split: {{count: N}}`, "
                "or give a manifest with a `fold` column."
            )
        fold_names = [str(fold_index + 1) for fold_index in fold_indices]
    folds = _create_folds(dataset, np.array(fold_names), setting)
    if needs_training:
        _require_training_clips(dataset, folds)
    if setting.only or setting.exclude:
        rule += f" Tested on fold {', '.join(fold.name for fold in folds)} only."
    if setting.exclude:
        rule += f" Fold {', '.join(setting.exclude)} is not used at all."
    return Split(folds, rule, recording_ids)


def split_train_validation(
    fold: Fold, labels: NDArray[np.int32], recording_ids: Indices
) -> tuple[Indices, Indices]:
    """Return `(train_indices, validation_indices)` of `fold`, for early stopping."""
    if fold.validation is not None:
        return fold.train, fold.validation
    labels, recording_ids = labels[fold.train], recording_ids[fold.train]
    is_validation = (
        assign_grouped_folds(labels, recording_ids, VALIDATION_FOLD_COUNT)
        == VALIDATION_FOLD_COUNT - 1
    )
    # A class with a single recording stays in training.
    is_validation &= ~np.isin(
        recording_ids, recording_ids[~np.isin(labels, labels[~is_validation])]
    )
    return fold.train[~is_validation], fold.train[is_validation]


def assign_grouped_folds(labels: NDArray[np.int32], groups: Indices, fold_count: int) -> Indices:
    """Return each clip's fold index, stratified by `labels` and constant within each group.

    Groups are assigned by descending size, each to the fold with the smallest fraction of the
    group's classes so far.
    """
    class_totals = np.bincount(labels)
    label_counts_by_group: dict[int, Counter[int]] = {}
    for group, label in zip(groups.tolist(), labels.tolist(), strict=True):
        label_counts_by_group.setdefault(group, Counter())[label] += 1
    fold_fractions = np.zeros((len(class_totals), fold_count))
    fold_sizes = np.zeros(fold_count)
    fold_by_group = {}
    for group, label_counts in sorted(
        label_counts_by_group.items(), key=lambda item: -item[1].total()
    ):
        group_labels = list(label_counts)
        group_fractions = np.array(list(label_counts.values())) / class_totals[group_labels]
        fold_index = fold_by_group[group] = np.lexsort(
            (fold_sizes, (group_fractions @ fold_fractions[group_labels]).round(12))
        )[0]
        fold_fractions[group_labels, fold_index] += group_fractions
        fold_sizes[fold_index] += label_counts.total()
    return np.array([fold_by_group[group] for group in groups.tolist()], int)


def _group_indices_by_class(labels: NDArray[np.int32]) -> list[Indices]:
    return np.split(np.argsort(labels, kind="stable"), np.cumsum(np.bincount(labels))[:-1])


def assign_contiguous_folds(dataset: Dataset, fold_count: int) -> Indices:
    fold_indices = np.zeros(len(dataset.clips), int)
    for members in _group_indices_by_class(dataset.labels):
        sorted_indices = sorted(
            members.tolist(),
            key=lambda index: get_natural_sort_key(dataset.clips[index].name),
        )
        fold_indices[sorted_indices] = (
            np.arange(len(sorted_indices)) * fold_count // len(sorted_indices)
        )
    return fold_indices


def _create_thesis_fold(labels: NDArray[np.int32]) -> Fold:
    rng = np.random.default_rng(0)
    # Each clip's rank in its shuffled class, scaled to [0, 1). Jitter spreads the rounding error.
    ranks = np.zeros(len(labels))
    for members in _group_indices_by_class(labels):
        ranks[members] = (rng.permutation(len(members)) + rng.uniform()) / len(members)
    boundaries = np.round(np.cumsum(list(THESIS_SPLIT_FRACTIONS.values())) * len(labels)).astype(
        int
    )
    test, validation, train = map(np.sort, np.split(np.argsort(ranks, kind="stable"), boundaries))
    return Fold("thesis", train, test, validation)


def _require_clips_per_class(dataset: Dataset, min_clip_count: int, purpose: str) -> None:
    undersized_classes = [
        f"{label}: {clip_count}"
        for label, clip_count in dataset.class_counts.items()
        if clip_count < min_clip_count
    ]
    if undersized_classes:
        raise BadInputError(
            f"{dataset.name}: each class needs at least {min_clip_count} clips for {purpose}. "
            "Add clips, leave the class out with `dataset: {classes: [...]}`, or use fewer folds "
            "with `split: {count: N}`. Classes below the minimum:"
            + format_indented_list(undersized_classes)
        )


def _create_folds(
    dataset: Dataset, fold_names: NDArray[np.str_], setting: SplitSetting
) -> list[Fold]:
    available_names = sorted(set(fold_names.tolist()) - {TRAIN_ONLY_FOLD}, key=get_natural_sort_key)
    only, exclude = (
        [name.casefold() for name in requested_names or []]
        for requested_names in (setting.only, setting.exclude)
    )
    for name in (*only, *exclude):
        if name not in available_names:
            raise BadInputError(
                f"{dataset.name}: {format_unknown_name('fold', name, available_names)}"
            )
    is_used = ~np.isin(fold_names, exclude)
    folds = [
        Fold(
            name, np.flatnonzero(is_used & (fold_names != name)), np.flatnonzero(fold_names == name)
        )
        for name in available_names
        if name in (only or available_names) and name not in exclude
    ]
    if not folds:
        raise BadInputError(f"{dataset.name}: the split has no test fold")
    return folds


def _require_training_clips(dataset: Dataset, folds: list[Fold]) -> None:
    for fold in folds:
        untrained_labels = np.setdiff1d(dataset.labels[fold.test], dataset.labels[fold.train])
        if len(untrained_labels):
            raise BadInputError(
                f"{dataset.name}: all the clips of these classes are in fold {fold.name}, so none "
                "is left to train on. Add clips from other recordings, or leave the class out with "
                "`dataset: {classes: [...]}`:"
                + format_indented_list([dataset.classes[label] for label in untrained_labels])
            )
