"""Conditions, the acoustic augmentation and unknown sounds, from the suite to the report."""

import json
import shutil

import numpy as np
import pytest

import bench
from bench.api.options import open_session
from bench.deploy.classifier import WaveformClassifier
from bench.deploy.streaming_inference import get_rejection_label
from bench.litert.metadata import ExportProvenance
from bench.litert.model_file import TfliteFile
from tests.audio_factories import generate_waveform, write_audio_file, write_tone_dataset

RNG = np.random.default_rng(0)
NO_SIGNALS = [np.zeros(16_000, "f"), RNG.integers(-1, 2, 16_000).astype("f") / 2**15 + 0.01]


@pytest.fixture
def create_plans(tmp_path):
    write_tone_dataset(tmp_path / "sounds", clips_per_class=15)
    for index, name in enumerate(("noise", "rooms", "other")):
        write_audio_file(tmp_path / name / "1.wav", generate_waveform(100 + index, 0.3))

    def create_plans(text, model="dw"):
        suite = f"dataset: {{path: sounds}}\nmodel: {model}\naudio_length: 0.5\n{text}"
        (tmp_path / "s.yaml").write_text(suite)
        return open_session(tmp_path / "s.yaml", (), (), 1).create_plans()

    return create_plans


def test_conditions_reuse_the_training_and_models_reuse_their_audio(create_plans):
    [plain] = create_plans("")
    dw, cnn = create_plans("conditions: [standard, {name: phone, codec: Opus}]", "[dw, cnn]")
    assert len(dw.condition_jobs) == 8
    for name, jobs in dw.condition_jobs.items():
        assert [job.model.key for job in jobs] == [t.inference_job.model.key for t in plain.trials]
        assert jobs[0].audio_jobs == cnn.condition_jobs[name][0].audio_jobs


def test_calibration_clips_are_neither_trained_nor_tested_on(create_plans):
    [plan] = create_plans("init: distilled\nteacher: cnn")
    for trial in plan.trials:
        job = trial.train_job
        held_out = set(job.calibration_clips.clip_indices)
        assert 0 < len(held_out) <= len(trial.fold.train) / 10
        assert held_out | set(job.training_clips.clip_indices) == set(trial.fold.train)
        assert held_out.isdisjoint(job.training_clips.clip_indices)
        assert held_out.isdisjoint(job.teacher_job.training_clips.clip_indices)
    trial = create_plans("recipe: {calibrate: false}")[0].trials[0]
    assert set(trial.train_job.training_clips.clip_indices) == set(trial.fold.train)


def test_only_acoustic_rows_get_copies(create_plans):
    default, acoustic = (
        plan.trials[0].train_job for plan in create_plans("augmentation: [default, acoustic]")
    )
    assert default.key == create_plans("")[0].trials[0].train_job.key
    assert default.copy_feature_jobs == ()
    assert len({jobs[0].key for jobs in acoustic.copy_feature_jobs}) > 1


def test_held_out_class_is_scored_by_a_model_that_never_saw_it(create_plans):
    [plan] = create_plans("unknown: {classes: [Mid]}")
    [job], labels = plan.unknown_jobs, plan.data.dataset.labels
    held_out_label = plan.data.dataset.classes.index("mid")
    assert labels[job.clip_indices].tolist() == [held_out_label] * 15
    train_job = job.model.train_job
    assert held_out_label not in {
        *train_job.training_clips.labels,
        *train_job.calibration_clips.labels,
    }


