"""Plans are tested without training. One small run of each task covers the rest."""

import itertools
import json
import shutil
from dataclasses import fields, is_dataclass, replace

import numpy as np
import pandas as pd
import pytest
import soundfile
import yaml

import bench
from bench.api.options import open_session
from bench.data.events import select_intervals
from bench.data.targets import Event
from bench.deploy.classifier import WaveformClassifier
from bench.errors import BadInputError
from bench.litert.model_file import TfliteFile
from bench.metrics.detection import match_intersections
from bench.results.aggregation import aggregate_tables
from bench.results.results import write_results
from bench.results.statistics import compute_class_scores, compute_metrics
from bench.stages.decoding import DecodeJob
from bench.stages.detector_features import SoundSource
from bench.stages.recordings import AudioSegment, MixRecordingJob
from bench.stages.training_fingerprints import FingerprintedClips
from bench.suite.task_registry import TASKS
from tests.audio_factories import (
    SAMPLE_RATE,
    generate_waveform,
    write_audio_file,
    write_tone_dataset,
)

FREQUENCIES_HZ = {"train": 400, "snoring": 2500}
# The snoring from 15 s overlaps the train from 14 s.
EVENTS = [
    Event(onset, onset + 2, label)
    for label, onsets in {"train": (2, 14, 25), "snoring": (8, 15, 20)}.items()
    for onset in onsets
]
SMALL_MODEL = {"model": "dw", "audio_length": 0.5, "recipe": {"epochs": 120, "batch_size": 16}}


def generate_tone(label, seconds):
    return 0.2 * np.sin(
        2 * np.pi * FREQUENCIES_HZ[label] * np.arange(seconds * SAMPLE_RATE) / SAMPLE_RATE
    )


def write_nights(directory, count, seconds=30):
    for night in range(count):
        waveform = generate_waveform(night, seconds) / 4
        for event in EVENTS:
            first = event.onset_seconds * SAMPLE_RATE
            waveform[first : first + 2 * SAMPLE_RATE] += generate_tone(event.label, 2)
        write_audio_file(directory / f"night{night}.wav", waveform)
        lines = (f"{e.onset_seconds}\t{e.offset_seconds}\t{e.label}\n" for e in EVENTS)
        (directory / f"night{night}.txt").write_text("".join(lines))


def write_suite(directory, **settings):
    path = directory / "suite.yaml"
    path.write_text(yaml.safe_dump({"task": "detection", "dataset": {"path": "data"}, **settings}))
    return path


def create_plans(directory, **settings):
    return open_session(write_suite(directory, **settings), (), (), 1).create_plans()


def select_spans(decode_jobs, indices):
    spans = [
        (file.path, start, end or np.inf)
        for job in decode_jobs
        for file, file_spans in job.files
        for start, end in file_spans
    ]
    return {spans[index] for index in indices}


def list_audio_inputs(value):
    """Return `(path, start, end)` for all audio that a job or its inputs read."""

    if isinstance(value, SoundSource):
        indices = [sound.index for sound in (*value.sounds, *value.backgrounds)]
        return select_spans(value.audio_jobs, indices) | select_spans(
            value.distractor_jobs, value.distractor_indices
        )
    if isinstance(value, MixRecordingJob):
        soundscape = value.soundscape
        return select_spans(
            value.audio_jobs, [item.clip_index for item in soundscape.placements]
        ) | select_spans(
            value.distractor_jobs, [item.clip_index for item in soundscape.distractor_placements]
        )
    if isinstance(value, AudioSegment) and not isinstance(value.source, MixRecordingJob):
        return {(value.source.path, value.start_seconds, value.end_seconds)}
    if isinstance(value, FingerprintedClips):
        # These go to the metadata only, and are checked separately.
        return set()
    assert not isinstance(value, DecodeJob), "audio is read in a way that this test does not follow"
    children = (
        [getattr(value, field.name) for field in fields(value)] if is_dataclass(value) else value
    )
    return (
        set().union(*map(list_audio_inputs, children))
        if isinstance(children, tuple | list)
        else set()
    )


