import math
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import soundfile

import bench
from bench.data.annotations import read_annotations
from bench.data.recordings import load_recordings
from bench.data.targets import Event
from bench.runner import progress_display
from bench.suite.settings import DatasetSetting
from tests.audio_factories import write_audio_file
from tests.tone_detector import NOISE_RMS, RECORDING_RATE, generate_recording, write_tone_detector

TONES = [(2, 6, "train", 0.1), (8, 12, "train", 0.08), (11, 17, "snoring", 0.1)]
# A window that a tone half fills reaches the boundary threshold if the amplitude is 0.1.
EVENTS = [(1.75, 6.25, "train"), (8.25, 11.75, "train"), (10.75, 17.25, "snoring")]


def list_events(rows):
    return [(float(row["start"]), float(row["end"]), row["label"]) for row in rows]


def list_files():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.fixture(autouse=True)
def night_path(tmp_path):
    return write_audio_file(tmp_path / "night.wav", generate_recording(20, TONES))


def test_csv_lists_events_with_their_levels(run_detect):
    result = run_detect("night.wav")
    assert result.stdout.startswith("file,start,end,label,score,time,laeq_db,lafmax_db,sel_db,")
    assert list_events(result.rows) == EVENTS
    row, tone_db = result.rows[0], 20 * math.log10(0.1 / math.sqrt(2))
    assert (row["file"], row["time"], row["level_unit"]) == ("night.wav", "", "dBFS")
    laeq_db = tone_db + 10 * math.log10(4 / 4.5)
    expected_levels = {
        "laeq_db": laeq_db,
        "lafmax_db": tone_db,
        "sel_db": tone_db + 10 * math.log10(4),
    }
    assert {key: float(row[key]) for key in expected_levels} == pytest.approx(
        expected_levels, abs=0.1
    )
    # A-weighting changes white noise at this rate by less than 0.3 dB.
    assert float(row["rise_db"]) == pytest.approx(laeq_db - 20 * math.log10(NOISE_RMS), abs=0.3)

    calibrated = run_detect("night.wav", "--calibration-db", 94).rows[0]
    assert (calibrated["level_unit"], calibrated["rise_db"]) == ("dB SPL", row["rise_db"])
    assert [float(calibrated[key]) - float(row[key]) for key in expected_levels] == pytest.approx(
        [94] * 3
    )


def test_levels_include_frequencies_above_the_band_of_the_model(run_detect, night_path):
    waveform = generate_recording(8, [TONES[0], (2, 6, 10_000, 0.5)], 44_100)
    write_audio_file(night_path, np.stack([waveform, waveform], axis=1), 44_100)
    [event] = bench.detect("model.tflite", night_path)
    power = (0.1**2 + 0.5**2 * 10 ** (-2.5 / 10)) / 2
    assert event.lafmax_db == pytest.approx(10 * math.log10(power), abs=0.2)


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["--label", "Snoring"], EVENTS[2:]),
        (["--threshold", "0.9"], [EVENTS[0], EVENTS[2]]),
        (["--threshold", "1", "--threshold", "train=0.6", "--label", "train"], EVENTS[:2]),
        (["--min-duration", "5"], EVENTS[2:]),
        (["--min-duration", "train=4"], [EVENTS[0], EVENTS[2]]),
        (["--max-gap", "2"], [(1.75, 11.75, "train"), EVENTS[2]]),
    ],
)
def test_options_override_the_settings_in_the_file(run_detect, arguments, expected):
    assert list_events(run_detect("night.wav", *arguments).rows) == expected


def test_clip_classifier_bridges_dips_and_ignores_background_and_digital_silence(
    run_detect, night_path
):
    write_tone_detector(Path("model.tflite"), decoding=None, version=None)
    tones = [
        (2, 5, "train", 0.1),
        (5.5, 9, "train", 0.1),
        (12, 14, "train", 0.08),
        (15, 18, "silence", 0.1),
    ]
    write_audio_file(night_path, generate_recording(20, tones))
    assert list_events(run_detect("night.wav").rows) == [(2.25, 8.75, "train")]
    assert list_events(run_detect("night.wav", "--label", "silence").rows) == [
        (15.25, 17.75, "silence")
    ]

    write_tone_detector(Path("model.tflite"), decoding=None, threshold=0.6)
    assert len(run_detect("night.wav").rows) == 2
    write_tone_detector(Path("model.tflite"), decoding=None, bias=0.9)
    write_audio_file(night_path, np.zeros(RECORDING_RATE * 3))
    assert run_detect("night.wav").rows == []


def write_night_in_two_files():
    """The first event starts in one file and ends in the next, as does the day."""
    first, second = np.split(generate_recording(20, TONES), [round(4.1 * RECORDING_RATE)])
    write_audio_file(Path("night/20260314_235956.wav"), first)
    write_audio_file(Path("night/20260315_000000.wav"), second)


