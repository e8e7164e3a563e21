import json
import shutil

import numpy as np
import pytest
import soundfile

import bench
from bench.api.options import open_session
from tests.audio_factories import (
    SAMPLE_RATE,
    encode_audio_file,
    generate_waveform,
    write_audio_file,
)


def test_audit_reports_exactly_the_injected_defects(cli, tmp_path):
    root = tmp_path / "sounds"
    for index in range(12):
        write_audio_file(root / f"hiss/{index}.wav", generate_waveform([0, index], 2))
        write_audio_file(root / f"noise/{index}.wav", generate_waveform([1, index], 2))
        write_audio_file(
            root / f"hum/{index}.wav", generate_waveform([2, index], 2, frequency_hz=50)
        )
        write_audio_file(root / f"short/{index}.flac", generate_waveform([3, index], 0.3))
    shutil.copy(root / "hiss/0.wav", root / "noise/copy.wav")
    write_audio_file(root / "hiss/quiet.wav", generate_waveform([0, 1], 2) / 2)
    write_audio_file(root / "hiss/lossy.mp3", generate_waveform([0, 2], 2))
    encode_audio_file(root / "noise/phone.aac", generate_waveform([1, 3], 2), "aac", 44_100)
    write_audio_file(root / "noise/silent 1.wav", np.zeros(2 * SAMPLE_RATE))
    write_audio_file(root / "noise/silent 2.wav", np.zeros(2 * SAMPLE_RATE))
    write_audio_file(root / "noise/loud.wav", np.clip(generate_waveform(9, 2) * 100, -1, 1))
    (root / "hum/broken.wav").write_text("not audio")
    original_contents = {path: path.read_bytes() for path in root.rglob("*.*")}

    audit = json.loads(cli("audit", root, "--json").stdout)

    assert audit["duplicates"] == [
        ["hiss/0.wav", "noise/copy.wav"],
        ["hiss/1.wav", "hiss/quiet.wav"],
        ["hiss/2.wav", "hiss/lossy.mp3"],
        ["noise/3.wav", "noise/phone.aac"],
    ]
    assert audit["exact_duplicates"] == audit["conflicting_labels"] == audit["duplicates"][:1]
    assert audit["duplicates_across_folds"] == []
    assert audit["silent"] == ["noise/silent 1.wav", "noise/silent 2.wav"]
    assert audit["clipped"] == ["noise/loud.wav"]
    assert list(audit["unreadable"]) == ["hum/broken.wav"]
    assert list(audit["out_of_band"]) == ["hum"]
    assert [(shortcut["cue"], shortcut["label"]) for shortcut in audit["shortcuts"]] == [
        ("format", "short"),
        ("duration", "short"),
        ("level", "hum"),
    ]
    assert audit["classes"] == {"hiss": 14, "hum": 12, "noise": 17, "short": 12}
    assert {path: path.read_bytes() for path in root.rglob("*.*")} == original_contents
    assert "hum/broken.wav: the file cannot be decoded" in cli("audit", root).stdout


def test_audit_reports_damaged_clips_and_names_affected_classes(cli, tmp_path):
    root = tmp_path / "sounds"
    for index in range(10):
        write_audio_file(root / f"loud/{index}.wav", generate_waveform([0, index]) * 5)
        write_audio_file(root / f"quiet/{index}.wav", generate_waveform([1, index]) / 20)
    waveform = generate_waveform(2) * 5
    write_audio_file(root / "loud/inverted.wav", np.stack([waveform, -waveform], 1))
    write_audio_file(root / "loud/unscaled.wav", generate_waveform(3) * 32768, subtype="FLOAT")
    cut_path = write_audio_file(root / "loud/cut.wav", generate_waveform(4) * 5)
    cut_path.write_bytes(cut_path.read_bytes()[:244])
    (root / "lost").mkdir()
    (root / "empty").mkdir()
    (root / "lost/1.wav").write_text("not audio")

    audit = bench.audit(root)

    assert list(audit.damaged) == ["loud/cut.wav", "loud/unscaled.wav"]
    assert audit.damaged["loud/cut.wav"] == "at 0.01 s, the file is truncated"
    assert "from 0.00 to 1.00 s, float samples exceed" in audit.damaged["loud/unscaled.wav"]
    assert (audit.too_short, audit.silent) == (["loud/cut.wav"], [])
    assert audit.unreadable_classes == ["lost"]
    assert audit.ignored_inputs == ["the directory empty, which has no audio files"]
    summaries = cli("init", root).stderr
    assert "Classes with no readable clip: lost" in summaries
    assert "level alone predicts: loud (level), quiet (level)" in summaries