@pytest.mark.parametrize("source", ["six nights", "one night", "clips"])
def test_no_test_audio_reaches_training_or_tuning(tmp_path, monkeypatch, source):
    # Planning only hashes the weights.
    monkeypatch.setenv("BENCH_WEIGHTS", str(tmp_path))
    (tmp_path / "mn04_as_mAP_432.pt").write_bytes(b"unused")
    settings = {"model": ["mn04", "dw"], "init": ["audioset", "distilled"], "audio_length": 0.5}
    if source == "clips":
        write_tone_dataset(tmp_path / "data", ("a", "b", "room"), clips_per_class=5)
        for index, name in enumerate(itertools.product("vwxyz", "12")):
            write_audio_file(
                tmp_path / "other/{}/{}.wav".format(*name), generate_waveform(100 + index)
            )
        settings |= {"background": "room", "distractors": {"path": "other"}}
        settings["mixing"] = {"minutes": 0.5, "events_per_hour": 600, "distractors_per_hour": 600}
    else:
        write_nights(tmp_path / "data", 6 if source == "six nights" else 1)
    for plan in create_plans(tmp_path, precision="int8", **settings):
        assert len(plan.trials) == 5
        for trial in plan.trials:
            seen = list_audio_inputs(trial.detector.packaged_file)
            tested = list_audio_inputs([job.segments for job in trial.inference_jobs])
            assert seen
            assert tested
            for (path, start, end), (test_path, test_start, test_end) in itertools.product(
                seen, tested
            ):
                assert path != test_path or max(start - test_end, test_start - end) > 0.5 - 1e-6
            clips = trial.detector.file.training_clips
            spans = select_spans([job.audio_job for job in clips.fingerprint_jobs], clips.indices)
            assert {span[0] for span in spans} == {
                path for path, _, _ in seen if "other" not in path.parts
            }
            seen_kinds, tested_kinds = (
                {path.parent.name for path, _, _ in spans if "other" in path.parts}
                for spans in (seen, tested)
            )
            assert (len(tested_kinds), seen_kinds & tested_kinds) == (source == "clips", set())


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"task": "classification", "background": "a"}, "is for `task: multilabel or detection`"),
        ({"background": "trains"}, 'unknown class "trains". Did you mean "train"'),
        ({"background": ["train", "snoring"]}, "every class of data is background"),
        ({"mixing": {"minutes": 5}}, "`mixing` is for a dataset of clips"),
        ({"method": "classifier"}, "is a clip classifier"),
        ({"augmentation": "mixup"}, "trains on mixtures"),
        ({"hop": 2}, "a hop of 2 s would skip audio"),
        ({"audio_length": 20}, "cannot be divided into 5 blocks"),
    ],
)
def test_invalid_settings_are_named_before_training(tmp_path, settings, message):
    write_nights(tmp_path / "data", 1)
    with pytest.raises(BadInputError, match=message):
        create_plans(tmp_path, **{**SMALL_MODEL, **settings})


def test_one_class_directory_is_enough_to_mix_recordings(tmp_path):
    write_tone_dataset(tmp_path / "data", ("train",), clips_per_class=5)
    [plan] = create_plans(tmp_path, **SMALL_MODEL, mixing={"minutes": 1, "events_per_hour": 600})
    assert plan.data.record.describe_test_set() == "50 test events of 1 class in 0.0833 hours"


def test_a_clip_in_two_class_directories_has_both_labels(tmp_path):
    data = write_tone_dataset(tmp_path / "data", ("a", "b"), clips_per_class=6)
    shutil.copy(data / "a/1.wav", data / "b/copy.wav")
    [plan] = create_plans(tmp_path, **SMALL_MODEL, task="multilabel")
    clips = plan.data.dataset.clips
    assert [clip.name for clip in clips if clip.label_set == ("a", "b")] == [
        "a/1.wav",
        "b/copy.wav",
    ]