def test_event_across_two_files_counts_once(run_detect):
    write_night_in_two_files()
    rows = run_detect("night", "--timezone", "europe/madrid").rows
    assert [(Path(row["file"]).name, row["start"], row["end"], row["time"]) for row in rows] == [
        ("20260314_235956.wav", "1.750", "6.250", "2026-03-14T23:59:57+01:00"),
        ("20260315_000000.wav", "4.150", "7.650", "2026-03-15T00:00:04+01:00"),
        ("20260315_000000.wav", "6.650", "13.150", "2026-03-15T00:00:06+01:00"),
    ]
    assert [row["sel_db"] for row in rows] == [
        row["sel_db"] for row in run_detect("night.wav").rows
    ]


@pytest.mark.parametrize(
    ("start_time", "zone", "expected"),
    [
        ("2026-03-29 01:59:55", "Europe/Madrid", ["29T01:59:56+01:00", "29T03:00:03+02:00"]),
        ("2026-10-25T02:59:55+02:00", "Europe/Madrid", ["25T02:59:56+02:00", "25T02:00:03+01:00"]),
        ("2026-03-29 01:59:55", "+01:00", ["29T01:59:56+01:00", "29T02:00:03+01:00"]),
        ("2026-03-14T22:00-03:30", None, ["14T22:00:01-03:30", "14T22:00:08-03:30"]),
    ],
)
def test_clock_time_follows_daylight_saving_time(run_detect, start_time, zone, expected):
    rows = run_detect(
        "night.wav", "--start-time", start_time, *(["--timezone", zone] if zone else [])
    ).rows
    assert [row["time"][8:] for row in rows[:2]] == expected


@pytest.mark.parametrize("file_format", ["audacity", "raven", "csv"])
@pytest.mark.parametrize(
    "labels", [("train", "dog, barking; é"), ("001", "=1+1"), ('"a" b', '12" pipe')]
)
def test_written_events_are_read_back_unchanged(run_detect, file_format, labels):
    write_tone_detector(Path("model.tflite"), (*labels, "silence"))
    events = bench.detect("model.tflite", "night.wav", format=file_format, out="out")
    [path] = Path("out").iterdir()
    assert [annotation.event for annotation in read_annotations(path)] == [
        Event(event.start, event.end, event.label) for event in events
    ]
    assert [event.label for event in events] == [labels[0], labels[0], labels[1]]
    assert run_detect("night.wav", "--format", file_format).stdout == path.read_text()


@pytest.mark.parametrize("file_format", ["audacity", "raven"])
def test_annotations_beside_the_audio_load_as_a_dataset(run_detect, tmp_path, file_format):
    write_night_in_two_files()
    for name in ("a/quiet.wav", "a/quiet.flac", "b/quiet.wav"):
        write_audio_file(Path("night", name), generate_recording(1, []))
    assert run_detect("night", "--format", file_format, "--out", "night").stdout == ""
    dataset = load_recordings(DatasetSetting(path="night"), tmp_path)
    assert {
        c.name: [(e.onset_seconds, e.offset_seconds) for e in c.events] for c in dataset.clips
    } == {
        "20260314_235956.wav": [(1.75, 4.1)],
        "20260315_000000.wav": [(0, 2.15), (4.15, 7.65), (6.65, 13.15)],
        **{name: [] for name in ("a/quiet.wav", "a/quiet.flac", "b/quiet.wav")},
    }


def test_clips_hold_the_samples_of_each_event(run_detect):
    write_night_in_two_files()
    write_tone_detector(Path("model.tflite"), ("../train", "..", "silence"))
    run_detect("night", "--clips", "night/clips")
    paths = sorted(Path("night/clips").rglob("*.*"), key=lambda path: path.name)
    assert [path.relative_to("night/clips").as_posix() for path in paths] == [
        "_train/20260314_235956_00001.750s.wav",
        "_train/20260315_000000_00004.150s.wav",
        "_/20260315_000000_00006.650s.wav",
    ]
    waveform, rate = soundfile.read("night.wav")
    for path, (start, end, _) in zip(paths, EVENTS, strict=True):
        expected = waveform[round(start * rate) : round(end * rate)]
        np.testing.assert_allclose(soundfile.read(path)[0], expected, atol=1e-6)
    assert len(run_detect("night", "--clips", "night/clips", "--force").rows) == 3


def test_names_and_labels_are_not_formulas_in_csv(run_detect, night_path):
    write_tone_detector(Path("model.tflite"), ("@SUM(1)", "b", "c"))
    row = run_detect(night_path.rename("=a,b\n.wav")).rows[0]
    assert (row["file"], row["label"]) == ("'=a,b\n.wav", "'@SUM(1)")


