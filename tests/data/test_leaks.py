"""Test clips that duplicate training clips are not scored."""

import shutil
from dataclasses import replace

import pytest

import bench
from bench.data.leaks import exclude_leaked_test_clips
from bench.data.splits import create_split
from bench.results.results import write_results
from bench.runner.session import Session
from bench.suite.load import load_suite
from bench.suite.settings import SplitSetting
from tests.audio_factories import write_tone_dataset
from tests.factories import create_results


def prepare_copied_test_directory(directory, clean_clips_per_class):
    """Prepare a dataset whose `test/` has a copy of the 15 clips of `train/`, and clean clips."""
    write_tone_dataset(directory / "sounds/test", clips_per_class=5 + clean_clips_per_class)
    for path in directory.glob("sounds/test/*/[1-5].wav"):
        (directory / "sounds/train" / path.parent.name).mkdir(parents=True, exist_ok=True)
        shutil.copy(path, directory / "sounds/train" / path.parent.name)
    (directory / "s.yaml").write_text("dataset: {path: sounds}\nmodel: dw\naudio_length: 0.5")
    return Session(load_suite(directory / "s.yaml"), max_workers=1).create_plans()[0].data


@pytest.fixture(scope="module")
def leaky_data(tmp_path_factory):
    return prepare_copied_test_directory(tmp_path_factory.mktemp("leaks"), 2)


def test_duplicates_of_training_clips_are_excluded_and_counted(leaky_data, cli, tmp_path):
    [fold], record = leaky_data.split.folds, leaky_data.record
    assert {leaky_data.dataset.clips[index].path.stem for index in fold.test} == {"6", "7"}
    assert (len(fold.train), record.test_clips, record.excluded_test_clips) == (15, 6, 15)
    assert len(record.audit.duplicates_across_folds) == 15

    results = create_results({"dw": {}}, budgets=[{"min_accuracy": 0.5}])
    results.provenance.data[results.rows[0].data] = record
    write_results(results, tmp_path)
    assert "15 test clips duplicate training clips, and are not" in cli("gate", tmp_path).stdout


def test_test_set_of_only_duplicates_is_rejected(tmp_path):
    with pytest.raises(bench.BadInputError, match="all 15 test clips duplicate training clips"):
        prepare_copied_test_directory(tmp_path, 0)


@pytest.mark.parametrize(("official", "expected_count"), [(None, 20), (False, 21), (True, 21)])
def test_official_folds_of_public_dataset_are_unchanged(leaky_data, official, expected_count):
    dataset = replace(leaky_data.dataset, official=official)
    split = create_split(dataset, SplitSetting())
    duplicates = [[split.folds[0].train[0], split.folds[0].test[0]]]
    [fold] = exclude_leaked_test_clips(dataset, SplitSetting(), split, duplicates).folds
    assert len(fold.test) == expected_count
