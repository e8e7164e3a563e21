import pytest

from bench.data.directory_reader import find_audio_files
from bench.data.load import load_dataset
from bench.data.splits import create_split
from bench.errors import BadInputError
from bench.suite.settings import DatasetSetting, SplitSetting
from tests.data.test_datasets import create_empty_files, get_clip_fields, load_from_setting


def create_tree(root, top_names, child_names):
    create_empty_files(
        root, *(f"{top}/{child}/1.wav" for top in top_names for child in child_names)
    )


@pytest.mark.parametrize("is_split_outermost", [True, False])
@pytest.mark.parametrize(
    "fold_by_name",
    [
        {"train": "train", "val": "val"},
        {"Training": "train", "Validation": "validation"},
        {"train_set": "train", "Test Data": "test"},
        {"dev": "train", "test": "test"},
        {"development": "train", "evaluation": "evaluation"},
        {"train": "train", "dev": "train", "eval": "eval"},
        {"train": "train", "eval": "train", "test": "test"},
        {"train": "train", "hold-out": "hold-out"},
        {"fold1": "fold1", "Fold_2": "fold_2", "fold10": "fold10"},
    ],
    ids="+".join,
)
def test_split_directories_define_folds(tmp_path, fold_by_name, is_split_outermost):
    levels = [fold_by_name, ["rain", "train"]]
    create_tree(tmp_path, *(levels if is_split_outermost else levels[::-1]))
    dataset = load_from_setting(tmp_path)
    assert sorted(get_clip_fields(dataset, "label", "fold")) == sorted(
        (label, fold) for label in ("rain", "train") for fold in fold_by_name.values()
    )
    folds = create_split(dataset, SplitSetting()).folds
    assert {fold.name for fold in folds} == set(fold_by_name.values()) - {"train"}


@pytest.mark.parametrize(
    ("child_names", "setting"),
    [
        (["night1", "night2"], {}),
        (["2026-01-01", "2026-01-02"], {}),
        (["ann", "george"], {"group_by": "folder"}),
        (["ann", "george"], {"classes": ["Snoring", "train"]}),
    ],
)
def test_class_directories_may_contain_the_same_recording_directories(
    tmp_path, child_names, setting
):
    create_tree(tmp_path, ["snoring", "train"], child_names)
    dataset = load_from_setting(tmp_path, **setting)
    assert (dataset.classes, dataset.fold_origin) == (["snoring", "train"], "")


@pytest.mark.parametrize("top_names", [["part1", "part2"], ["train", "unseen"], ["north", "south"]])
def test_ambiguous_layout_is_rejected_until_classes_are_named(tmp_path, top_names):
    create_tree(tmp_path, top_names, ["cat", "dog"])
    with pytest.raises(BadInputError, match=r"same subdirectories \(cat, dog\).*may be a split"):
        load_from_setting(tmp_path)
    dataset = load_from_setting(tmp_path, classes=["cat", "dog"])
    assert get_clip_fields(dataset, "fold", "label") == [
        (fold, label) for fold in top_names for label in ("cat", "dog")
    ]


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (["fold1/1.wav", "fold2/1.wav"], "in no class directory"),
        (["train/a/1.wav", "train/b/1.wav", "test/1.wav"], "no class directory.*\n  test/1.wav"),
        (["fold1/train/a/1.wav", "fold2/test/a/1.wav"], r"hold another split \(test, train\)"),
        (["train/a/1.wav", "val/a/1.wav", "extra/a/1.wav"], "outside the training.*\n  extra"),
    ],
)
def test_incomplete_split_is_rejected(tmp_path, files, message):
    create_empty_files(tmp_path, *files)
    with pytest.raises(BadInputError, match=message):
        load_from_setting(tmp_path)


def test_shared_level_inside_split_is_skipped(tmp_path):
    create_tree(tmp_path, ["train/audio", "test/audio"], ["a", "b"])
    assert load_from_setting(tmp_path).classes == ["a", "b"]


@pytest.mark.parametrize("target", ["unmounted/c", "c"], ids=["missing", "loop"])
def test_class_behind_broken_link_is_rejected_unless_excluded(tmp_path, target):
    create_empty_files(tmp_path, "a/1.wav", "b/1.wav")
    (tmp_path / "c").symlink_to(target)
    (tmp_path / "notes.txt").symlink_to("missing.txt")
    with pytest.raises(BadInputError, match=f"have no target.*\n  c -> {target}$"):
        load_from_setting(tmp_path, unreadable="skip")
    assert load_from_setting(tmp_path, classes=["a", "b"]).classes == ["a", "b"]


def test_broken_link_inside_class_is_listed_as_clip(tmp_path):
    create_empty_files(tmp_path, "a/1.wav", "b/1.wav")
    (tmp_path / "b/night2").symlink_to("unmounted")
    assert get_clip_fields(load_from_setting(tmp_path), "name", "label")[-1] == ("b/night2", "b")
    assert find_audio_files(tmp_path)[-1] == ("b", "night2")


def test_class_without_audio_is_named(tmp_path):
    create_empty_files(tmp_path, "a/1.wav", "a/plots/1.png", "b/1.wav", "c/night1/1.xyz")
    assert load_from_setting(tmp_path).ignored_inputs == (
        "the directory c, which has no audio files",
    )


@pytest.mark.parametrize(
    "template", ["{label}/{speaker}", "all/{label}/{speaker}", "fold{number}/{label}/{speaker}"]
)
def test_speaker_directory_is_one_group_across_classes(tmp_path, template):
    for number, label in enumerate(["no", "yes"]):
        for speaker in ["ann", "George" if number else "george"]:
            directory = template.format(label=label, speaker=speaker, number=number)
            create_empty_files(tmp_path, f"{directory}/1.wav")
    dataset = load_from_setting(tmp_path, group_by="folder")
    assert [clip.group for clip in dataset.clips] == ["ann", "george"] * 2


def test_sessions_of_different_speakers_are_different_groups(tmp_path):
    create_tree(tmp_path, ["no", "yes"], ["ann/s1", "bob/s1"])
    dataset = load_from_setting(tmp_path, group_by="folder")
    assert [clip.group for clip in dataset.clips] == ["ann/s1", "bob/s1"] * 2


def test_pattern_groups_ignore_case_and_are_never_empty(tmp_path):
    create_empty_files(tmp_path, "a/george_1.wav", "b/George_2.wav")
    assert {clip.group for clip in load_from_setting(tmp_path, group_by="(.*)_").clips} == {
        "george"
    }
    for pattern in ("", r"^\d*"):
        with pytest.raises(BadInputError, match="not found in 2 file names"):
            load_from_setting(tmp_path, group_by=pattern)


def test_dataset_path_may_start_with_literal_tilde(tmp_path):
    create_empty_files(tmp_path, "~sounds/a/x/1.wav", "~sounds/a/y/1.wav")
    assert load_dataset(DatasetSetting(path="~sounds/a"), tmp_path).classes == ["x", "y"]
