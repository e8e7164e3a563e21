import re
import shutil
import unicodedata
from collections import Counter
from pathlib import Path

import pytest

from bench.data import dataset as dataset_module
from bench.data.load import load_dataset
from bench.errors import BadInputError
from bench.suite.settings import DatasetSetting


def create_empty_files(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()


def load_from_setting(path=None, **setting):
    return load_dataset(DatasetSetting(path=path and str(path), **setting), Path())


def get_clip_fields(dataset, *field_names):
    return [
        tuple(getattr(clip, field_name) for field_name in field_names) for clip in dataset.clips
    ]


def test_load_dataset_reads_nested_directories_and_ignores_non_audio_files(tmp_path):
    create_empty_files(
        tmp_path / "zip/audio", "dog/10.wav", "dog/2.WAV", "dog/park/a b.m4a", "001/é.flac"
    )
    create_empty_files(
        tmp_path / "zip/audio", ".DS_Store", "dog/._2.wav", "dog/2.wav:Zone.Identifier"
    )
    create_empty_files(
        tmp_path, "__MACOSX/zip/dog/2.wav", "zip/notes.txt", "zip/audio/empty/Thumbs.db"
    )
    (tmp_path / "zip/audio/dog/loop").symlink_to(tmp_path)
    assert get_clip_fields(load_from_setting(tmp_path), "name", "label") == [
        ("zip/audio/001/é.flac", "001"),
        ("zip/audio/dog/2.WAV", "dog"),
        ("zip/audio/dog/10.wav", "dog"),
        ("zip/audio/dog/park/a b.m4a", "dog"),
    ]


def test_train_and_test_define_split_only_if_both_contain_class_directories(tmp_path):
    create_empty_files(tmp_path / "classes", "train/night/1.wav", "test/1.wav")
    assert get_clip_fields(load_from_setting(tmp_path / "classes"), "label", "fold") == [
        ("test", None),
        ("train", None),
    ]
    create_empty_files(
        tmp_path / "split", "Train/train/1.wav", "val/rain/1.wav", "test/train/2.wav"
    )
    assert get_clip_fields(load_from_setting(tmp_path / "split"), "label", "fold") == [
        ("train", "test"),
        ("train", "train"),
        ("rain", "train"),
    ]


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (["notes.txt"], "no audio files"),
        (["a/1.wav", "b/1.wav", "stray.wav"], "in no class directory.*\n  stray.wav"),
        (["a/1.wav"], "needs 2 to 2,000 classes"),
        (["train/Dog/1.wav", "test/dog/1.wav"], "differ only in letter case"),
        (
            ["train/a/1.wav", "test/b/1.wav", "more/a/1.wav"],
            "outside the training and test directories.*\n  more",
        ),
    ],
)
def test_load_dataset_rejects_invalid_directory_layout(tmp_path, files, message):
    create_empty_files(tmp_path, *files)
    with pytest.raises(BadInputError, match=message):
        load_from_setting(tmp_path)


def test_load_dataset_rejects_more_than_max_clips(tmp_path, monkeypatch):
    monkeypatch.setattr(dataset_module, "MAX_CLIPS", 2)
    create_empty_files(tmp_path, "a/1.wav", "a/2.wav", "b/1.wav")
    with pytest.raises(BadInputError, match="more than 2 clips"):
        load_from_setting(tmp_path)


def test_load_dataset_groups_by_directory_or_pattern_and_filters_classes(tmp_path):
    create_empty_files(tmp_path, "a/x/r1_1.wav", "a/y/r1_2.wav", "b/r2_1.wav", "c/r3_1.wav")
    assert get_clip_fields(load_from_setting(tmp_path, group_by="folder"), "group") == [
        ("x",),
        ("y",),
        ("b",),
        ("c",),
    ]
    filtered_dataset = load_from_setting(tmp_path, group_by=r"^(.*)_\d", classes=["a", "B"])
    assert get_clip_fields(filtered_dataset, "group") == [("r1",), ("r1",), ("r2",)]
    with pytest.raises(BadInputError, match="not found in 2 file names"):
        load_from_setting(tmp_path, group_by="r1")
    with pytest.raises(BadInputError, match='unknown class "d"'):
        load_from_setting(tmp_path, classes=["a", "d"])


CANONICAL_MANIFEST = (
    "path,label,fold,start,end\nsub/é.wav,001,1,0,1.5\nsub/é.wav,NA,2,61.5,63\nb.wav,no,1,,\n"
)
MANIFEST_VARIANTS = {
    "bom and crlf": "\ufeff" + CANONICAL_MANIFEST.replace("\n", "\r\n"),
    "old mac lines": CANONICAL_MANIFEST.replace("\n", "\r"),
    "semicolons, decimal commas": CANONICAL_MANIFEST.replace(",", ";").replace(".5", ",5"),
    "excel's sep line": "sep=;\n" + CANONICAL_MANIFEST.replace(",", ";"),
    "tabs": CANONICAL_MANIFEST.replace(",", "\t"),
    "header case and spaces": CANONICAL_MANIFEST.replace("path,label,fold", " Path , LABEL,Fold "),
    "spaces and quotes": CANONICAL_MANIFEST.replace(",NA,", ', "NA", '),
    "empty rows": CANONICAL_MANIFEST.replace("\n", "\n\n,,,,\n"),
    "title": 'My "sounds", 2026\n\n' + CANONICAL_MANIFEST,
    "backslashes and case": CANONICAL_MANIFEST.replace("sub/", ".\\SUB\\"),
    "decomposed accents": unicodedata.normalize("NFD", CANONICAL_MANIFEST),
    "empty columns": CANONICAL_MANIFEST.replace("\n", ",,\n").replace("end,,", "end,group,"),
    "fold as a float, time as a timestamp": CANONICAL_MANIFEST.replace(",2,61.5", ",2.0,1:01.5"),
    "other order": "\n".join(
        [CANONICAL_MANIFEST.split("\n")[0], *CANONICAL_MANIFEST.split("\n")[:0:-1]]
    ),
    "concatenated files": CANONICAL_MANIFEST.replace("b.wav", "path,label,fold,start,end\nb.wav"),
}


