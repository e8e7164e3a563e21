import itertools
import re
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from bench.data.dataset import Clip, Dataset
from bench.data.events import merge_events, resolve_event_times
from bench.data.label_sets import assign_strata
from bench.data.load import load_dataset
from bench.data.partitions import partition_recordings
from bench.data.recordings import has_annotations, load_recordings
from bench.data.targets import Event
from bench.errors import BadInputError
from bench.suite.settings import DatasetSetting

RAVEN_HEADER = "Selection\tView\tBegin Time (s)\tEnd Time (s)\tSpecies\n"


@pytest.fixture
def write_files(tmp_path):
    """Loading reads no audio, so an audio file may be empty."""

    def write(contents):
        for name, text in contents.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text)

    return write


def load_events(directory, path=".", **settings):
    dataset = load_recordings(DatasetSetting(path=path, **settings), directory)
    return {
        clip.name: [
            (event.onset_seconds, event.offset_seconds, event.label) for event in clip.events
        ]
        for clip in dataset.clips
    }


@pytest.mark.parametrize(
    "annotations",
    [
        {"audio/a.txt": "1\t2\ttrain\n", "audio/a_2.txt": ""},
        {"labels/a_labels.txt": "1\t2\ttrain\n", "labels/a_2_labels.txt": "", "notes.txt": "Hello"},
        {
            "audio/a.Table.1.selections.txt": f"{RAVEN_HEADER}1\tSpectrogram 1\t1\t2\ttrain\n",
            "audio/a_2.Table.1.selections.txt": RAVEN_HEADER,
        },
        {"events.tsv": "a.wav\t1\t2\ttrain\na_2.flac\n", "sizes.tsv": "file\tsize\na.wav\t3\n"},
        {"meta/events.csv": "path,label,start,end\n../audio/a.wav,train,1,2\nC:\\x\\A_2.flac,,,\n"},
    ],
)
def test_annotations_are_matched_to_their_audio(tmp_path, write_files, annotations):
    write_files({"audio/a.wav": "", "audio/a_2.flac": "", **annotations})
    assert has_annotations(DatasetSetting(path="."), tmp_path)
    assert load_events(tmp_path) == {"audio/a.wav": [(1, 2, "train")], "audio/a_2.flac": []}


def test_a_table_selects_its_recordings_and_classes_select_events(tmp_path, write_files):
    write_files({"a.wav": "", "b.wav": "", "c.wav": "", "t.tsv": "a\t1\t2\ttrain\nb\t1\t2\tdog\n"})
    assert load_events(tmp_path, "t.tsv", classes="Train") == {
        "a.wav": [(1, 2, "train")],
        "b.wav": [],
    }


def test_unlabelled_regions_are_one_class(tmp_path, write_files):
    write_files({"a.wav": "", "a.txt": "1\t2\t\n"})
    assert load_events(tmp_path) == {"a.wav": [(1, 2, "event")]}


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        ({"b.wav": ""}, "1 of 2 recordings have no annotation"),
        ({"a_2.txt": "1\t2\ttrain\n"}, "a_2.txt:1: an annotation without audio"),
        ({"t.tsv": "a.wav\t1\t2\ttrain\nb.wav\t1\t2\ttrain\n"}, "t.tsv:2: an annotation without"),
        ({"b.wav": "", "b.txt": "1\t2\tdog\n3\t4\tTrain\n"}, 'b.txt:2: the label "Train" differs'),
        ({"b.wav": "", "b.txt": "1\t2\t\n"}, "b.txt:1: this event has no label"),
        ({"b.wav": "", "b.txt": "no trains\n"}, "b.txt:1: expected a start and an end"),
        ({"a.mp3": ""}, "a.txt:1: 2 audio files"),
        (
            {"t.csv": "path,label,start,end,fold\na.wav,x,1,2,1\na.wav,x,3,4,2\n"},
            "t.csv:3: a.wav has",
        ),
    ],
)
def test_errors_name_the_file_and_line(tmp_path, write_files, contents, message):
    write_files({"a.wav": "", "a.txt": "1\t2\ttrain\n", **contents})
    with pytest.raises(BadInputError, match=re.escape(message)):
        load_events(tmp_path)