def test_unknown_dataset_excludes_known_classes_and_each_clip_is_scored_once(
    create_plans, tmp_path
):
    for index in range(9):
        label = "LOW" if index < 2 else "drill"
        write_audio_file(tmp_path / f"all/{label}/{index}.wav", generate_waveform(200 + index))
    shutil.copy(tmp_path / "sounds/mid/1.wav", tmp_path / "all/drill/copy.wav")
    [plan] = create_plans("unknown: {dataset: {path: all}}")
    assert sorted(index for job in plan.unknown_jobs for index in job.clip_indices) == [*range(7)]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("conditions: {name: a, noise: empty, snr_db: 5}", ":4: conditions: .*empty: no audio"),
        ("conditions: {name: a, noise: pinkk, snr_db: 5}", "pinkk: expected a directory.*pink"),
        ("conditions: {name: a, reverb: broken}", "(?s):4: conditions: broken: .*1.wav"),
        ("conditions: {name: a, reverb: silent}", "1.wav: the file is silent"),
        ("conditions: {name: a, codec: opsu}", ':4: unknown codec "opsu". Did you mean "opus"'),
        ("conditions: {name: a, noise: pink}", "`noise` and `snr_db` must be set together"),
        ("conditions: standrad", "must be `standard` alone"),
        ("conditions: {name: a, band: [3400, 300]}", r"`band` must be \[low, high\]"),
        ("conditions: [standard, standard]", "two conditions are named"),
        ("conditions: standard\ntask: clustering", "`task: clustering` has no test conditions"),
        ("conditions: {name: a, noise: sounds/low, snr_db: 5}", "both trained and tested on"),
        (
            "conditions: {name: a, reverb: rooms}\naugmentation: {use: acoustic, reverb: ./rooms}",
            "both trained and tested on",
        ),
        ("augmentation: {use: [acoustic, pitch]}", "`acoustic` cannot be combined"),
        ("unknown: {path: sounds}", "none is unknown"),
        ("unknown: {classes: [lwo]}", 'Did you mean "low"'),
    ],
)
def test_bad_input_is_named_before_training(create_plans, tmp_path, text, message):
    (tmp_path / "empty").mkdir()
    write_audio_file(tmp_path / "silent/1.wav", np.zeros(100))
    write_audio_file(tmp_path / "broken/1.wav", np.zeros(100)).write_text("not audio")
    with pytest.raises(bench.BadInputError, match=message):
        create_plans(text)


@pytest.fixture(scope="module")
def call_results(tmp_path_factory, isolated_environment):
    """Calls of 0.4 s against 1 s of background, so that only the calls are padded."""
    root = tmp_path_factory.mktemp("calls")
    for index in range(40):
        call = generate_waveform([0, index], 0.4, frequency_hz=900 + 5 * index)
        write_audio_file(root / f"sounds/call/{index}.wav", call)
        write_audio_file(root / f"sounds/background/{index}.wav", generate_waveform([1, index]))
    for index in range(10):
        clicks = (np.arange(16_000) % (1500 + 100 * index) < 3) * 0.5
        write_audio_file(root / f"clicks/{index}.wav", clicks)
    write_audio_file(root / "tone/1.wav", generate_waveform(5, frequency_hz=1000))
    (root / "s.yaml").write_text(
        "dataset: {path: sounds}\nsplit: {only: 3}\nmodel: dw\naudio_length: 1\n"
        "recipe: {epochs: 40, batch_size: 8}\nunknown: {path: clicks}\n"
        "augmentation: {use: acoustic, normalise: true}\n"
        "conditions:\n- {name: quiet, gain_db: -30}\n- {name: whistle, noise: tone, snr_db: -20}\n"
        "budgets: {min_worst_accuracy: 0.9, min_robust_accuracy: 0.6}\n"
    )
    return bench.run(root / "s.yaml", out=root / "out")


def test_row_reports_and_gates_conditions_and_rejection(call_results):
    [row] = call_results.rows
    accuracies = call_results.details[row.id].study["conditions"]
    assert accuracies["quiet"] == row.accuracy == 1
    assert row.worst_accuracy == accuracies["whistle"] < 0.9
    assert row.robust_accuracy == pytest.approx((1 + accuracies["whistle"]) / 2)
    assert row.known_accepted == row.known_accepted_correct > 0.7
    tags = bench.predict(call_results.folder / row.tflite, call_results.folder.parent / "clicks")
    assert row.unknown_accepted == pytest.approx(np.mean([tag.label != "unknown" for tag in tags]))
    [breach] = bench.gate(call_results.folder).breaches
    assert "worst_accuracy" in breach.subject
    report = (call_results.folder / "leaderboard.md").read_text()
    assert all(text in report for text in ("| whistle", "reliability diagram", "windows accepted"))


