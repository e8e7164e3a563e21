import math
from dataclasses import astuple

import pytest

from bench.data.annotations import is_annotation_file, read_annotations
from bench.errors import BadInputError

RAVEN_HEADER = "Selection\tView\tChannel\tBegin Time (s)\tEnd Time (s)\tLow Freq (Hz)"


@pytest.fixture
def read_text(tmp_path):
    def read_text(text, **options):
        (tmp_path / "night.txt").write_text(text, newline="")
        return [
            (annotation.audio_name, *(astuple(annotation.event) if annotation.event else ()))
            for annotation in read_annotations(tmp_path / "night.txt", **options)
        ]

    return read_text


@pytest.mark.parametrize(
    ("text", "audio_name"),
    [
        ("1.5\t3.25\tgull, large\n", ""),
        ("\ufeff1,500000\t3,250000\tgull, large\r\n\r\n", ""),
        ("1.5\t3.25\tgull, large\n\\\t100.0\t2000.0\n", ""),
        ("1.5 3.25 gull, large\n", ""),
        ('1.5,3.25,"gull, large"\n', ""),
        ("a.wav\t1.5\t3.25\tgull, large\n", "a.wav"),
        ('file,class,start_ms,duration\na.wav,"gull, large",1500,1.75\n', "a.wav"),
        ("17\t1.5\t3.25\tgull, large\n", "17"),
        ("a.wav\tstreet\t1.5\t3.25\tgull, large\tmixture\n", "a.wav"),
        ("filename\tonset\toffset\tevent_label\na.wav\t1.5\t3.25\tgull, large\n", "a.wav"),
        ("Night 1\n\nLabel;Path;Start;End\ngull, large;a.wav;1,5;0:03.25\n", "a.wav"),
        (f"{RAVEN_HEADER}\tCall\tNotes\t\n1\tSpectrogram 1\t1\t1.5\t3.25\t9\tgull, large\n", ""),
        (
            f"{RAVEN_HEADER}\tSpecies\n1\tWaveform 1\t1\t1.5\t3.25\t9\n"
            "1\tSpectrogram 1\t1\t1.5\t3.25\t9\tgull, large\n",
            "",
        ),
        (
            f"{RAVEN_HEADER}\tBegin File\tFile Offset (s)\tAnnotation\n"
            "1\tSpectrogram 1\t1\t61.5\t63.25\t9\ta.wav\t1.5\tgull, large\n",
            "a.wav",
        ),
    ],
)
def test_every_format_gives_the_same_event(read_text, text, audio_name):
    assert read_text(text) == [(audio_name, 1.5, 3.25, "gull, large")]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("", []),
        (f"{RAVEN_HEADER}\tSpecies\t\n", []),
        ("2\t2\t7\n3\t4\n", [("", 2, 2, "7"), ("", 3, 4, "")]),
        ("a.wav\n", [("a.wav",)]),
        ("filename\tonset\toffset\tevent_label\na.wav\t\t\t\n", [("a.wav",)]),
        ("path,label,start,end\na.wav,rain,,\n", [("a.wav", 0, math.inf, "rain")]),
    ],
)
def test_empty_annotations_points_and_open_ends(read_text, text, expected):
    assert read_text(text) == expected


def test_an_ambiguous_label_column_must_be_selected(read_text):
    text = f"{RAVEN_HEADER}\tCall\tSex\n1\tSpectrogram 1\t1\t1\t2\t9\tsong\tmale\n"
    with pytest.raises(BadInputError, match=r"call, sex.*label_column"):
        read_text(text)
    assert read_text(text, label_column="Sex") == [("", 1, 2, "male")]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1\t2\ta\n5\t4\ta\n", "night.txt:2: the event ends at 4 s, before its start at 5 s"),
        ("1\t2\ta\n-1\t4\ta\n", "night.txt:2: start"),
        ("1\t2\ta\n#REF!\t4\ta\n", "night.txt:2: expected a start and an end"),
        ("1\t2\ta\n3\ttrain\n", "night.txt:2: expected a start and an end"),
        ("filename\tonset\toffset\tlabel\na.wav\t1\t\tdog\n", "night.txt:2: an event needs both"),
    ],
)
def test_errors_name_the_line(read_text, text, message):
    with pytest.raises(BadInputError, match=message):
        read_text(text)


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (b"a.wav\nb.wav\t1\t2\tdog\n", True),
        ("1\t2\tcaf\xe9\n".encode("cp1252"), True),
        ("1\t2\ttrain\n".encode("utf-16"), True),
        (b"filename,fold,target,category\na.wav,1,0,dog\n", False),
    ],
)
def test_annotation_files_are_told_from_other_tables(tmp_path, content, expected):
    (tmp_path / "table.txt").write_bytes(content)
    assert is_annotation_file(tmp_path / "table.txt") == expected


def test_files_from_audacity_raven_and_dcase(require_dataset):
    directory = require_dataset("annotations")
    for path in directory.glob("*/*.t[sx][vt]"):
        assert is_annotation_file(path) == (path.name != "weak.tsv")
        if path.name != "weak.tsv":
            lines = [line for line in path.read_text().splitlines() if line[0] != "\\"]
            has_header = path.parent.name in ("raven", "dcase")
            assert len(read_annotations(path)) == len(lines) - has_header
    [annotation] = read_annotations(directory / "raven/raven_with_Annotation_col.txt")
    assert astuple(annotation.event) == (1.897648165999982, 4.110570810999974, "CSWA")