@pytest.mark.parametrize(
    ("models", "expected_band_hz", "expected_classes"),
    [("mn04", (0, 15_000), []), ("[mn04, dw]", (125, 7500), ["high", "low"])],
)
def test_suite_is_audited_against_band_of_its_models(
    tmp_path, require_weights, models, expected_band_hz, expected_classes
):
    require_weights("mn04_as_mAP_432.pt")
    for label, frequency_hz in (("high", 10_000), ("low", 50)):
        for index in range(5):
            tone = np.sin(2 * np.pi * frequency_hz * (1 + index / 20) * np.arange(32_000) / 32_000)
            waveform = 0.3 * tone + generate_waveform([frequency_hz, index], 2)
            write_audio_file(tmp_path / f"sounds/{label}/{index}.wav", waveform, 32_000)
    (tmp_path / "s.yaml").write_text(f"dataset: {{path: sounds}}\nmatrix: {{model: {models}}}")
    audit = open_session(tmp_path / "s.yaml", (), (), None).create_plans()[0].data.record.audit
    assert (audit.band_hz, list(audit.out_of_band)) == (expected_band_hz, expected_classes)


def test_audit_reports_leakage_in_predefined_folds(tmp_path):
    rows = [
        (0, "a", 1, "x"),
        (0, "a", 2, "y"),
        (1, "b", 1, "z"),
        (2, "b", 2, "z"),
        (3, "b", 2, "x"),
    ]
    lines = [
        f"{write_audio_file(tmp_path / f'{index}.wav', generate_waveform(seed)).name},"
        f"{label},{fold},{group}"
        for index, (seed, label, fold, group) in enumerate(rows)
    ]
    (tmp_path / "m.csv").write_text("\n".join(["path,label,fold,group", *lines]))
    audit = bench.audit(tmp_path / "m.csv")
    assert audit.duplicates_across_folds == [["0.wav", "1.wav"]]
    assert {group.group: group.same_label for group in audit.groups_across_folds} == {
        "x": False,
        "z": True,
    }


def test_nbac_has_14_duplicate_pairs_and_none_crosses_folds(require_dataset):
    require_dataset("nbac")
    audit = bench.audit("nbac")
    assert [len(members) for members in audit.duplicates] == [2] * 14
    assert audit.duplicates_across_folds == []
    assert audit.format_shortcuts() == "silence (level), train (level)"


def test_audit_detects_scaled_and_transcoded_esc50_clips(require_dataset, tmp_path):
    source_paths = sorted(require_dataset("esc50/audio").iterdir())[::100]
    for index, path in enumerate(source_paths):
        waveform, _ = soundfile.read(path, dtype="float32")
        write_audio_file(tmp_path / f"a/{index}.flac", np.clip(waveform, -1, 1))
        write_audio_file(tmp_path / f"b/{index}.wav", waveform / 2)
        encode_audio_file(tmp_path / f"c/{index}.mp3", waveform, "libmp3lame", 44_100)
    expected = [
        [f"a/{index}.flac", f"b/{index}.wav", f"c/{index}.mp3"]
        for index in range(len(source_paths))
    ]
    assert bench.audit(tmp_path).duplicates == expected


def test_esc50_has_two_duplicate_pairs_and_no_same_label_leakage(require_dataset):
    audit = bench.audit(require_dataset("esc50"))
    assert [[name[6:-4] for name in members] for members in audit.duplicates] == [
        ["2-28314-A-12", "2-30322-A-12"],
        ["5-212054-A-36", "5-212059-A-36"],
    ]
    assert [group.same_label for group in audit.groups_across_folds] == [False] * 4
    assert audit.shortcuts == []


def test_audit_rejects_unknown_dataset_name():
    with pytest.raises(bench.BadInputError, match='Did you mean "nbac"'):
        bench.audit("nbak")
