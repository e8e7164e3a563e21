from datetime import datetime
from zoneinfo import ZoneInfo

import av
import numpy as np
import pytest

from bench.data.clock_time import convert_to_local_time, parse_name_time
from bench.data.recording_sequence import read_intervals, read_sequences
from bench.data.recording_times import resolve_recording_times
from bench.errors import BadInputError
from tests.audio_factories import write_audio_file

MADRID = ZoneInfo("Europe/Madrid")
# The lowest rate that is decoded, so that hours of audio are small.
SAMPLE_RATE = 100


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("20260314_223015", "2026-03-14T22:30:15"),
        ("SMA01234_20260314_223015_001", "2026-03-14T22:30:15"),
        ("REC20260314223015", "2026-03-14T22:30:15"),
        ("night 2026-03-14 22.30.15", "2026-03-14T22:30:15"),
        ("2026-03-14 22-30", "2026-03-14T22:30:00"),
        ("2026_03_14_22_30_15", "2026-03-14T22:30:15"),
        ("2026-03-14_22h30m15s", "2026-03-14T22:30:15"),
        ("2026-03-14_2200-0600", "2026-03-14T22:00:00"),
        ("20260314_223015-0001", "2026-03-14T22:30:15"),
        ("Recording 2026-03-14 at 9.05.00 PM", "2026-03-14T21:05:00"),
        ("Recording 2026-03-14 at 12.05.00\u202fAM", "2026-03-14T00:05:00"),
        ("20260314_223015_Amsterdam", "2026-03-14T22:30:15"),
        ("20260314_223015Zoom", "2026-03-14T22:30:15"),
        ("04.03.2026 22.30", "2026-03-04T22:30:00"),
        ("14-03-2026_22-30", "2026-03-14T22:30:00"),
        ("03-14-2026_22-30", "2026-03-14T22:30:00"),
        ("20260314T223015Z", "2026-03-14T22:30:15+00:00"),
        ("20260314T223015-0500", "2026-03-14T22:30:15-05:00"),
        ("20260314_223015+0530", "2026-03-14T22:30:15+05:30"),
        ("20260314_223015_UTC+1", "2026-03-14T22:30:15+01:00"),
        ("PXL_20260314_223015123", "2026-03-14T22:30:15+00:00"),
        ("04-03-2026_22-30", None),
        ("2026-03-14", None),
        ("2026-03-14_1", None),
        ("260314_2230", None),
        ("AUD-20260314-WA0001", None),
        ("20261314_223015", None),
        ("20260314_250000", None),
        ("1-202611-A-10", None),
    ],
)
def test_time_in_name_is_parsed_only_if_unambiguous(name, expected):
    stated_time = parse_name_time(name)
    assert (stated_time and stated_time.time.isoformat()) == expected


def list_sequences(paths, start_time=None, join=False):
    recordings, are_consecutive = resolve_recording_times(paths, MADRID, start_time, join)
    sequences = []
    for sequence, blocks in read_sequences(
        recordings,
        are_consecutive=are_consecutive,
        min_sample_rate=1,
        on_unreadable=lambda *_: None,
    ):
        assert sum(map(len, blocks)) == round(sequence.duration_seconds * sequence.sample_rate)
        sequences.append(sequence)
    return sequences


def list_start_times(paths, **options):
    return [
        [
            (start := part.recording.start_timestamp)
            and f"{convert_to_local_time(start, MADRID):%d %H:%M:%S%z}"[:-2]
            for part in sequence.parts
        ]
        for sequence in list_sequences(paths, **options)
    ]


@pytest.fixture
def write_files(tmp_path):
    def write_files(minutes, *names):
        waveform = np.zeros(round(60 * minutes * SAMPLE_RATE))
        return [write_audio_file(tmp_path / f"{name}.wav", waveform, SAMPLE_RATE) for name in names]

    return write_files


@pytest.mark.parametrize(
    ("minutes", "names", "expected"),
    [
        pytest.param(
            30,
            ["b/20260315_000002", "untimed", "a/20260314_233000", "b/20260315_004000"],
            [["14 23:30:00+01", "15 00:00:02+01"], ["15 00:40:00+01"], [None]],
            id="midnight",
        ),
        pytest.param(
            40,
            ["20260329_014000", "20260329_032000"],
            [["29 01:40:00+01", "29 03:20:00+02"]],
            id="clocks go forward",
        ),
        pytest.param(
            40,
            ["20261025_014000", "20261025_020000", "20261025_022000", "20261025_024000"],
            [["25 01:40:00+02", "25 02:20:00+02", "25 02:00:00+01", "25 02:40:00+01"]],
            id="clocks go back",
        ),
        pytest.param(
            60,
            ["20261025_010000", "20261025_020000", "20261025_020000 (1)", "20261025_030000"],
            [["25 01:00:00+02", "25 02:00:00+02", "25 02:00:00+01", "25 03:00:00+01"]],
            id="repeated name",
        ),
        pytest.param(
            20,
            ["20261025_022000", "20261025_024000", "20261025_030000"],
            [["25 02:20:00+01", "25 02:40:00+01", "25 03:00:00+01"]],
            id="start in the repeated hour",
        ),
        pytest.param(20, ["20261025_022000"], [[None]], id="repeated hour alone"),
        pytest.param(20, ["20260314_0001", "20260314_0002"], [[None], [None]], id="counters"),
        pytest.param(
            30.3,
            ["20260314_0000", "20260314_0030"],
            [["14 00:00:00+01", "14 00:30:00+01"]],
            id="minutes that resemble counters",
        ),
        pytest.param(
            0.5,
            ["20260314_2200", "20260314_2201"],
            [["14 22:00:00+01"], ["14 22:01:00+01"]],
            id="samples on a schedule",
        ),
    ],
)
def test_files_are_ordered_and_joined_by_clock_time(write_files, minutes, names, expected):
    assert list_start_times(write_files(minutes, *names)) == expected