@pytest.mark.parametrize(
    "content", [CANONICAL_MANIFEST, *MANIFEST_VARIANTS.values()], ids=["clean", *MANIFEST_VARIANTS]
)
def test_read_manifest_accepts_csv_variants(tmp_path, content):
    create_empty_files(tmp_path, "sub/é.wav", "b.wav")
    (tmp_path / "m.csv").write_bytes(content.encode())
    dataset = load_from_setting(tmp_path / "m.csv")
    assert all(clip.path.exists() for clip in dataset.clips)
    assert get_clip_fields(dataset, "name", "label", "fold", "group", "start", "end") == [
        ("b.wav", "no", "1", "b.wav", 0, None),
        ("sub/é.wav@0-1.5", "001", "1", "sub/é.wav", 0, 1.5),
        ("sub/é.wav@61.5-63", "NA", "2", "sub/é.wav", 61.5, 63),
    ]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "m.csv: the file is empty"),
        (b"path,label\n", "m.csv: the manifest lists no clips"),
        (b"path,lable\na.wav,x", 'm.csv:1: no column "label"'),
        (b"path,label,Label\na.wav,x,y", 'm.csv:1: the column "label" appears twice'),
        (b"path,label\na.wav,x\nb.wav,", "m.csv:3: the label is empty"),
        (b"path,label,fold\na.wav,x,1\nb.wav,y,", "m.csv:3: the fold is empty"),
        (b"path,label\na.wav,dog, barking", "m.csv:2: 3 values, but the header has 2 columns"),
        (b'path,label\na.wav,"x\nb.wav,y\nc.wav,z\n', "m.csv:2: a double quote is never closed"),
        (b"path,label,start,end\na.wav,x,2,1", "m.csv:2: end (1 s) must be greater than start"),
        (b"path,label,start\na.wav,x,-1", 'm.csv:2: start "-1" is not a time in seconds'),
        (b'path,label,start\na.wav,x,"1,234"', "may be a thousands or a decimal separator"),
        (b"path,label\na.wav,caf\xe9", 'Save it as "CSV UTF-8"'),
    ],
)
def test_read_manifest_reports_error_location_and_cause(tmp_path, content, message):
    (tmp_path / "m.csv").write_bytes(content)
    with pytest.raises(BadInputError, match=re.escape(message)):
        load_from_setting(tmp_path / "m.csv")


def test_read_manifest_groups_by_column_and_assigns_relative_names(tmp_path):
    external_directory = tmp_path / "far"
    (tmp_path / "lists").mkdir()
    manifest = tmp_path / "lists/m.csv"
    manifest.write_text(
        f"path,label,Bed Room\n"
        f"{external_directory}/a/1.wav,x,r1\n{external_directory}/b/1.wav,y,r2\n"
    )
    assert get_clip_fields(load_from_setting(manifest, group_by="bed room"), "name", "group") == [
        ("a/1.wav", "r1"),
        ("b/1.wav", "r2"),
    ]
    with pytest.raises(BadInputError, match='Did you mean "bed_room"'):
        load_from_setting(manifest, group_by="bedroom")


def test_synthetic_clips_depend_on_seed_and_are_regenerated_if_corrupt():
    first_clip, other_seed_clip = (
        load_from_setting(name="synthetic", seed=seed, clips_per_class=2).clips[0]
        for seed in (7, 8)
    )
    content = first_clip.path.read_bytes()
    assert content != other_seed_clip.path.read_bytes()
    first_clip.path.write_bytes(b"damaged")
    assert (
        load_from_setting(name="synthetic", seed=7, clips_per_class=2).clips[0].path.read_bytes()
        == content
    )


@pytest.mark.parametrize(
    ("name", "directory_name", "clip_count", "class_count", "fold_count"),
    [
        ("esc50", "esc50", 2000, 50, 5),
        ("esc10", "esc50", 400, 10, 5),
        ("nbac", "nbac", 780, 13, 0),
        ("urbansound8k", "urbansound8k", 20, 10, 6),
    ],
)
def test_registered_datasets_have_expected_counts(
    require_dataset, name, directory_name, clip_count, class_count, fold_count
):
    require_dataset(directory_name)
    dataset = load_from_setting(name=name)
    assert (len(dataset.clips), len(dataset.classes)) == (clip_count, class_count)
    assert len({clip.fold for clip in dataset.clips} - {None}) == fold_count
    assert all(clip.path.exists() for clip in dataset.clips)


def test_urbansound8k_has_official_fold_sizes(tmp_path, require_reference):
    create_empty_files(tmp_path, "metadata/UrbanSound8K.csv", "audio/notes.txt")
    shutil.copyfile(
        require_reference("UrbanSound8K-full.csv"), tmp_path / "metadata/UrbanSound8K.csv"
    )
    fold_sizes = Counter(
        clip.fold for clip in load_from_setting(tmp_path, name="urbansound8k").clips
    )
    assert [fold_sizes[str(n)] for n in range(1, 11)] == [
        873,
        888,
        925,
        990,
        936,
        823,
        838,
        806,
        816,
        837,
    ]
