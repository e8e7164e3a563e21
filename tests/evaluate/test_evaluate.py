import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import soundfile
from ai_edge_litert.interpreter import Interpreter

import bench
from bench.data.training_fingerprints import compute_training_fingerprint
from bench.deploy.event_decoding import ClassDecoding, DecodingSettings
from bench.features.conditions import Channel
from bench.litert.model_file import TfliteFile
from bench.results.results import read_results
from bench.stages.conditions import AcousticSources, StreamCondition
from bench.stages.job import JobContext
from tests.audio_factories import (
    encode_audio_file,
    generate_waveform,
    write_audio_file,
    write_tone_dataset,
)
from tests.model_factories import FREQUENCIES_HZ, LABELS, build_tone_model, write_model

# The first keeps every prediction, and the second removes every tone.
CONDITIONS = [
    {"name": "faint noise", "noise": "white", "snr_db": 40},
    {"name": "drowned", "noise": "white", "snr_db": -20, "band": [5000, 7000], "gain_db": -60},
]


@pytest.fixture(autouse=True)
def skip_timing_and_charts(monkeypatch, tmp_path):
    """A real latency would depend on the host's load, and is measured by the tests of runs."""
    monkeypatch.setattr("bench.runner.run.measure_model_latencies", lambda *_: {})
    monkeypatch.setattr("bench.api.evaluate.write_reports", lambda *_: None)
    monkeypatch.chdir(tmp_path)


def write_clips(root, seed, count, seconds=0.5, tone_spread=1.0):
    """Write tones in noise, each within a factor of `tone_spread` of its class's frequency."""
    rng = np.random.default_rng(seed)
    for label, frequency_hz in zip(LABELS, FREQUENCIES_HZ, strict=True):
        for index in range(count):
            tone_hz = frequency_hz * tone_spread ** rng.uniform(-1, 1)
            waveform = generate_waveform(rng.integers(1 << 30), seconds, tone_hz)
            write_audio_file(Path(root, label, f"{seed}-{index}.wav"), waveform)


def test_predictions_equal_a_plain_litert_loop(cli):
    write_clips("test", 0, 6, tone_spread=2)
    write_clips("test", 1, 1, seconds=0.3, tone_spread=2)
    # The map gives `mid` two labels, omits `high`, and ignores `Vehicle`.
    graph = build_tone_model((-1,), (*FREQUENCIES_HZ, 700, 1500), has_extra_output=True)
    write_model(Path("Stock.tflite"), graph, output_labels=None)
    Path("labels.txt").write_text("Hum\nBeep\nhigh\nBuzz\nVehicle")
    Path("map.csv").write_text("label,class\nHum,low\nBeep,mid\nBuzz,mid")
    options = "--labels labels.txt --sample-rate 16000 --label-map map.csv --out out"
    result = cli("evaluate", "Stock.tflite", "test", *options.split())
    assert (result.exit_code, "training data unknown" in result.stdout) == (0, True)

    results, expected = read_results(Path("out")), {}
    interpreter = Interpreter("Stock.tflite")
    for path in Path("test").glob("*/*.wav"):
        waveform = soundfile.read(path, dtype="float32")[0]
        interpreter.resize_tensor_input(0, waveform.shape)
        interpreter.allocate_tensors()
        interpreter.set_tensor(0, waveform)
        interpreter.invoke()
        scores = interpreter.get_tensor(interpreter.get_output_details()[1]["index"]).mean(axis=0)
        expected[f"{path.parent.name}/{path.name}"] = [*LABELS, "mid"][scores[:4].argmax()]
    [row], table = results.rows, results.predictions["Stock"]
    assert dict(zip(table["clip"], table["predicted"], strict=True)) == expected
    assert row.accuracy == pytest.approx(np.mean([k.startswith(v) for k, v in expected.items()]))
    assert 0.4 < row.accuracy < 1
    assert (row.folds, row.audio_length, row.mmacs > 0.8) == (1, 5, True)
    assert results.provenance.command.startswith(
        "bench evaluate Stock.tflite test --label-map map.csv"
    )


def test_command_does_not_import_tensorflow(tmp_path):
    write_clips("test", 0, 1)
    write_model(Path("m.tflite"))
    Path("blocked").mkdir()
    Path("blocked/tensorflow.py").write_text("raise SystemExit('tensorflow was imported')")
    python_path = os.pathsep.join([str(tmp_path / "blocked"), str(Path(bench.__file__).parents[1])])
    command = [sys.executable, "-m", "bench", "evaluate", "m.tflite", "test"]
    subprocess.run(command, env=os.environ | {"PYTHONPATH": python_path}, check=True)
    [row] = read_results(Path("reports/evaluate")).rows
    assert (
        row.accuracy,
        row.latency_ms > 0,
        Path("reports/evaluate/leaderboard.html").exists(),
    ) == (1, True, True)