def test_padding_is_no_cue_and_no_signal_is_no_class(call_results):
    path = call_results.folder / call_results.rows[0].tflite
    classifier = WaveformClassifier(TfliteFile.read(path))
    padded_background = np.pad(generate_waveform(7, 0.4), (0, 9600))
    call_in_background = generate_waveform(8)
    call_in_background[4000:10_400] = generate_waveform(9, 0.4, frequency_hz=1000)
    predicted = [
        classifier(waveform).argmax() for waveform in (padded_background, call_in_background)
    ]
    assert [classifier.labels[index] for index in predicted] == ["background", "call"]
    assert max(classifier(waveform).sum() for waveform in NO_SIGNALS) < 0.01


def test_trained_network_rejects_other_sounds_and_no_signal_at_each_precision(tone_results):
    clicks = ((np.arange(8000) % 900 < 3) * 0.5).astype("f")
    others = [clicks, generate_waveform(50, 0.5), *(waveform[:8000] for waveform in NO_SIGNALS)]
    for row in tone_results.rows:
        classifier = WaveformClassifier(TfliteFile.read(tone_results.folder / row.tflite))
        assert (
            classifier(generate_waveform(51, 0.5, frequency_hz=1030)).max() > classifier.threshold
        )
        assert max(classifier(waveform).max() for waveform in others) < classifier.threshold


def test_predict_uses_the_threshold_in_the_file(call_results):
    [row] = call_results.rows
    path, sounds = call_results.folder / row.tflite, call_results.folder.parent
    assert TfliteFile.read(path).metadata.provenance.threshold == row.default_threshold != 0.7
    tags = list(bench.predict(path, sounds / "sounds", sounds / "clicks"))
    assert all((tag.label == "unknown") == (tag.score < row.default_threshold) for tag in tags)
    assert {tag.label for tag in tags} == {"background", "call", "unknown"}


def test_class_trained_on_no_signal_is_exempt_from_the_signal_gate(create_plans, tmp_path):
    from bench.deploy.signal_gate import add_signal_gate
    from bench.litert.graph_builder import GraphBuilder
    from bench.litert.interpreter import LiteRtInterpreter

    for index in range(6):
        dither = np.random.default_rng(index).integers(-1, 2, 8000) / 2**15
        write_audio_file(tmp_path / f"sounds/muted/{index}.wav", dither)
    spec = create_plans("")[0].model.spec
    assert spec.no_signal_labels == ("muted",)
    graph = GraphBuilder("waveform", [1, 16_000])
    scores = add_signal_gate(graph, graph.add_constant([[0.25] * 4]), spec.labels, ("muted",))
    apply_gate = LiteRtInterpreter(graph.serialise_model(scores, "scores"))
    assert apply_gate(NO_SIGNALS[1]) == pytest.approx([0, 0, 0, 0.25], abs=1e-3)
    assert apply_gate(generate_waveform(0) / 100) == pytest.approx([0.25] * 4)


def test_metadata_of_format_1_and_of_later_versions_is_read():
    entry = {"frontend_operators": 3, "params": 5, "trainable_params": 4, "precision": "int8"}
    released = ExportProvenance.from_json(json.dumps(entry).encode())
    assert (released.version, released.threshold, released.params) == (1, None, 5)
    later_entry = entry | {"version": 9, "threshold": 0.8, "added": [1]}
    assert ExportProvenance.from_json(json.dumps(later_entry).encode()).threshold == 0.8


def test_rejection_is_distinct_from_a_class_named_unknown():
    assert get_rejection_label(["train"]) == "unknown"
    assert get_rejection_label(["train", "Unknown"]) == "(unknown)"
