import numpy as np
import pytest

from bench.data.events import select_intervals
from bench.data.targets import Event
from bench.deploy.decoding_search import search_decodings, select_label_thresholds
from bench.deploy.event_decoding import ClassDecoding, DecodingSettings
from bench.deploy.event_scoring import ScoredRecording, compute_ranking_metrics
from bench.deploy.recording_scores import RecordingScores
from bench.deploy.timeline import Timeline
from bench.metrics.detection import DEFAULT_TOLERANCES

LABELS = ["train"]


def create_recording(seed):
    """An hour with 60 passes whose scores dip in the middle, and 60 other sounds."""
    rng, scores = np.random.default_rng(seed), np.zeros((3600, 1), np.float32)
    events = [Event(onset, onset + 12, "train") for onset in range(10, 3600, 60)]
    for event in events:
        scores[event.onset_seconds : event.offset_seconds] = rng.uniform(0.6, 1)
        scores[event.onset_seconds + 5 : event.onset_seconds + 7] = 0
        scores[event.onset_seconds + 30 : event.onset_seconds + 38] = rng.uniform(0.3, 0.8)
    return RecordingScores(scores, np.arange(3600.0), 1.0, 3600.0), events


def score_events(scores, events, decoding):
    settings = DecodingSettings(1.0, {"train": decoding})
    return ScoredRecording(scores, LABELS, events, settings, DEFAULT_TOLERANCES)


@pytest.fixture(scope="module")
def search():
    recordings = [create_recording(seed) for seed in range(4)]
    timeline = Timeline.from_recordings([scores for scores, _ in recordings])
    reference = timeline.join_intervals([select_intervals(e, "train") for _, e in recordings])
    return search_decodings(timeline, [reference], hop_seconds=1, tolerances=DEFAULT_TOLERANCES)


def test_search_counts_each_pass_once(search):
    [counts] = score_events(*create_recording(9), search.decodings[0]).count_by_block(1)
    assert counts["detections"] - counts["false_alarms"] == counts["found"] > 45


@pytest.mark.parametrize("target", [1, 5, 15])
def test_thresholds_for_a_false_alarm_rate_hold_on_other_recordings(search, target):
    [decoding] = search.limit_false_alarms(target)
    outcomes = [
        score_events(*create_recording(s), decoding).count_outcomes()[0] for s in range(10, 20)
    ]
    found_count, rate = np.mean(outcomes, axis=0)
    assert target - 5 < rate <= target + 1
    assert found_count > 20


def test_label_thresholds_separate_each_class():
    is_present = np.arange(400)[:, None] % [2, 4] == 0
    scores = np.where(is_present, [0.3, 0.99], [0.1, 0.9])
    assert ((scores >= select_label_thresholds(is_present, scores)) == is_present).all()


def test_counts_and_outcomes_of_a_recording():
    scores = np.zeros((40, 1), np.float32)
    scores[2:6], scores[30:32], scores[11] = 0.9, 0.7, 0.4
    events = [Event(2, 6, "train"), Event(10, 13, "train")]
    recording = score_events(
        RecordingScores(scores, np.arange(40.0), 1, 40), events, ClassDecoding()
    )
    columns = "events", "found", "detections", "false_alarms", "collar_matches", "segments"
    columns += "found_segments", "false_segments"
    assert [[counts[name] for name in columns] for counts in recording.count_by_block(2)] == [
        [2, 1, 1, 0, 1, 7, 4, 0],
        [0, 0, 1, 1, 0, 0, 0, 2],
    ]
    powers = np.where((np.arange(40) >= 10) & (np.arange(40) < 13), 1e-2, 1e-4)
    _, miss = recording.list_event_outcomes(powers, frame_seconds=1)
    assert (miss.is_found, miss.score, miss.rise_db) == (
        False,
        pytest.approx(0.4),
        pytest.approx(20),
    )
    precisions, _ = compute_ranking_metrics([recording])
    assert precisions["train"] == pytest.approx(4 / 7 + 1 / 7 * 5 / 7 + 2 / 7 * 7 / 40)