def test_monthly_routine_passes_better_model_fails_worse_and_catches_leak(cli):
    """Each month's head is really trained and exported, on a `.tflite` encoder."""
    tones_hz = np.geomspace(200, 5000, 24)
    write_model(Path("tones.tflite"), build_tone_model(frequencies_hz=tones_hz), output_labels=None)
    Path("mine.yaml").write_text(
        "dataset: {path: train}\nsplit: {count: 2, only: 1}\n"
        "model: {tflite: tones.tflite, embedding: tones/powers, sample_rate: 16000}"
    )
    write_clips("test", 0, 12, tone_spread=1.5)

    def export_and_evaluate(month):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr("bench.runner.export.measure_model_latencies", lambda *_: {"export": {}})
            bench.export("mine.yaml", out=f"{month}.tflite", jobs=1)
        return bench.evaluate(f"{month}.tflite", "test", out=month, jobs=1).rows[0]

    write_clips("train", 1, 4, tone_spread=1.05)
    january = export_and_evaluate("january")
    write_clips("train", 2, 16, tone_spread=1.5)
    leaked_waveform = soundfile.read("test/low/0-3.wav", dtype="float32")[0]
    encode_audio_file(Path("train/low/renamed.m4a"), leaked_waveform / 2, "aac", 44_100, 128_000)
    february = export_and_evaluate("february")

    assert (january.audio_length, january.trained_test_clips, february.trained_test_clips) == (
        0.5,
        0,
        1,
    )
    assert list(read_results(Path("february")).provenance.data[february.data].excluded_items) == [
        "low/0-3.wav"
    ]
    assert (january.fingerprint_bytes, february.fingerprint_bytes) == (8 * 12, 8 * 61)
    assert february.accuracy > january.accuracy + 0.05
    better = cli("gate", "february", "--baseline", "january")
    assert better.exit_code == 0
    assert "february was trained on 1 of the test clips" in better.stdout
    assert [c.subject for c in bench.gate("january", baseline="february").breaches][:1] == [
        "accuracy against baseline"
    ]

    both = bench.evaluate(["january.tflite", "february.tflite"], "test", out="both", jobs=1)
    assert [len(table) for table in both.predictions.values()] == [35, 35]
    assert cli("evaluate", "february.tflite", "train").exit_code == 2


def test_export_records_only_its_training_clips(tone_results):
    root, row = tone_results.folder.parent / "sounds", tone_results.rows[0]
    table = tone_results.predictions[row.id]
    expected = {
        compute_training_fingerprint(soundfile.read(root / name, dtype="float32")[0])
        for name in table["clip"][table["fold"] != "1"]
    }
    stored = TfliteFile.read(tone_results.folder / row.tflite).metadata.training_fingerprints
    assert stored == tuple(sorted(expected))


def test_suite_of_files_needs_no_folds_and_takes_conditions(monkeypatch):
    monkeypatch.setattr("bench.api.run.write_reports", lambda *_: None)
    write_clips("test", 0, 2)
    # As in Model Maker's files, a general head comes before the one for these classes.
    write_model(
        Path("m.tflite"), build_tone_model(has_extra_output=True), (list("abcdefgh"), LABELS)
    )
    Path("s.yaml").write_text(
        "dataset: {path: test}\n"
        "conditions: [{name: drowned, noise: white, snr_db: -20, band: [3500, 7000]}]\n"
        "model:\n- {tflite: m.tflite}\n"
        "- {tflite: m.tflite, name: swapped, label_map: {low: [mid], mid: [low]}}"
    )
    plain, swapped = bench.run("s.yaml", jobs=1).rows
    assert (plain.accuracy, swapped.accuracy) == (1, pytest.approx(1 / 3))
    assert plain.robust_accuracy < 1


