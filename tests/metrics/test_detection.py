import itertools
import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import average_precision_score

from bench.metrics import detection
from bench.metrics.detection import Tolerances, create_intervals
from bench.metrics.multilabel import (
    compute_average_precision,
    compute_f1,
    compute_mean_average_precision,
)
from bench.metrics.psds import compute_psds, compute_roc_curve

CLASS_NAMES = ["dog", "siren", "train"]


@pytest.fixture
def reference_directory(require_reference):
    return require_reference("detection")


@pytest.fixture
def expected(reference_directory):
    return json.loads((reference_directory / "expected.json").read_text())


def read_event_list(path):
    table = pd.read_csv(path, sep="\t", header=None)
    events = table.iloc[:, -3:].set_axis(["onset", "offset", "label"], axis=1)
    return events.assign(file=table[0] if table.shape[1] > 3 else "")


def select_intervals(events, file, label):
    is_selected = (events.file == file) & (events.label == label)
    return create_intervals(events.loc[is_selected, ["onset", "offset"]])


def compute_rates(hit_count, false_alarm_count, reference_count):
    return {
        "f_measure": compute_f1(hit_count, false_alarm_count, reference_count),
        "precision": hit_count / (hit_count + false_alarm_count),
        "recall": hit_count / reference_count,
    }


def find_runs(frames, is_active):
    groups = itertools.groupby(zip(frames.tolist(), is_active, strict=True), lambda pair: pair[1])
    runs = [[frame for frame, _ in group] for active, group in groups if active]
    return create_intervals([(run[0][0], run[-1][1]) for run in runs])


@pytest.mark.parametrize("name", ["street_fold1", "office"])
def test_segment_and_collar_metrics_equal_sed_eval(reference_directory, expected, name):
    reference, detected = (
        read_event_list(reference_directory / f"{name}_{kind}.txt")
        for kind in ("reference", "detected")
    )
    files, labels = sorted(set(reference.file)), sorted({*reference.label, *detected.label})
    segment_count = detection.count_segments(max(reference.offset.max(), detected.offset.max()))
    reference_segments, detected_segments = (
        np.array(
            [
                [
                    detection.mark_active_segments(
                        select_intervals(events, file, label), segment_count
                    )
                    for file in files
                ]
                for label in labels
            ]
        )
        .reshape(len(labels), -1)
        .T
        for events in (reference, detected)
    )
    segment_rates = compute_rates(
        (reference_segments & detected_segments).sum(),
        (detected_segments & ~reference_segments).sum(),
        reference_segments.sum(),
    )
    segment_rates["error_rate"] = detection.compute_segment_error_rate(
        reference_segments, detected_segments
    )
    assert segment_rates == pytest.approx(expected[name]["segment_1s"], abs=1e-6)
    hit_count = sum(
        detection.match_collars(
            select_intervals(reference, file, label), select_intervals(detected, file, label)
        ).sum()
        for file, label in itertools.product(files, labels)
    )
    assert compute_rates(hit_count, len(detected) - hit_count, len(reference)) == pytest.approx(
        expected[name]["collar_200ms_offset_20_percent"], abs=1e-6
    )


def test_intersection_metrics_and_psds_equal_sed_scores_eval(reference_directory, expected):
    scores, events = (
        pd.read_csv(reference_directory / name, sep="\t") for name in ("scores.tsv", "events.tsv")
    )
    for table in (scores, events):
        shifts = table.filename.map({"a": 0, "b": 1000, "c": 2000})
        table[["onset", "offset"]] = table[["onset", "offset"]].add(shifts, axis=0)
    expected_rates = expected["scores"]["intersection_dtc_0.1_gtc_0.1_threshold_0.5005"]
    curves = []
    for label in CLASS_NAMES:
        reference = create_intervals(events.loc[events.event_label == label, ["onset", "offset"]])
        detected = np.concatenate(
            [
                find_runs(table[["onset", "offset"]].to_numpy(), table[label] > 0.5005)
                for _, table in scores.groupby("filename")
            ]
        )
        is_detected, is_valid = detection.match_intersections(reference, detected)
        rates = compute_rates(is_detected.sum(), (~is_valid).sum(), len(reference))
        rates["f1"] = rates.pop("f_measure")
        assert rates == pytest.approx({key: expected_rates[key][label] for key in rates}, abs=1e-6)
        frames = scores[["onset", "offset"]].to_numpy()
        curves.append(compute_roc_curve(reference, frames, scores[label].to_numpy()))
    assert compute_psds(curves, hours=0.5) == pytest.approx(
        expected["scores"]["psds1_dtc_0.7_gtc_0.7_alpha_st_1_max_efpr_100"], abs=1e-6
    )


@given(st.integers(0, 10_000))
def test_threshold_sweeps_equal_matching_at_each_threshold(seed):
    rng, tolerances = np.random.default_rng(seed), Tolerances(0.5, 0.6)
    frames = np.column_stack([np.arange(40.0), np.arange(1.0, 41)])
    reference = np.sort(rng.uniform(0, 40, 8)).reshape(-1, 2)
    scores = rng.integers(0, 8, 40) / 8
    points = []
    recall_thresholds, _ = detection.find_recall_thresholds(reference, frames, scores, tolerances)
    for threshold in np.unique(scores):
        is_detected, _ = detection.match_intersections(
            reference, frames[scores >= threshold], tolerances
        )
        assert is_detected.tolist() == (recall_thresholds >= threshold).tolist()
        is_detected, is_valid = detection.match_intersections(
            reference, find_runs(frames, scores >= threshold), tolerances
        )
        points.append(((~is_valid).sum(), is_detected.mean()))
    curve = compute_roc_curve(reference, frames, scores, tolerances)
    for limit in range(12):
        expected_recall = max([0, *(recall for count, recall in points if count <= limit)])
        assert curve.recalls[curve.false_alarm_counts <= limit].max() == expected_recall


def test_collar_matching_is_one_to_one_and_maximal():
    reference = create_intervals([(1.0, 2.0), (1.3, 2.3)])
    assert detection.match_collars(reference, create_intervals([(1.15, 2.15)])).sum() == 1
    assert detection.match_collars(reference, create_intervals([(1.15, 2.15), (0.9, 1.9)])).all()


def test_a_class_without_detections_scores_zero():
    reference, detected = create_intervals([(1, 2)]), create_intervals([])
    is_detected, is_valid = detection.match_intersections(reference, detected)
    assert compute_f1(is_detected.sum(), (~is_valid).sum(), 1) == 0
    assert not detection.match_collars(reference, detected).any()
    assert not detection.match_intersections(detected, reference)[1].any()


@given(st.integers(0, 10_000))
def test_average_precision_equals_scikit_learn(seed):
    rng = np.random.default_rng(seed)
    reference, scores = rng.uniform(size=(30, 3)) < 0.3, rng.integers(0, 6, (30, 3)) / 6
    reference[0], weights = True, rng.uniform(0.1, 2, 30)
    assert compute_mean_average_precision(reference, scores) == pytest.approx(
        average_precision_score(reference, scores)
    )
    assert compute_average_precision(reference[:, 0], scores[:, 0], weights) == pytest.approx(
        average_precision_score(reference[:, 0], scores[:, 0], sample_weight=weights)
    )
