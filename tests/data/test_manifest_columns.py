import csv
from pathlib import Path

import numpy as np
import pytest

from bench.api.discovery_files import format_discovery_manifest
from bench.errors import BadInputError
from bench.runner.recording_embedding import RecordingWindow
from tests.data.test_datasets import get_clip_fields, load_from_setting


@pytest.fixture
def load_manifest(tmp_path):
    def load_manifest(content, **setting):
        (tmp_path / "m.csv").write_text(content)
        return load_from_setting(tmp_path / "m.csv", **setting)

    return load_manifest


@pytest.mark.parametrize(
    ("header", "times"),
    [
        ("path,label,split,groups,start_time,end_time", "1.5,4"),
        ("File Name,Class,Subset,Group ID,Start (s),End (s)", "1.5,4"),
        ("filename,event_label,set,group,onset,offset", "1.5,4"),
        ("audio_filepath,category,kfold,group,offset,duration", "1.5,2.5"),
        ("file,className,fold,group,startMs,stop_ms", "1500,4000"),
    ],
)
def test_usual_column_names_are_accepted(load_manifest, header, times):
    dataset = load_manifest(
        f"{header}\na.wav,x,train,george,{times}\n{header}\nb.wav,y,Val,George,{times}\n"
    )
    assert get_clip_fields(dataset, "name", "label", "fold", "group") == [
        ("a.wav@1.5-4", "x", "train", "george"),
        ("b.wav@1.5-4", "y", "val", "george"),
    ]
    assert dataset.ignored_inputs == ()


def test_unused_columns_are_named(load_manifest):
    dataset = load_manifest(
        ",path,label,class,speaker,duration,subset,notes\n"
        "0,a.wav,x,1,ann,5,indoor,\n1,b.wav,y,2,bob,5,outdoor,\n"
    )
    assert get_clip_fields(dataset, "label", "fold", "end") == [
        ("x", None, None),
        ("y", None, None),
    ]
    assert dataset.ignored_inputs == (
        *(f'the column "{name}"' for name in ("class", "speaker", "duration", "subset")),
        "a column without a name",
    )


def test_constant_split_column_defines_no_folds(load_manifest):
    dataset = load_manifest("path,label,split\na.wav,x,train\nb.wav,y,train\n")
    assert (dataset.fold_origin, dataset.ignored_inputs) == ("", ('the column "split"',))


def test_command_prints_unused_columns(cli, tmp_path):
    (tmp_path / "m.csv").write_text("path,label,speaker\na.wav,x,ann\n")
    assert 'm.csv: not used:\n  the column "speaker"' in cli("audit", "m.csv").stderr


def test_label_with_nul_character_is_rejected(load_manifest):
    with pytest.raises(BadInputError, match=r"m\.csv:3: the label contains a NUL"):
        load_manifest("path,label\na.wav,x\nb.wav,x\0\n")


def test_competing_columns_are_rejected(load_manifest):
    with pytest.raises(BadInputError, match='"class" and "category" could both be the label'):
        load_manifest("path,class,category\na.wav,x,animal\n")


@pytest.mark.parametrize("column", ["speaker", "group"])
def test_group_by_blank_column_is_rejected(load_manifest, column):
    with pytest.raises(BadInputError, match=f'"{column}" is empty in every row'):
        load_manifest(f"path,label,{column}\na.wav,x,\nb.wav,y,\n", group_by=column)


@pytest.mark.parametrize("directory", ["{speaker}/{label}", "id_{label}/{speaker}", "{speaker}"])
def test_group_by_folder_omits_class_directory(load_manifest, directory):
    rows = [
        f"{directory.format(speaker=speaker, label=label)}/{label}.wav,{label}\n"
        for speaker in ("ann", "bob")
        for label in "xy"
    ]
    dataset = load_manifest("path,label\n" + "".join(rows), group_by="folder")
    assert sorted(clip.group for clip in dataset.clips) == ["ann", "ann", "bob", "bob"]


def test_manifest_paths_expand_home_directory(load_manifest, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    dataset = load_manifest("path,label\n~/a.wav,x\n~sounds/b.wav,y\n")
    assert {clip.path for clip in dataset.clips} == {
        tmp_path / "home/a.wav",
        tmp_path / "~sounds/b.wav",
    }


def test_discovery_folds_of_one_recording_are_five_blocks_in_time():
    windows = [RecordingWindow(Path("night.wav"), start, start + 1, -30) for start in range(179)]
    order = np.random.default_rng(0).permutation(179).tolist()
    clusters = {index: position // 45 for position, index in enumerate(order)}
    manifest = format_discovery_manifest(windows, "cluster", clusters, Path())
    rows = sorted(csv.DictReader(manifest.splitlines()), key=lambda row: float(row["start"]))
    assert (
        "".join(row["fold"] for row in rows) == "1" * 36 + "2" * 36 + "3" * 36 + "4" * 36 + "5" * 35
    )