def test_multilabel_clips_are_scored_through_a_map():
    write_model(Path("m.tflite"), build_tone_model(activation="LOGISTIC"))
    lines = ["path,label"]
    for index, (tones_hz, label) in enumerate(
        [([400], "hum"), ([400, 2500], "hum;beep"), ([1000], "beep")]
    ):
        waveform = sum(generate_waveform([index, tone], 0.5, tone) for tone in tones_hz)
        lines.append(f"{write_audio_file(Path(f'{index}.wav'), waveform)},{label}")
    Path("clips.csv").write_text("\n".join(lines))
    [row] = bench.evaluate(
        "m.tflite",
        "clips.csv",
        label_map={"hum": "low", "beep": ["mid", "high"]},
        conditions=CONDITIONS,
        jobs=1,
    ).rows
    assert row.worst_mean_average_precision < row.robust_mean_average_precision < 1
    assert (row.task, row.mean_average_precision, row.exact_match) == ("multilabel", 1, 1)


def test_annotated_recordings_are_scored_and_gated_as_they_grow():
    def write_recording(seed, tone_hz):
        waveform = generate_waveform(seed, 8)
        waveform[32_000:64_000] = generate_waveform(seed + 10, 2, tone_hz)
        write_audio_file(Path(f"nights/{seed}.wav"), waveform)
        Path(f"nights/{seed}.txt").write_text("2\t4\ttrain\n")
        return compute_training_fingerprint(
            soundfile.read(f"nights/{seed}.wav", dtype="float32")[0]
        )

    def evaluate(name, threshold, fingerprints=(), **options):
        decoding = DecodingSettings(0.25, {"mid": ClassDecoding(threshold)}).to_json()
        graph = build_tone_model(activation="LOGISTIC")
        write_model(Path(f"{name}.tflite"), graph, fingerprints=fingerprints, decoding=decoding)
        return bench.evaluate(
            f"{name}.tflite", "nights", out=name, label_map={"train": ["mid"]}, jobs=1, **options
        ).rows[0]

    fingerprints = [write_recording(seed, 1000) for seed in range(3)]
    old = evaluate("old", 0.6, conditions=CONDITIONS)
    assert (old.robust_event_f1, old.worst_event_f1) == (0.5, 0)
    assert (old.task, old.event_recall, old.false_alarms_per_hour) == ("detection", 1, 0)
    write_recording(3, 2500)
    new = evaluate("new", 0.6, fingerprints[:1])
    assert (new.trained_test_clips, new.event_recall) == (1, pytest.approx(2 / 3))
    verdict = bench.gate("new", baseline="old")
    assert verdict.passed
    assert "grown by 1 and has lost 1 to training" in verdict.warnings[0]
    # No score reaches the threshold that this file stores.
    assert evaluate("deaf", 1.0).event_recall == 0
    assert not bench.gate("deaf", baseline="old").passed


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("m.tflite", "Missing argument"),
        ("m.tflite m.tflite", "and then a dataset"),
        ("m.tflite m.tflite test", "listed twice"),
        ("test/low/1.wav test", "1.wav: not a TFLite model"),
        ("bare.tflite test", "bare.tflite: the model metadata has no sample rate"),
        ("bare.tflite test --sample-rate 16000", "has no labels. Give them with --labels"),
        ("m.tflite test --audio-length 2", "its input is fixed at 0.5 s"),
        ("m.tflite test", "lack 1 of the dataset's classes (mids)"),
        ("m.tflite test", 'mids: Did you mean "mid"?'),
        ("m.tflite test --label-map audioset", "The bundled label maps are audioset-esc50"),
        ("m.tflite test --label-map audioset-nbac", 'the model has no label "Rustle"'),
    ],
)
def test_bad_input_exits_with_status_2_before_any_output(cli, arguments, message):
    write_tone_dataset(Path("test"), ("low", "mids"), 1)
    write_model(Path("m.tflite"))
    write_model(Path("bare.tflite"), output_labels=None)
    result = cli("evaluate", *arguments.split())
    assert (result.exit_code, Path("reports").exists()) == (2, False)
    assert message in result.stderr


def test_equal_stems_are_distinguished_by_directory():
    write_clips("test", 0, 2)
    Path("2027-02").mkdir()
    shutil.copy(write_model(Path("2027-01/Model.tflite")), "2027-02")
    results = bench.evaluate("2027-01/Model.tflite", "2027-02/Model.tflite", "test", jobs=1)
    assert [row.id for row in results.rows] == ["2027-01/Model", "2027-02/Model"]


def test_stream_condition_keeps_every_sample_across_chunks():
    waveform = generate_waveform(0, 130)[::16]
    condition = StreamCondition(Channel(gain_db=-20), AcousticSources())
    context = JobContext(None, 1, None, None)
    blocks = condition.convert_blocks(np.array_split(waveform, 7), 1000, context, "night")
    np.testing.assert_allclose(np.concatenate(list(blocks)), waveform / 10, atol=2e-5)
