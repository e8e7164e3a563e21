from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, reject
from hypothesis import strategies as st

from bench.data.dataset import Clip, Dataset
from bench.data.splits import create_split, split_train_validation
from bench.errors import BadInputError
from bench.suite.settings import SplitSetting


def create_dataset(labels, groups=None, folds=None):
    missing_values = [None] * len(labels)
    columns = enumerate(zip(labels, groups or missing_values, folds or missing_values, strict=True))
    clips = tuple(Clip(Path(f"{index}.wav"), f"{index}.wav", *values) for index, values in columns)
    return Dataset("sounds", clips, "the official folds" if folds else "")


def test_ungrouped_folds_are_contiguous_in_natural_order():
    split = create_split(create_dataset(["a"] * 15 + ["b"] * 5), SplitSetting())
    assert [fold.test.tolist() for fold in split.folds] == [
        [3 * index, 3 * index + 1, 3 * index + 2, 15 + index] for index in range(5)
    ]
    assert "only real groups (group_by) rule a leak out" in split.rule


def test_duplicates_are_assigned_to_one_fold():
    split = create_split(create_dataset(["a"] * 10 + ["b"] * 10), SplitSetting(), [[0, 9, 15]])
    assert split.folds[0].test.tolist() == [0, 1, 9, 10, 11, 15]


def test_grouped_folds_are_stratified():
    labels = ["a"] * 40 + ["b"] * 10
    split = create_split(
        create_dataset(labels, [f"g{index // 2}" for index in range(50)]), SplitSetting()
    )
    assert [sorted(labels[index] for index in fold.test) for fold in split.folds] == [
        ["a"] * 8 + ["b"] * 2
    ] * 5


@given(
    st.lists(st.tuples(st.sampled_from("ab"), st.integers(0, 30)), min_size=30, max_size=80),
    st.lists(st.lists(st.integers(0, 29), min_size=2, max_size=3), max_size=4),
    st.booleans(),
)
def test_no_clip_group_or_duplicate_set_spans_partitions(clips, duplicates, has_groups):
    groups = [f"g{group}" for _, group in clips] if has_groups else None
    dataset = create_dataset([label for label, _ in clips], groups)
    try:
        split = create_split(dataset, SplitSetting(), duplicates)
    except BadInputError:
        reject()
    assert sorted(np.concatenate([fold.test for fold in split.folds])) == list(range(len(clips)))
    for fold in split.folds:
        train_indices, validation_indices = split_train_validation(
            fold, dataset.labels, split.recording_ids
        )
        assert set(dataset.labels[train_indices]) == set(dataset.labels[fold.train])
        partitions = [
            set(partition.tolist()) for partition in (train_indices, validation_indices, fold.test)
        ]
        assert sorted(index for partition in partitions for index in partition) == list(
            range(len(clips))
        )
        assert all(
            any(set(members) <= partition for partition in partitions) for members in duplicates
        )
        if groups:
            assert sum(
                len({groups[index] for index in partition}) for partition in partitions
            ) == len(set(groups))


def test_predefined_folds_are_preserved_despite_leakage():
    dataset = create_dataset(
        list("abababab"), folds=["1", "1", "2", "2", "10", "10", "train", "train"]
    )
    split = create_split(dataset, SplitSetting(), [[0, 2]])
    assert {fold.name: fold.test.tolist() for fold in split.folds} == {
        "1": [0, 1],
        "2": [2, 3],
        "10": [4, 5],
    }
    [fold] = create_split(dataset, SplitSetting(only=["2"], exclude=["10"])).folds
    assert (fold.train.tolist(), fold.test.tolist()) == ([0, 1, 6, 7], [2, 3])


def test_thesis_split_is_stratified_56_14_30():
    dataset = create_dataset([f"c{index // 40}" for index in range(2000)])
    split = create_split(dataset, SplitSetting(kind="thesis"))
    [fold] = split.folds
    assert [len(partition) for partition in (fold.train, fold.validation, fold.test)] == [
        1120,
        280,
        600,
    ]
    assert len({*fold.train, *fold.validation, *fold.test}) == 2000
    assert set(np.bincount(dataset.labels[fold.test])) == {12}
    assert "not comparable" in split.rule


@pytest.mark.parametrize(
    ("dataset", "setting", "message"),
    [
        (create_dataset(["a"] * 9 + ["b"] * 4), {}, "at least 5 clips for 5 folds.*\n  b: 4"),
        (
            create_dataset(list("ab") * 5, list("xy") * 5),
            {},
            "2 separate recordings cannot fill 5 folds",
        ),
        (create_dataset(list("aab"), folds=list("122")), {}, "are in fold 2.*\n  b"),
        (create_dataset(list("ab") * 5), {"only": ["6"]}, 'unknown fold "6"'),
    ],
)
def test_create_split_reports_cause_of_infeasible_split(dataset, setting, message):
    with pytest.raises(BadInputError, match=message):
        create_split(dataset, SplitSetting(**setting))