def test_unreadable_files_are_named_and_the_rest_are_processed(run_detect):
    Path("broken.wav").write_text("no audio")
    write_audio_file(Path("short.wav"), np.full(1, 0.1), 48_000)
    write_audio_file(Path("slow.wav"), np.zeros(1000), 1000)
    names = "broken.wav", "night.wav", "absent.wav", "short.wav", "slow.wav", "./night.wav"
    result = run_detect(*names, "--report", "night.html", exit_code=1)
    assert [line.split(":")[0] for line in result.stderr.splitlines()] == [
        "broken.wav",
        "absent.wav",
        "slow.wav",
    ]
    assert list_events(result.rows) == EVENTS
    assert "broken.wav: the file cannot be decoded" in Path("night.html").read_text()
    with pytest.raises(bench.BadInputError, match=r"broken\.wav"):
        bench.detect("model.tflite", "broken.wav")


@pytest.mark.parametrize(
    "arguments",
    [
        ["--out", "out"],
        ["--out", ".", "--format", "audacity"],
        ["--clips", "clips"],
        ["--report", "r.html"],
    ],
    ids=" ".join,
)
def test_outputs_are_overwritten_only_with_force(run_detect, arguments):
    original_files = list_files()
    run_detect("night.wav", *arguments)
    written_files = list_files()
    for path in written_files.keys() - original_files.keys():
        path.write_text("corrected")
    corrected_files = list_files()
    result = run_detect("night.wav", *arguments, exit_code=2)
    assert ("--force" in result.stderr, result.stdout, list_files()) == (True, "", corrected_files)
    run_detect("night.wav", *arguments, "--force")
    assert list_files() == written_files


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--label", "trian"], 'Did you mean "train"?'),
        (["--threshold", "bus=0.5"], 'unknown label "bus"'),
        (["--threshold", "80"], 'from 0 to 1), got "80"'),
        (["--threshold", "nan"], "--threshold must be"),
        (["--threshold", "0.5", "--threshold", "0.6"], "two values"),
        (["--max-gap", "-1"], "--max-gap must be"),
        (["--min-duration", "inf"], "--min-duration must be"),
        (["--calibration-db", "nan"], "--calibration-db must be"),
        (["--start-time", "22:30"], "must be a date and a time"),
        (["--start-time", "2026-03-14"], "must be a date and a time"),
        (["--start-time", "01/02/2026 22:30"], "must be a date and a time"),
        (["--timezone", "Madrid"], "Europe/Madrid"),
        (["--audio"], "--audio needs --report"),
        (["other.wav", "--format", "raven"], "--out"),
        (["--report", "night.wav", "--force"], "also an input"),
        (["--report", "night.pdf"], ".html"),
        (["--out", "night.wav"], "expected a directory"),
        (["--clips", "night.wav"], "expected a directory"),
    ],
    ids=str,
)
def test_invalid_input_exits_with_status_2_and_writes_nothing(run_detect, arguments, message):
    files = list_files()
    result = run_detect("night.wav", *arguments, exit_code=2)
    assert message in result.stderr
    assert (result.stdout, list_files()) == ("", files)


def test_progress_is_logged(run_detect, monkeypatch):
    monkeypatch.setattr(progress_display, "LOG_INTERVAL_SECONDS", 0)
    assert "Detecting: 0:00:20 of 0:00:20 in" in run_detect("night.wav").stderr.splitlines()[-1]


def test_detect_imports_no_heavy_library(run_detect):
    code = (
        "import sys, bench; assert len(bench.detect('model.tflite', 'night.wav')) == 3; "
        "print({'tensorflow', 'scipy', 'pandas', 'matplotlib'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


def test_class_that_the_file_disables_is_named(run_detect):
    decoding = {"hop_seconds": 0.5, "classes": {"train": {"threshold": 2}, "snoring": {}}}
    write_tone_detector(Path("model.tflite"), decoding=decoding)
    result = run_detect("night.wav")
    assert [row["label"] for row in result.rows] == ["snoring"]
    assert result.stderr.startswith('"train" is never detected')


def test_clip_classifier_gives_the_events_that_evaluate_scores(run_detect):
    write_tone_detector(Path("model.tflite"), decoding=None)
    tones = [(2, 5, "train", 0.1), (5.5, 9, "train", 0.1), (9, 11, "train", 0.075)]
    write_audio_file(Path("data/night.wav"), generate_recording(20, tones))
    Path("data/night.txt").write_text("2\t11\ttrain\n")
    [details] = bench.evaluate("model.tflite", "data", out="out", jobs=1).details.values()
    scored_events = [tuple(item[:3]) for item in details.study["timeline"]["detections"]]
    assert scored_events == list_events(run_detect("data").rows) == [(2.25, 10.75, "train")]
