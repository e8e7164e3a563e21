import numpy as np
import pytest

from bench.api.options import open_session
from bench.data import synthetic
from bench.files import get_storage_directory

RELEASED_ID = "0555efe88b2ea1f9fa2aa63b7d0bfc32"


@pytest.mark.parametrize(
    ("seed", "clips_per_class", "expected"),
    [(0, 30, "b0f295bff45c2c57"), (7, 2, "9692ac0b8a4414ad")],
)
def test_fingerprint_equals_that_of_release_0_2(seed, clips_per_class, expected):
    overrides = {"dataset.seed": seed, "dataset.clips_per_class": clips_per_class, "model": "dw"}
    [plan] = open_session("demo", {"audio_length": 1}, overrides, 1).create_plans()
    assert plan.data.record.fingerprint == expected


def test_generator_id_tolerates_rounding_error(monkeypatch):
    generate_clip, rng = synthetic.generate_synthetic_clip, np.random.default_rng(123)

    def generate_rounded_clip(*arguments):
        waveform = generate_clip(*arguments)
        return waveform + rng.uniform(-1, 1, len(waveform)) / 32768

    monkeypatch.setattr(synthetic, "generate_synthetic_clip", generate_rounded_clip)
    assert synthetic.compute_generator_id() == RELEASED_ID


def test_generator_id_changes_with_audio(monkeypatch):
    monkeypatch.setitem(synthetic.RHYTHMS, "slow", (1.5, 2.61))
    assert synthetic.compute_generator_id() not in synthetic.RELEASED_GENERATORS


def test_corrupt_cached_generator_id_is_recomputed():
    expected = synthetic.create_synthetic_dataset(0, 1)
    [cache_path] = (get_storage_directory("cache") / "synthetic").glob("*.generator")
    cache_path.write_bytes(b"\xff")
    assert synthetic.create_synthetic_dataset(0, 1) == expected