def test_audit_and_init_take_annotated_recordings(cli, tmp_path):
    write_nights(tmp_path / "data", 2)
    (tmp_path / "data/night0.txt").write_text("1\t3\ttrain\n2\t4\ttrain\n9\t9\tdog\n")
    (tmp_path / "data/night1.txt").write_text("")
    audit = json.loads(cli("audit", "data", "--json").stdout)
    assert audit["classes"] == {"dog": 1, "train": 1}
    assert audit["annotations"]["merged_events"] == {"night0.wav": 1}
    assert audit["annotations"]["without_events"] == ["night1.wav"]
    assert "overlapping events of one class were merged" in cli("init", "data").stderr
    assert "2 recordings in 2 classes" in cli("run", "data.yaml", "--dry-run").stdout
    (tmp_path / "data/night1.txt").write_text("1\t2\ttrain\n29\t31\ttrain\n")
    result = cli("audit", "data")
    assert (result.exit_code, "night1.txt:2: " in result.stderr) == (2, True)


def test_metrics_count_a_missed_class_and_a_recording_without_events():
    columns = ["clip", "recording", "label", "events", "found", "detections", "false_alarms"]
    lines = [
        ["a", 0, "train", 10, 10, 14, 0],
        ["a", 1, "train", 10, 10, 12, 2],
        ["a", 0, "dog", 4, 0, 0, 0],
        ["a", 1, "dog", 0, 0, 0, 0],
        ["empty", 2, "train", 0, 0, 1, 1],
        ["empty", 2, "dog", 0, 0, 0, 0],
    ]
    table = pd.DataFrame(lines, columns=columns).assign(
        seed=0,
        fold="1",
        seconds=1800,
        collar_matches=0,
        segments=1,
        found_segments=0,
        false_segments=0,
    )
    metrics, classes = (
        f(table, TASKS["detection"]) for f in (compute_metrics, compute_class_scores)
    )
    assert (classes["dog"].event_f1, classes["dog"].event_precision) == (0, 0)
    assert classes["train"].count_error == pytest.approx((6 / 20 + 1) / 2)
    assert metrics["event_f1"] == pytest.approx(40 / 43 / 2)
    assert (metrics["event_recall"], metrics["false_alarms_per_hour"]) == (0.5, 2)


@pytest.fixture(scope="module")
def detection_results(tmp_path_factory):
    directory = tmp_path_factory.mktemp("detection")
    write_nights(directory / "data", 5)
    budgets = [{"class": "train", "min_event_recall": 0.95, "max_false_alarms_per_hour": 1}]
    suite_path = write_suite(directory, **SMALL_MODEL, split={"only": 1}, budgets=budgets)
    return bench.run(suite_path, out=directory / "out", jobs=1)


def test_the_exported_file_gives_the_events_that_were_scored(detection_results):
    [row] = detection_results.rows
    assert (row.event_recall, row.false_alarms_per_hour, row.count_error) == (1, 0, 0)
    timeline = detection_results.details[row.id].study["timeline"]
    model_path = detection_results.folder / row.tflite
    events = bench.detect(
        model_path, detection_results.folder.parent / "data" / timeline["recording"]
    )
    detections = [Event(event.start, event.end, event.label) for event in events]
    assert [
        [round(d.onset_seconds, 2), round(d.offset_seconds, 2), d.label, False] for d in detections
    ] == timeline["detections"]
    for label in FREQUENCIES_HZ:
        assert match_intersections(
            select_intervals(EVENTS, label), select_intervals(detections, label)
        )[0].all()
    classifier = WaveformClassifier(TfliteFile.read(model_path))
    assert classifier(np.zeros(classifier.sample_count, np.float32)).max() < 0.01


