import json
from dataclasses import astuple

import numpy as np
import pytest

from bench.deploy.event_decoding import ClassDecoding, DecodingSettings, decode_events


def decode_scores(scores, **settings):
    """Decode 2 s windows with a hop of 1 s: window i has the frame from i + 0.5 s to i + 1.5 s."""
    detections = decode_events(
        np.array(scores, float)[:, None],
        ["train"],
        DecodingSettings(1.0, {"train": ClassDecoding(**settings)}),
        window_starts=np.arange(float(len(scores))),
        window_seconds=2,
        end_seconds=len(scores) + 1,
    )
    return [(onset, offset, score) for onset, offset, _, score in map(astuple, detections)]


@pytest.mark.parametrize(
    ("scores", "settings", "expected"),
    [
        ([0, 0.6, 0.9, 0, 0.7], {}, [(1.5, 3.5, 0.9), (4.5, 6, 0.7)]),
        ([0.8, 0, 0], {}, [(0, 1.5, 0.8)]),
        ([0, 0.6, 0.9, 0, 0.7], {"max_gap_seconds": 1}, [(1.5, 6, 0.9)]),
        ([0, 0.6, 0.9, 0, 0.7, 0], {"min_duration_seconds": 2}, [(1.5, 3.5, 0.9)]),
        ([0, 0.3, 0.9, 0.3, 0, 0.4, 0], {"boundary_threshold": 0.2}, [(1.5, 4.5, 0.9)]),
        ([0, 0, 0.9, 0, 0, 0.9, 0.9, 0.9], {"smoothing_seconds": 2}, [(5.5, 9, 0.9)]),
        ([1, 1], {"threshold": 1.01}, []),
        ([], {}, []),
    ],
)
def test_decoded_events(scores, settings, expected):
    assert decode_scores(scores, **settings) == expected


def test_settings_survive_json_and_ignore_unknown_keys():
    settings = DecodingSettings(0.5, {"train": ClassDecoding(0.8, 0.3, 1, 2, 3)})
    content = json.loads(json.dumps(settings.to_json()))
    content["classes"]["train"]["later_key"] = content["later_key"] = 1
    assert DecodingSettings.from_json(content) == settings


@pytest.mark.parametrize(
    "content",
    [
        {},
        {"hop_seconds": 0, "classes": {}},
        {"hop_seconds": 1, "classes": {"a": {"threshold": -1}}},
    ],
)
def test_malformed_settings_are_rejected(content):
    with pytest.raises(ValueError, match=r"hop_seconds|threshold"):
        DecodingSettings.from_json(content)
