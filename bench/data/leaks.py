"""Removal of test clips that duplicate a clip that their fold trains on."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from bench.data.dataset import Dataset
from bench.data.index_groups import find_connected_components
from bench.data.splits import Split
from bench.errors import BadInputError
from bench.suite.settings import SplitSetting


def exclude_leaked_test_clips(
    dataset: Dataset, setting: SplitSetting, split: Split, duplicates: Sequence[Sequence[int]]
) -> Split:
    """Remove from each fold's test clips the `duplicates` of its training and validation clips.

    The official folds of a public dataset are returned unchanged, because published figures are
    defined on them. A fold with no test clip left is dropped. Raises BadInputError if none is left.
    """
    if dataset.official is not None and dataset.fold_origin and setting.kind == "folds":
        return split
    audio_ids = find_connected_components(len(dataset.clips), duplicates)
    folds = []
    for fold in split.folds:
        is_leaked = np.isin(audio_ids[fold.test], audio_ids[fold.seen_indices])
        if not is_leaked.all():
            folds.append(replace(fold, test=fold.test[~is_leaked]))
    if not folds:
        leak_count = len(split.test_indices)
        raise BadInputError(
            f"{dataset.name}: all {leak_count:,} test clips duplicate training clips, so nothing "
            "can be scored. `bench audit` lists them. Test on other recordings."
        )
    return replace(split, folds=folds)