def test_two_recorders_on_one_schedule_stay_apart(write_files):
    names = [f"{recorder}/20260314_220{minute}00" for recorder in "ab" for minute in (0, 1)]
    paths = write_files(1, *names)
    sequences = list_sequences([paths[index] for index in (0, 2, 3, 1)])
    assert [[p.recording.path for p in s.parts] for s in sequences] == [paths[:2], paths[2:]]


def test_start_time_makes_files_consecutive_or_corrects_their_names(write_files):
    start_time = datetime(2026, 10, 25, 1, 50)
    paths = write_files(40, "a", "b", "c")
    assert list_start_times(paths, start_time=start_time) == [
        ["25 01:50:00+02", "25 02:30:00+02", "25 02:10:00+01"]
    ]
    assert list_start_times(paths) == [[None]] * 3
    assert list_start_times(paths, join=True) == [[None] * 3]
    paths[1].write_text("no audio")
    assert list_start_times(paths, start_time=start_time) == [["25 01:50:00+02"], [None]]

    named_paths = write_files(1, "20000101_000000", "20000102_000500")
    assert list_start_times(named_paths, start_time=datetime(2026, 3, 14, 22)) == [
        ["14 22:00:00+01"],
        ["15 22:05:00+01"],
    ]
    with pytest.raises(BadInputError, match=r"02:30:00\+02:00 or 2026-10-25T02:30:00\+01:00"):
        list_start_times(paths, start_time=datetime(2026, 10, 25, 2, 30))


@pytest.mark.parametrize(
    ("name", "tags", "expected"),
    [
        ("memo.m4a", {"creation_time": "2026-03-14T21:30:00Z"}, "14 22:30:00+01"),
        ("20260314_200000.m4a", {"creation_time": "2026-03-14T21:30:00Z"}, "14 20:00:00+01"),
        (
            "stopped.m4a",
            {"date": "2026-03-14T21:30:00Z", "com.android.version": "16"},
            "14 22:29:50+01",
        ),
        (
            "20260314_213000.wav",
            {"comment": "Recorded at 21:30:00 14/03/2026 (UTC) by AudioMoth 0000 at medium gain"},
            "14 22:30:00+01",
        ),
        ("memo.m4a", {}, None),
    ],
)
def test_time_is_read_from_tags(tmp_path, name, tags, expected):
    is_mp4 = name.endswith("m4a")
    options = {"movflags": "use_metadata_tags"} if len(tags) > 1 else {}
    with av.open(str(tmp_path / name), "w", options=options) as container:
        container.metadata.update(tags)
        stream = container.add_stream("alac" if is_mp4 else "pcm_s16le", 8000, layout="mono")
        frame = av.AudioFrame.from_ndarray(np.zeros((1, 80_000), np.int16), "s16p", "mono")
        frame.sample_rate = 8000
        container.mux([*stream.encode(frame), *stream.encode(None)])
    assert list_start_times([tmp_path / name]) == [[expected]]


def test_read_intervals_returns_the_samples_of_overlapping_intervals_across_files(tmp_path):
    waveform = np.random.default_rng(0).uniform(-1, 1, 400_000).astype(np.float32)
    paths = [
        write_audio_file(tmp_path / f"{index}.wav", part, SAMPLE_RATE, subtype="FLOAT")
        for index, part in enumerate(np.split(waveform, [200_000, 300_000, 350_000]))
    ]
    [sequence] = list_sequences(paths, join=True)
    paths[2].unlink()
    intervals = [(1, 2), (1.5, 2100), (1999, 2000), (3900, 4000)]
    blocks = [[] for _ in intervals]
    for index, block in read_intervals(sequence, intervals):
        blocks[index].append(block)
    for (start, end), (*samples, last) in zip(intervals, blocks, strict=True):
        assert last is None
        expected = waveform[round(start * SAMPLE_RATE) : end * SAMPLE_RATE]
        np.testing.assert_array_equal(np.concatenate(samples), expected)