def test_event_times_are_resolved_against_the_duration(tmp_path, write_files):
    write_files({"a.wav": "", "a.txt": "0.25\t0.25\ttrain\n3\t3\ttrain\n9\t10.05\ttrain\n"})
    [recording] = load_recordings(DatasetSetting(path="."), tmp_path).clips
    assert resolve_event_times(recording, 10) == [
        Event(0, 0.75, "train"),
        Event(2.5, 3.5, "train"),
        Event(9, 10, "train"),
    ]
    with pytest.raises(BadInputError, match=r"a\.txt:3: .* past the end of a\.wav at 9\.50 s"):
        resolve_event_times(recording, 9.5)


def test_only_overlapping_events_of_one_class_are_merged():
    events = [
        Event(0, 5, "a"),
        Event(1, 2, "a"),
        Event(4, 6, "a"),
        Event(1, 3, "b"),
        Event(6, 7, "a"),
    ]
    assert merge_events(events) == [Event(0, 6, "a"), Event(1, 3, "b"), Event(6, 7, "a")]


@given(st.integers(1, 12), st.integers(1, 3), st.integers(2, 5))
def test_parts_keep_groups_together_or_leave_a_gap(group_count, group_size, fold_count):
    events = tuple(Event(onset, onset + 4, "train") for onset in range(0, 1200, 20))
    recordings = tuple(
        Clip(
            Path(f"{group}-{index}"), f"{group}-{index}", "", str(group), end=1200.0, events=events
        )
        for group, index in itertools.product(range(group_count), range(group_size))
    )
    dataset, parts = partition_recordings(Dataset("nights", recordings), fold_count, gap_seconds=5)
    assert len({clip.fold for clip in dataset.clips}) == fold_count
    assert sum(len(clip.events) for clip in dataset.clips) == len(recordings) * len(events)
    assert all(len({dataset.clips[index].fold for index in part}) == 1 for part in parts.values())
    for first, second in itertools.combinations(dataset.clips, 2):
        if first.path == second.path:
            assert max(second.start - first.end, first.start - second.end) >= 5 - 1e-9
        if first.group == second.group and group_count >= fold_count:
            assert first.fold == second.fold


@pytest.mark.parametrize(
    "manifest",
    [
        "path,label\na.wav,train;snoring\nb.wav,train\nc.wav,snoring\n",
        'path,label\na.wav,"train, snoring"\nb.wav,train\nc.wav,snoring\n',
        "path,label\na.wav,train\nb.wav,train\nc.wav,snoring\na.wav,snoring\n",
        "filename\tevent_labels\na.wav\ttrain,snoring\nb.wav\ttrain\nc.wav\tsnoring\n",
    ],
)
def test_several_labels_need_the_multilabel_task(tmp_path, write_files, manifest):
    write_files({"m.csv": manifest})
    setting = DatasetSetting(path="m.csv")
    with pytest.raises(BadInputError, match=r"a\.wav has 2 labels .*`task: multilabel`"):
        load_dataset(setting, tmp_path)
    clips = load_dataset(setting, tmp_path, is_multilabel=True).clips
    assert [clip.label_set for clip in clips] == [("snoring", "train"), ("train",), ("snoring",)]


def test_a_label_may_be_empty_or_contain_a_comma(tmp_path, write_files):
    write_files({"m.csv": 'path,label\na.wav,"Gull, seagull"\nb.wav,\n'})
    clips = load_dataset(DatasetSetting(path="m.csv"), tmp_path, is_multilabel=True).clips
    assert [clip.label_set for clip in clips] == [("Gull, seagull",), ()]


def test_strata_are_the_rarest_labels():
    label_sets = [("a",)] * 4 + [("a", "b")] * 3 + [(), ("c",)]
    clips = tuple(replace(Clip(Path(), "", ""), label_set=labels) for labels in label_sets)
    assert [clip.label for clip in assign_strata(Dataset("", clips), 2).clips] == [*"aaaabbbac"]
