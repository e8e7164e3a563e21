import html
import math
import re
from datetime import datetime
from pathlib import Path
from zoneinfo import ZoneInfo

import numpy as np
import pytest

from bench.api.night_collector import NightCollector
from bench.data.recording_sequence import RecordingSequence, SequencePart
from bench.data.recording_times import Recording
from bench.deploy.measured_events import SequenceResult
from bench.features.sound_level import FRAMES_PER_SECOND, LevelHistory
from tests.audio_factories import write_audio_file
from tests.tone_detector import RECORDING_RATE, generate_recording, write_tone_detector

MADRID = ZoneInfo("Europe/Madrid")
TONES = [
    (2, 6, "train", 0.4),
    (8, 12, "train", 0.1),
    (4, 7, "snoring", 0.2),
    (14, 17, "snoring", 0.2),
]


def read_page():
    """Return the report's text, and the rows of each table, which start with the headers."""
    page = Path("night.html").read_text()

    def extract_text(markup):
        return html.unescape(re.sub("<[^>]*>", "", markup))

    tables = [
        [
            [extract_text(cell) for cell in re.findall("<t[hd][ >].*?</t[hd]>", row)]
            for row in re.findall("<tr>.*?</tr>", table, re.DOTALL)
        ]
        for table in re.findall("<table.*?</table>", page, re.DOTALL)
    ]
    return extract_text(page), tables


def test_report_of_one_night_has_counts_levels_and_energy_shares(run_detect):
    waveform = generate_recording(30, TONES)
    waveform[20 * RECORDING_RATE :] = 0
    write_audio_file(Path("20260314_235950.wav"), waveform)
    performance = {"event_recall": 0.952, "false_alarms_per_hour": 0.4}
    write_tone_detector(
        Path("model.tflite"), measured=performance | {"classes": {"train": performance}}
    )
    run_detect(
        *("20260314_235950.wav", "--report", "night.html", "--threshold", "snoring=0.6"),
        *("--calibration-db", 100, "--loud-level", 85),
    )
    text, (classes, hours, events, model) = read_page()
    assert "Sound events in the night of Sat 14 Mar 2026" in text
    assert "dBFS" not in str([classes, hours, events])
    assert [row[:3] + row[5:6] for row in classes[1:]] == [
        ["train", "2", "0:00:09", "1"],
        ["snoring", "2", "0:00:07", "1"],
    ]
    train_energy = 4 * (0.4**2 + 0.1**2) / 2
    snoring_energy = 6 * 0.2**2 / 2 * 10 ** (-3.25 / 10)
    total_energy = train_energy + snoring_energy
    shares = [float(row[6].rstrip("%")) / 100 for row in classes[1:]]
    assert shares == pytest.approx(
        [train_energy / total_energy, snoring_energy / total_energy], abs=0.03
    )
    assert f"LAeq {100 + 10 * math.log10(total_energy / 20):.1f} dB SPL over 20 s" in text
    assert "00:00:10 to 00:00:20 (10 s): digital silence" in text
    assert [row[:3] for row in hours[1:]] == [["23:00", "2", "1"], ["00:00", "0", "1"]]
    assert len(events) == 5
    assert model[1:3] == [["train", "0.5", "95.2%", "0.40"], ["snoring", "0.6", "", ""]]
    assert "The settings of snoring were changed" in text
    assert "data:audio" not in Path("night.html").read_text()


def test_report_compares_nights_and_keeps_names_as_text(run_detect):
    write_tone_detector(Path("model.tflite"), ("<b>$a$", "_b", "c"), decoding=None, threshold=0.6)
    for name, tone_count in [
        ("20260314_2300", 1),
        ("20260315_0400", 2),
        ("20260315_2300", 0),
        ("<i>", 3),
    ]:
        write_audio_file(Path(f"nights/{name}.wav"), generate_recording(20, TONES[:tone_count]))
    run_detect("nights", "--report", "night.html", "--audio")
    text, (_, nights, hours, *_) = read_page()
    assert [row[:3] for row in nights] == [
        ["Night", "<b>$a$", "_b"],
        ["Sat 14 Mar 2026", "3", "0"],
        ["Sun 15 Mar 2026", "0", "0"],
        ["<i>.wav", "2", "1"],
    ]
    assert hours[1:] == [["23:00", "1", "0", "2"], ["04:00", "2", "0", "1"]]
    for expected in (
        "23:00:20 to 04:00:00 (5 h 00 min): not recorded",
        "does not state its recall",
        "Levels are in dBFS",
    ):
        assert expected in text
    page = Path("night.html").read_text()
    assert (page.count("data:audio/mpeg"), "<b>" in page, "<i>" in page) == (3, False, False)


def collect_nights(*spans):
    """Return the nights of recordings with a constant level, given as `(start, hours)`."""
    collector = NightCollector(MADRID, None, with_audio=False)
    for start, hours in spans:
        timestamp = datetime.fromisoformat(start).replace(tzinfo=MADRID).timestamp()
        part = SequencePart(Recording(Path(start), 0, timestamp), 0, hours * 3600)
        energies = np.full(hours * 3600 * FRAMES_PER_SECOND, 1e-6, np.float32)
        history = LevelHistory(energies, energies, hours * 3600)
        collector.add_result(SequenceResult(RecordingSequence(8000, [part]), history, []))
    return collector.create_nights()


def test_long_recording_is_divided_at_noon_and_a_repeated_hour_counts_twice():
    first, second = collect_nights(("2026-10-24 22:00", 30))
    assert [(night.name, night.recorded_seconds / 3600) for night in (first, second)] == [
        ("Sat 24 Oct 2026", 15),
        ("Sun 25 Oct 2026", 15),
    ]
    labels = [hour.label for hour in first.summarise_hours()]
    assert (len(labels), labels[3:7]) == (
        15,
        ["01:00 CEST", "02:00 CEST", "02:00 CET", "03:00 CET"],
    )
    assert first.levels.laeq_db == pytest.approx(10 * math.log10(20e-6))


def test_simultaneous_recordings_are_not_added_up():
    nights = collect_nights(("2026-03-14 22:00", 2), ("2026-03-14 23:00", 2))
    assert [night.name for night in nights] == ["Sat 14 Mar 2026", "Sat 14 Mar 2026 (2)"]