def test_the_gate_breaches_on_misses_and_false_alarms(detection_results, tmp_path):
    [row], baseline = detection_results.rows, detection_results.folder
    table = detection_results.predictions[row.id]
    for name, changes in {"same": {}, "worse": {"found": 0, "false_alarms": 1}}.items():
        result = aggregate_tables(row, [table.assign(**changes)], {})
        changed = replace(
            detection_results,
            rows=[result.row],
            details={row.id: result.details},
            predictions={row.id: result.predictions},
        )
        write_results(changed, tmp_path / name)
    assert bench.gate(tmp_path / "same", baseline=baseline).passed
    checks = bench.gate(tmp_path / "worse", baseline=baseline).checks
    breaches = {check.subject for check in checks if check.verdict == "breach"}
    for subject in ("event_recall of train", "false_alarms_per_hour of train"):
        assert {subject, f"{subject} against baseline", "event_f1 against baseline"} <= breaches


def test_the_report_has_every_detection_section(detection_results):
    [details] = detection_results.details.values()
    # Two of the six events overlap, and so are in the last bin.
    assert (sum(details.study["levels"]["events"]), details.study["levels"]["events"][-1]) == (6, 2)
    text = (detection_results.folder / "leaderboard.md").read_text()
    for expected in ("CPU s/h", "Recall against false alarms", "Recall by level", "charts/events-"):
        assert expected in text


@pytest.mark.slow
def test_export_stores_the_settings_and_the_measured_rates(detection_results, tmp_path):
    card_path = bench.export(
        detection_results.folder.parent / "suite.yaml", out=tmp_path / "m.tflite", jobs=1
    )
    provenance = TfliteFile.read(tmp_path / "m.tflite").metadata.provenance
    assert provenance.measured["classes"]["train"] == {
        "event_recall": 1,
        "false_alarms_per_hour": 0,
    }
    assert f"{provenance.decoding['classes']['train']['threshold']:.3f}" in card_path.read_text()


@pytest.mark.slow
def test_shuffled_annotations_score_at_chance(tmp_path):
    write_nights(tmp_path / "data", 5, seconds=120)
    rng = np.random.default_rng(0)
    for path in (tmp_path / "data").glob("*.txt"):
        onsets = rng.uniform(0, 118, len(EVENTS))
        path.write_text(
            "".join(f"{t}\t{t + 2}\t{e.label}\n" for t, e in zip(onsets, EVENTS, strict=True))
        )
    [row] = bench.run(
        write_suite(tmp_path, **SMALL_MODEL, split={"only": [1, 2]}), out=tmp_path / "out", jobs=1
    ).rows
    # Each class is active in 9 of 120 segments.
    assert row.mean_average_precision < 0.2
    assert row.segment_f1 < 0.25


@pytest.mark.slow
@pytest.mark.parametrize(
    "model_settings",
    [
        SMALL_MODEL | {"precision": "int8"},
        {"model": "mn04", "audio_length": 1},
        SMALL_MODEL | {"init": "distilled"},
    ],
    ids=["int8", "frozen", "distilled"],
)
def test_multilabel_predicts_both_labels(tmp_path, require_weights, model_settings):
    require_weights("mn04_as_mAP_432.pt")
    lines = ["path,label"]
    for index, labels in enumerate([(), ("train",), ("snoring",), ("train", "snoring")] * 10):
        waveform = generate_waveform(index) / 4 + sum(generate_tone(label, 1) for label in labels)
        soundfile.write(tmp_path / f"{index}.wav", waveform, SAMPLE_RATE)
        lines.append(f"{index}.wav,{';'.join(labels)}")
    (tmp_path / "clips.csv").write_text("\n".join(lines))
    suite_path = write_suite(
        tmp_path,
        task="multilabel",
        dataset={"path": "clips.csv"},
        split={"only": 1},
        **model_settings,
    )
    results = bench.run(suite_path, out=tmp_path / "out", jobs=1)
    [row] = results.rows
    assert (row.mean_average_precision, row.exact_match) == (1, 1)
    assert results.details[row.id].classes["train"].label_recall == 1
